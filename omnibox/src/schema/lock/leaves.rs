//! A payload as a flat list of its values, so that a difference names its field.

use std::collections::BTreeMap;

use chrono::Utc;
use serde_json::Value;

use crate::schema::shape::{Path, canonical};

/// Each as JSON. A null, an empty collection and a field that is left out are alike, and have none.
pub(super) type Leaves = BTreeMap<Path, String>;

/// In place of a value that is drawn at random, or read from the clock.
pub(super) const VARIES: &str = "varies";

pub(super) fn of(value: &Value) -> Leaves {
    let (mut leaves, mut pending) = (Leaves::new(), vec![(Path::default(), value)]);
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Null => {}
            Value::Object(fields) => {
                pending.extend(fields.iter().map(|(name, field)| (path.field(name), field)))
            }
            Value::Array(items) => {
                pending.extend(items.iter().enumerate().map(|(at, item)| (path.position(at), item)))
            }
            _ => _ = leaves.insert(path, canonical(value)),
        }
    }
    leaves
}

/// The paths at which they differ.
pub(super) fn differences<'a>(one: &'a Leaves, other: &'a Leaves) -> impl Iterator<Item = &'a Path> {
    let changed = one.iter().filter(|(path, value)| other.get(path) != Some(value)).map(|(path, _)| path);
    changed.chain(other.keys().filter(|path| !one.contains_key(path)))
}

/// Whether it holds today's date, or the present time in seconds or a fraction of them.
pub(super) fn is_from_the_clock(value: &str) -> bool {
    let now = Utc::now();
    let is_now = |number: f64| {
        [1.0, 1e3, 1e6, 1e9].iter().any(|unit| (number / unit - now.timestamp() as f64).abs() < 86_400.0)
    };
    // Another time zone may have another date.
    let dates = [-1, 0, 1].map(|days| (now + chrono::TimeDelta::days(days)).date_naive().to_string());
    dates.iter().any(|date| value.contains(date)) || value.parse().is_ok_and(is_now)
}
