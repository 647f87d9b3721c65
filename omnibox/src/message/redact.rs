//! Makes an error's text fit for a log.

use std::collections::HashSet;

use serde_json::Value;

use super::{Message, Origin, Record};

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Gives every string and number, but no field's name.
fn each_value(json: &Value, take: &mut impl FnMut(&str)) {
    match json {
        Value::String(text) => take(text),
        Value::Number(number) => take(&number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| each_value(item, take)),
        Value::Object(fields) => fields.values().for_each(|field| each_value(field, take)),
        Value::Null | Value::Bool(_) => {}
    }
}

impl Record {
    /// See [`Message::redact`].
    pub(crate) fn redact(&self, text: &str) -> String {
        Message::read(self.clone(), Origin::default()).redact(text)
    }
}

impl Message {
    /// The text with `*` for each word that the key or a value of the payload has too. Errors quote what they
    /// refuse, and a handler's `?` passes that on.
    pub(crate) fn redact(&self, text: &str) -> String {
        let (quoted, mut secret) = (HashSet::<&str>::from_iter(words(text)), HashSet::new());
        let mut take = |value: &str| {
            // An error may quote a value as it is, or escaped.
            for value in [value, &value.escape_debug().to_string()] {
                secret.extend(words(value).filter_map(|word| quoted.get(word).copied()));
            }
        };
        take(&String::from_utf8_lossy(self.record.key().unwrap_or_default()));
        match serde_json::from_slice(self.payload()) {
            Ok(json) => each_value(&json, &mut take),
            Err(_) => take(&String::from_utf8_lossy(self.payload())),
        }
        let redact = |piece: &'_ str| match words(piece).next() {
            Some(word) if secret.contains(word) => piece.replacen(word, "*", 1),
            _ => piece.into(),
        };
        text.split_inclusive(|letter: char| !letter.is_alphanumeric()).map(redact).collect()
    }
}
