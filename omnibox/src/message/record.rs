//! A record as a broker carries it.

use std::sync::Arc;

use super::Headers;

/// The bytes of one record, under the topic's name in the code.
#[derive(Clone)]
pub(crate) struct Record {
    pub topic: Arc<str>,
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Headers,
}

impl Record {
    /// Roughly the memory that this record takes.
    pub(crate) fn size(&self) -> usize {
        let length = |part: &Option<Vec<u8>>| part.as_ref().map_or(0, Vec::len);
        length(&self.key) + length(&self.value) + self.headers.packed().len()
    }
}

/// Where a received record stood on the broker.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Origin {
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970, if the broker gave any.
    pub timestamp: Option<i64>,
}
