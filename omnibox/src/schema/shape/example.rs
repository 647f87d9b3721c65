//! Makes up payloads that between them reach every part of a [`Shape`].

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::{Form, Kind, Path, Shape, Step, reduce::implied_by};

/// The longest array or text that is made up, whatever its rules.
const MAX_LENGTH: u64 = 256;
/// How often a type that must contain itself is entered in search of a way out.
const MAX_NESTING: usize = 3;

/// A payload, and what stands where in it.
pub(in crate::schema) struct Example {
    pub value: Value,
    pub sites: Vec<Site>,
    /// The places that it is the first to show in some form, unless an earlier shape has had that form.
    pub new: Vec<Path>,
}

/// One value in an example.
pub(in crate::schema) struct Site {
    pub pointer: String,
    pub path: Path,
    pub is_optional: bool,
    pub is_nullable: bool,
    pub content: Content,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::schema) enum Content {
    /// From the least to the most that the schema allows.
    Integer(i128, i128),
    Float,
    /// Any text, for all that the schema says.
    Text,
    /// One of an enum's integers, and all of them.
    Code(Vec<i64>),
    List,
    /// A map's entry, whose key ends the pointer.
    Entry,
    Other,
}

/// What to write where the schema does not say all that a type demands.
#[derive(Clone, Default)]
pub(in crate::schema) struct Hints {
    /// Maps that take any text as a key get a UUID.
    pub uuid_keys: bool,
    /// Values that the type has taken, by the name of their field.
    pub values: BTreeMap<String, Value>,
}

type Goals = BTreeSet<(Path, Form)>;

impl Shape {
    /// What is written, and also each field left out that `reads` allows to be. A field that is only written is no part of it.
    pub(in crate::schema) fn as_read_by(&self, reads: &Self) -> Self {
        let mut forms = self.forms.clone();
        forms.extend(reads.forms.get(&Form::Absent).cloned());
        let passes_over = reads.forms.iter().any(|form| matches!(form, Form::Of(Kind::Object, _)))
            && reads.fields().all(|(step, _)| self.children.contains_key(step));
        let child = |(step, child): (&Step, &Self)| match reads.children.get(step) {
            Some(reads) => Some((step.clone(), child.as_read_by(reads))),
            None => (!(passes_over && matches!(step, Step::Field(_)))).then(|| (step.clone(), child.clone())),
        };
        Self { forms, children: self.children.iter().filter_map(child).collect() }
    }

    /// The fullest comes first, and then the least. Hints change values, and never how many there are or what they reach.
    pub(in crate::schema) fn examples(&self, earlier: &Self, hints: &Hints) -> Vec<Example> {
        let known = earlier.goals();
        let mut inventor = Inventor {
            hints,
            todo: self.goals(),
            reached: Vec::new(),
            sites: Vec::new(),
            enclosing: Vec::new(),
            serial: 0,
            nesting: 0,
        };
        let mut examples = Vec::new();
        for round in 0.. {
            let before = inventor.todo.len();
            inventor.serial = 0;
            let at = At { path: Path::default(), pointer: String::new(), name: "text", is_least: round == 1 };
            let value = inventor.place(self, &at);
            if round > 1 && inventor.todo.len() == before {
                break;
            }
            let new = inventor
                .reached
                .drain(..)
                .filter(|goal| !known.contains(goal))
                .map(|(path, _)| path)
                .collect();
            let sites = std::mem::take(&mut inventor.sites);
            examples.extend(value.map(|value| Example { value, sites, new }));
        }
        examples
    }

    fn goals(&self) -> Goals {
        let forms = |(path, shape): (Path, &Self)| {
            Vec::from_iter(shape.forms.iter().map(|form| (path.clone(), form.clone())))
        };
        self.places().into_iter().flat_map(forms).collect()
    }
}

struct At<'a> {
    path: Path,
    pointer: String,
    /// Of the nearest field.
    name: &'a str,
    is_least: bool,
}

impl<'a> At<'a> {
    fn step(&self, step: &'a Step, member: Option<&str>) -> Self {
        let member =
            member.map_or_default(|member| format!("/{}", member.replace('~', "~0").replace('/', "~1")));
        let name = if let Step::Field(name) = step { name } else { self.name };
        Self {
            path: self.path.join(step),
            pointer: self.pointer.clone() + &member,
            name,
            is_least: self.is_least,
        }
    }
}

#[derive(Clone, Copy)]
enum Way<'a> {
    Alternative(&'a Step, &'a Shape),
    Form(&'a Form),
}

struct Inventor<'a> {
    hints: &'a Hints,
    todo: Goals,
    /// Of the present example.
    reached: Vec<(Path, Form)>,
    sites: Vec<Site>,
    enclosing: Vec<&'a Shape>,
    /// Keeps values apart, so that one that moves to another field shows.
    serial: u64,
    /// Inside a type's repetition of itself, which has no paths of its own.
    nesting: usize,
}

