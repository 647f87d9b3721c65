//! From a JSON Schema to a [`Shape`].

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Form, Kind, Shape, Step, text::canonical, untagged::shadowed};
use crate::schema::escape;

/// Types are written out wherever they are used, which many mutually recursive ones make exponential.
const MAX_PLACES: usize = 200_000;
const MAX_DEPTH: usize = 200;

/// The keywords that narrow a kind of value. Any other is read for its structure, or is prose. `uniqueItems`
/// is left out because serde decodes a set from any array.
const RULES: &[(&[Kind], &[&str])] = &[
    (&[Kind::String], &["format", "pattern", "minLength", "maxLength", "contentEncoding"]),
    (
        &[Kind::Integer, Kind::Number],
        &["format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
    ),
    (&[Kind::Array], &["minItems", "maxItems", "contains", "minContains", "maxContains"]),
    (
        &[Kind::Object],
        &["minProperties", "maxProperties", "propertyNames", "dependentRequired", "dependentSchemas"],
    ),
];
const RULES_OF_EVERY_KIND: &[&str] = &["not", "if", "then", "else"];

impl Shape {
    /// With a sentence on each variant of an untagged enum that is never read, since an earlier one takes all its values.
    pub(in crate::schema) fn from_schema(root: &Value) -> Result<(Self, BTreeSet<String>), String> {
        let name = root["title"].as_str().unwrap_or_default();
        let mut reducer =
            Reducer { root, enclosing: Vec::new(), places: 0, depth: 0, name, shadowed: BTreeSet::new() };
        Ok((union(reducer.follow("#", Use::Alone)?), reducer.shadowed))
    }
}

/// The alternatives for one place. Each has one form, or is one `Step::Recursive`.
type Choices = Result<Vec<Shape>, String>;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Alone,
    /// To be merged with others, as for `flatten`, so a recursive type must be opened up.
    Merged,
}

struct Reducer<'a> {
    root: &'a Value,
    /// The references to the recursive types that we are inside, outermost first.
    enclosing: Vec<&'a str>,
    places: usize,
    depth: usize,
    /// Of the type that we are inside.
    name: &'a str,
    shadowed: BTreeSet<String>,
}

impl<'a> Reducer<'a> {
    fn place(&mut self, schema: &'a Value) -> Result<Shape, String> {
        self.choices(schema, Use::Alone).map(union)
    }

    fn choices(&mut self, schema: &'a Value, usage: Use) -> Choices {
        self.places += 1;
        self.depth += 1;
        if self.places > MAX_PLACES || self.depth > MAX_DEPTH {
            return Err("its schema is too large or too deep to lock".into());
        }
        let choices = if schema == false { Ok(Vec::new()) } else { self.merge_parts(schema, usage) };
        self.depth -= 1;
        choices
    }

    /// A value must fit a schema's own keywords, its `$ref`, all of `allOf`, and one of each union.
    fn merge_parts(&mut self, schema: &'a Value, usage: Use) -> Choices {
        let own = self.own(schema)?;
        let reference = schema["$ref"].as_str();
        let unions = ["oneOf", "anyOf"].map(|keyword| schema[keyword].as_array());
        let all = list(&schema["allOf"]);
        let count =
            own.iter().count() + reference.iter().count() + unions.iter().flatten().count() + all.len();
        let usage = if count > 1 { Use::Merged } else { usage };

        let mut parts = Vec::from_iter(own);
        if let Some(reference) = reference {
            parts.push(self.follow(reference, usage)?);
        }
        for member in all {
            parts.push(self.choices(member, usage)?);
        }
        for members in unions.into_iter().flatten() {
            let choices: Result<Vec<_>, _> =
                members.iter().map(|member| self.choices(member, usage)).collect();
            let choices = choices?;
            if schema["anyOf"].as_array().is_some_and(|untagged| std::ptr::eq(untagged, members)) {
                self.find_shadowed(&choices);
            }
            parts.push(choices.concat());
        }
        let merged = parts.into_iter().reduce(|left, right| {
            left.iter().flat_map(|left| right.iter().map(|right| intersection(left, right))).collect()
        });

        let mut merged = merged.unwrap_or_else(|| vec![Shape::of(Form::Any)]);
        for object in merged.iter_mut().filter(|choice| choice.is_object()) {
            self.other_fields(object, &schema["unevaluatedProperties"])?;
        }
        if schema["nullable"] == true {
            merged.push(Shape::of(Form::plain(Kind::Null)));
        }
        Ok(merged)
    }

    fn find_shadowed(&mut self, variants: &[Vec<Shape>]) {
        let variants = Vec::from_iter(variants.iter().cloned().map(union));
        for (later, first) in shadowed(&variants) {
            self.shadowed.insert(format!(
                "variant {} of the untagged enum in `{}` can be read as variant {}, which comes first. Give the enum a tag, or put \
                 the variant that demands more first.",
                later + 1,
                self.name,
                first + 1
            ));
        }
    }

