//! The lock file's verdict on a change, beside what serde really decodes.
//!
//! Every design in a list is changed into every other. Each comes with values that reach its corners.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    num::NonZeroI32,
};

use omnibox::{
    EventSchema,
    schema::{SchemaError, Schemas},
};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    event, parts,
    release::{Release, only},
};

struct Design {
    name: &'static str,
    schemas: Schemas,
    output: Vec<String>,
    decodes: fn(&str) -> bool,
}

impl Design {
    fn of<E: EventSchema>(name: &'static str, values: &[Value]) -> Self {
        let written =
            |value: &Value| serde_json::to_string(&E::decode(1, value.to_string().as_bytes()).unwrap());
        let output = values.iter().map(|value| written(value).unwrap()).collect();
        Self { name, schemas: only::<E>(), output, decodes: |json| E::decode(1, json.as_bytes()).is_ok() }
    }

    fn reads(&self, writer: &Self) -> bool {
        writer.output.iter().all(|json| (self.decodes)(json))
    }
}

/// Declares each type as an event, and binds `$list` to them and their values.
macro_rules! designs {
    ($list:ident: $($(#[$attribute:meta])* $kind:ident $name:ident $body:tt => [$($value:tt),*];)*) => {
        $(event!($(#[$attribute])* $kind $name $body);)*
        let $list = [$(Design::of::<$name>(stringify!($name), &[$(json!($value)),*])),*];
    };
}

/// `cautious` lists the pairs that serde decodes and the lock file still refuses.
fn compare_all(designs: &[Design], cautious: &[[&str; 2]]) {
    let mut wrong = Vec::new();
    for old in designs {
        let release = Release::of(&old.schemas);
        // The verdict must come from the schemas alone.
        fs::remove_dir_all(release.path("samples")).unwrap();
        let lock = release.lock();
        release.write(
            "omnibox.lock",
            &Vec::from_iter(lock.lines().filter(|line| !line.contains(" sample "))).join("\n"),
        );
        for new in designs {
            let verdict = new.schemas.check(&release.0).unwrap_err();
            let is_cautious =
                cautious.contains(&[old.name, new.name]) || cautious.contains(&[new.name, old.name]);
            let decodes = old.reads(new) && new.reads(old);
            let is_right = match verdict {
                SchemaError::Outdated { .. } => decodes && !is_cautious,
                SchemaError::Refused(_) => decodes == is_cautious,
                _ => false,
            };
            if !is_right {
                wrong.push(format!("{} to {}, which decodes: {decodes}. {verdict}", old.name, new.name));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn changes_to_the_type_of_a_field() {
    parts!(
        struct Cents(i64);
    );
    designs! { designs:
        struct Bool { a: bool } => [{ "a": true }];
        struct U8 { a: u8 } => [{ "a": 0 }, { "a": 255 }];
        struct I32 { a: i32 } => [{ "a": 0 }, { "a": (i32::MIN) }];
        struct NonZero { a: NonZeroI32 } => [{ "a": (i32::MIN) }];
        struct I64 { a: i64 } => [{ "a": (i64::MIN) }];
        struct Newtype { a: Cents } => [{ "a": (i64::MIN) }];
        struct U64 { a: u64 } => [{ "a": (u64::MAX) }];
        struct F64 { a: f64 } => [{ "a": 0.5 }];
        struct Char { a: char } => [{ "a": "x" }];
        struct Text { a: String } => [{ "a": "any text" }];
        struct Boxed { a: Box<str> } => [{ "a": "any text" }];
        struct Id { a: Uuid } => [{ "a": (Uuid::max()) }];
        struct Time { a: chrono::DateTime<chrono::Utc> } => [{ "a": "2020-01-01T00:00:00Z" }];
        struct Date { a: chrono::NaiveDate } => [{ "a": "2020-01-01" }];
        struct Nullable { a: Option<i64> } => [{ "a": null }, { "a": (i64::MIN) }];
        struct Any { a: Value } => [{ "a": null }, { "a": "x" }, { "a": [{}] }];
        struct List { a: Vec<u8> } => [{ "a": [] }, { "a": [255] }];
        struct Set { a: BTreeSet<u8> } => [{ "a": [] }, { "a": [255] }];
        struct Texts { a: Vec<String> } => [{ "a": ["x"] }];
        struct Holes { a: Vec<Option<u8>> } => [{ "a": [null] }];
        struct Array { a: [u8; 2] } => [{ "a": [0, 255] }];
        struct Pair { a: (u8, u8) } => [{ "a": [0, 255] }];
        struct Mixed { a: (u8, String) } => [{ "a": [0, "x"] }];
        struct Triple { a: (u8, u8, u8) } => [{ "a": [0, 1, 2] }];
        struct Map { a: BTreeMap<String, u8> } => [{ "a": { "x": 255 } }];
        struct MapOfText { a: BTreeMap<String, String> } => [{ "a": { "x": "y" } }];
        struct MapByNumber { a: BTreeMap<u32, u8> } => [{ "a": { "1": 255 } }];
    }
    // A set drops repeats.
    compare_all(&designs, &[["List", "Set"]]);
}

#[test]
fn changes_to_the_fields_of_a_struct() {
    parts!(
        struct B {
            b: u8,
        }
    );
    designs! { designs:
        struct One { a: u8 } => [{ "a": 1 }];
        struct Renamed { #[serde(rename = "a")] other: u8 } => [{ "a": 1 }];
        struct Skipped { a: u8, #[serde(skip)] _b: u8 } => [{ "a": 1 }];
        struct Required { a: u8, b: u8 } => [{ "a": 1, "b": 2 }];
        struct Reordered { b: u8, a: u8 } => [{ "a": 1, "b": 2 }];
        struct Flattened { a: u8, #[serde(flatten)] b: B } => [{ "a": 1, "b": 2 }];
        struct Defaulted { a: u8, #[serde(default)] b: u8 } => [{ "a": 1, "b": 2 }];
        struct Optional { a: u8, b: Option<u8> } => [{ "a": 1 }, { "a": 1, "b": 2 }];
        struct Omitted { a: u8, #[serde(skip_serializing_if = "Option::is_none")] b: Option<u8> }
            => [{ "a": 1 }, { "a": 1, "b": 2 }];
        struct OptionalText { a: u8, b: Option<String> } => [{ "a": 1 }, { "a": 1, "b": "x" }];
        struct Other { a: u8, c: Option<u8> } => [{ "a": 1 }, { "a": 1, "c": 2 }];
        struct WriteOnly { a: u8, #[serde(skip_deserializing)] b: u8 } => [{ "a": 1 }];
        #[serde(deny_unknown_fields)] struct Closed { a: u8 } => [{ "a": 1 }];
        #[serde(deny_unknown_fields)] struct ClosedOptional { a: u8, b: Option<u8> }
            => [{ "a": 1 }, { "a": 1, "b": 2 }];
        struct Rest { a: u8, #[serde(flatten)] rest: BTreeMap<String, u8> }
            => [{ "a": 1 }, { "a": 1, "b": 2, "c": 3, "z": 4 }];
        struct AnyRest { a: u8, #[serde(flatten)] rest: BTreeMap<String, Value> }
            => [{ "a": 1 }, { "a": 1, "b": [], "c": [], "z": [] }];
        #[serde(rename_all = "UPPERCASE")] struct Upper { a: u8 } => [{ "A": 1 }];
    }
    let like_a_renaming = ["Optional", "Omitted", "OptionalText", "Defaulted"].map(|name| [name, "Other"]);
    // No schema says that `skip_serializing_if` leaves out every `None`.
    let null_in_doubt = [["Omitted", "Defaulted"], ["Omitted", "Rest"]];
    compare_all(&designs, &[&like_a_renaming[..], &null_in_doubt].concat());
}

#[test]
fn changes_to_an_enum() {
    parts! {
        struct N { n: u8 }
        #[serde(tag = "t")] enum Kind { A, B { n: u8 } }
    }
    designs! { designs:
        enum Units { A, B } => ["A", "B"];
        enum Documented { #[doc = "Second."] B, A } => ["A", "B"];
        enum MoreUnits { A, B, C } => ["A", "B", "C"];
        enum External { A, B { n: u8 } } => ["A", { "B": { "n": 1 } }];
        enum ExternalNewtype { A, B(N) } => ["A", { "B": { "n": 1 } }];
        enum ExternalMore { A, B { n: u8 }, C(u8) } => ["A", { "B": { "n": 1 } }, { "C": 1 }];
        enum ExternalWider { A, B { n: u8, m: Option<u8> }, C(u8) } => ["A", { "B": { "n": 1 } }, { "C": 1 }];
        #[serde(tag = "t")] enum Internal { A, B { n: u8 } } => [{ "t": "A" }, { "t": "B", "n": 1 }];
        #[serde(tag = "t")] enum InternalNewtype { B(N), A } => [{ "t": "A" }, { "t": "B", "n": 1 }];
        #[serde(tag = "t")] enum InternalWider { A { m: Option<u8> }, B { n: u8 } }
            => [{ "t": "A", "m": 1 }, { "t": "B", "n": 1 }];
        #[serde(tag = "t")] enum InternalSwapped { B, A { n: u8 } } => [{ "t": "B" }, { "t": "A", "n": 1 }];
        #[serde(tag = "t")] enum InternalMore { A, B { n: u8 }, C } => [{ "t": "C" }, { "t": "B", "n": 1 }];
        struct Flattened { #[serde(flatten)] kind: Kind } => [{ "t": "A" }, { "t": "B", "n": 1 }];
        #[serde(tag = "u")] enum Retagged { A, B { n: u8 } } => [{ "u": "A" }, { "u": "B", "n": 1 }];
        #[serde(tag = "t", content = "c")] enum Adjacent { A, B { n: u8 } }
            => [{ "t": "A" }, { "t": "B", "c": { "n": 1 } }];
        #[serde(untagged)] enum Untagged { A(String), B { z: u8 }, C(Vec<bool>) } => ["x", { "z": 1 }, [true]];
        #[serde(untagged)] enum UntaggedReordered { C(Vec<bool>), B { z: u8 }, A(String) }
            => ["x", { "z": 1 }, [true]];
        #[serde(untagged)] enum UntaggedFewer { A(String), B { z: u8 } } => ["x", { "z": 1 }];
        enum Open { A, #[serde(untagged)] Other(String) } => ["A", "x"];
        enum OpenMore { A, B, #[serde(untagged)] Other(String) } => ["A", "B", "x"];
    }
    compare_all(&designs, &[]);
}

#[test]
fn changes_to_a_recursive_type() {
    parts! {
        struct Odd { n: u8, next: Vec<Mutual> }
        struct OddText { n: String, next: Vec<MutualText> }
        #[serde(untagged)] enum Child { Leaf(bool), Node(Leafy) }
        #[serde(tag = "op")] enum Sum { Zero, Next(Box<Operand>) }
        struct Operand { of: Sum }
    }
    designs! { designs:
        struct Flat { n: u8 } => [{ "n": 1 }];
        struct Tree { n: u8, next: Vec<Tree> } => [{ "n": 1, "next": [{ "n": 1, "next": [] }] }];
        struct Mutual { n: u8, next: Vec<Odd> } => [{ "n": 1, "next": [{ "n": 1, "next": [] }] }];
        struct MutualText { n: u8, next: Vec<OddText> } => [{ "n": 1, "next": [{ "n": "x", "next": [] }] }];
        struct Noted { n: u8, next: Vec<Noted>, note: Option<String> }
            => [{ "n": 1, "next": [{ "n": 1, "next": [], "note": "x" }] }];
        struct Defaulted { n: u8, #[serde(default)] next: Vec<Defaulted> } => [{ "n": 1, "next": [{ "n": 1 }] }];
        struct Shallow { n: u8, next: Vec<Flat> } => [{ "n": 1, "next": [{ "n": 1 }] }];
        struct Leafy { n: u8, next: Vec<Child> } => [{ "n": 1, "next": [true, { "n": 1, "next": [] }] }];
        struct Holes { n: u8, next: Vec<Option<Holes>> } => [{ "n": 1, "next": [null] }];
        struct Tagged { n: u8, next: Sum } => [{ "n": 1, "next": { "op": "Next", "of": { "op": "Zero" } } }];
    }
    compare_all(&designs, &[]);
}
