//! The review of one version: its schemas, then its code, then the samples that it reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde_json::Value;

use super::{
    drafts::{Draft, Drafting},
    entry::Entry,
    probes::probe,
    samples::{Samples, is_json},
    tag_first::TagFirst,
};
use crate::schema::{
    Lineage, SchemaError,
    catalog::EventId,
    shape::{Changes, Shape},
};

pub(super) struct Version<'a> {
    pub id: EventId,
    /// Its own type, and each that it migrates to.
    pub readers: Vec<&'static Lineage>,
    pub locked: Option<&'a Entry>,
    /// What the lock file should say.
    pub entry: Entry,
    pub changes: Changes,
    /// Those that decode, by name.
    pub samples: BTreeMap<String, Vec<u8>>,
    /// Sample files for an update to write, and one that it leaves for the user to correct.
    pub new_files: Vec<(String, Vec<u8>)>,
    pub to_correct: Option<(String, Vec<u8>)>,
    /// It makes more or less of a frozen sample, since a field has come or gone.
    pub has_new_meanings: bool,
    /// Changes that old and new code would not agree on.
    pub breaks: Vec<String>,
    /// Changes in what the code does, which the user can vouch for.
    pub shifts: Vec<String>,
    pub faults: Vec<String>,
}

/// Where the files are, and whether this is for an update.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub lock: &'a Path,
    pub files: &'a Samples,
    pub is_update: bool,
}

impl<'a> Version<'a> {
    pub(super) fn review(
        id: EventId,
        (entry, shadowed): (Entry, BTreeSet<String>),
        readers: Vec<&'static Lineage>,
        locked: Option<&'a Entry>,
        setting: Setting<'_>,
    ) -> Result<Self, SchemaError> {
        let (sampled, faults) = (entry.writes.as_read_by(&entry.reads), entry.unreadable_output());
        let changes = locked.map_or_default(|locked| entry.reads.changes_since(&locked.reads));
        let (samples, new_files, to_correct, has_new_meanings, breaks, shifts) = Default::default();
        let mut version = Self {
            id,
            readers,
            locked,
            entry,
            changes,
            samples,
            new_files,
            to_correct,
            has_new_meanings,
            breaks,
            shifts,
            faults,
        };
        let has_successor = version.readers.iter().any(|reader| reader.version > version.id.version);
        if let Some(locked) = locked {
            version.breaks = version.entry.succeed(locked, &version.changes, has_successor);
        }
        if !version.breaks.is_empty() {
            return Ok(version);
        }
        version.samples = setting.files.read(&version.id)?;
        version.entry.made_up = locked.map_or_default(|locked| locked.made_up.clone());
        // A lock file of format 1 holds as it is, until it is updated.
        if setting.is_update
            || locked.is_none_or(|locked| locked.habits.is_some() || !locked.is_described_as(&version.entry))
        {
            version.faults.extend(shadowed.into_iter().filter(|_| !has_successor));
            version.run_code(&sampled, setting);
        }
        version.decode_samples(setting);
        Ok(version)
    }

    fn run_code(&mut self, sampled: &Shape, setting: Setting<'_>) {
        let probed = self.locked.and_then(|locked| Some((locked, locked.habits.as_ref()?)));
        let earlier = probed.map_or_default(|(locked, _)| locked.writes.as_read_by(&locked.reads));
        let files = self
            .samples
            .iter()
            .filter_map(|(name, json)| Some((name.as_str(), serde_json::from_slice(json).ok()?)));
        let drafting = Drafting { readers: &self.readers, files: files.collect() };
        let drafts = drafting.all(sampled, &earlier, self.entry.made_up.keys().cloned().collect());
        let mut known = BTreeSet::from_iter(
            drafting
                .files
                .values()
                .map(|file| TagFirst(file).to_string())
                .chain(self.entry.made_up.values().cloned()),
        );
        for draft in &drafts {
            if let Some(name) = draft
                .name
                .as_deref()
                .filter(|_| draft.fault.is_some() || known.insert(TagFirst(&draft.value).to_string()))
            {
                self.freeze(name, draft, setting);
            }
        }
        let (mut habits, faults) = probe(self.readers[0], &drafts);
        self.faults.extend(faults);
        if let Some((locked, was)) = probed {
            self.shifts = habits.succeed(was, &self.changes, [&locked.reads, &self.entry.reads]);
        }
        self.entry.habits = Some(habits);
    }

