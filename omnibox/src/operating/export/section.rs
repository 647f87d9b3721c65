//! A part of an AsyncAPI document that holds objects by id.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Section(BTreeMap<String, Value>);

impl Section {
    /// Adds the object that `build` makes for an id, once, and gives that id.
    ///
    /// The id is `name` in the characters that AsyncAPI allows, numbered if another object has it.
    pub(super) fn add(&mut self, name: &str, build: impl Fn(&str) -> Value) -> String {
        let stem = name.replace(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '-' | '_'), "_");
        let (mut id, mut count) = (stem.clone(), 1);
        loop {
            let object = build(&id);
            if *self.0.entry(id.clone()).or_insert_with(|| object.clone()) == object {
                return id;
            }
            count += 1;
            id = format!("{stem}-{count}");
        }
    }
}

pub(super) fn reference(path: &str) -> Value {
    json!({ "$ref": format!("#/{path}") })
}
