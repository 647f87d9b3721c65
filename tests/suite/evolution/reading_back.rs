//! A type must read back what it writes, with nothing lost.

use std::{collections::BTreeMap, net::SocketAddr};

use omnibox::{Draft, Error, EventSchema};
use serde_json::{Value, json};

use super::{
    event, parts,
    release::{Release, only},
};

/// However often the update is run.
#[track_caller]
fn is_refused<E: EventSchema>(words: &[&str]) {
    let release = Release::none();
    release.refuse(&only::<E>(), words);
    release.refuse(&only::<E>(), words);
}

#[test]
fn a_map_with_integer_keys_in_a_flattened_struct() {
    parts! { struct Stock { by_sku: BTreeMap<u32, u8> } }
    event! { struct Order { order: u8, #[serde(flatten)] stock: Stock } }
    is_refused::<Order>(&["full.json fails", "expected u32"]);
}

#[test]
fn a_u128_in_a_later_variant_of_an_internally_tagged_enum() {
    event! { #[serde(tag = "kind")] enum Payment { Due { cents: u8 }, Lost, Paid { wei: u128 } } }
    is_refused::<Payment>(&["paid", "u128"]);
}

#[test]
fn an_untagged_variant_that_an_earlier_one_takes() {
    event! { #[serde(untagged)] enum Tipped { Plain { cents: u8 }, WithTip { cents: u8, tip: u8 } } }
    is_refused::<Tipped>(&["variant 2 of the untagged enum in `Tipped`", ".tip"]);
    event! { #[serde(untagged)] enum Sometimes { Noted { note: String }, Tip { note: Option<String>, tip: Option<u8> } } }
    is_refused::<Sometimes>(&["has lost", ".tip"]);
    event! { #[serde(untagged)] enum Twins { Card { cents: u8 }, Refund { cents: u8 } } }
    is_refused::<Twins>(&["can be read as variant 1"]);
    event! { #[serde(untagged)] enum Rounding { Float(f64), Whole(i64) } }
    is_refused::<Rounding>(&["has lost $"]);
}

#[test]
fn a_field_that_is_read_under_another_name_or_left_out_without_being_the_default() {
    event! { struct Crossed { #[serde(rename(serialize = "a", deserialize = "b"))] note: Option<String> } }
    is_refused::<Crossed>(&["has lost $.a"]);

    fn is_zero(number: &u8) -> bool {
        *number == 0
    }
    fn one() -> u8 {
        1
    }
    event! { struct Quantity { #[serde(default = "one", skip_serializing_if = "is_zero")] count: u8 } }
    is_refused::<Quantity>(&["with another $.count", "only when it has its default"]);
}

#[test]
fn a_variant_that_comes_later_is_sampled_too() {
    parts! { #[serde(tag = "kind")] enum Payment { Due, Paid { wei: u128 } } }
    event! { struct Old { id: u8 } }
    event! { struct New { id: u8, payment: Option<Payment> } }
    Release::of(&only::<Old>()).refuse(&only::<New>(), &["u128"]);
}

#[test]
fn one_correction_mends_the_other_samples() {
    event! { enum Peer { Joined { peer: SocketAddr }, Left { peer: SocketAddr, why: Option<String> }, Moved { peer: SocketAddr } } }
    let release = Release::none();
    release.refuse(&only::<Peer>(), &["full.json fails", "at $.Joined.peer"]);
    release.write("samples/x.v1/full.json", r#"{"Joined": {"peer": "192.0.2.1:80"}}"#);
    release.accept(&only::<Peer>());
    assert!(release.lock().contains(r#"{"Moved":{"peer":"192.0.2.1:80"}}"#));
}

#[test]
fn publishing_refuses_what_could_not_be_decoded() {
    event! { [topic = "a", event_type = "x", version = 1] struct Open { id: u8, #[serde(flatten)] rest: BTreeMap<String, Value> } }
    let with = |name: &str, value| Draft::new(&Open { id: 1, rest: [(name.to_owned(), value)].into() });
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    assert!(with("deep", nested(126)).is_ok() && Draft::json("a", "x", 1, &nested(127)).is_ok());
    for (refused, words) in [
        (with("deep", nested(127)), "127 levels"),
        (Draft::json("a", "x", 1, &nested(128)), "127 levels"),
        (with("id", json!(2)), "names a member twice"),
    ] {
        assert!(matches!(&refused, Err(Error::InvalidEvent(why)) if why.contains(words)), "{refused:?}");
    }
}

#[test]
fn flattened_parts_that_share_a_name() {
    parts! { struct Payer { id: u8 } struct Payee { id: u8 } }
    event! { struct Transfer { #[serde(flatten)] from: Payer, #[serde(flatten)] to: Payee } }
    is_refused::<Transfer>(&["full.json fails", "`id`"]);
}

#[test]
fn an_adjacent_tag_may_sort_after_its_content() {
    event! { #[serde(tag = "type", content = "data")] enum Payment { Paid(u128), Split(BTreeMap<u32, u8>) } }
    let (folder, schemas) = (tempfile::tempdir().unwrap(), omnibox::schema::Schemas::new().with::<Payment>());
    schemas.update(&folder).unwrap();
    schemas.check(&folder).unwrap();
}
