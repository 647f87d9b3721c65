//! A [`Shape`] as lines of text: one for each place, with its path and its forms.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde_json::Value;

use super::{Form, Kind, Shape, Step};
use crate::schema::escape;

/// Deeper than any shape that is reduced from a schema, and shallow enough for recursive code.
const MAX_STEPS: usize = 600;

const KINDS: [(Kind, &str); 9] = [
    (Kind::Null, "null"),
    (Kind::Boolean, "boolean"),
    (Kind::Integer, "integer"),
    (Kind::Number, "number"),
    (Kind::String, "string"),
    (Kind::Array, "array"),
    (Kind::Object, "object"),
    (Kind::ClosedObject, "closed-object"),
    (Kind::Opaque, "opaque"),
];

/// The way from the root of a shape to a place in it, such as `$.payment<Card>.Card.lines[].cents`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::schema) struct Path(Vec<Step>);

impl Path {
    pub(super) fn join(&self, step: &Step) -> Self {
        Self(self.0.iter().chain([step]).cloned().collect())
    }

    pub(super) fn starts_with(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    /// The place of the same value, outside its variants.
    pub(in crate::schema) fn of_value(&self) -> Self {
        let end = self.0.iter().rposition(|step| !step.is_alternative()).map_or(0, |last| last + 1);
        Self(self.0[..end].into())
    }

    /// The names of the fields on the way.
    pub(in crate::schema) fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter_map(|step| if let Step::Field(name) = step { Some(name.as_str()) } else { None })
    }

    /// Those, and the labels of variants.
    pub(in crate::schema) fn words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|step| {
            if let Step::Field(name) | Step::Variant(name) = step { Some(name.as_str()) } else { None }
        })
    }

    pub(in crate::schema) fn field(&self, name: &str) -> Self {
        self.join(&Step::Field(name.into()))
    }

    pub(in crate::schema) fn position(&self, index: usize) -> Self {
        self.join(&Step::Position(index))
    }

    pub(in crate::schema) fn parse(text: &str) -> Option<Self> {
        let mut rest = text.strip_prefix('$')?;
        let mut steps = Vec::new();
        while !rest.is_empty() && steps.len() < MAX_STEPS {
            let (mark, after) = rest.split_at_checked(1)?;
            let (body, next) = after.split_at(after.find(['.', '[', '<', '#']).unwrap_or(after.len()));
            steps.push(match (mark, body.strip_prefix('*')) {
                (".", Some(pattern)) => Step::Entries(escape::undo(pattern)),
                (".", None) => Step::Field(escape::undo(body)),
                ("[", _) if body == "]" => Step::Items,
                ("[", _) => Step::Position(body.strip_suffix(']')?.parse().ok()?),
                ("<", _) => Step::Variant(escape::undo(body.strip_suffix('>')?)),
                ("#", _) => Step::Recursive(body.parse().ok()?),
                _ => return None,
            });
            rest = next;
        }
        rest.is_empty().then_some(Self(steps))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("$")?;
        self.0.iter().try_for_each(|step| match step {
            Step::Field(name) => write!(f, ".{}", escape::step(name)),
            Step::Entries(pattern) => write!(f, ".*{}", escape::step(pattern)),
            Step::Position(index) => write!(f, "[{index}]"),
            Step::Items => f.write_str("[]"),
            Step::Variant(label) => write!(f, "<{}>", escape::step(label)),
            Step::Recursive(level) => write!(f, "#{level}"),
        })
    }
}

impl Shape {
    /// The forms of each place, as text. A place that only leads to others needs no line.
    pub(in crate::schema) fn lines(&self) -> BTreeMap<Path, String> {
        let stated = self
            .places()
            .into_iter()
            .filter(|(_, shape)| !shape.forms.is_empty() || shape.children.is_empty());
        stated.map(|(path, shape)| (path, either(&shape.forms))).collect()
    }

    /// Whether the field at this path may be left out.
    pub(in crate::schema) fn is_optional(&self, path: &Path) -> bool {
        let place = path.0.iter().try_fold(self, |shape, step| shape.children.get(step));
        place.is_some_and(|place| place.forms.contains(&Form::Absent))
    }

    /// Adds one of [`lines`](Self::lines), unless its forms are malformed.
    pub(in crate::schema) fn add_line(&mut self, path: &Path, forms: &str) -> Option<()> {
        let forms = forms.split('|').map(str::trim).filter(|&form| form != NEVER).map(Form::parse);
        let place = path.0.iter().fold(self, |shape, step| shape.children.entry(step.clone()).or_default());
        place.forms = forms.collect::<Option<BTreeSet<_>>>()?;
        Some(())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines().iter().try_for_each(|(path, forms)| write!(f, "{path} = {forms};"))
    }
}

const NEVER: &str = "never";

pub(super) fn either<'a>(forms: impl IntoIterator<Item = &'a Form>) -> String {
    let forms: Vec<_> = forms.into_iter().map(Form::to_string).collect();
    if forms.is_empty() { NEVER.into() } else { forms.join(" | ") }
}

impl Form {
    fn parse(text: &str) -> Option<Self> {
        let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
        Some(match (word, rest) {
            ("absent", "") => Self::Absent,
            ("any", "") => Self::Any,
            ("const", json) => Self::Literal(canonical(&serde_json::from_str(json).ok()?)),
            ("again", level) => Self::Again(level.strip_prefix('#')?.parse().ok()?),
            (kind, "") => Self::plain(Kind::named(kind)?),
            (kind, rules) => {
                let rules: BTreeMap<String, Value> = serde_json::from_str(rules).ok()?;
                let rules = rules.into_iter().map(|(keyword, value)| (keyword, canonical(&value)));
                Self::Of(Kind::named(kind)?, rules.collect())
            }
        })
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("absent"),
            Self::Any => f.write_str("any"),
            Self::Literal(json) => write!(f, "const {json}"),
            Self::Again(level) => write!(f, "again #{level}"),
            Self::Of(kind, rules) => {
                KINDS
                    .iter()
                    .filter(|(known, _)| known == kind)
                    .try_for_each(|(_, name)| f.write_str(name))?;
                let rules: Vec<_> = rules
                    .iter()
                    .map(|(keyword, json)| format!("{}:{json}", canonical(&keyword.as_str().into())))
                    .collect();
                if rules.is_empty() { Ok(()) } else { write!(f, " {{{}}}", rules.join(",")) }
            }
        }
    }
}

impl Kind {
    pub(super) fn named(name: &str) -> Option<Self> {
        KINDS.iter().find(|(_, known)| *known == name).map(|&(kind, _)| kind)
    }
}

/// One spelling for each value, whatever features serde_json has, and free of the `|` that parts forms.
pub(in crate::schema) fn canonical(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    let json = value.to_string().replace('|', r"\u007c");
    json.trim_suffix(".0").into()
}
