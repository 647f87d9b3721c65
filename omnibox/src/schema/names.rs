//! What a topic, an event type and a version may be. The macros, the outbox and the router all ask here.
//!
//! The compiler interprets these for every event and handler, where a call costs far more than a pattern.

/// The highest version: what the stores' `integer` holds.
pub(crate) const MAX_VERSION: u32 = i32::MAX as u32;

/// Kafka's own rule for a topic's name.
pub(crate) const fn check_topic(topic: &str) -> Result<(), &'static str> {
    let mut rest = topic.as_bytes();
    if matches!(rest, b"" | b"." | b"..") || rest.len() > 249 {
        return Err("a topic has 1 to 249 characters, and is not `.` or `..`");
    }
    while let [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'.' | b'_' | b'-', tail @ ..] = rest {
        rest = tail;
    }
    if rest.is_empty() { Ok(()) } else { Err("a topic holds only ASCII letters, digits, `.`, `_` and `-`") }
}

/// Whether an event type, a source, a group or the like may be called so: 1 to 255 bytes, none an ASCII control.
pub(crate) const fn is_label(label: &str) -> bool {
    let mut rest = label.as_bytes();
    while let [0x20..=0x7e | 0x80.., tail @ ..] = rest {
        rest = tail;
    }
    rest.is_empty() && matches!(label.len(), 1..=255)
}

pub(crate) const fn check_event_type(event_type: &str) -> Result<(), &'static str> {
    match event_type.len() {
        _ if is_label(event_type) => Ok(()),
        1..=255 => Err("an event type holds no control characters"),
        _ => Err("an event type has 1 to 255 bytes"),
    }
}

pub(crate) const fn check_version(version: u32) -> Result<(), &'static str> {
    if version == 0 || version > MAX_VERSION {
        return Err("a version is a number from 1 to 2147483647");
    }
    Ok(())
}

/// `a == b`, for use in constants.
pub(crate) const fn same(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    while let ([x, a_rest @ ..], [y, b_rest @ ..]) = (a, b)
        && *x == *y
    {
        a = a_rest;
        b = b_rest;
    }
    matches!((a, b), ([], []))
}
