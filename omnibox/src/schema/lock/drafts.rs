//! Made-up samples, and whether a version reads back all that it writes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{code::edited, tag_first::TagFirst};
use crate::schema::{
    Lineage,
    shape::{Content, Example, Hints, Path, Shape, Site, canonical},
};

const LONGEST_NAME: usize = 48;

/// A payload that is made up, or that the user has corrected.
pub(super) struct Draft {
    /// Without `.json`. Only a draft that shows something new has one.
    pub name: Option<String>,
    pub value: Value,
    pub sites: Vec<Site>,
    pub fault: Option<String>,
}

pub(super) struct Drafting<'a> {
    /// The version's own type, and each that it migrates to.
    pub readers: &'a [&'static Lineage],
    /// The samples in files that are JSON, by their names.
    pub files: BTreeMap<&'a str, Value>,
}

impl Drafting<'_> {
    /// For all of the shape. What `earlier` has had has been sampled already, under the names that are `taken`.
    pub(super) fn all(&self, shape: &Shape, earlier: &Shape, mut taken: Vec<String>) -> Vec<Draft> {
        let learned = self.learned();
        let hints =
            [(false, BTreeMap::new()), (true, BTreeMap::new()), (false, learned.clone()), (true, learned)];
        let mut series = hints
            .map(|(uuid_keys, values)| shape.examples(earlier, &Hints { uuid_keys, values }).into_iter());
        let mut drafts = Vec::<Draft>::new();
        while let Some(attempts) = series.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>() {
            let usual = ["full", "minimal"].get(drafts.len()).copied();
            let name = match (usual.filter(|_| *earlier == Shape::default()), attempts[0].new.first()) {
                (Some(usual), _) => Some(usual.to_owned()),
                (None, new) => new.map(name_for),
            };
            let name = name.map(|name| unused(&name, &mut taken));
            let correction =
                name.as_deref().or(usual).and_then(|name| self.files.get(&*format!("{name}.json")));
            drafts.extend(self.best(attempts, correction).map(|draft| Draft { name, ..draft }));
        }
        drafts
    }

    fn best(&self, attempts: Vec<Example>, correction: Option<&Value>) -> Option<Draft> {
        let judged = |value: Value, sites: Vec<Site>| Draft {
            name: None,
            fault: self.judge(&value, &sites).err(),
            value,
            sites,
        };
        let mut first = None;
        for Example { value, sites, .. } in attempts {
            let draft = judged(value, sites);
            if draft.fault.is_none() {
                return Some(draft);
            }
            first.get_or_insert(draft);
        }
        let (Some(value), Draft { sites, .. }) = (correction, first.as_mut()?) else { return first };
        sites.retain(|site| value.pointer(&site.pointer).is_some());
        Some(judged(value.clone(), std::mem::take(sites)))
    }

    /// The values in the samples that decode, by the names of their fields.
    fn learned(&self) -> BTreeMap<String, Value> {
        let mut pending = Vec::from_iter(
            self.files.values().filter(|file| self.readers[0].output(file).is_ok()).map(|file| ("", file)),
        );
        let mut learned = BTreeMap::new();
        while let Some((name, value)) = pending.pop() {
            match value {
                Value::Null => continue,
                Value::Array(items) => {
                    pending.extend(items.iter().map(|item| (name, item)));
                    continue;
                }
                Value::Object(fields) => {
                    pending.extend(fields.iter().map(|(name, field)| (name.as_str(), field)))
                }
                _ => {}
            }
            learned.entry(name.to_owned()).or_insert_with(|| value.clone());
        }
        learned
    }

    fn judge(&self, value: &Value, sites: &[Site]) -> Result<(), String> {
        let own = self.readers[0];
        let output = own.output(value)?;
        own.read_back(&output)?;
        for Site { pointer, path, is_optional, content, .. } in sites {
            let (Some(given), got) = (value.pointer(pointer), output.value.pointer(pointer)) else {
                continue;
            };
            let is_rounded = matches!(content, Content::Integer(..)) && got.is_some_and(Value::is_f64);
            let is_unheard = || match another(given) {
                Some(other) => own
                    .output(&edited(value, pointer, Some(other)))
                    .is_ok_and(|other| other.value == output.value),
                None => false,
            };
            let is_kept = given.is_null()
                || given.is_object()
                || given.is_array()
                || got.map(canonical) == Some(canonical(given));
            if is_rounded
                || !is_kept && (got.is_none() && !is_optional && *content == Content::Other || is_unheard())
            {
                return Err(format!("it reads that as {}, which has lost {path}", output.value));
            }
        }
        self.readers[1..].iter().try_for_each(|later| {
            later.output_for(own.version, TagFirst(value).to_string().as_bytes()).map(drop)
        })
    }
}

/// A value of the same kind. If the event does not change with it, the first was lost and not merely tidied.
fn another(value: &Value) -> Option<Value> {
    Some(match value {
        Value::Bool(truth) => (!truth).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().map(|it| (it + 1.0).into()), |it| Some((it ^ 1).into()))?,
        Value::String(text) => match text.strip_suffix(|last: char| last.is_ascii_digit()) {
            Some(start) => format!("{start}{}", u8::from(!text.ends_with('1'))).into(),
            None => format!("x{text}").into(),
        },
        _ => return None,
    })
}

fn name_for(path: &Path) -> String {
    let text = Vec::from_iter(path.words()).join("-").to_ascii_lowercase();
    let mut words = Vec::from_iter(
        text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
            .filter(|word| !word.is_empty()),
    );
    words.dedup();
    let name = words.join("-");
    format!("with-{}", &name[name.len().saturating_sub(LONGEST_NAME)..]).trim_suffix('-').into()
}

fn unused(name: &str, taken: &mut Vec<String>) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}-{number}")));
    let name = names.find(|name| !taken.contains(name)).unwrap_or_default();
    taken.push(name.clone());
    name
}