impl<'a> Inventor<'a> {
    fn todo_under(&self, path: &Path) -> impl Iterator<Item = &(Path, Form)> {
        self.todo.range((path.clone(), Form::Absent)..).take_while(move |(under, _)| under.starts_with(path))
    }

    /// What taking this way could reach.
    fn goals_of(&self, shape: &Shape, path: &Path, way: Way<'_>) -> Vec<(Path, Form)> {
        let under = |step: &Step| Vec::from_iter(self.todo_under(&path.join(step)).cloned());
        match way {
            _ if self.nesting > 0 => Vec::new(),
            Way::Alternative(step, _) => under(step),
            Way::Form(form) => {
                let content =
                    shape.children.keys().filter(|step| form.has_content() && !step.is_alternative());
                content.flat_map(under).chain(self.todo.get(&(path.clone(), form.clone())).cloned()).collect()
            }
        }
    }

    fn reach(&mut self, path: &Path, form: &Form) {
        if self.nesting == 0 {
            self.reached.extend(self.todo.take(&(path.clone(), form.clone())));
        }
    }

    /// `None` if every value would need endless recursion, or there is none.
    fn place(&mut self, shape: &'a Shape, at: &At<'a>) -> Option<Value> {
        let null = Form::plain(Kind::Null);
        let alternatives = shape.children.iter().filter(|(step, _)| step.is_alternative());
        let forms = shape.forms.iter().rev().filter(|form| **form != Form::Absent);
        let mut ways = Vec::from_iter(
            alternatives.map(|(step, shape)| Way::Alternative(step, shape)).chain(forms.map(Way::Form)),
        );
        ways.sort_by_cached_key(|way| {
            let is_null = matches!(way, Way::Form(form) if **form == null);
            (!at.is_least && self.goals_of(shape, &at.path, *way).is_empty(), is_null != at.is_least)
        });
        for way in ways {
            let (sites, reached) = (self.sites.len(), self.reached.len());
            let value = match way {
                Way::Alternative(step, alternative) => self.alternative(step, alternative, at),
                Way::Form(form) => self.form(form, shape, at),
            };
            if value.is_some() {
                for site in self.sites[sites..].iter_mut().filter(|site| site.pointer == at.pointer) {
                    site.is_nullable |= shape.forms.contains(&null);
                }
                return value;
            }
            self.sites.truncate(sites);
            self.reached.truncate(reached);
            for goal in self.goals_of(shape, &at.path, way) {
                self.todo.remove(&goal);
            }
        }
        None
    }

    fn alternative(&mut self, step: &'a Step, shape: &'a Shape, at: &At<'a>) -> Option<Value> {
        let depth = self.enclosing.len();
        self.enclosing.extend(matches!(step, Step::Recursive(_)).then_some(shape));
        let value = self.place(shape, &at.step(step, None));
        self.enclosing.truncate(depth);
        value
    }

    fn form(&mut self, form: &'a Form, shape: &'a Shape, at: &At<'a>) -> Option<Value> {
        let (value, content) = match form {
            Form::Of(kind, rules) => self.of_kind(*kind, rules, shape, at)?,
            Form::Literal(json) => {
                let code = |form: &Form| {
                    if let Form::Literal(json) = form { json.parse::<i64>().ok() } else { None }
                };
                let codes = code(form).map(|_| Content::Code(shape.forms.iter().filter_map(code).collect()));
                (serde_json::from_str(json).ok()?, codes.unwrap_or(Content::Other))
            }
            Form::Any => {
                (self.hints.values.get(at.name).cloned().unwrap_or_else(|| at.name.into()), Content::Other)
            }
            Form::Again(level) => (self.again(*level, at)?, Content::Other),
            Form::Absent => return None,
        };
        self.reach(&at.path, form);
        self.add_site(at, content);
        Some(value)
    }

    fn add_site(&mut self, At { path, pointer, .. }: &At<'_>, content: Content) {
        if self.nesting == 0 {
            self.sites.push(Site {
                pointer: pointer.clone(),
                path: path.clone(),
                is_optional: false,
                is_nullable: false,
                content,
            });
        }
    }

    fn again(&mut self, level: usize, at: &At<'a>) -> Option<Value> {
        let shape = *self.enclosing.get(level.checked_sub(1)?).filter(|_| self.nesting < MAX_NESTING)?;
        let inner = self.enclosing.split_off(level);
        self.nesting += 1;
        let value = self.place(
            shape,
            &At { path: Path::default(), pointer: String::new(), name: at.name, is_least: true },
        );
        self.nesting -= 1;
        self.enclosing.extend(inner);
        value
    }

