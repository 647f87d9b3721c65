//! Runs a version's own code on payloads.

use serde_json::Value;

use super::{leaves, tag_first::TagFirst};
use crate::schema::{Lineage, inspection::Inspection, outline::Outline};

/// What a version writes once it has read a payload.
pub(super) struct Output {
    pub value: Value,
    pub inspection: Inspection,
    json: String,
}

impl Lineage {
    /// The payload is of this version or an earlier one.
    pub(super) fn output_for(&self, version: u32, json: &[u8]) -> Result<Output, String> {
        let reading = (self.read)(version, json).map_err(|error| error.detail())?;
        let unwritable = |error| format!("v{} cannot write what it has read: {error}", self.version);
        let json = reading.json.map_err(unwritable)?;
        Ok(Output {
            value: serde_json::from_str(&json).map_err(unwritable)?,

            inspection: reading.inspection,
            json,
        })
    }

    pub(super) fn output(&self, value: &Value) -> Result<Output, String> {
        self.output_for(self.version, TagFirst(value).to_string().as_bytes())
    }

    /// Fails unless it reads its own output as it was.
    pub(super) fn read_back(&self, Output { value, json, .. }: &Output) -> Result<(), String> {
        if Outline::of(json).has_repeats {
            return Err(format!("it writes {json}, which names a member twice"));
        }
        let again = self.output_for(self.version, json.as_bytes());
        let again = again.map_err(|why| format!("it writes {json}, and cannot read that: {why}"))?;
        let [written, read] = [value, &again.value].map(leaves::of);
        // A set may give its items in another order.
        let sorted = |leaves: &leaves::Leaves| {
            let mut values = Vec::from_iter(leaves.values().cloned());
            values.sort_unstable();
            values
        };
        match leaves::differences(&written, &read).next() {
            Some(path) if sorted(&written) != sorted(&read) => {
                Err(format!("it writes {json}, and reads that as {}, with another {path}", again.json))
            }
            _ => Ok(()),
        }
    }
}

/// The payload with another value at this pointer, or with none.
pub(super) fn edited(payload: &Value, pointer: &str, value: Option<Value>) -> Value {
    let mut payload = payload.clone();
    match value {
        Some(value) => payload.pointer_mut(pointer).into_iter().for_each(|place| *place = value.clone()),
        None => {
            let (parent, name) = split(pointer);
            payload
                .pointer_mut(parent)
                .and_then(Value::as_object_mut)
                .into_iter()
                .for_each(|fields| _ = fields.remove(&name));
        }
    }
    payload
}

/// The pointer to an object, and the name of its member.
pub(super) fn split(pointer: &str) -> (&str, String) {
    let (parent, name) = pointer.rsplit_once('/').unwrap_or_default();
    (parent, name.replace("~1", "/").replace("~0", "~"))
}
