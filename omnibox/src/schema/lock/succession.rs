//! Mistakes in which versions there are, as against those that have been released.

use std::path::Path;

use super::{entry::Entry, file::Lock};
use crate::schema::catalog::EventId;

pub(super) fn problems(locked: &Lock, now: &[(&EventId, &Entry)], lock: &Path) -> Vec<String> {
    let (lock, new) = (lock.display(), now.iter().filter(|(id, _)| !locked.contains_key(id)));
    let gone = locked.iter().filter(|(id, _)| now.iter().all(|(other, _)| other != id)).map(|(id, was)| {
        let twin = new.clone().find(|(other, entry)| other.version == id.version && entry.reads == was.reads);
        let cure = twin.map_or("Keep its type, and name it in the next version's `migrates_from`.".into(), |(twin, _)| {
            format!("{twin} is new and has its fields: if you renamed it, restore `event_type = {:?}`.", id.event_type)
        });
        format!(
            "{id} is gone, but its messages may still arrive. {cure} If none is left anywhere, delete its samples and its lines in {lock}."
        )
    });
    let keyless = new.clone().filter(|(_, entry)| entry.topic.is_some() && entry.key.is_none()).filter_map(|(id, _)| {
        let (before, was) = locked.range(..*id).next_back().filter(|(before, _)| before.event_type == id.event_type)?;
        Some(format!(
            "{id} has no key, so its events have no order, and {before} is keyed by `{}`. Add `#[event(key)]`. If it is meant to \
             have none, take the key from the old type too, and delete the line `{before} key` in {lock}.",
            was.key.as_ref()?
        ))
    });
    gone.chain(keyless).collect()
}
