//! Makes an error's text fit for a log.

use std::collections::HashSet;

use serde_json::Value;

use super::{Message, Origin, Record};
use crate::{HandlerError, outcome::storable};

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Gives every string and number, and each name that could be no field's, as a map's key may be.
fn each_value(json: &Value, take: &mut impl FnMut(&str)) {
    match json {
        Value::String(text) => take(text),
        Value::Number(number) => take(&number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| each_value(item, take)),
        Value::Object(fields) => {
            for (name, field) in fields {
                if !name.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_') {
                    take(name);
                }
                each_value(field, take);
            }
        }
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
    /// A failure on this message, as it may be logged.
    pub(crate) fn loggable(&self, error: &HandlerError) -> String {
        self.redact(&storable(&error.to_string()))
    }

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
        // As it was written, since `12.50` is read as `12.5`.
        let written = String::from_utf8_lossy(self.payload());
        words(&written)
            .filter(|word| word.starts_with(|first: char| first.is_ascii_digit()))
            .for_each(&mut take);
        match serde_json::from_slice(self.payload()) {
            Ok(json) => each_value(&json, &mut take),
            Err(_) => take(&written),
        }
        let redact = |piece: &'_ str| match words(piece).next() {
            Some(word) if secret.contains(word) => piece.replacen(word, "*", 1),
            _ => piece.into(),
        };
        text.split_inclusive(|letter: char| !letter.is_alphanumeric()).map(redact).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_of_the_key_and_the_values_go_and_field_names_stay() {
        let record =
            Record::new("t", r#"{"name": "Zo\u00eb\nLi", "price": 12.50, "by": {"ada@x.org": true}}"#)
                .with_key("c-77");
        let error = r#"price 12.50 or 12.5 is no name for "Zoë\nLi", Zoë or ada@x.org of c-77"#;
        assert_eq!(record.redact(error), r#"price *.* or *.* is no name for "*\*", * or *@*.* of *-*"#);
        assert_eq!(Record::new("t", &b"\xff pin"[..]).redact("bad pin"), "bad *");
    }
}
