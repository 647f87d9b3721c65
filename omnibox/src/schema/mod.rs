//! Event types: their names, versions, keys and migrations.

pub(crate) mod derived;
pub(crate) mod names;

use serde::{Serialize, de::DeserializeOwned};

/// One version of one event type.
pub trait EventSchema: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The name that every version of this event shares.
    const EVENT_TYPE: &'static str;
    /// This version, from 1.
    const VERSION: u32;

    /// The key that orders this event, if it has one.
    fn key(&self) -> Option<String>;
}

/// An event that names its topic, and so can be published.
pub trait Publishable: EventSchema {
    /// Where this event is published.
    const TOPIC: &'static str;
}
