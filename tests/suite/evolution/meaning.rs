//! Changes after which every message still decodes, and means something else.

use std::{collections::BTreeMap, time::Duration};

use chrono::{
    DateTime, Utc,
    serde::{ts_milliseconds, ts_seconds},
};
use omnibox::EventSchema;
use serde::{Deserialize, Deserializer, Serializer};
use uuid::Uuid;

use super::{
    event, parts,
    release::{Release, only},
};

/// It must be refused whichever comes first. `words` are of the first order.
#[track_caller]
fn differ<Old: EventSchema, New: EventSchema>(words: &[&str]) {
    Release::of(&only::<Old>()).refuse(&only::<New>(), words);
    Release::of(&only::<New>()).refuse(&only::<Old>(), &[]);
}

#[test]
fn an_optional_struct_is_renamed_with_its_fields() {
    parts! {
        struct Address { post_code: Option<String> }
        #[serde(rename_all = "camelCase")] struct CamelAddress { post_code: Option<String> }
    }
    event! { struct Old { ship_to: Option<Address> } }
    event! { #[serde(rename_all = "camelCase")] struct New { ship_to: Option<CamelAddress> } }
    differ::<Old, New>(&["$.ship_to seems renamed to $.shipTo"]);
}

#[test]
fn a_flattened_option_gains_a_field() {
    parts! {
        struct Code { code: String }
        struct Required { code: String, percent: u8 }
        struct Optional { code: String, percent: Option<u8> }
    }
    event! { struct Old { id: u8, #[serde(flatten)] discount: Option<Code> } }
    event! { struct New { id: u8, #[serde(flatten)] discount: Option<Required> } }
    event! { struct Safe { id: u8, #[serde(flatten)] discount: Option<Optional> } }
    differ::<Old, New>(&[r#"$.code was "code", and is now absent"#]);
    differ::<New, Safe>(&["$.percent"]);
    Release::of(&only::<Old>()).accept(&only::<Safe>());
}

fn usd() -> String {
    "USD".into()
}

fn eur() -> String {
    "EUR".into()
}

fn is_usd(currency: &str) -> bool {
    currency == "USD"
}

fn is_eur(currency: &str) -> bool {
    currency == "EUR"
}

#[test]
fn a_default_changes() {
    event! { struct Dollars { cents: u8, #[serde(default = "usd", skip_serializing_if = "is_usd")] currency: String } }
    event! { struct Euros { cents: u8, #[serde(default = "eur", skip_serializing_if = "is_eur")] currency: String } }
    differ::<Dollars, Euros>(&[r#"$.currency default: was `"USD"`, and is now `"EUR"`"#]);

    event! { struct WrittenDollars { cents: u8, #[serde(default = "usd")] currency: String } }
    event! { struct WrittenEuros { cents: u8, #[serde(default = "eur")] currency: String } }
    differ::<WrittenDollars, WrittenEuros>(&["$.currency"]);
    Release::of(&only::<WrittenDollars>()).accept(&only::<Dollars>());

    parts! {
        #[derive(Debug)] struct Usd { #[serde(default = "usd", skip_serializing_if = "is_usd")] currency: String }
        #[derive(Debug)] struct Eur { #[serde(default = "eur", skip_serializing_if = "is_eur")] currency: String }
    }
    event! { struct NestedDollars { prices: Vec<Usd> } }
    event! { struct NestedEuros { prices: Vec<Eur> } }
    differ::<NestedDollars, NestedEuros>(&["$.prices[].currency default"]);
}

#[test]
fn the_default_of_an_enum_changes_where_nothing_has_debug() {
    parts! {
        #[derive(Default, PartialEq)] enum A { #[default] Usd, Eur }
        #[derive(Default, PartialEq)] enum B { Usd, #[default] Eur }
    }
    fn is_default<T: Default + PartialEq>(value: &T) -> bool {
        *value == T::default()
    }
    event! { struct Old { #[serde(default, skip_serializing_if = "is_default")] currency: A } }
    event! { struct New { #[serde(default, skip_serializing_if = "is_default")] currency: B } }
    differ::<Old, New>(&[r#"$.currency default: was `"Usd"`"#]);
}

macro_rules! durations {
    ($($module:ident: $from:ident $to:ident),*) => {$(
        mod $module {
            use super::*;

            pub(super) fn serialize<S: Serializer>(length: &Duration, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_u64(length.$to().try_into().unwrap_or(u64::MAX))
            }

            pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
                u64::deserialize(from).map(Duration::$from)
            }
        }
    )*};
}
durations!(millis: from_millis as_millis, micros: from_micros as_micros);

#[test]
fn a_unit_changes() {
    event! { struct Seconds { #[serde(with = "ts_seconds")] #[schemars(with = "i64")] at: DateTime<Utc> } }
    event! { struct Millis { #[serde(with = "ts_milliseconds")] #[schemars(with = "i64")] at: DateTime<Utc> } }
    differ::<Seconds, Millis>(&["$.at unit: was `100 is 1970-01-01T00:01:40Z`"]);

    // With no `Debug`, a timestamp is known by where its range ends.
    event! { struct InSeconds { inner: Box<Seconds> } }
    event! { struct InMillis { inner: Box<Millis> } }
    differ::<InSeconds, InMillis>(&["$.inner.at values"]);

    event! { struct Plain { wait: u64 } }
    event! { struct Long { #[serde(with = "millis")] #[schemars(with = "u64")] wait: Duration } }
    event! { struct Short { #[serde(with = "micros")] #[schemars(with = "u64")] wait: Duration } }
    differ::<Long, Short>(&["$.wait unit: was `100 is 100ms`"]);
    differ::<Plain, Short>(&["$.wait unit"]);
}

#[test]
fn an_untagged_enum_gains_a_variant_that_old_code_takes_for_another() {
    event! { #[serde(untagged)] enum Old { Card { cents: u8 } } }
    event! { #[serde(untagged)] enum New { Refund { cents: u8, refund_of: u8 }, Card { cents: u8 } } }
    event! { #[serde(untagged)] enum Noted { Refund { cents: u8, refund_of: u8 }, Card { cents: u8, note: Option<String> } } }
    differ::<Old, New>(&["the variants of this untagged enum have changed"]);
    Release::of(&only::<New>()).accept(&only::<Noted>());
}

/// An enum that is written as the position of its variant.
macro_rules! numbered {
    ($($name:ident { $($variant:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, serde::Serialize, Deserialize, schemars::JsonSchema_repr)]
        #[serde(into = "u8", try_from = "u8")]
        #[repr(u8)]
        enum $name { $($variant),* }

        impl From<$name> for u8 {
            fn from(variant: $name) -> u8 { variant as u8 }
        }

        impl TryFrom<u8> for $name {
            type Error = u8;

            fn try_from(number: u8) -> Result<Self, u8> { [$(Self::$variant),*].get(usize::from(number)).copied().ok_or(number) }
        }
    )*};
}

#[test]
fn the_variants_of_a_numbered_enum_change_places() {
    numbered! { A { Open, Paid } B { Paid, Open } C { Unpaid, Settled } }
    event! { struct Old { status: A } }
    event! { struct Swapped { status: B } }
    event! { struct Renamed { status: C } }
    differ::<Old, Swapped>(&["$.status codes: was `0 is Open; 1 is Paid`"]);
    only::<Renamed>().check(&Release::of(&only::<Old>()).0).unwrap();
}

#[test]
fn a_decoder_or_a_maps_key_becomes_more_or_less_strict() {
    fn lower<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
        String::deserialize(from).map(|text| text.to_lowercase())
    }
    event! { struct AsWritten { email: String } }
    event! { struct Lowered { #[serde(deserialize_with = "lower")] email: String } }
    differ::<AsWritten, Lowered>(&["$.email values"]);

    event! { struct ById { stock: BTreeMap<Uuid, u8> } }
    event! { struct ByName { stock: BTreeMap<String, u8> } }
    differ::<ById, ByName>(&["$.stock.* keys"]);
    event! { struct BySmall { stock: BTreeMap<u32, u8> } }
    event! { struct ByLarge { stock: BTreeMap<u64, u8> } }
    differ::<BySmall, ByLarge>(&["keys"]);
}

/// Declares version 1, and a version 2 whose migration gives this currency.
macro_rules! migrating {
    ($old:ident => $new:ident, $currency:expr) => {
        event! { struct $old { cents: u8 } }
        event! { [event_type = "x", version = 2, migrates_from = $old] struct $new { cents: u8, currency: String } }
        impl From<$old> for $new {
            fn from(old: $old) -> Self {
                Self { cents: old.cents, currency: $currency }
            }
        }
    };
}

#[test]
fn a_migration_changes_and_the_user_may_vouch_for_that() {
    migrating!(A => Dollars, usd());
    migrating!(B => Euros, eur());
    let release = Release::of(&only::<Dollars>());
    release.refuse(
        &only::<Euros>(),
        &[r#"$.currency was "USD", and is now "EUR""#, "x.v1/full.json", "`x v2 probed`"],
    );
    release.write("omnibox.lock", &release.lock().replace("x v2 probed = in full\n", ""));
    release.accept(&only::<Euros>());
    release.refuse(&only::<Dollars>(), &["$.currency"]);
}

#[test]
fn what_is_drawn_at_random_or_read_from_the_clock_is_not_locked() {
    migrating!(A => Random, Uuid::new_v4().to_string());
    migrating!(B => Dated, Utc::now().date_naive().to_string());
    event! { struct Defaults { #[serde(default = "Uuid::new_v4")] id: Uuid, #[serde(default = "Utc::now")] at: DateTime<Utc> } }
    event! { struct Tags { tags: std::collections::HashSet<u8> } }
    for schemas in [only::<Random>(), only::<Dated>(), only::<Defaults>()] {
        let release = Release::of(&schemas);
        assert!(
            release.lock().contains("varies")
                && !release.lock().contains(&Utc::now().date_naive().to_string())
        );
    }
    let release = Release::none();
    release.write("samples/x.v1/real.json", r#"{"tags": [1, 2]}"#);
    (0..20).for_each(|_| release.accept(&only::<Tags>()));
}

#[test]
fn rusts_names_newtypes_and_debug_are_no_change() {
    parts! {
        #[derive(Debug)] struct Cents(u8);
        struct Opaque(u8);
        #[derive(Debug, Default)] enum Way { #[default] Card, Cash }
        #[derive(Debug, Default)] enum Means { #[default] #[serde(rename = "Card")] Plastic, Cash }
    }
    event! { struct Old { cents: u8, #[serde(default)] way: Way, #[serde(default = "usd", skip_serializing_if = "is_usd")] currency: String } }
    event! {
        struct Renamed {
            #[serde(default = "usd", skip_serializing_if = "is_usd", rename = "currency")] unit: String,
            #[serde(default, rename = "way")] means: Means,
            #[serde(rename = "cents")] amount: Cents,
        }
    }
    event! { struct Hidden { cents: Opaque, #[serde(default)] way: Way, #[serde(default = "usd", skip_serializing_if = "is_usd")] currency: String } }
    let release = Release::of(&only::<Old>());
    only::<Renamed>().check(&release.0).unwrap();
    only::<Hidden>().check(&release.0).unwrap();
}

#[test]
fn every_version_leads_to_the_newest_unless_that_starts_anew() {
    event! { struct First { id: u8 } }
    event! { [event_type = "x", version = 2] struct Forgetful { id: u8 } }
    event! { [event_type = "x", version = 2, starts_anew] struct Fresh { id: u8 } }
    event! { [event_type = "x", version = 3] struct Third { id: u8 } }
    let release = Release::of(&only::<First>());
    release.refuse(
        &only::<First>().with::<Forgetful>(),
        &["x v1 does not migrate to v2", "`migrates_from`", "`starts_anew`"],
    );
    let both = only::<First>().with::<Fresh>();
    release.accept(&both);
    release.refuse(&both.with::<Third>(), &["x v2 does not migrate to v3"]);
}
