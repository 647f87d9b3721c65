//! Frozen payloads of each version. They test what no schema shows: hand-written decoding, migrations and keys.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use super::entry::Entry;
use crate::schema::{DecodeError, SchemaError, Schemas, catalog::EventId, shape::Fill};

pub(super) struct Samples<'a> {
    pub schemas: &'a Schemas,
    /// Holds one directory for each version.
    pub directory: PathBuf,
}

impl Samples<'_> {
    /// Decodes the samples of `id` into `entry`, and lists what is wrong with them.
    pub(super) fn decode(
        &self,
        id: &EventId,
        entry: &mut Entry,
        locked: Option<&Entry>,
    ) -> Result<Vec<String>, SchemaError> {
        let directory = self.directory.join(id.file_name());
        let names: BTreeSet<_> = names_in(&directory)?.into_iter().filter(|name| is_json(name)).collect();
        let mut problems = Vec::new();
        for name in
            locked.iter().flat_map(|locked| locked.samples.keys()).filter(|&name| !names.contains(name))
        {
            let path = directory.join(name);
            problems.push(format!(
                "{} is gone. Restore it, or delete its line in the lock file.",
                path.display()
            ));
        }
        // A version that has given up its key can no longer say what the key of a sample was.
        let has_key = self.schemas.readers(id).next().is_some_and(|own| own.key.is_some());
        for name in names {
            let path = directory.join(&name);
            let json = fs::read(&path).map_err(SchemaError::at(&path))?;
            let frozen =
                locked.filter(|locked| locked.key.is_some()).and_then(|locked| locked.samples.get(&name));
            match (self.key_of(id, json.trim_prefix("\u{feff}".as_bytes())), frozen) {
                (Err(error), _) => problems.push(format!(
                    "{} fails: {}. Fix the code, or the sample if no real message looks like it.",
                    path.display(),
                    error.detail()
                )),
                (Ok(key), Some(frozen)) if has_key && key != *frozen => {
                    let [was, now] = [frozen, &key].map(|key| serde_json::Value::from(key.as_deref()));
                    problems.push(format!(
                        "{} had the key {was}, and now has {now}, which would reorder events. Undo that and add a \
                         version. If you edited the sample, delete its line in the lock file.",
                        path.display()
                    ));
                }
                (Ok(key), frozen) => drop(entry.samples.insert(name, frozen.cloned().unwrap_or(key))),
            }
        }
        Ok(problems)
    }

    /// Decodes a payload into its own version and every later one, and gives the key that its own has.
    fn key_of(&self, id: &EventId, json: &[u8]) -> Result<Option<String>, DecodeError> {
        let keys = self.schemas.readers(id).map(|reader| (reader.decode_key)(id.version, json));
        Ok(keys.collect::<Result<Vec<_>, _>>()?.into_iter().next().flatten())
    }

    /// Writes made-up samples: those that decode, or else one for the user to correct.
    pub(super) fn invent(&self, id: &EventId, entry: &Entry) -> Result<(), SchemaError> {
        let mut drafts =
            Vec::from([("full.json", Fill::Full), ("minimal.json", Fill::Minimal)].map(|(name, fill)| {
                (name, format!("{:#}\n", entry.writes.example(fill).unwrap_or_default()))
            }));
        drafts.dedup_by(|(_, minimal), (_, full)| minimal == full);
        let decodes = |(_, json): &(_, String)| self.key_of(id, json.as_bytes()).is_ok();
        if drafts.iter().any(decodes) {
            drafts.retain(decodes);
        } else {
            drafts.truncate(1);
        }
        let directory = self.directory.join(id.file_name());
        fs::create_dir_all(&directory).map_err(SchemaError::at(&directory))?;
        drafts.into_iter().try_for_each(|(name, json)| {
            let path = directory.join(name);
            fs::write(&path, json).map_err(SchemaError::at(&path))
        })
    }

    /// Samples that are filed under none of the `known` versions, and so would never be decoded.
    pub(super) fn strays<'a>(
        &self,
        known: impl Iterator<Item = &'a EventId>,
    ) -> Result<Vec<String>, SchemaError> {
        let known: BTreeSet<_> = known.map(EventId::file_name).collect();
        let mut problems = Vec::new();
        for name in names_in(&self.directory)?.difference(&known) {
            let path = self.directory.join(name);
            // Git leaves a directory behind when it still holds an ignored file.
            if is_json(name) || path.is_dir() && names_in(&path)?.iter().any(|name| is_json(name)) {
                problems.push(format!(
                    "{} belongs to no known version. Samples go in a directory with a name such as \
                     `order.placed.v1`.",
                    path.display()
                ));
            }
        }
        Ok(problems)
    }
}

/// Hidden files are an editor's or an operating system's.
fn is_json(name: &str) -> bool {
    !name.starts_with('.') && Path::new(name).extension().is_some_and(|end| end.eq_ignore_ascii_case("json"))
}

fn names_in(directory: &Path) -> Result<BTreeSet<String>, SchemaError> {
    let names = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        entries => entries.and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        }),
    };
    names.map_err(SchemaError::at(directory))
}
