//! The lock file and the frozen samples: what has been released, and whether the code still honours it.

mod entry;
mod file;
#[cfg(all(feature = "runtime", any(test, fuzzing)))]
pub(super) mod fuzzing;
mod samples;

use std::{
    fs,
    path::{Path, PathBuf},
};

use self::{entry::Entry, file::Lock, samples::Samples};
use super::{SchemaError, Schemas};

/// The code, found compatible with the lock file and the samples in one directory.
pub(super) struct Review<'a> {
    path: PathBuf,
    samples: Samples<'a>,
    locked: Lock,
    /// What the lock file should say.
    wanted: Lock,
}

impl<'a> Review<'a> {
    pub(super) fn of(schemas: &'a Schemas, directory: &Path) -> Result<Self, SchemaError> {
        let path = directory.join("omnibox.lock");
        let samples = Samples { schemas, directory: directory.join("samples") };
        let mut wanted = schemas.describe(|id, lineage| {
            Entry::of(lineage).map_err(|reason| SchemaError::Refused(vec![format!("{id}: {reason}")]))
        })?;
        let locked = file::read(&path)?;

        let mut problems = Vec::new();
        for id in locked.keys().filter(|id| !wanted.contains_key(id)) {
            problems.push(format!(
                "{id} is gone, but its messages may still arrive. Keep its type, and name it in the next \
                 version's `migrates_from`. If none is left anywhere, delete its samples and its lines in {}.",
                path.display()
            ));
        }
        for (id, entry) in &mut wanted {
            let mut breaks = Vec::new();
            let mut notes = entry.unreadable_output();
            if let Some(locked) = locked.get(id) {
                let has_successor = schemas.readers(id).any(|reader| reader.version > id.version);
                breaks = entry.succeed(locked, has_successor);
            }
            if breaks.is_empty() {
                notes.extend(samples.decode(id, entry, locked.get(id))?);
            } else {
                problems.push(format!(
                    "{id} has changed incompatibly:\n    {}\n  Undo that and add a version: a new type with a higher \
                     `version`, and `migrates_from` the latest. If v{} was never released, delete its samples and \
                     its lines in {} instead.",
                    breaks.join("\n    "),
                    id.version,
                    path.display()
                ));
            }
            problems.extend(notes.iter().map(|note| format!("{id}: {note}")));
        }
        problems.extend(samples.strays(wanted.keys().chain(locked.keys()))?);
        if problems.is_empty() {
            Ok(Self { path, samples, locked, wanted })
        } else {
            Err(SchemaError::Refused(problems))
        }
    }

    pub(super) fn check(self) -> Result<(), SchemaError> {
        let changes = self.wanted.iter().filter_map(|(id, entry)| match self.locked.get(id) {
            None => Some(format!("{id} is new")),
            Some(_) if entry.samples.is_empty() => Some(format!("{id} has no sample")),
            Some(locked) if locked.samples != entry.samples => Some(format!("{id} has new samples")),
            Some(locked) => (locked != entry).then(|| format!("{id} has changed compatibly")),
        });
        let changes: Vec<_> = changes.collect();
        if changes.is_empty() { Ok(()) } else { Err(SchemaError::Outdated { path: self.path, changes }) }
    }

    pub(super) fn update(mut self) -> Result<(), SchemaError> {
        let mut problems = Vec::new();
        for (id, entry) in self.wanted.iter_mut().filter(|(_, entry)| entry.samples.is_empty()) {
            self.samples.invent(id, entry)?;
            problems.extend(self.samples.decode(id, entry, None)?.iter().map(|note| format!("{id}: {note}")));
        }
        if !problems.is_empty() {
            return Err(SchemaError::Refused(problems));
        }
        if self.wanted == self.locked {
            return Ok(());
        }
        // A lock file that was cut short would forget released versions without a word.
        let draft = self.path.with_extension(format!("{}.tmp", uuid::Uuid::new_v4()));
        let written =
            fs::write(&draft, file::render(&self.wanted)).and_then(|()| fs::rename(&draft, &self.path));
        written.map_err(SchemaError::at(&self.path))
    }
}
