//! What a version's code does with each field, found by changing one value of a payload at a time.
//!
//! Old code cannot be run on new messages. So what it did is locked, and new code must do the same.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    code::{Output, edited, split},
    drafts::Draft,
    habits::{Aspect, Habits, NEEDED_BY, UNSEEN},
    leaves::{self, VARIES},
};
use crate::schema::{
    Lineage, escape,
    shape::{Content, Path, Site, canonical},
};

/// Far enough apart to tell the units of a timestamp by where its range ends.
const INTEGERS: [i64; 9] =
    [-1, 0, 1000, 1_000_000, 10_i64.pow(9), 10_i64.pow(12), 10_i64.pow(15), 10_i64.pow(18), i64::MAX];
const TEXTS: [&str; 2] = ["", " Any text, é "];
/// The number whose meaning is locked, and one to tell it from.
const UNIT: [i64; 2] = [100, 7];

/// The version's habits, and the values that it does not read back.
pub(super) fn probe(code: &Lineage, drafts: &[Draft]) -> (Habits, BTreeSet<String>) {
    let mut probes =
        Probes { code, found: BTreeMap::new(), unseen_units: BTreeSet::new(), faults: BTreeSet::new() };
    let (mut done, mut absent, mut is_partial) = (BTreeSet::new(), BTreeSet::new(), false);
    for Draft { value, sites, .. } in drafts.iter().filter(|draft| draft.fault.is_none()) {
        let Ok(output) = code.output(value) else { continue };
        is_partial |= output.inspection.is_partial;
        for site in sites {
            let Some(given) = value.pointer(&site.pointer).filter(|given| !given.is_null()) else { continue };
            let base = Base { value, output: &output, site, given };
            if site.is_optional {
                probes.left_out(&base, given);
                if absent.insert(site.path.of_value()) {
                    probes.absent(&base);
                }
            }
            if done.insert((&site.path, &site.content)) {
                probes.content(&base);
            }
        }
    }
    let Probes { found, unseen_units, faults, .. } = probes;
    let facts = found.into_iter().map(|(subject, all)| {
        let known = all.iter().filter(|fact| all.len() == 1 || *fact != UNSEEN);
        (subject, Vec::from_iter(known.cloned()).join("; "))
    });
    let probed = done.into_iter().flat_map(|(path, _)| [path.clone(), path.of_value()]).collect();
    (Habits { facts: facts.collect(), is_partial, probed, unseen_units }, faults)
}

/// A payload that decodes, and one value in it.
struct Base<'a> {
    value: &'a Value,
    output: &'a Output,
    site: &'a Site,
    given: &'a Value,
}

struct Probes<'a> {
    code: &'a Lineage,
    found: BTreeMap<(Path, Aspect), BTreeSet<String>>,
    unseen_units: BTreeSet<Path>,
    faults: BTreeSet<String>,
}

