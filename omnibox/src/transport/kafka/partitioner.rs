//! A record's partition, by its topic's layout: librdkafka would go over to a new count unannounced.

use std::borrow::Cow;

use rdkafka::ClientConfig;

use super::{Kafka, native};
use crate::message::Record;

/// The hash that librdkafka is set to use.
#[derive(Clone, Copy)]
pub(super) enum Partitioner {
    Murmur2,
    Crc32,
    Fnv1a,
}

/// A record as it goes to the broker.
pub(super) struct Placed<'a> {
    pub record: Cow<'a, Record>,
    /// `None` leaves it to librdkafka.
    pub partition: Option<i32>,
}

impl Placed<'_> {
    pub(super) fn into_owned(self) -> Placed<'static> {
        Placed { record: Cow::Owned(self.record.into_owned()), partition: self.partition }
    }
}

impl Partitioner {
    pub(super) fn of(config: &ClientConfig) -> Self {
        match config.get("partitioner").unwrap_or_default().trim_suffix("_random") {
            "murmur2" => Self::Murmur2,
            "fnv1a" => Self::Fnv1a,
            _ => Self::Crc32,
        }
    }

    pub(super) fn place<'a>(self, settings: &Kafka, record: &'a Record) -> Placed<'a> {
        // A step may have sent it to another topic.
        let layout = record
            .layout
            .as_ref()
            .filter(|layout| layout.topic.name.as_deref() == Some(&settings.on_broker(&record.topic)));
        let place = layout
            .zip(record.key())
            .map(|(layout, key)| layout.place(|count| native::partition(self, key, count)));
        let ((partition, header), mut record) = (place.unzip(), settings.format.write(record));
        if let Some((name, text)) = header.flatten() {
            record.to_mut().headers.push(name.as_bytes(), Some(text.as_bytes()));
        }
        Placed { record, partition }
    }
}
