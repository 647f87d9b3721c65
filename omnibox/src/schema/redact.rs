//! Describes a decoding failure without quoting the payload.
//!
//! Nothing is cut out of serde's text. It only selects among words written here and names that the type
//! declares, so a message of a form that we did not foresee leaks nothing.

use std::collections::BTreeSet;

use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, error::Category};
use serde_path_to_error::{Path, Segment};

/// The names of a type's fields and variants. Any other key in a payload is data.
#[derive(Default)]
pub(super) struct Declared(BTreeSet<String>);

impl Declared {
    pub(super) fn in_schema(describe: fn(SchemaGenerator) -> Schema) -> Self {
        let schema = describe(SchemaGenerator::default());
        let mut names = BTreeSet::new();
        let mut pending = vec![schema.as_value()];
        while let Some(value) = pending.pop() {
            match value {
                Value::Object(members) => pending.extend(members.values()),
                Value::Array(items) => pending.extend(items),
                _ => {}
            }
            names.extend(
                value["properties"].as_object().into_iter().flat_map(|fields| fields.keys().cloned()),
            );
        }
        Self(names)
    }

    /// Without a schema, only the outermost struct can be asked for its fields.
    #[cfg(feature = "runtime")]
    pub(super) fn in_struct<T: serde::de::DeserializeOwned>() -> Self {
        let mut declared = Self::default();
        drop(T::deserialize(&mut declared));
        declared
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }
}

/// Takes note of the fields that a struct asks for, and supplies none.
impl<'de> serde::Deserializer<'de> for &mut Declared {
    type Error = serde::de::value::Error;

    fn deserialize_any<V: serde::de::Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(serde::de::Error::custom("there is no data"))
    }

    fn deserialize_struct<V: serde::de::Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0.extend(fields.iter().map(ToString::to_string));
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// The path from `$`, with `*` for each key that is not to be shown.
pub(super) fn path(path: &Path, show: impl Fn(&str) -> bool) -> String {
    let steps = path.iter().map(|segment| match segment {
        Segment::Seq { index } => format!("[{index}]"),
        Segment::Map { key: name } | Segment::Enum { variant: name } if show(name) => format!(".{name}"),
        _ => ".*".into(),
    });
    std::iter::once("$".into()).chain(steps).collect()
}

/// How serde's messages begin, and what we say in their place.
const FAULTS: &[(&str, &str)] = &[
    ("missing field", "a field is missing"),
    ("duplicate field", "a field is repeated"),
    ("unknown field", "the field is unknown"),
    ("unknown variant", "the variant is unknown"),
    ("invalid length", "the length is wrong"),
    ("invalid type: string", "found a string"),
    ("invalid type: integer", "found an integer"),
    ("invalid type: floating point", "found a float"),
    ("invalid type: boolean", "found a boolean"),
    ("invalid type: null", "found null"),
    ("invalid type: sequence", "found an array"),
    ("invalid type: map", "found an object"),
    ("invalid type", "the type is wrong"),
    ("invalid value: integer", "the number is out of range"),
    ("data did not match any variant", "no variant fits"),
];

/// What serde's own visitors say that they expect.
const EXPECTATIONS: &[&str] = &[
    "i8",
    "i16",
    "i32",
    "i64",
    "i128",
    "isize",
    "u8",
    "u16",
    "u32",
    "u64",
    "u128",
    "usize",
    "f32",
    "f64",
    "a boolean",
    "a character",
    "a string",
    "a sequence",
    "a map",
];

pub(super) fn reason(error: &serde_json::Error, declared: &Declared) -> String {
    let place = format!(" at line {} column {}", error.line(), error.column());
    match error.classify() {
        Category::Eof => return "the JSON ends early".into(),
        Category::Syntax | Category::Io => return format!("unexpected text{place}"),
        Category::Data => {}
    }
    let message = error.to_string();
    let message = message.trim_suffix(&place);
    let Some((start, fault)) = FAULTS.iter().find(|(start, _)| message.starts_with(start)) else {
        return "the value is invalid".into();
    };
    if let Some(field) = declared.0.iter().find(|field| message == format!("{start} `{field}`")) {
        return format!("{start} `{field}`");
    }
    match EXPECTATIONS.iter().find(|expected| message.ends_with(&format!(", expected {expected}"))) {
        Some(expected) => format!("{fault}, expected {expected}"),
        None => (*fault).into(),
    }
}
