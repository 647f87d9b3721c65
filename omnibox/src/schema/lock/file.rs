//! The text of the lock file.
//!
//! Each line is one whole fact, in any order, with no brackets or commas between lines. So a diff reads well,
//! and keeping both sides of a merge conflict is right unless they state one fact differently.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io, path,
};

use serde_json::Value;

use super::{entry::Entry, habits::Aspect};
use crate::schema::{SchemaError, catalog::EventId, escape, shape::Path};

pub(super) type Lock = BTreeMap<EventId, Entry>;

const FORMAT: &str = "format 2";
/// Format 2 has all the lines of format 1, and more.
const FORMATS: [&str; 2] = ["format 1", FORMAT];
/// Says how much of a version the probes have seen.
const PROBED: [&str; 2] = ["in full", "as far as it has Debug"];
const HEADER: &str = "# What each released version of an event reads and writes. Commit this file.
# To update it, run the tests with OMNIBOX_UPDATE_SCHEMAS=1.";

pub(super) fn render(lock: &Lock) -> String {
    let mut lines = vec![HEADER.to_owned(), FORMAT.to_owned()];
    for (id, entry) in lock {
        lines.push(String::new());
        let mut state = |subject: String, value: &str| lines.push(format!("{id} {subject} = {value}"));
        let json = |text: &Option<String>| Value::from(text.as_deref()).to_string();
        state("topic".into(), &json(&entry.topic));
        state("key".into(), &json(&entry.key));
        if let Some(habits) = &entry.habits {
            state("probed".into(), PROBED[usize::from(habits.is_partial)]);
        }
        for (name, payload) in &entry.made_up {
            state(format!("sample {}", escape::word(name)), payload);
        }
        for (name, key) in &entry.samples {
            state(format!("sample {} key", escape::word(name)), &json(key));
        }
        for ((version, name), meaning) in &entry.meanings {
            for (path, value) in meaning {
                state(format!("sample v{version} {} {path}", escape::word(name)), value);
            }
        }
        let (reads, writes) = (entry.reads.lines(), entry.writes.lines());
        for path in BTreeSet::from_iter(reads.keys().chain(writes.keys())) {
            let sides = match (reads.get(path), writes.get(path)) {
                (read, written) if read == written => vec![("", read)],
                (read, written) => vec![(" reads", read), (" writes", written)],
            };
            for (side, forms) in sides.into_iter().filter_map(|(side, forms)| Some((side, forms?))) {
                state(format!("{path}{side}"), forms);
            }
        }
        for ((path, aspect), fact) in entry.habits.iter().flat_map(|habits| &habits.facts) {
            state(format!("{path} {}", aspect.name()), fact);
        }
    }
    lines.join("\n") + "\n"
}

/// A file that does not exist locks nothing.
pub(super) fn read(path: &path::Path) -> Result<Lock, SchemaError> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Lock::new()),
        text => text.map_err(SchemaError::at(path))?,
    };
    parse(&text).map_err(|(line, reason)| SchemaError::Malformed { path: path.into(), line, reason })
}

pub(super) fn parse(text: &str) -> Result<Lock, (usize, String)> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let lines: Vec<_> = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).collect();
    let is_marker =
        |line: &str| ["<<<<<<<", "|||||||", ">>>>>>>"].iter().any(|marker| line.starts_with(marker));
    if let Some(&(number, _)) = lines.iter().find(|(_, line)| is_marker(line) || *line == "=======") {
        let reason = "this is a merge conflict. Keep the lines of both sides, and delete the markers";
        return Err((number, reason.into()));
    }
    match lines.first() {
        Some((_, line)) if FORMATS.contains(line) => {}
        Some(&(number, line)) if line.starts_with("format ") => {
            return Err((
                number,
                format!("this is `{line}`, and this omnibox reads `{FORMAT}`. Upgrade omnibox"),
            ));
        }
        first => {
            let reason = format!("`{FORMAT}` should come first. Restore the file from version control");
            return Err((first.map_or(1, |&(number, _)| number), reason));
        }
    }

    let mut lock = Lock::new();
    let mut stated = BTreeMap::new();
    for (number, line) in lines.into_iter().filter(|(_, line)| !FORMATS.contains(line)) {
        let malformed =
            || (number, "this line is not understood. Restore it from version control".to_owned());
        let (subject, value) = line.split_once(" = ").ok_or_else(malformed)?;
        let (words, value): (Vec<_>, _) = (subject.split_whitespace().collect(), value.trim());
        for fact in add(&mut lock, &words, value).ok_or_else(malformed)? {
            if let Some((other, _)) =
                stated.insert(fact, (number, value)).filter(|&(_, earlier)| earlier != value)
            {
                let reason = format!(
                    "this contradicts line {other}, as after a merge. Keep the one that was released"
                );
                return Err((number, reason));
            }
        }
    }
    // Deleting that one line has a version's habits and meanings recorded afresh.
    for (id, entry) in &mut lock {
        let (event_type, version) = (escape::word(&id.event_type).to_string(), format!("v{}", id.version));
        if !stated.contains_key(&vec![&*event_type, &version, "probed"]) {
            (entry.habits, entry.meanings) = Default::default();
        }
    }
    Ok(lock)
}

/// Adds one line, and names the facts that it states: a path without a side states both.
fn add<'a>(lock: &mut Lock, words: &[&'a str], value: &str) -> Option<Vec<Vec<&'a str>>> {
    let [event_type, version, subject @ ..] = words else { return None };
    let id =
        EventId { event_type: escape::undo(event_type), version: version.strip_prefix('v')?.parse().ok()? };
    let entry = lock.entry(id).or_default();
    let text = || serde_json::from_str::<Option<String>>(value).ok();
    match *subject {
        ["topic"] => entry.topic = text()?,
        ["key"] => entry.key = text()?,
        ["sample", name, "key"] => drop(entry.samples.insert(escape::undo(name), text()?)),
        ["probed"] => {
            entry.habits.get_or_insert_default().is_partial = PROBED.iter().position(|it| *it == value)? == 1
        }
        ["sample", name] => drop(entry.made_up.insert(escape::undo(name), value.into())),
        ["sample", version, name, path] => {
            let sample = (version.strip_prefix('v')?.parse().ok()?, escape::undo(name));
            entry.meanings.entry(sample).or_default().insert(Path::parse(path)?, value.into());
        }
        [path, "reads"] => entry.reads.add_line(&Path::parse(path)?, value)?,
        [path, "writes"] => entry.writes.add_line(&Path::parse(path)?, value)?,
        [path, aspect] => {
            let subject = (Path::parse(path)?, Aspect::ALL.into_iter().find(|known| known.name() == aspect)?);
            entry.habits.get_or_insert_default().facts.insert(subject, value.into());
        }
        [_] => {
            let sides = ["reads", "writes"].map(|side| add(lock, &[words, &[side]].concat(), value));
            return sides.into_iter().collect::<Option<Vec<_>>>().map(|facts| facts.concat());
        }
        _ => return None,
    }
    Some(vec![words.to_vec()])
}
