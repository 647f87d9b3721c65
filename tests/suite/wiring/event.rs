//! Events made by hand, as a user's tests make them.

use chrono::{DateTime, Utc};
use omnibox::{Event, EventSchema, Tombstone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "people", event_type = "person.joined", version = 3)]
struct Joined {
    #[event(key)]
    email: String,
}

fn joined() -> Event<Joined> {
    Event::new(Joined { email: "ada@example.com".into() })
}

#[test]
fn a_new_event_is_described_by_its_payload() {
    let event = joined();
    assert_eq!((event.topic(), event.event_type(), event.version()), ("people", "person.joined", Some(3)));
    assert_eq!((event.key(), event.attempt()), (Some("ada@example.com"), 1));
    assert_ne!(event.id(), joined().id());
}

#[test]
fn setters_change_what_a_handler_reads() {
    let time: DateTime<Utc> = "2020-02-03T04:05:06.789Z".parse().unwrap();
    let event =
        Event::untyped("a", "b", Tombstone).with_id(7).with_topic("c").with_key([0xff]).with_version(2);
    let event = event.with_occurred_at(time).with_header("tenant", "north").with_attempt(4);
    assert_eq!((event.id(), event.topic(), event.event_type(), event.version()), ("7", "c", "b", Some(2)));
    assert_eq!((event.key(), event.key_bytes()), (None, Some(&[0xff][..])));
    assert_eq!(
        (event.occurred_at(), event.headers().get("tenant"), event.attempt()),
        (time, Some("north"), 4)
    );
}

#[test]
fn the_token_follows_the_id_and_not_the_attempt() {
    let token = |id, attempt| joined().with_id(id).with_attempt(attempt).idempotency_token();
    assert_eq!(token("a", 1), token("a", 2));
    assert_ne!(token("a", 1), token("b", 1));
}

#[test]
fn debug_output_has_neither_key_nor_payload() {
    let printed = format!("{:?}", joined());
    assert!(printed.contains("person.joined") && !printed.contains("ada@"), "{printed}");
}