    fn follow(&mut self, reference: &'a str, usage: Use) -> Choices {
        let outer = self.name;
        self.name = reference.rsplit_once('/').map_or(outer, |(_, name)| name);
        let choices = self.enter(reference, usage);
        self.name = outer;
        choices
    }

    fn enter(&mut self, reference: &'a str, usage: Use) -> Choices {
        let target = self
            .resolve(reference)
            .ok_or_else(|| format!("its schema refers to `{reference}`, outside it"))?;
        if usage == Use::Merged || !self.is_recursive(reference) {
            return self.choices(target, usage);
        }
        if let Some(index) = self.enclosing.iter().position(|&enclosing| enclosing == reference) {
            return Ok(vec![Shape::of(Form::Again(index + 1))]);
        }
        self.enclosing.push(reference);
        let children = [(Step::Recursive(self.enclosing.len()), self.place(target)?)].into();
        self.enclosing.pop();
        Ok(vec![Shape { forms: BTreeSet::new(), children }])
    }

    fn resolve(&self, reference: &str) -> Option<&'a Value> {
        self.root.pointer(&escape::undo(reference.strip_prefix('#')?))
    }

    fn is_recursive(&self, reference: &str) -> bool {
        let mut reached = BTreeSet::new();
        let mut pending = Vec::from_iter(self.resolve(reference));
        while let Some(value) = pending.pop() {
            pending.extend(list(value));
            // The root's definitions count only where something refers to them.
            let is_used = |keyword: &str| {
                !(std::ptr::eq(value, self.root) && matches!(keyword, "$defs" | "definitions"))
            };
            pending.extend(members(value).filter(|(keyword, _)| is_used(keyword)).map(|(_, member)| member));
            pending.extend(
                value["$ref"]
                    .as_str()
                    .filter(|&next| reached.insert(next))
                    .and_then(|next| self.resolve(next)),
            );
        }
        reached.contains(reference)
    }

    /// What the schema's own keywords allow, or `None` if they allow anything.
    fn own(&mut self, schema: &'a Value) -> Result<Option<Vec<Shape>>, String> {
        let constant = schema.get("const").map(std::slice::from_ref);
        if let Some(values) = constant.or(schema["enum"].as_array().map(Vec::as_slice)) {
            let form = |value: &Value| match value {
                Value::Null => Form::plain(Kind::Null),
                _ => Form::Literal(canonical(value)),
            };
            return Ok(Some(values.iter().map(form).map(Shape::of).collect()));
        }
        let names = list(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Value::as_str);
        let mut kinds: Vec<_> = names.map(|name| Kind::named(name).unwrap_or(Kind::Opaque)).collect();
        if kinds.is_empty() {
            let has = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
            kinds.push(match () {
                () if has(&["properties", "required", "additionalProperties", "patternProperties"]) => {
                    Kind::Object
                }
                () if has(&["items", "prefixItems"]) => Kind::Array,
                () if !rules(Kind::Opaque, schema).is_empty() => Kind::Opaque,
                () => return Ok(None),
            });
        }
        kinds.into_iter().map(|kind| self.of_kind(kind, schema)).collect::<Result<_, _>>().map(Some)
    }

    fn of_kind(&mut self, kind: Kind, schema: &'a Value) -> Result<Shape, String> {
        let mut shape = Shape::of(Form::Of(kind, rules(kind, schema)));
        match kind {
            Kind::Object => self.object(&mut shape, schema)?,
            Kind::Array => self.array(&mut shape, schema)?,
            _ => {}
        }
        Ok(shape)
    }

    fn object(&mut self, shape: &mut Shape, schema: &'a Value) -> Result<(), String> {
        let required = list(&schema["required"]);
        for name in required.iter().filter_map(Value::as_str) {
            shape.children.insert(Step::Field(name.into()), Shape::of(Form::Any));
        }
        for (name, field) in members(&schema["properties"]) {
            let mut field = self.place(field)?;
            if !required.iter().any(|required| required == name) {
                field.forms.insert(Form::Absent);
            }
            shape.children.insert(Step::Field(name.clone()), field);
        }
        for (pattern, values) in members(&schema["patternProperties"]) {
            shape.children.insert(Step::Entries(pattern.clone()), self.place(values)?);
        }
        self.other_fields(shape, &schema["additionalProperties"])
    }

    fn other_fields(&mut self, object: &mut Shape, schema: &'a Value) -> Result<(), String> {
        match schema {
            Value::Null => {}
            Value::Bool(false) => {
                if let Some(Form::Of(_, rules)) = object.forms.pop_first() {
                    object.forms.insert(Form::Of(Kind::ClosedObject, rules));
                }
            }
            values => drop(object.children.insert(Step::Entries(String::new()), self.place(values)?)),
        }
        Ok(())
    }

    fn array(&mut self, shape: &mut Shape, schema: &'a Value) -> Result<(), String> {
        // Before draft 2020-12, a tuple was a list under `items`.
        let (positions, items) = match &schema["items"] {
            Value::Array(positions) => (positions.as_slice(), &schema["additionalItems"]),
            items => (list(&schema["prefixItems"]), items),
        };
        for (index, position) in positions.iter().enumerate() {
            shape.children.insert(Step::Position(index), self.place(position)?);
        }
        if schema["maxItems"] != positions.len() {
            shape.children.insert(Step::Items, self.place(items)?);
        }
        Ok(())
    }
}

