//! What the derive accepts. Its output must pass the strictest lints.
#![deny(warnings, missing_docs, clippy::pedantic)]
#![forbid(unsafe_code)]

use omnibox::{EventKey, EventSchema, Publishable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

type Id = Uuid;
type Previous = Opened;

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "account.opened", version = 1)]
struct Opened {
    id: Id,
}

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[event(topic = "accounts", event_type = "account.opened")]
#[event(version = 5, migrates_from = Previous,)]
struct OpenedAgain {
    #[event(key)]
    #[serde(alias = "id")]
    account_id: Id,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
}

impl From<Opened> for OpenedAgain {
    fn from(old: Opened) -> Self {
        Self { account_id: old.id, tags: Vec::new() }
    }
}

#[test]
fn the_attribute_becomes_constants() {
    assert_eq!((Opened::EVENT_TYPE, Opened::VERSION, Opened::TOPIC), ("account.opened", 1, None));
    assert_eq!((OpenedAgain::TOPIC, OpenedAgain::topic()), (Some("accounts"), "accounts"));
    let versions: Vec<_> = OpenedAgain::LINEAGE.versions().map(|lineage| lineage.version).collect();
    assert_eq!(versions, [5, 1]);
    assert_eq!(
        [0, 1, 2, 5, 6].map(|version| OpenedAgain::LINEAGE.contains(version)),
        [false, true, false, true, false]
    );
}

#[test]
fn a_struct_is_keyed_by_its_marked_field() {
    let id = Uuid::from_u128(7);
    assert_eq!(Opened { id }.key(), None);
    assert_eq!(OpenedAgain::from(Opened { id }).key(), Some(id.to_string()));
}

#[test]
fn an_enum_is_keyed_in_each_variant() {
    #[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
    #[event(event_type = "door.moved", version = 1)]
    enum Moved {
        Opened {
            #[event(key)]
            r#type: String,
        },
        Closed(bool, #[event(key)] Option<u8>),
        Jammed,
    }

    assert_eq!(Moved::Opened { r#type: "front".into() }.key().as_deref(), Some("front"));
    assert_eq!(Moved::Closed(true, Some(4)).key().as_deref(), Some("4"));
    assert_eq!(Moved::Closed(true, None).key(), None);
    assert_eq!(Moved::decode(1, br#""Jammed""#).unwrap().key(), None);
}

#[test]
fn a_newtype_is_keyed_by_its_content_or_by_a_function() {
    #[derive(Serialize, Deserialize, JsonSchema)]
    struct Sku(String);

    impl EventKey for Sku {
        fn to_key(&self) -> Option<String> {
            Some(self.0.to_uppercase())
        }
    }

    #[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
    #[event(event_type = "sku.retired", version = 1)]
    struct Retired(#[event(key)] Sku);

    #[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
    #[event(event_type = "sku.listed", version = 1, key = Self::first)]
    struct Listed(Vec<Sku>);

    impl Listed {
        fn first(&self) -> Option<&Sku> {
            self.0.first()
        }
    }

    assert_eq!(Retired::decode(1, br#""a1""#).unwrap().key().as_deref(), Some("A1"));
    assert_eq!(Listed::decode(1, br#"["b2", "c3"]"#).unwrap().key().as_deref(), Some("B2"));
}

#[test]
fn the_derive_works_inside_a_macro_and_beside_shadowed_names() {
    macro_rules! event {
        ($name:ident, $event_type:literal, $version:expr, $key:ty) => {
            #[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
            #[event(topic = "pings", event_type = $event_type, version = $version)]
            struct $name(#[event(key)] $key);
        };
    }
    struct Option;
    event!(Ping, "ping", 3, i64);

    let Option = Option;
    assert_eq!((Ping::EVENT_TYPE, Ping::VERSION, Ping(-1).key().as_deref()), ("ping", 3, Some("-1")));
}
