//! Migration, and errors that say where without saying what.

use std::error::Error;

use omnibox::EventSchema;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    event,
    orders::{Money, Placed, PlacedV2},
};

const ID: Uuid = Uuid::from_u128(1);

fn bytes(json: &Value) -> Vec<u8> {
    json.to_string().into()
}

#[test]
fn every_version_reaches_the_latest() {
    let sent = [
        (1, json!({ "order_id": ID, "cents": 5 }), "USD"),
        (2, json!({ "order_id": ID, "cents": 5, "currency": "EUR" }), "EUR"),
        (3, json!({ "order_id": ID, "total": { "cents": 5, "currency": "CHF" } }), "CHF"),
    ];
    for (version, json, currency) in sent {
        let order = Placed::decode(version, &bytes(&json)).unwrap();
        assert_eq!((order.order_id, order.total), (ID, Money { cents: 5, currency: currency.into() }));
    }
}

#[test]
fn a_version_outside_the_chain_is_refused() {
    let error = PlacedV2::decode(3, b"{}").err().unwrap();
    assert_eq!(error.to_string(), "cannot decode order.placed v3: this code knows only v1, v2");
}

#[test]
fn a_payload_is_judged_as_the_version_sent() {
    let error = Placed::decode(2, &bytes(&json!({ "order_id": ID, "cents": 5 }))).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot decode order.placed v2 (to migrate to v3) at $: missing field `currency`"
    );
    assert_eq!((error.event_type(), error.version(), error.step()), ("order.placed", Some(2), None));
}

#[test]
fn a_refused_step_is_named_and_its_reason_kept_for_the_detail() {
    let error = Placed::decode(1, &bytes(&json!({ "order_id": ID, "cents": -4711 }))).unwrap_err();
    let logged = "cannot decode order.placed v1 (to migrate to v3): the migration from v2 to v3 refused it";
    assert_eq!((error.to_string().as_str(), error.step(), error.path()), (logged, Some((2, 3)), None));
    let cause = u64::try_from(-4711_i64).unwrap_err();
    assert_eq!(error.detail(), format!("{logged}: -4711 is a refund: {cause}"));
    assert!(!format!("{error:#?}").contains("4711"));
}

#[test]
fn a_logged_error_has_the_path_and_no_value() {
    let money = |cents: Value| json!({ "cents": cents, "currency": "EUR" });
    let cases = [
        ("total", money(json!("4711")), "$.total.cents: found a string, expected u64"),
        ("total", money(json!("a\", expected 4711")), "$.total.cents: found a string, expected u64"),
        ("total", money(json!(-4711)), "$.total.cents: the number is out of range, expected u64"),
        ("total", money(json!(4711.5)), "$.total.cents: found a float, expected u64"),
        ("total", json!({ "4711": 1 }), "$.total.*: the field is unknown"),
        (
            "lines",
            json!([{ "sku": "a", "size": [1, 4711] }]),
            "$.lines[0].size[1]: the number is out of range, expected u8",
        ),
        ("discounts", json!({ "4711": money(json!(null)) }), "$.discounts.*.cents: found null, expected u64"),
        ("payment", json!("4711"), "$.payment: the variant is unknown"),
        (
            "payment",
            json!({ "Card": { "last_digits": "4711" } }),
            "$.payment.Card.last_digits: found a string, expected u16",
        ),
        ("order_id", json!(4711), "$.order_id: found an integer"),
    ];
    for (field, value, expected) in cases {
        let mut json = json!({ "order_id": ID, "total": money(json!(1)) });
        json[field] = value;
        let error = Placed::decode(3, &bytes(&json)).unwrap_err();
        assert_eq!(error.to_string(), format!("cannot decode order.placed v3 at {expected}"));
        assert!(!format!("{error:?}").contains("4711") && error.source().is_none());
        assert!(error.detail().contains("4711"), "{}", error.detail());
    }
}

#[test]
fn a_custom_error_is_not_quoted_whatever_it_imitates() {
    fn echo<'de, D: serde::Deserializer<'de>>(input: D) -> Result<String, D::Error> {
        Err(serde::de::Error::custom(<String as serde::Deserialize>::deserialize(input)?))
    }
    event!(
        struct Echo {
            #[serde(deserialize_with = "echo")]
            card: String,
        }
    );

    for text in ["4711", "missing field `4711`", "invalid type: map, expected 4711", "unknown variant `4711`"]
    {
        let error = Echo::decode(1, &bytes(&json!({ "card": text }))).err().unwrap();
        assert_eq!(error.path(), Some("$.card"));
        assert!(!format!("{error} {error:?}").contains("4711") && error.detail().contains(text), "{error}");
    }
}

#[test]
fn what_is_not_json_is_an_error() {
    event!(
        struct Anything(Value);
    );
    let deep = "[".repeat(100_000);
    let cases: [(&[u8], _); 5] = [
        (b"", "the JSON ends early"),
        (br#"{"a": "#, "the JSON ends early"),
        (b"{} 4711", "unexpected text at line 1 column 4"),
        (b"\"\xff\"", "unexpected text at line 1"),
        (deep.as_bytes(), "unexpected text at line 1"),
    ];
    for (json, expected) in cases {
        let error = Anything::decode(1, json).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