    fn freeze(&mut self, name: &str, Draft { value, fault, .. }: &Draft, setting: Setting<'_>) {
        let (file, text) = (format!("{name}.json"), format!("{:#}\n", TagFirst(value)).into_bytes());
        let exists = self.samples.contains_key(&file);
        match fault {
            // One at a time, since the correction of one often mends the rest.
            Some(_) if self.to_correct.is_some() => {}
            Some(why) => {
                let path = setting.files.path(&self.id, &file);
                let made_up = if exists {
                    String::new()
                } else {
                    format!(" It is made up, as {value}, and the update writes it.")
                };
                self.faults.push(format!(
                    "{} fails: {why}.{made_up} Fix the code, or the sample if no real message looks like it.",
                    path.display()
                ));
                let json = self.samples.remove(&file).unwrap_or(text);
                self.to_correct = Some((file, json));
            }
            None if self.locked.is_none() && !exists && matches!(name, "full" | "minimal") => {
                self.samples.insert(file.clone(), text.clone());
                self.new_files.push((file, text));
            }
            None => _ = self.entry.made_up.insert(name.into(), TagFirst(value).to_string()),
        }
    }

    /// How to speak of a sample.
    pub(super) fn place_of(&self, name: &str, setting: Setting<'_>) -> String {
        if is_json(name) {
            return setting.files.path(&self.id, name).display().to_string();
        }
        format!("the sample `{name}` in {}", setting.lock.display())
    }

    fn decode_samples(&mut self, setting: Setting<'_>) {
        self.samples
            .extend(self.entry.made_up.iter().map(|(name, json)| (name.clone(), json.clone().into())));
        let is_there = |name: &String| {
            self.samples.contains_key(name) || self.to_correct.as_ref().is_some_and(|(file, _)| file == name)
        };
        for name in self.locked.iter().flat_map(|locked| locked.samples.keys()).filter(|name| !is_there(name))
        {
            self.faults.push(format!(
                "{} is gone. Restore it, or delete its lines in the lock file.",
                self.place_of(name, setting)
            ));
        }
        for (name, json) in std::mem::take(&mut self.samples) {
            match self.key_of(&name, &json) {
                Ok(key) => {
                    self.entry.samples.insert(name.clone(), key);
                    self.samples.insert(name, json);
                }
                Err(why) => self.faults.push(format!("{} {why}", self.place_of(&name, setting))),
            }
        }
    }

    /// Decodes a sample into its own version and every later one, and gives the key that its own has.
    fn key_of(&self, name: &str, json: &[u8]) -> Result<Option<String>, String> {
        let cure = if is_json(name) { "the sample" } else { "delete its lines" };
        let keys =
            self.readers.iter().map(|reader| (reader.read)(self.id.version, json).map(|reading| reading.key));
        let key = keys.collect::<Result<Vec<_>, _>>().map_err(|error| {
            format!("fails: {}. Fix the code, or {cure} if no real message looks like it.", error.detail())
        })?;
        let key = key.into_iter().next().flatten();
        match self.locked.filter(|locked| locked.key.is_some()).and_then(|locked| locked.samples.get(name)) {
            // A version that has given up its key can no longer say what the key of a sample was.
            Some(frozen) if self.readers[0].key.is_some() && key != *frozen => {
                let [was, now] = [frozen, &key].map(|key| Value::from(key.as_deref()));
                Err(format!(
                    "had the key {was}, and now has {now}, which would reorder events. Undo that and add a version. If you \
                     edited the sample, delete its lines in the lock file."
                ))
            }
            frozen => Ok(frozen.cloned().unwrap_or(key)),
        }
    }

    /// What an update would record, in a few words.
    pub(super) fn news(&self) -> Option<&'static str> {
        let (entry, Some(locked)) = (&self.entry, self.locked) else { return Some("is new") };
        let is_like = match (&entry.habits, &locked.habits) {
            (Some(now), Some(was)) => now.is_like(was),
            (now, _) => now.is_none(),
        };
        match () {
            () if entry.samples.is_empty() => Some("has no sample"),
            () if !entry.is_described_as(locked) || !is_like => Some("has changed compatibly"),
            () if entry.samples != locked.samples => Some("has new samples"),
            () => self.has_new_meanings.then_some("has changed compatibly"),
        }
    }
}
