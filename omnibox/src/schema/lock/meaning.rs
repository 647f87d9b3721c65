//! What each version makes of a frozen sample: its own, and then each that it migrates to.

use super::{
    habits::Habits,
    leaves::{self, Leaves, VARIES},
};
use crate::schema::{
    Lineage,
    shape::{Changes, Path},
};

/// In place of a value that a version drops.
const ABSENT: &str = "absent";
/// Enough to meet a hash set of two in both of its orders.
const RUNS: usize = 24;

/// Where a version's event differs from what it was made of: the sample, or the event of the version before.
pub(super) type Meaning = Leaves;

/// The event that a version makes of a sample.
pub(super) fn event_of(reader: &Lineage, version: u32, json: &[u8]) -> Result<Leaves, String> {
    let read = || reader.output_for(version, json).map(|output| leaves::of(&output.value));
    let mut event = read()?;
    for _ in 1..RUNS {
        let unsteady = Vec::from_iter(leaves::differences(&event, &read()?).cloned());
        event.extend(unsteady.into_iter().map(|path| (path, VARIES.into())));
    }
    Ok(event)
}

/// What has varied once is taken to vary always.
pub(super) fn of(input: &Leaves, event: &Leaves, locked: Option<&Meaning>) -> Meaning {
    let state = |path: &Path| {
        let (value, was) =
            (event.get(path).map_or(ABSENT, String::as_str), locked.and_then(|locked| locked.get(path)));
        let varies = was.map_or_else(|| leaves::is_from_the_clock(value), |was| was == VARIES);
        (path.clone(), if varies { VARIES } else { value }.into())
    };
    let varied = locked.into_iter().flatten().filter(|(_, was)| *was == VARIES).map(|(path, _)| path);
    leaves::differences(input, event).chain(varied).map(state).collect()
}

/// What may differ without changing the meaning.
pub(super) struct Leeway<'a> {
    /// Of the version, and of the one before.
    pub changes: [Option<&'a Changes>; 2],
    /// The version's, as they were and as they are.
    pub habits: [&'a Habits; 2],
}

impl Leeway<'_> {
    /// The first difference between two meanings of one input, in words.
    pub(super) fn first_break(&self, input: &Leaves, was: &Meaning, now: &Meaning) -> Option<String> {
        leaves::differences(was, now).find_map(|path| {
            let [was, now] = [was, now]
                .map(|meaning| meaning.get(path).or(input.get(path)).map_or(ABSENT, String::as_str));
            let is_same = was == now
                || was == VARIES
                || (was == ABSENT || now == ABSENT)
                    && self.may_be_missing(path, if was == ABSENT { now } else { was });
            (!is_same).then(|| format!("{path} was {was}, and is now {now}"))
        })
    }

    /// It is of a field that has come or gone, or is a default, which need not be written.
    fn may_be_missing(&self, path: &Path, value: &str) -> bool {
        path.names().any(|name| self.changes.iter().flatten().any(|changes| changes.is_new_or_gone(name)))
            || path
                .names()
                .next_back()
                .is_some_and(|name| self.habits.iter().all(|habits| habits.has_default(name, value)))
    }
}