    fn of_kind(
        &mut self,
        kind: Kind,
        rules: &BTreeMap<String, String>,
        shape: &'a Shape,
        at: &At<'a>,
    ) -> Option<(Value, Content)> {
        self.serial += 1;
        let (least, most) = bounds(rules);
        // Small enough for any integer type.
        let number = i64::try_from(least.max(i128::from(self.serial % 99) + 1).min(most)).ok()?;
        let hinted =
            |fits: fn(&Value) -> bool| self.hints.values.get(at.name).filter(|value| fits(value)).cloned();
        Some(match kind {
            Kind::Null => (Value::Null, Content::Other),
            Kind::Boolean => (true.into(), Content::Other),
            Kind::Integer => (hinted(Value::is_i64).unwrap_or(number.into()), Content::Integer(least, most)),
            Kind::Number => {
                let fraction = if i128::from(number) < most { 0.5 } else { 0.0 };
                (hinted(Value::is_number).unwrap_or((number as f64 + fraction).into()), Content::Float)
            }
            Kind::String => {
                let text = hinted(Value::is_string).unwrap_or_else(|| self.string(rules, at.name).into());
                (text, if rules.is_empty() { Content::Text } else { Content::Other })
            }
            Kind::Array => (
                self.array(shape, rule(rules, "minItems").as_u64().unwrap_or(0), at)?,
                if rules.is_empty() { Content::List } else { Content::Other },
            ),
            Kind::Object | Kind::ClosedObject => (self.object(shape, at)?, Content::Other),
            // A guess, which the user can correct.
            Kind::Opaque => (hinted(|_| true).unwrap_or_else(|| at.name.into()), Content::Other),
        })
    }

    fn uuid(&self) -> String {
        format!("00000000-0000-4000-8000-{:012}", self.serial)
    }

    fn string(&self, rules: &BTreeMap<String, String>, name: &str) -> String {
        let length = |keyword| rule(rules, keyword).as_u64().map(|length| length.min(MAX_LENGTH) as usize);
        match rule(rules, "format").as_str().unwrap_or_default() {
            "uuid" => self.uuid(),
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
            _ => {
                let padded = format!("{name:x<least$}", least = length("minLength").unwrap_or(0));
                padded.chars().take(length("maxLength").unwrap_or(usize::MAX)).collect()
            }
        }
    }

    fn array(&mut self, shape: &'a Shape, min_items: u64, at: &At<'a>) -> Option<Value> {
        let mut items = Vec::new();
        for index in 0..min_items.clamp(u64::from(!at.is_least), MAX_LENGTH) {
            let item = shape
                .children
                .get_key_value(&Step::Position(items.len()))
                .or(shape.children.get_key_value(&Step::Items));
            match item
                .and_then(|(step, item)| self.place(item, &at.step(step, Some(&items.len().to_string()))))
            {
                Some(item) => items.push(item),
                None if index < min_items => return None,
                None => {}
            }
        }
        Some(items.into())
    }

    /// Its optional fields are all there or all left out, since those of a flattened `Option` go together.
    fn object(&mut self, shape: &'a Shape, at: &At<'a>) -> Option<Value> {
        let optional = shape.fields().filter(|(_, field)| field.forms.contains(&Form::Absent));
        let optional = Vec::from_iter(optional.map(|(step, _)| at.path.join(step)));
        let left = Vec::from_iter(
            optional.iter().flat_map(|path| self.todo_under(path).map(move |goal| (path, goal))),
        );
        let is_bare = at.is_least
            || !left.is_empty()
                && left.iter().all(|(path, goal)| (*path, &Form::Absent) == (&goal.0, &goal.1));
        let mut object = Map::new();
        for (step, child) in &shape.children {
            let (name, is_optional) = match step {
                Step::Field(name) => (name.clone(), child.forms.contains(&Form::Absent)),
                Step::Entries(_) if at.is_least => continue,
                Step::Entries(pattern) => (self.key(pattern, at.name), true),
                _ => continue,
            };
            let (inner, sites) = (at.step(step, Some(&name)), self.sites.len());
            if is_bare && child.forms.contains(&Form::Absent) {
                self.reach(&inner.path, &Form::Absent);
                continue;
            }
            match self.place(child, &inner) {
                Some(value) => drop(object.insert(name, value)),
                None if is_optional => continue,
                None => return None,
            }
            if matches!(step, Step::Entries(_)) {
                self.add_site(&inner, Content::Entry);
            } else if let Some(own) = self.sites[sites..].last_mut() {
                own.is_optional = is_optional;
            }
        }
        Some(object.into())
    }

    fn key(&self, pattern: &str, name: &str) -> String {
        let hinted = self.hints.values.get(name).and_then(|map| map.as_object()?.keys().next().cloned());
        // A digit suits the keys of a map of strings, and of a map of integers.
        hinted.unwrap_or_else(|| {
            if self.hints.uuid_keys && pattern.is_empty() { self.uuid() } else { "1".into() }
        })
    }
}

fn rule(rules: &BTreeMap<String, String>, keyword: &str) -> Value {
    rules.get(keyword).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn bounds(rules: &BTreeMap<String, String>) -> (i128, i128) {
    let implied = BTreeMap::from_iter(implied_by(rule(rules, "format").as_str().unwrap_or_default()));
    let bound = |keyword| rules.get(keyword).or(implied.get(keyword))?.parse().ok();
    (bound("minimum").unwrap_or(i128::MIN), bound("maximum").unwrap_or(i128::MAX))
}
