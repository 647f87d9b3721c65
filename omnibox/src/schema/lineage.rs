//! An event's versions, without their Rust types.

use schemars::{Schema, SchemaGenerator};

use super::{DecodeError, EventSchema, inspection::Inspection};

/// What the code makes of a payload.
pub(super) struct Reading {
    pub key: Option<String>,
    /// The event, written again.
    pub json: serde_json::Result<String>,
    pub inspection: Inspection,
}

fn read<E: EventSchema>(version: u32, json: &[u8]) -> Result<Reading, DecodeError> {
    let (event, mut inspection) = (E::decode(version, json)?, Inspection::default());
    E::DERIVED.inspect.inspect(|inspect| inspect(&event, &mut inspection));
    Ok(Reading { key: event.key(), json: serde_json::to_string(&event), inspection })
}

/// One version of an event, linked to the versions that migrate to it. See [`EventSchema::LINEAGE`].
#[derive(Debug)]
pub struct Lineage {
    /// The name that every version shares.
    pub event_type: &'static str,
    /// This version.
    pub version: u32,
    /// Where this version is published, if it says.
    pub topic: Option<&'static str>,
    /// The version that migrates to this one.
    pub previous: Option<&'static Lineage>,
    /// Where the key comes from, as the lock file names it.
    pub(super) key: Option<&'static str>,
    pub(super) type_name: fn() -> &'static str,
    pub(super) starts_anew: bool,
    /// Decodes a payload of the given version into this one.
    pub(super) read: fn(u32, &[u8]) -> Result<Reading, DecodeError>,
    describe: fn(SchemaGenerator) -> Schema,
}

impl Lineage {
    pub(super) const fn of<E: EventSchema>() -> Self {
        Self {
            event_type: E::EVENT_TYPE,
            version: E::VERSION,
            topic: E::TOPIC,
            previous: match E::DERIVED.step {
                Some(step) => Some(step.lineage),
                None => None,
            },
            key: E::DERIVED.key,
            type_name: std::any::type_name::<E>,
            starts_anew: E::DERIVED.starts_anew,
            read: read::<E>,
            describe: E::DERIVED.describe,
        }
    }

    /// Whether `version` is this one, or migrates to it.
    pub const fn contains(&self, version: u32) -> bool {
        match self.previous {
            Some(previous) if version != self.version => previous.contains(version),
            _ => version == self.version,
        }
    }

    /// This version, then each older one.
    pub fn versions(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |lineage| lineage.previous)
    }

    /// The JSON Schema of this version's payload, in the generator's dialect.
    pub fn json_schema(&self, generator: SchemaGenerator) -> Schema {
        (self.describe)(generator)
    }
}
