//! The JSON that a type reads or writes, reduced to what decides whether it decodes.
//!
//! A JSON Schema can say one thing in many ways, and carries names and prose. A [`Shape`] has one way and
//! neither, so doc comments, Rust names and the habits of a schemars release do not show in it.

mod changes;
mod compare;
mod example;
mod history;
mod reduce;
mod text;
mod untagged;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use self::{
    changes::Changes,
    compare::{Fault, Mismatch},
    example::{Content, Example, Hints, Site},
    text::{Path, canonical},
};

/// What may stand at one place in a payload: any of its forms, or of its `Variant` and `Recursive` children.
///
/// At most one form is an object or an array, and the other children describe its content.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Shape {
    forms: BTreeSet<Form>,
    children: BTreeMap<Step, Shape>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    /// The field is left out.
    Absent,
    Any,
    /// One value, as JSON.
    Literal(String),
    /// A kind of value, and JSON Schema keywords that narrow it, each with its value as JSON.
    Of(Kind, BTreeMap<String, String>),
    /// The enclosing `Step::Recursive` of this level, once more.
    Again(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
    /// An object that refuses unknown fields.
    ClosedObject,
    /// Something that we cannot reason about, and so compatible only with itself.
    Opaque,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Field(String),
    /// The values of a map whose keys match this pattern. The empty pattern matches every key.
    Entries(String),
    Position(usize),
    Items,
    /// One of several objects or arrays, named by its tag or else numbered.
    Variant(String),
    /// A type that contains itself. Levels count from 1, from the outside in.
    Recursive(usize),
}

impl Shape {
    fn of(form: Form) -> Self {
        Self { forms: [form].into(), children: BTreeMap::new() }
    }

    /// This one, and all inside it.
    fn places(&self) -> Vec<(Path, &Self)> {
        let (mut places, mut pending) = (Vec::new(), vec![(Path::default(), self)]);
        while let Some((path, shape)) = pending.pop() {
            pending.extend(shape.children.iter().map(|(step, child)| (path.join(step), child)));
            places.push((path, shape));
        }
        places
    }

    fn is_object(&self) -> bool {
        self.forms.iter().any(Form::is_object)
    }

    fn fields(&self) -> impl Iterator<Item = (&Step, &Shape)> {
        self.children.iter().filter(|(step, _)| matches!(step, Step::Field(_)))
    }

    fn entries(&self) -> impl Iterator<Item = (&Step, &Shape)> {
        self.children.iter().filter(|(step, _)| matches!(step, Step::Entries(_)))
    }
}

impl Form {
    fn plain(kind: Kind) -> Self {
        Self::Of(kind, BTreeMap::new())
    }

    fn is_object(&self) -> bool {
        matches!(self, Self::Of(Kind::Object | Kind::ClosedObject, _))
    }

    fn has_content(&self) -> bool {
        self.is_object() || matches!(self, Self::Of(Kind::Array, _))
    }

    /// Whether every value of this form surely is one of `wider`, content aside.
    fn within(&self, wider: &Self) -> bool {
        match (self, wider) {
            _ if self == wider => true,
            (Self::Absent, _) | (_, Self::Of(Kind::Opaque, _)) => false,
            (_, Self::Any) => true,
            (Self::Literal(json), Self::Of(Kind::String, rules)) => json.starts_with('"') && rules.is_empty(),
            (Self::Of(kind, rules), Self::Of(wider_kind, wider_rules)) => {
                (kind == wider_kind || self.is_object() && wider.is_object())
                    && wider_rules.iter().all(|(keyword, value)| rules.get(keyword) == Some(value))
            }
            _ => false,
        }
    }
}

impl Step {
    /// Whether this leads to more forms for the same place, rather than into a value.
    fn is_alternative(&self) -> bool {
        matches!(self, Self::Variant(_) | Self::Recursive(_))
    }
}
