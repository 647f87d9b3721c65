//! The lock file and the frozen samples: what has been released, and whether the code still honours it.

mod code;
mod drafts;
mod entry;
mod file;
#[cfg(all(feature = "runtime", any(test, fuzzing)))]
pub(super) mod fuzzing;
mod habits;
mod leaves;
mod meaning;
mod probes;
mod samples;
mod succession;
mod tag_first;
mod version;

use std::{fs, path::Path};

use self::{
    entry::Entry,
    file::Lock,
    meaning::Leeway,
    samples::Samples,
    version::{Setting, Version},
};
use super::{SchemaError, Schemas};

/// Compares the code with the lock file and the samples in a directory. An update then records what is safe.
pub(super) fn review(schemas: &Schemas, directory: &Path, is_update: bool) -> Result<(), SchemaError> {
    let (path, files) = (directory.join("omnibox.lock"), Samples(directory.join("samples")));
    let setting = Setting { lock: &path, files: &files, is_update };
    let described = schemas.describe(|id, lineage| {
        Entry::of(lineage).map_err(|reason| SchemaError::Refused(vec![format!("{id}: {reason}")]))
    })?;
    let locked = file::read(&path)?;

    let now = Vec::from_iter(described.iter().map(|(id, (entry, _))| (id, entry)));
    let mut problems = succession::problems(&locked, &now, &path);
    problems.extend(schemas.stranded());
    problems.extend(files.strays(described.keys().chain(locked.keys()))?);
    let mut versions = Vec::new();
    for (id, described) in described {
        let (readers, locked) = (schemas.readers(&id).collect(), locked.get(&id));
        versions.push(Version::review(id, described, readers, locked, setting)?);
    }
    for index in 0..versions.len() {
        follow_samples(&mut versions, index, setting);
    }
    problems.extend(versions.iter().flat_map(|version| problems_of(version, &path)));

    if !problems.is_empty() {
        for Version { id, to_correct, .. } in versions.iter().filter(|_| is_update) {
            if let Some((name, json)) = to_correct.as_ref().filter(|(name, _)| !files.path(id, name).exists())
            {
                files.write(id, name, json)?;
            }
        }
        return Err(SchemaError::Refused(problems));
    }
    if is_update {
        return record(versions, &locked, setting);
    }
    let changes = Vec::from_iter(
        versions.iter().filter_map(|version| Some(format!("{} {}", version.id, version.news()?))),
    );
    if changes.is_empty() { Ok(()) } else { Err(SchemaError::Outdated { path, changes }) }
}

/// Takes each sample of one version through its migrations, and compares what each makes of it with what it made before.
fn follow_samples(versions: &mut [Version<'_>], source: usize, setting: Setting<'_>) {
    let Version { id, samples, locked, .. } = &versions[source];
    let (id, samples, locked) = (id.clone(), samples.clone(), *locked);
    let is_reader = |version: &Version<'_>| {
        version.id.event_type == id.event_type && version.readers[0].contains(id.version)
    };
    let readers = Vec::from_iter((source..versions.len()).filter(|index| is_reader(&versions[*index])));
    for (name, json) in samples {
        let (sample, place) = ((id.version, name.clone()), versions[source].place_of(&name, setting));
        let was_locked = locked.is_some_and(|locked| locked.samples.contains_key(&name));
        let mut input = serde_json::from_slice(&json).map_or_default(|value| leaves::of(&value));
        for (stage, &index) in readers.iter().enumerate() {
            let (version, before) =
                (&versions[index], stage.checked_sub(1).map(|stage| &versions[readers[stage]].changes));
            let Ok(event) = meaning::event_of(version.readers[0], id.version, &json) else { break };
            let was = version.locked.filter(|_| was_locked).and_then(|locked| {
                Some((locked.habits.as_ref()?, locked.meanings.get(&sample).cloned().unwrap_or_default()))
            });
            let now = meaning::of(&input, &event, was.as_ref().map(|(_, was)| was));
            let is_new = was.as_ref().is_some_and(|(_, was)| *was != now);
            let shift = was.zip(version.entry.habits.as_ref()).and_then(|((old, was), new)| {
                Leeway { changes: [Some(&version.changes), before], habits: [old, new] }
                    .first_break(&input, &was, &now)
            });
            let version = &mut versions[index];
            version.has_new_meanings |= is_new;
            if let Some(shift) = shift {
                version.shifts.push(format!("{shift}, in what it makes of {place}"));
                break;
            }
            if version.entry.habits.is_some() && !now.is_empty() {
                version.entry.meanings.insert(sample.clone(), now);
            }
            input = event;
        }
    }
}

fn problems_of(Version { id, breaks, shifts, faults, .. }: &Version<'_>, path: &Path) -> Vec<String> {
    let (path, number) = (path.display(), id.version);
    let add_a_version =
        "Undo that and add a version: a new type with a higher `version`, and `migrates_from` the latest.";
    let breaks = (!breaks.is_empty()).then(|| {
        format!(
            "{id} has changed incompatibly:\n    {}\n  {add_a_version} If v{number} was never released, delete its samples and \
             its lines in {path} instead.",
            breaks.join("\n    ")
        )
    });
    let shifts = (!shifts.is_empty()).then(|| {
        format!(
            "{id} gives the same JSON another meaning:\n    {}\n  {add_a_version} If the change is meant for old messages too, or \
             you have edited a sample, delete the line `{id} probed` in {path} and update.",
            shifts.join("\n    ")
        )
    });
    breaks.into_iter().chain(shifts).chain(faults.iter().map(|fault| format!("{id}: {fault}"))).collect()
}

fn record(
    versions: Vec<Version<'_>>,
    locked: &Lock,
    Setting { lock, files, .. }: Setting<'_>,
) -> Result<(), SchemaError> {
    let mut wanted = Lock::new();
    for Version { id, entry, new_files, .. } in versions {
        new_files.iter().try_for_each(|(name, json)| files.write(&id, name, json))?;
        wanted.insert(id, entry);
    }
    let text = file::render(&wanted);
    if text == file::render(locked) {
        return Ok(());
    }
    // A lock file that was cut short would forget released versions without a word.
    let draft = lock.with_extension(format!("{}.tmp", uuid::Uuid::new_v4()));
    let written = lock.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&draft, text));
    written.and_then(|()| fs::rename(&draft, lock)).map_err(SchemaError::at(lock))
}
