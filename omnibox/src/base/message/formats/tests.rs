use std::sync::Arc;

use crate::message::{Message, Origin, Record};

const EVENTSOURCE: &str = r#"{"event_id": "e1", "aggregate_id": "a1", "aggregate_type": "Order",
    "tenant_id": null, "occurred_at": "2024-05-06T07:08:09+02:00", "payload": {"n": 1}}"#;
const ENVELOPE: &str = r#"{"schema_version":"2.1.0","event_type":"placed","aggregate_type":"order",
    "aggregate_id":"a1","payload":{"n": 1},"timestamp":"2024-05-06T05:08:09+00:00","correlation_id":"c1"}"#;
const STRUCTURED: (&str, &str) = ("Content-Type", "Application/CloudEvents+JSON; charset=UTF-8");

fn read(headers: &[(&str, &str)], value: &str) -> Arc<Message> {
    let mut record = Record::new("topic", value);
    headers.iter().for_each(|(name, value)| record.headers.push(name.as_bytes(), Some(value.as_bytes())));
    Message::read(record, Origin::default())
}

fn payload(headers: &[(&str, &str)], value: &str) -> String {
    String::from_utf8(read(headers, value).payload().into()).unwrap()
}

#[test]
fn a_bare_payload_is_not_taken_for_an_envelope() {
    for bare in [
        r#"{"payload": {"n": 1}}"#,
        r#"{"payload": 1, "schema_version": "1", "size": 2}"#,
        r#"{"payload": 1, "event_type": "a"}"#,
        r#"{"payload": 1, "payload": 2, "schema_version": "1"}"#,
        r#"{"payload": 1, "schema_version": "1"} and more"#,
        r#"{"schema": {"type": "string"}, "payload": 1}"#,
        r#"{"specversion": "1.0", "id": "1", "source": "a", "type": "b", "data": 1}"#,
        r#""{\"n\": 1}""#,
        "[1, 2]",
        "{",
        "",
    ] {
        assert_eq!(payload(&[("event_id", "1")], bare), bare);
    }
    for bare in [r#"{"schema": {"name": "a"}, "payload": 1}"#, r#"{"payload": 1}"#, r#""plain text""#] {
        assert_eq!(payload(&[("id", "1")], bare), bare);
    }
}

#[test]
fn an_envelope_is_read_however_its_json_is_laid_out() {
    let sorted = serde_json::from_str::<serde_json::Value>(ENVELOPE).unwrap();
    let escaped = ENVELOPE.replace("payload", "\\u0070ayload");
    for value in [format!("\u{feff} {ENVELOPE}\r\n"), format!("{sorted:#}").replace('\n', "\r\n"), escaped] {
        let message = read(&[], &value);
        assert_eq!((&*message.event_type, message.version), ("placed", Some(2)));
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(message.payload()).unwrap(),
            sorted["payload"]
        );
    }
}

#[test]
fn a_header_comes_before_the_envelopes_field() {
    let message = read(
        &[("event_type", "other"), ("occurred_at", "2020-01-01T00:00:00Z"), ("event_id", "h")],
        ENVELOPE,
    );
    assert_eq!((&*message.id, &*message.event_type, message.payload()), ("h", "other", &br#"{"n": 1}"#[..]));
    assert_eq!(message.header("correlation_id"), Some("c1"));

    let message = read(&[("source_service", "shop")], EVENTSOURCE);
    let context = ["source", "aggregate_type", "aggregate_id", "tenant_id"].map(|name| message.header(name));
    assert_eq!(context, [Some("shop"), Some("Order"), Some("a1"), None]);
    assert_eq!((&*message.id, message.occurred_at()), ("e1", read(&[], ENVELOPE).occurred_at()));
    assert_eq!(read(&[("message_id", "m")], EVENTSOURCE).id, "m");
}

#[test]
fn an_envelopes_version_is_never_guessed() {
    for (json, version) in
        [("null", Some(1)), ("3", Some(3)), ("\"v2\"", Some(2)), ("[2]", None), ("\"x\"", None)]
    {
        assert_eq!(read(&[], &format!(r#"{{"schema_version": {json}, "payload": 1}}"#)).version, version);
    }
}

#[test]
fn a_cloudevent_is_its_source_and_id_in_either_mode() {
    let binary = |source| read(&[("ce_id", "1"), ("ce_source", source), ("ce_type", "t")], "");
    let structured = read(&[STRUCTURED], r#"{"id": "1", "source": "/a", "type": "t"}"#);
    assert_eq!(binary("/a").mark, structured.mark);
    assert_ne!(binary("/b").mark, structured.mark);
    assert_eq!([binary("/a").payload(), structured.payload()], [b"null"; 2]);
    assert_eq!(structured.header("source"), Some("/a"));
}

#[test]
fn a_broken_cloudevent_says_what_is_wrong() {
    for (value, why) in [
        ("[]", "not a JSON object"),
        (r#"{"id": "1", "type": "t", "data": 1}"#, "lacks one of"),
        (r#"{"id": "1", "source": "a", "type": "t", "data_base64": "?"}"#, "not base64"),
    ] {
        assert!(read(&[STRUCTURED], value).fault().unwrap().reason.contains(why));
    }
}
