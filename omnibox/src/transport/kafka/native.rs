//! What librdkafka offers and rdkafka does not.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString},
    ptr, slice,
};

use rdkafka::{
    ClientContext, TopicPartitionList, bindings as native, client::Client, message::BorrowedMessage,
};

use crate::message::Headers;

const OK: native::rd_kafka_resp_err_t = native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

/// rdkafka panics on a header whose name is not UTF-8, and we must store that record too.
pub(super) fn headers(message: &BorrowedMessage<'_>) -> Headers {
    let mut headers = Headers::with_capacity(192);
    let mut list = ptr::null_mut();
    // SAFETY: the message is alive and is used by this thread alone. The list is set only on success, and it
    // and all that it points to belong to the message. A name ends in NUL, and a value has `size` bytes.
    unsafe {
        if native::rd_kafka_message_headers(message.ptr(), &raw mut list) != OK {
            return headers;
        }
        for index in 0..native::rd_kafka_header_cnt(list) {
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
            if native::rd_kafka_header_get_all(list, index, &raw mut name, &raw mut value, &raw mut size)
                == OK
            {
                let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size));
                headers.push(CStr::from_ptr(name).to_bytes(), value);
            }
        }
    }
    headers
}

/// The partition's lowest offset as of the last fetch. Asking the broker would stall every partition.
pub(super) fn log_start(client: &Client<impl ClientContext>, topic: &str, partition: i32) -> Option<i64> {
    let topic = CString::new(topic).ok()?;
    let (mut low, mut high) = (0, 0);
    // SAFETY: the client and the name outlive the call, which only writes the two integers.
    let result = unsafe {
        native::rd_kafka_get_watermark_offsets(
            client.native_ptr(),
            topic.as_ptr(),
            partition,
            &raw mut low,
            &raw mut high,
        )
    };
    (result == OK && low >= 0).then_some(low)
}

/// Keeps a producer from taking up what `queue` gives it for these partitions, until `queue` returns. One that
/// could not be paused has an error in the list.
pub(super) fn while_paused<T>(
    client: &Client<impl ClientContext>,
    partitions: &mut TopicPartitionList,
    queue: impl FnOnce(&TopicPartitionList) -> T,
) -> T {
    // SAFETY: the client outlives the call, which writes only to the list, and we have that to ourselves.
    unsafe { native::rd_kafka_pause_partitions(client.native_ptr(), partitions.ptr()) };
    let queued = queue(partitions);
    // SAFETY: as above. Resuming wakes no broker's thread; a flush that does not wait does nothing else.
    unsafe {
        native::rd_kafka_resume_partitions(client.native_ptr(), partitions.ptr());
        native::rd_kafka_flush(client.native_ptr(), 0);
    }
    queued
}
