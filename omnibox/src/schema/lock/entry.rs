//! What the lock file knows of one version, and which changes to it are safe.

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;

use crate::schema::{
    Lineage,
    shape::{Fault, Mismatch, Path, Shape},
};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Entry {
    pub topic: Option<String>,
    /// Where the key comes from.
    pub key: Option<String>,
    /// The file name of each sample, and the key that it gives.
    pub samples: BTreeMap<String, Option<String>>,
    pub reads: Shape,
    /// All that this version has ever written.
    pub writes: Shape,
}

impl Entry {
    /// The version as the code has it, before its samples and its past are added.
    pub(super) fn of(lineage: &Lineage) -> Result<Self, String> {
        let shape =
            |settings: SchemaSettings| Shape::from_schema(lineage.json_schema(settings.into()).as_value());
        Ok(Self {
            topic: lineage.topic.map(Into::into),
            key: lineage.key.map(Into::into),
            samples: BTreeMap::new(),
            reads: shape(SchemaSettings::draft2020_12().for_deserialize())?,
            writes: shape(SchemaSettings::draft2020_12().for_serialize())?,
        })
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
    pub(super) fn succeed(&mut self, locked: &Self, has_successor: bool) -> Vec<String> {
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
        breaks.extend(self.reads.renames(&locked.reads, &Path::default()).iter().map(|[old, new]| {
            format!(
                "{old} seems renamed to {new}, so each side would drop the other's value (if they are unrelated, \
                 lock the removal first)"
            )
        }));
        self.writes.remember(&locked.writes);
        breaks
    }
}

fn explain(Mismatch { path, fault }: &Mismatch, writer: &str, reader: &str) -> String {
    match fault {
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