fn rules(kind: Kind, schema: &Value) -> BTreeMap<String, String> {
    let own = RULES.iter().filter(|(kinds, _)| kind == Kind::Opaque || kinds.contains(&kind));
    let keywords = own.flat_map(|(_, keywords)| *keywords).chain(RULES_OF_EVERY_KIND);
    let rules = keywords.filter_map(|&keyword| Some((keyword.to_owned(), canonical(schema.get(keyword)?))));
    let implied = implied_by(schema["format"].as_str().unwrap_or_default());
    rules
        .filter(|(keyword, value)| !implied.iter().any(|(name, bound)| name == keyword && bound == value))
        .collect()
}

/// The bounds that an integer's format already states, and that only some releases of schemars repeat.
pub(super) fn implied_by(format: &str) -> Vec<(&'static str, String)> {
    let bits =
        |prefix| format.strip_prefix(prefix)?.parse::<u32>().ok().filter(|bits| (1..=64).contains(bits));
    let (minimum, maximum) = match (bits("int"), bits("uint")) {
        (Some(bits), _) => (Some(-(1_i128 << (bits - 1))), Some((1_i128 << (bits - 1)) - 1)),
        (_, bits) => (format.starts_with("uint").then_some(0), bits.map(|bits| (1 << bits) - 1)),
    };
    let bounds = [("minimum", minimum), ("maximum", maximum)];
    bounds.into_iter().filter_map(|(keyword, bound)| Some((keyword, bound?.to_string()))).collect()
}

/// What fits both. Objects pool their fields, as serde's `flatten` and internal tags have it.
fn intersection(left: &Shape, right: &Shape) -> Shape {
    let clash = left
        .children
        .iter()
        .any(|(step, child)| right.children.get(step).is_some_and(|other| other != child));
    let form = match (left.forms.first(), right.forms.first()) {
        _ if clash => None,
        // `ClosedObject` sorts after `Object`.
        (Some(a), Some(b)) if a.within(b) && b.within(a) => Some(a.max(b)),
        (Some(narrow), Some(wide)) | (Some(wide), Some(narrow)) if narrow.within(wide) => Some(narrow),
        _ => None,
    };
    let Some(form) = form else {
        let texts = Value::from_iter([left, right].map(Shape::to_string));
        return Shape::of(Form::Of(Kind::Opaque, [("allOf".into(), canonical(&texts))].into()));
    };
    let children = left.children.clone().into_iter().chain(right.children.clone()).collect();
    Shape { forms: [form.clone()].into(), children }
}

fn union(choices: Vec<Shape>) -> Shape {
    let mut shape = Shape::default();
    let mut composites = Vec::new();
    for choice in choices {
        if choice.children.is_empty() && !choice.forms.iter().any(Form::has_content) {
            shape.forms.extend(choice.forms);
        } else if !composites.contains(&choice) {
            composites.push(choice);
        }
    }
    if let [only] = &mut composites[..] {
        shape.forms.append(&mut only.forms);
        shape.children.append(&mut only.children);
        return shape;
    }
    let tags: Vec<_> = composites.iter().map(tag).collect();
    for (index, (composite, tag)) in composites.into_iter().zip(&tags).enumerate() {
        let is_unique = tags.iter().filter(|&other| other == tag).count() == 1;
        let label = tag.clone().filter(|_| is_unique).unwrap_or_else(|| (index + 1).to_string());
        shape.children.insert(Step::Variant(label), composite);
    }
    shape
}

/// What serde tells this variant by: a field with one value, or its only field.
fn tag(variant: &Shape) -> Option<String> {
    let mut only = None;
    for (step, field) in &variant.children {
        let Step::Field(name) = step else { continue };
        if let (1, Some(Form::Literal(json))) = (field.forms.len(), field.forms.first()) {
            return Some(format!("{name}={}", json.trim_matches('"')));
        }
        only = (variant.children.len() == 1).then(|| name.clone());
    }
    only.filter(|name| name.parse::<usize>().is_err())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
