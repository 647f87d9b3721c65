//! Headers as frameworks write them, brought to the form that the formats know.

use super::{
    Headers,
    cloudevents::{CONTENT_TYPE, PREFIX},
};

/// The same headers under their usual names, and with the quotes taken off each value that is a JSON string.
pub(in crate::base::message) fn respell(headers: &Headers) -> Headers {
    let mut plain = Headers::with_capacity(headers.packed().len());
    for (name, value) in headers.iter() {
        let (usual, text) = (usual_name(name), value.and_then(unquoted));
        plain.push(usual.as_deref().unwrap_or(name), text.as_ref().map(String::as_bytes).or(value));
    }
    plain
}

/// For `contentType`, `Content_Type`, `CE-Id` and their like.
fn usual_name(name: &[u8]) -> Option<Vec<u8>> {
    match &name.to_ascii_lowercase()[..] {
        b"contenttype" | b"content_type" | b"content-type" => Some(CONTENT_TYPE.into()),
        [b'c', b'e', b'_' | b'-', attribute @ ..] => Some([PREFIX.as_bytes(), attribute].concat()),
        _ => None,
    }
}

/// The contents of a valid JSON string.
pub(in crate::base::message) fn unquoted(value: &[u8]) -> Option<String> {
    value.trim_ascii_start().starts_with(b"\"").then(|| serde_json::from_slice(value).ok())?
}
