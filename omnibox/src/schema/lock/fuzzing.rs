//! The lock file's part of [`crate::fuzzing`].

use super::file::{parse, render};

/// What is read is written so that it reads the same, and can be compared.
pub(crate) fn check_lock_file(text: &str) {
    let Ok(lock) = parse(text) else { return };
    let written = render(&lock);
    let mut again = parse(&written).unwrap_or_else(|error| panic!("{error:?} in {written}"));
    for (id, entry) in &lock {
        let same = again.get_mut(id).expect("no version is lost");
        assert_eq!(same, entry, "{written}");
        let changes = same.reads.changes_since(&entry.reads);
        let _ = (same.unreadable_output(), same.succeed(entry, &changes, false));
        if let Some(habits) = &entry.habits {
            habits.clone().succeed(habits, &changes, [&entry.reads; 2]);
        }
    }
}
