//! Which changes to a table become events.

use crate::schema::names;

/// A change to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Publishes `….created`, with the new row.
    Insert,
    /// Publishes `….updated`, with the new row, if a chosen column or the key has changed.
    Update,
    /// Publishes `….deleted`, with the old row. That covers rows that are truncated or replaced.
    Delete,
}

impl Operation {
    pub(crate) const ALL: [Self; 3] = [Self::Insert, Self::Update, Self::Delete];
}

/// Turns a table's changes into events, through triggers that [`Admin::capture`](crate::Admin::capture) installs.
///
/// It needs [`columns`](Self::columns) and a [`key`](Self::key). Names are matched exactly, in their case.
#[derive(Clone, Debug)]
#[must_use]
pub struct Capture {
    pub(crate) table_schema: Option<String>,
    pub(crate) table: String,
    pub(crate) topic: String,
    pub(crate) columns: Vec<String>,
    pub(crate) key: Vec<String>,
    pub(crate) operations: Vec<Operation>,
    pub(crate) version: u32,
    type_prefix: String,
}

impl Capture {
    /// Captures every operation on `table` to `topic`, as version 1 of `{table}.created` and so on.
    pub fn new(table: impl Into<String>, topic: impl Into<String>) -> Self {
        let table = table.into();
        Self {
            table_schema: None,
            type_prefix: table.clone(),
            table,
            topic: topic.into(),
            columns: Vec::new(),
            key: Vec::new(),
            operations: Operation::ALL.into(),
            version: 1,
        }
    }

    /// Sets the table's PostgreSQL schema, in place of a look through the search path.
    pub fn table_schema(self, schema: impl Into<String>) -> Self {
        Self { table_schema: Some(schema.into()), ..self }
    }

    /// Sets the columns of the payload. There is no default, so that no column is published by accident.
    pub fn columns(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the columns of the key. One gives its value as text; several give a JSON array.
    pub fn key(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the operations that publish.
    pub fn operations(self, operations: impl IntoIterator<Item = Operation>) -> Self {
        Self { operations: operations.into_iter().collect(), ..self }
    }

    /// Sets what stands before `.created`, `.updated` and `.deleted`, in place of the table's name.
    pub fn type_prefix(self, prefix: impl Into<String>) -> Self {
        Self { type_prefix: prefix.into(), ..self }
    }

    /// Sets the version of the events.
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    pub(crate) fn event_type(&self, operation: Operation) -> String {
        let suffix = match operation {
            Operation::Insert => "created",
            Operation::Update => "updated",
            Operation::Delete => "deleted",
        };
        format!("{}.{suffix}", self.type_prefix)
    }

    /// What is wrong with it, for a table that has these columns.
    pub(crate) fn mistakes(&self, existing: &[String]) -> Vec<String> {
        let checks = [
            names::check_topic(&self.topic).err(),
            names::check_event_type(&self.event_type(Operation::Insert)).err(),
            names::check_version(self.version).err(),
            self.columns.is_empty().then_some("a capture needs `columns`"),
            self.key.is_empty().then_some("a capture needs a `key`, to keep a row's events in order"),
            self.operations.is_empty().then_some("a capture needs an operation"),
        ];
        let mut mistakes: Vec<String> = checks.into_iter().flatten().map(Into::into).collect();
        if existing.is_empty() {
            mistakes.push(format!("there is no table {:?}", self.table));
            return mistakes;
        }
        for chosen in [&self.columns, &self.key] {
            for (index, column) in chosen.iter().enumerate() {
                if chosen[..index].contains(column) {
                    mistakes.push(format!("column {column:?} is chosen twice"));
                } else if !existing.contains(column) {
                    mistakes.push(format!("table {:?} has no column {column:?}", self.table));
                }
            }
        }
        mistakes
    }
}
