//! What librdkafka offers and rdkafka does not.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString},
    ptr, slice,
    time::Duration,
};

use rdkafka::{
    ClientContext, Offset, TopicPartitionList, bindings as native,
    client::{Client, OAuthToken},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};
use uuid::Uuid;

use super::partitioner::Partitioner;
use crate::message::{Headers, TopicId};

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

/// Each element's. rdkafka panics on any that is not UTF-8.
pub(super) fn metadata(list: &TopicPartitionList) -> impl Iterator<Item = &[u8]> {
    // SAFETY: the list has this many elements, and owns their metadata, which is null or has the size stated.
    (0..list.count()).map(|index| unsafe {
        let element = &*(*list.ptr()).elems.add(index);
        if element.metadata.is_null() {
            &[]
        } else {
            slice::from_raw_parts(element.metadata.cast(), element.metadata_size)
        }
    })
}

/// A key's partition among so many.
pub(super) fn partition(partitioner: Partitioner, key: &[u8], count: i32) -> i32 {
    let hash = match partitioner {
        Partitioner::Murmur2 => native::rd_kafka_msg_partitioner_murmur2,
        Partitioner::Crc32 => native::rd_kafka_msg_partitioner_consistent,
        Partitioner::Fnv1a => native::rd_kafka_msg_partitioner_fnv1a,
    };
    // SAFETY: these read nothing but the key, and divide by the count.
    unsafe {
        hash(ptr::null(), key.as_ptr().cast(), key.len(), count.max(1), ptr::null_mut(), ptr::null_mut())
    }
}

/// Whether a record that has failed may have reached the broker.
pub(super) fn may_be_stored(message: &BorrowedMessage<'_>) -> bool {
    // SAFETY: the message is alive, and is only read.
    let status = unsafe { native::rd_kafka_message_status(message.ptr()) };
    status != native::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED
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

pub(super) fn leader_epoch(message: &BorrowedMessage<'_>) -> Option<i32> {
    // SAFETY: the message is alive, and is only read.
    Some(unsafe { native::rd_kafka_message_leader_epoch(message.ptr()) }).filter(|epoch| *epoch >= 0)
}

/// A list of one partition at this offset and leader epoch.
pub(super) fn position(
    topic: &str,
    partition: i32,
    offset: i64,
    epoch: i32,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
    // SAFETY: the list is ours alone, and has the element that was just added.
    unsafe { native::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems, epoch) };
    Ok(list)
}

/// Whether a group's consumer has handed over all that it has fetched. A poll also gives nothing after other events.
pub(super) fn is_drained(client: &Client<impl ClientContext>) -> bool {
    // SAFETY: the client outlives the reference to its queue, which is checked, and released once.
    unsafe {
        let queue = native::rd_kafka_queue_get_consumer(client.native_ptr());
        !queue.is_null() && {
            let length = native::rd_kafka_queue_length(queue);
            native::rd_kafka_queue_destroy(queue);
            length == 0
        }
    }
}

/// A topic's ids and its count of partitions, which is 0 if it is missing or forbidden.
pub(super) fn describe_topic(
    client: &Client<impl ClientContext>,
    name: &str,
    deadline: Duration,
) -> KafkaResult<(TopicId, i32)> {
    // The request would go to the controller, which not every kind of cluster lets clients reach.
    let metadata = client.fetch_metadata(Some(name), deadline)?;
    let brokers = || metadata.brokers().iter().map(|broker| broker.id());
    let broker = brokers().find(|id| *id == metadata.orig_broker_id()).or_else(|| brokers().next());
    let broker = broker.ok_or(KafkaError::MetadataFetch(Code::AllBrokersDown))?;
    let mut id = TopicId { name: Some(name.into()), ..TopicId::default() };
    let (name, handle, millis) = (CString::new(name)?, client.native_ptr(), deadline.as_millis() as i32);
    let (mut partitions, mut error) = (0, Code::OperationTimedOut);
    // SAFETY: the client and the name outlive the block. The request copies the names and the options. Each pointer
    // that may be null is checked, all that is read belongs to the event, and what is made is destroyed once.
    unsafe {
        let queue = native::rd_kafka_queue_new(handle);
        let options =
            native::rd_kafka_AdminOptions_new(handle, native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        native::rd_kafka_AdminOptions_set_request_timeout(options, millis, [0].as_mut_ptr(), 1);
        native::rd_kafka_AdminOptions_set_broker(options, broker, [0].as_mut_ptr(), 1);
        let names = native::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        native::rd_kafka_DescribeTopics(handle, names, options, queue);
        native::rd_kafka_TopicCollection_destroy(names);
        native::rd_kafka_AdminOptions_destroy(options);

        let event = native::rd_kafka_queue_poll(queue, 2 * millis);
        if !event.is_null() {
            error = native::rd_kafka_event_error(event).into();
            let (result, mut count) = (native::rd_kafka_event_DescribeTopics_result(event), 0);
            if error == Code::NoError && !result.is_null() {
                let topics = native::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
                if count > 0 && native::rd_kafka_TopicDescription_error(*topics).is_null() {
                    native::rd_kafka_TopicDescription_partitions(*topics, &raw mut partitions);
                    let uuid = native::rd_kafka_TopicDescription_topic_id(*topics);
                    let high = native::rd_kafka_Uuid_most_significant_bits(uuid).cast_unsigned();
                    let low = native::rd_kafka_Uuid_least_significant_bits(uuid).cast_unsigned();
                    id.topic = Some(Uuid::from_u64_pair(high, low)).filter(|id| !id.is_nil());
                }
            }
            native::rd_kafka_event_destroy(event);
        }
        native::rd_kafka_queue_destroy(queue);

        // rdkafka's own call never frees the text. The answer above has brought it, so this does not wait.
        let cluster = native::rd_kafka_clusterid(handle, 0);
        if !cluster.is_null() {
            id.cluster = Some(CStr::from_ptr(cluster).to_string_lossy().into());
            native::rd_kafka_mem_free(handle, cluster.cast());
        }
    }
    if error == Code::NoError { Ok((id, partitions as i32)) } else { Err(KafkaError::MetadataFetch(error)) }
}

pub(super) fn set_token(client: &Client<impl ClientContext>, token: OAuthToken) -> KafkaResult<()> {
    // Not `?`: that error would quote the token.
    let text = |text| CString::new(text).or(Err(KafkaError::ClientCreation("a token holds a NUL".into())));
    let (value, principal) = (text(token.token)?, text(token.principal_name)?);
    // SAFETY: the client and both texts outlive the call, which copies them, and writes one byte of its error.
    let result = unsafe {
        native::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            ptr::null_mut(),
            0,
            [0].as_mut_ptr(),
            1,
        )
    };
    if result == OK {
        Ok(())
    } else {
        Err(KafkaError::ClientCreation("the token is malformed or has expired".into()))
    }
}

/// Whether the coordinator has given a consumer a generation, or in the protocol of KIP-848 an epoch.
pub(super) fn is_member(client: &Client<impl ClientContext>) -> bool {
    // SAFETY: the client outlives the call. What it returns is ours, is checked, and is destroyed once.
    unsafe {
        let group = native::rd_kafka_consumer_group_metadata(client.native_ptr());
        !group.is_null() && {
            let generation = native::rd_kafka_consumer_group_metadata_generation_id(group);
            native::rd_kafka_consumer_group_metadata_destroy(group);
            generation > 0
        }
    }
}
