//! What a version's code does that its schema does not say, and which changes to that are safe.

use std::collections::{BTreeMap, BTreeSet};

use crate::schema::{
    escape,
    shape::{Changes, Path, Shape},
};

/// A default that is neither written nor shown by `Debug`.
pub(super) const UNSEEN: &str = "unseen";
/// In place of a default, before the fields that are lost without this one, as in a flattened `Option`.
pub(super) const NEEDED_BY: &str = "none, and without it goes ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Aspect {
    /// What a field that is left out is read as.
    Default,
    /// Values that are refused or changed.
    Values,
    /// Keys that a map refuses.
    Keys,
    /// What a number stands for, if not itself.
    Unit,
    /// The variant that each of an enum's numbers stands for.
    Codes,
}

impl Aspect {
    pub(super) const ALL: [Self; 5] = [Self::Default, Self::Values, Self::Keys, Self::Unit, Self::Codes];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Values => "values",
            Self::Keys => "keys",
            Self::Unit => "unit",
            Self::Codes => "codes",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Habits {
    /// Where there is none, the code does nothing out of the ordinary.
    pub facts: BTreeMap<(Path, Aspect), String>,
    /// Some field has no `Debug`, so a number may have a unit that is not among the facts.
    pub is_partial: bool,
    /// What the present code has been asked about, and would not tell. Neither is locked.
    pub probed: BTreeSet<Path>,
    pub unseen_units: BTreeSet<Path>,
}

impl Habits {
    /// Takes over what `locked` knows and this cannot see, and lists the differences. `reads` are the old and the new shape.
    pub(super) fn succeed(&mut self, locked: &Self, changes: &Changes, reads: [&Shape; 2]) -> Vec<String> {
        let mut breaks = Vec::new();
        for (old, new) in &changes.kept {
            for aspect in Aspect::ALL {
                let (was, subject) = (locked.facts.get(&(old.clone(), aspect)), (new.clone(), aspect));
                if !self.probed.contains(new) || aspect == Aspect::Unit && self.unseen_units.contains(new) {
                    self.facts.extend(was.map(|was| (subject, was.clone())));
                    continue;
                }
                let [was, now] = [was, self.facts.get(&subject)].map(|fact| fact.map(String::as_str));
                let is_same = match aspect {
                    Aspect::Default if !reads[0].is_optional(old) || !reads[1].is_optional(new) => true,
                    Aspect::Default => is_same_default(was, now, changes),
                    Aspect::Unit if was.is_none() && locked.is_partial => true,
                    Aspect::Codes => !has_moved(was.unwrap_or_default(), now.unwrap_or_default()),
                    _ => was == now,
                };
                if !is_same {
                    let [was, now] = [was, now]
                        .map(|fact| fact.map_or("nothing special".into(), |fact| format!("`{fact}`")));
                    breaks.push(format!("{new} {}: was {was}, and is now {now}", aspect.name()));
                } else if let (Some(was), Some(UNSEEN)) = (was, now) {
                    self.facts.insert(subject, was.into());
                }
            }
        }
        for path in &changes.removed {
            let default = locked.facts.get(&(path.clone(), Aspect::Default));
            if default.is_some_and(|default| !neighbours(Some(default), changes).is_empty()) {
                breaks.push(format!("{path} is gone, and old code drops the fields beside it without it"));
            }
        }
        breaks
    }

    /// The same, but for what a renaming in Rust or a new `Debug` changes.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|habits| {
            habits.facts.iter().filter(|((_, aspect), fact)| *aspect != Aspect::Codes && *fact != UNSEEN)
        });
        own.eq(others)
    }

    /// Whether a field of this name has this default.
    pub(super) fn has_default(&self, name: &str, value: &str) -> bool {
        let is_its = |(path, aspect): &(Path, Aspect)| {
            *aspect == Aspect::Default && path.names().next_back() == Some(name)
        };
        self.facts.iter().any(|(subject, fact)| fact == value && is_its(subject))
    }
}

fn is_same_default(was: Option<&str>, now: Option<&str>, changes: &Changes) -> bool {
    let [was_value, now_value] = [was, now].map(|fact| fact.filter(|fact| !fact.starts_with(NEEDED_BY)));
    neighbours(was, changes) == neighbours(now, changes)
        && (was_value == now_value || [was, now].contains(&Some(UNSEEN)))
}

/// Of those that go with a field, the ones that both sides have.
fn neighbours<'a>(default: Option<&'a str>, changes: &Changes) -> Vec<&'a str> {
    let names = default
        .and_then(|default| default.strip_prefix(NEEDED_BY))
        .into_iter()
        .flat_map(|names| names.split(' '));
    names.filter(|name| !changes.is_new_or_gone(&escape::undo(name))).collect()
}

/// Whether some variant has another's number now. One that has only been renamed has not.
fn has_moved(was: &str, now: &str) -> bool {
    let [was, now] =
        [was, now].map(|codes| Vec::from_iter(codes.split("; ").filter_map(|each| each.split_once(" is "))));
    was.iter().any(|(code, name)| now.iter().any(|(other, same)| same == name && other != code))
}
