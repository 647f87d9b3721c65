//! From JSON to a typed payload.

use serde::de::DeserializeOwned;
use serde_path_to_error::Track;

use super::{DecodeError, EventSchema, redact::Declared};

pub(super) fn decode_event<E: EventSchema>(version: u32, json: &[u8]) -> Result<E, DecodeError> {
    if version == E::VERSION {
        return parse(E::EVENT_TYPE, Some(version), json, || Declared::in_schema(E::DERIVED.describe));
    }
    match E::DERIVED.step {
        Some(step) if step.lineage.contains(version) => {
            (step.decode)(version, json).map_err(|error| error.on_the_way_to(E::VERSION))
        }
        _ => Err(DecodeError::unknown_version(E::LINEAGE, version)),
    }
}

/// Decodes a payload for a handler that takes any version.
#[cfg(feature = "runtime")]
pub(crate) fn decode_json<T: DeserializeOwned>(
    event_type: &str,
    version: Option<u32>,
    json: &[u8],
) -> Result<T, DecodeError> {
    parse(event_type, version, json, Declared::in_struct::<T>)
}

fn parse<T: DeserializeOwned>(
    event_type: &str,
    version: Option<u32>,
    json: &[u8],
    declared: fn() -> Declared,
) -> Result<T, DecodeError> {
    serde_json::from_slice(json).map_err(|error| {
        // Tracking allocates for every key, so only a second pass pays for it. That pass fails at the same
        // place, or succeeds and leaves the path empty if the fault is text after the JSON.
        let mut track = Track::new();
        let mut again = serde_json::Deserializer::from_slice(json);
        drop(T::deserialize(serde_path_to_error::Deserializer::new(&mut again, &mut track)));
        DecodeError::misfit(event_type, version, &error, &track.path(), &declared())
    })
}
