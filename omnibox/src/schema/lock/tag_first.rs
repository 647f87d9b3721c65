//! Writes a sample's members in an order that serde reads as it would a real message.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

/// By name, but with an adjacent tag before its content. serde buffers content that comes first, and a buffer holds neither a
/// `u128` nor integer keys.
pub(super) struct TagFirst<'a>(pub &'a Value);

impl Serialize for TagFirst<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(TagFirst)),
            Value::Object(members) => {
                let mut sorted = Vec::from_iter(members);
                sorted.sort_by_key(|&(name, value)| (members.len() == 2 && !value.is_string(), name));
                serializer.collect_map(sorted.into_iter().map(|(name, value)| (name, TagFirst(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

impl fmt::Display for TagFirst<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json =
            if out.alternate() { serde_json::to_string_pretty(self) } else { serde_json::to_string(self) };
        out.write_str(&json.map_err(|_| fmt::Error)?)
    }
}
