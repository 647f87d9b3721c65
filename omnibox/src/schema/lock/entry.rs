//! What the lock file knows of one version, and which changes to it are safe.

use std::collections::{BTreeMap, BTreeSet};

use schemars::generate::SchemaSettings;

use super::{habits::Habits, meaning::Meaning};
use crate::schema::{
    Lineage,
    shape::{Changes, Fault, Mismatch, Shape},
};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Entry {
    pub topic: Option<String>,
    /// Where the key comes from.
    pub key: Option<String>,
    /// The name of each sample, and the key that it gives. That of a file ends in `.json`.
    pub samples: BTreeMap<String, Option<String>>,
    /// The samples that the lock file holds itself.
    pub made_up: BTreeMap<String, String>,
    /// What it makes of its own samples and of earlier versions', by their version and name.
    pub meanings: BTreeMap<(u32, String), Meaning>,
    /// `None` in format 1, which has no meanings either.
    pub habits: Option<Habits>,
    pub reads: Shape,
    /// All that this version has ever written.
    pub writes: Shape,
}

impl Entry {
    /// The version as its schemas have it, before its samples and its past are added; and the variants that it never reads.
    pub(super) fn of(lineage: &Lineage) -> Result<(Self, BTreeSet<String>), String> {
        let shape =
            |settings: SchemaSettings| Shape::from_schema(lineage.json_schema(settings.into()).as_value());
        let (reads, shadowed) = shape(SchemaSettings::draft2020_12().for_deserialize())?;
        let (writes, _) = shape(SchemaSettings::draft2020_12().for_serialize())?;
        let (topic, key) = (lineage.topic.map(Into::into), lineage.key.map(Into::into));
        Ok((Self { topic, key, reads, writes, ..Self::default() }, shadowed))
    }

    /// Whether format 1 would state the same of both, samples aside.
    pub(super) fn is_described_as(&self, other: &Self) -> bool {
        (&self.topic, &self.key, &self.reads, &self.writes)
            == (&other.topic, &other.key, &other.reads, &other.writes)
    }

    /// Fields on which a version that is published would refuse its own messages.
    pub(super) fn unreadable_output(&self) -> Vec<String> {
        let mismatches = self.writes.mismatches(&self.reads).into_iter();
        let missing = mismatches.filter(|mismatch| self.topic.is_some() && mismatch.fault == Fault::Missing);
        missing
            .map(|Mismatch { path, .. }| {
                format!("{path} may be left out when writing, but is required when reading. Add `#[serde(default)]`.")
            })
            .collect()
    }

    /// Takes over the past of `locked`, and lists the changes from it that are not safe.
    pub(super) fn succeed(&mut self, locked: &Self, changes: &Changes, has_successor: bool) -> Vec<String> {
        let mut breaks = Vec::new();
        // A version that has handed its topic on is only read, so it needs no key either.
        if has_successor && self.topic.is_none() {
            self.topic.clone_from(&locked.topic);
            self.key = self.key.take().or_else(|| locked.key.clone());
        }
        let was_published = locked.topic.is_some();
        let named = |name: &Option<String>| name.as_ref().map_or("none".into(), |name| format!("`{name}`"));
        if was_published && self.topic != locked.topic {
            breaks.push(format!("the topic was {}, and is now {}", named(&locked.topic), named(&self.topic)));
        }
        if (was_published || locked.key.is_some()) && self.key != locked.key {
            breaks.push(format!("the key was {}, and is now {}", named(&locked.key), named(&self.key)));
        }

        // Some types, such as decimals, describe their input and their output in ways that we cannot match up.
        // That is no change.
        let standing = locked.writes.mismatches(&locked.reads);
        let directions =
            [(&locked.writes, &self.reads, "old", "new"), (&self.writes, &locked.reads, "new", "old")];
        for (writes, reads, writer, reader) in directions {
            let fresh = writes.mismatches(reads).into_iter().filter(|mismatch| !standing.contains(mismatch));
            breaks.extend(fresh.map(|mismatch| explain(&mismatch, writer, reader)));
        }
        breaks.extend(changes.regrouped.iter().map(|path| {
            format!("{path}: the variants of this untagged enum have changed, so one side may take a value for another variant")
        }));
        let optional =
            |shape: &Shape, paths: &BTreeSet<_>| paths.iter().find(|path| shape.is_optional(path)).cloned();
        if let Some((old, new)) =
            optional(&locked.reads, &changes.removed).zip(optional(&self.reads, &changes.added))
        {
            breaks.push(format!(
                "{old} seems renamed to {new}, so its value can be lost between old and new code (if they are unrelated, \
                 lock the removal first)"
            ));
        }
        self.writes.remember(&locked.writes);
        breaks
    }
}

fn explain(Mismatch { path, fault }: &Mismatch, writer: &str, reader: &str) -> String {
    match fault {
        Fault::Missing if reader == "new" => {
            format!(
                "{path}: new code requires this field, which old messages may lack. With `#[serde(default)]` it would not."
            )
        }
        Fault::Missing => {
            format!("{path}: {reader} code requires this field, which {writer} messages may lack")
        }
        Fault::UnknownField => {
            format!("{path}: {reader} code refuses this field, which {writer} messages may have")
        }
        Fault::UnknownVariant => {
            format!("{path}: {reader} code does not know this variant of {writer} messages")
        }
        Fault::Form { written, read } => {
            format!("{path}: {writer} messages may hold `{written}`, but {reader} code reads `{read}`")
        }
    }
}
