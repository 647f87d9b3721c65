//! Makes up a payload that fits a [`Shape`].

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{Form, Kind, Shape, Step};

/// The longest array that is made up, whatever its `minItems`.
const MAX_ITEMS: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::schema) enum Fill {
    /// A value for every field, and an item in every collection.
    Full,
    /// As little as may be written.
    Minimal,
}

impl Shape {
    /// `None` if every value would need recursion, or something that we cannot make up.
    pub(in crate::schema) fn example(&self, fill: Fill) -> Option<Value> {
        Inventor { fill, serial: 0 }.place(self, "text")
    }
}

struct Inventor {
    fill: Fill,
    /// Keeps values apart, so that a key that moves to another field shows.
    serial: u64,
}

impl Inventor {
    fn place(&mut self, shape: &Shape, name: &str) -> Option<Value> {
        let null = Form::plain(Kind::Null);
        let fallback = shape.forms.contains(&null).then_some(Value::Null);
        if self.fill == Fill::Minimal && fallback.is_some() {
            return fallback;
        }
        let mut alternatives = shape.children.iter().filter(|(step, _)| step.is_alternative());
        let mut forms = shape.forms.iter().rev().filter(|&form| *form != null);
        let value = alternatives.find_map(|(_, alternative)| self.place(alternative, name));
        value.or_else(|| forms.find_map(|form| self.form(form, shape, name))).or(fallback)
    }

    fn form(&mut self, form: &Form, shape: &Shape, name: &str) -> Option<Value> {
        let (kind, rules) = match form {
            Form::Of(kind, rules) => (kind, rules),
            Form::Literal(json) => return serde_json::from_str(json).ok(),
            Form::Any => return Some(name.into()),
            Form::Absent | Form::Again(_) => return None,
        };
        self.serial += 1;
        // Small enough for any integer type.
        let number = rule(rules, "minimum").as_i64().unwrap_or(0).max(self.serial as i64 % 100 + 1);
        let number = number.min(rule(rules, "maximum").as_i64().unwrap_or(number));
        match kind {
            Kind::Null => Some(Value::Null),
            Kind::Boolean => Some(true.into()),
            Kind::Integer | Kind::Number => Some(number.into()),
            Kind::String => Some(self.string(rules, name).into()),
            Kind::Array => self.array(shape, rule(rules, "minItems").as_u64().unwrap_or(0), name),
            Kind::Object | Kind::ClosedObject => self.object(shape),
            Kind::Opaque => None,
        }
    }

    fn string(&self, rules: &BTreeMap<String, String>, name: &str) -> String {
        match rule(rules, "format").as_str().unwrap_or_default() {
            "uuid" => format!("00000000-0000-4000-8000-{:012}", self.serial),
            "date-time" => "2020-01-02T03:04:05Z".into(),
            "partial-date-time" => "2020-01-02T03:04:05".into(),
            "date" => "2020-01-02".into(),
            "partial-time" => "03:04:05".into(),
            "ip" | "ipv4" => "192.0.2.1".into(),
            "ipv6" => "2001:db8::1".into(),
            "uri" => "https://example.com/".into(),
            "email" => "someone@example.com".into(),
            // The common pattern is that of a decimal.
            _ if rules.contains_key("pattern") => self.serial.to_string(),
            _ => name
                .chars()
                .take(rule(rules, "maxLength").as_u64().map_or(usize::MAX, |max| max as usize))
                .collect(),
        }
    }

    fn array(&mut self, shape: &Shape, min_items: u64, name: &str) -> Option<Value> {
        let mut items = Vec::new();
        for index in 0..min_items.clamp(u64::from(self.fill == Fill::Full), MAX_ITEMS) {
            let item = shape.children.get(&Step::Position(items.len())).or(shape.children.get(&Step::Items));
            match item.and_then(|item| self.place(item, name)) {
                Some(item) => items.push(item),
                None if index < min_items => return None,
                None => {}
            }
        }
        Some(items.into())
    }

    fn object(&mut self, shape: &Shape) -> Option<Value> {
        let mut object = Map::new();
        for (step, child) in &shape.children {
            let (name, is_optional) = match step {
                Step::Field(name) => (name.as_str(), child.forms.contains(&Form::Absent)),
                // Suits the keys of a map of strings, and of a map of integers.
                Step::Entries(_) => ("1", true),
                _ => continue,
            };
            match (self.fill == Fill::Full || !is_optional).then(|| self.place(child, name)).flatten() {
                Some(value) => drop(object.insert(name.into(), value)),
                None if is_optional => {}
                None => return None,
            }
        }
        Some(object.into())
    }
}

fn rule(rules: &BTreeMap<String, String>, keyword: &str) -> Value {
    rules.get(keyword).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}
