//! What a topic, an event type and a version may be. The macros, the outbox and the router all ask here.

/// The highest version: what the stores' `integer` holds.
pub(crate) const MAX_VERSION: u32 = i32::MAX as u32;

/// Kafka's own rule for a topic's name.
pub(crate) const fn check_topic(topic: &str) -> Result<(), &'static str> {
    let bytes = topic.as_bytes();
    if bytes.is_empty() || bytes.len() > 249 || matches!(bytes, b"." | b"..") {
        return Err("a topic has 1 to 249 characters, and is not `.` or `..`");
    }
    let mut at = 0;
    while at < bytes.len() {
        if !matches!(bytes[at], b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'.' | b'_' | b'-') {
            return Err("a topic holds only ASCII letters, digits, `.`, `_` and `-`");
        }
        at += 1;
    }
    Ok(())
}

pub(crate) const fn check_event_type(event_type: &str) -> Result<(), &'static str> {
    let bytes = event_type.as_bytes();
    if bytes.is_empty() || bytes.len() > 255 {
        return Err("an event type has 1 to 255 bytes");
    }
    let mut at = 0;
    while at < bytes.len() {
        if bytes[at].is_ascii_control() {
            return Err("an event type holds no control characters");
        }
        at += 1;
    }
    Ok(())
}

pub(crate) const fn check_version(version: u32) -> Result<(), &'static str> {
    if version == 0 || version > MAX_VERSION {
        return Err("a version is a number from 1 to 2147483647");
    }
    Ok(())
}

/// `a == b`, for use in constants.
pub(crate) const fn same(a: &str, b: &str) -> bool {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let mut at = 0;
    while at < a.len() && at < b.len() && a[at] == b[at] {
        at += 1;
    }
    at == a.len() && at == b.len()
}