impl Probes<'_> {
    fn note(&mut self, Base { site, .. }: &Base<'_>, aspect: Aspect, fact: String) {
        let path = if aspect == Aspect::Default { site.path.of_value() } else { site.path.clone() };
        self.found.entry((path, aspect)).or_default().insert(fact);
    }

    fn with(&self, base: &Base<'_>, value: impl Into<Value>) -> Option<Output> {
        self.code.output(&edited(base.value, &base.site.pointer, Some(value.into()))).ok()
    }

    /// A value that is not written is the default, and must be read back as such.
    fn left_out(&mut self, base: &Base<'_>, value: &Value) {
        let Some(output) = self
            .with(base, value.clone())
            .filter(|output| output.value.pointer(&base.site.pointer).is_none())
        else {
            return;
        };
        if let Err(why) = self.code.read_back(&output) {
            self.faults.insert(format!("{why}. Leave a field out only when it has its default."));
        } else if !leaves::of(value).is_empty() && !value.is_object() && !value.is_array() {
            self.note(base, Aspect::Default, canonical(value));
        }
    }

    fn absent(&mut self, base @ Base { value, output, site, given }: &Base<'_>) {
        for empty in [json!(0), json!(""), json!(false), json!([]), json!({})] {
            if std::mem::discriminant(&empty) == std::mem::discriminant(given) {
                self.left_out(base, &empty);
            }
        }
        let (without, (parent, own)) = (edited(value, &site.pointer, None), split(&site.pointer));
        let (Ok(first), Ok(second)) = (self.code.output(&without), self.code.output(&without)) else {
            return self.note(base, Aspect::Default, "refused".into());
        };
        let members = |output: &Output| {
            let fields = output.value.pointer(parent).and_then(Value::as_object).into_iter().flatten();
            BTreeSet::from_iter(
                fields
                    .filter(|(name, value)| **name != own && !value.is_null())
                    .map(|(name, _)| escape::step(name).to_string()),
            )
        };
        let dropped = Vec::from_iter(&members(output) - &members(&first));
        if !dropped.is_empty() {
            return self.note(base, Aspect::Default, format!("{NEEDED_BY}{}", dropped.join(" ")));
        }
        let default = |read: &Output| match read.value.pointer(&site.pointer) {
            // Samples show the default of a collection, field by field.
            Some(Value::Null | Value::Object(_) | Value::Array(_)) => String::new(),
            Some(written) => canonical(written),
            None => read.inspection.values_beyond(&output.inspection),
        };
        let fact = default(&first);
        if fact != default(&second) || leaves::is_from_the_clock(&fact) {
            self.note(base, Aspect::Default, VARIES.into());
        } else if !fact.is_empty() {
            self.note(base, Aspect::Default, fact.trim_suffix(".0").into());
        } else if first.value.pointer(&site.pointer).is_none()
            && first.inspection.is_partial
            && !site.is_nullable
        {
            self.note(base, Aspect::Default, UNSEEN.into());
        }
    }

    fn content(&mut self, base: &Base<'_>) {
        match &base.site.content {
            Content::Integer(least, most) => {
                let allowed =
                    INTEGERS.into_iter().filter(|number| (least..=most).contains(&&i128::from(*number)));
                allowed.for_each(|number| self.value(base, number.into()));
                self.unit(base);
            }
            Content::Float => self.unit(base),
            Content::Text => TEXTS.into_iter().for_each(|text| self.value(base, text.into())),
            Content::Code(codes) => self.codes(base, codes),
            Content::List => {
                let twice = Value::from_iter([&base.given[0]; 2].map(Value::clone));
                let kept = self
                    .with(base, twice)
                    .and_then(|output| Some(output.value.pointer(&base.site.pointer)?.as_array()?.len()));
                if base.given.get(0).is_some() && kept != Some(2) {
                    self.note(base, Aspect::Values, "has no repeats".into());
                }
            }
            Content::Entry => self.keys(base),
            Content::Other => {}
        }
    }

    /// Notes a value that the schema allows, and that the code refuses or changes.
    fn value(&mut self, base: &Base<'_>, value: Value) {
        let text = canonical(&value);
        match self.with(base, value).map(|output| output.value.pointer(&base.site.pointer).map(canonical)) {
            None => self.note(base, Aspect::Values, format!("refuses {text}")),
            Some(Some(read)) if read != text => self.note(base, Aspect::Values, format!("changes {text}")),
            Some(_) => {}
        }
    }

    fn keys(&mut self, base @ Base { value, site, given, .. }: &Base<'_>) {
        let ((map, _), without) = (split(&site.pointer), edited(value, &site.pointer, None));
        let refuses = |key: &String| {
            let mut payload = without.clone();
            payload
                .pointer_mut(map)
                .and_then(Value::as_object_mut)
                .map(|map| map.insert(key.clone(), (*given).clone()));
            self.code.output(&payload).is_err()
        };
        let refused =
            Vec::from_iter(INTEGERS.iter().map(i64::to_string).chain([TEXTS[1].into()]).filter(refuses));
        if !refused.is_empty() {
            self.note(base, Aspect::Keys, format!("refuses {}", Value::from(refused)));
        }
    }

    fn unit(&mut self, base: &Base<'_>) {
        let shown = || {
            let [this, other] = UNIT.map(|number| self.with(base, number));
            Some(this?.inspection.values_beyond(&other?.inspection))
        };
        match (shown(), shown()) {
            (Some(first), Some(second))
                if first == second && !(first.is_empty() && base.output.inspection.is_partial) =>
            {
                if !first.is_empty() && first.parse() != Ok(UNIT[0] as f64) {
                    self.note(base, Aspect::Unit, format!("{} is {first}", UNIT[0]));
                }
            }
            _ => _ = self.unseen_units.insert(base.site.path.clone()),
        }
    }

    fn codes(&mut self, base: &Base<'_>, codes: &[i64]) {
        for (code, next) in codes.iter().zip(codes.iter().cycle().skip(1)) {
            let name = self
                .with(base, *code)
                .zip(self.with(base, *next))
                .map(|(own, next)| own.inspection.names_beyond(&next.inspection));
            if let Some(name) = name.filter(|name| !name.is_empty()) {
                self.note(base, Aspect::Codes, format!("{code} is {name}"));
            }
        }
    }
}
