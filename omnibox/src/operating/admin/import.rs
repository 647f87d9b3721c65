//! Takes over from an omni-box consumer.

use std::collections::BTreeSet;

use super::Admin;
use crate::{
    Error, Result,
    message::mark_of,
    schema::names,
    store::{Queue, Store, Table, transact},
};

const PAGE: i64 = 5000;

/// An omni-box consumer's inbox table, for [`Admin::import_omni_box`](crate::Admin::import_omni_box).
#[derive(Clone, Debug)]
#[must_use]
pub struct OmniBoxInbox {
    consumer_group: String,
    table: String,
    #[cfg(feature = "kafka")]
    kafka: Option<crate::Kafka>,
}

/// What an import has carried over.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The completed rows, those of an earlier import included.
    pub rows: u64,
    /// The topics of the rows that omni-box knew by their offset. Each must be a name that the handlers use.
    pub topics: BTreeSet<String>,
}

impl Admin {
    /// Marks what an omni-box consumer has completed as handled by `group`, on every topic. Call it once omni-box
    /// has stopped and before the group starts. It can be repeated, and changes nothing of omni-box's.
    ///
    /// # Errors
    /// [`Error::ImportRefused`] if rows are pending or failed, if there are none, or if their number changes meanwhile.
    pub async fn import_omni_box(&self, group: &str, inbox: &OmniBoxInbox) -> Result<Imported> {
        let imported = inbox.import(self.for_real()?, group).await?;
        self.record("import", Queue::group(group), imported.rows as usize).await.map(|()| imported)
    }
}

impl OmniBoxInbox {
    /// The rows of table `inbox_events` that have this `consumer_group`.
    pub fn new(consumer_group: impl Into<String>) -> Self {
        Self {
            consumer_group: consumer_group.into(),
            table: "inbox_events".into(),
            #[cfg(feature = "kafka")]
            kafka: None,
        }
    }

    /// Another table of the same database, as `name` or `schema.name`.
    pub fn table(self, name: impl Into<String>) -> Self {
        Self { table: name.into(), ..self }
    }

    /// The settings that the service will run with, if they give topics a prefix or other names: omni-box knew
    /// each topic by its name on the broker. Nothing connects to it.
    #[cfg(feature = "kafka")]
    pub fn topics_as_in(self, kafka: crate::Kafka) -> Self {
        Self { kafka: Some(kafka), ..self }
    }

    async fn import(&self, store: &Store, group: &str) -> Result<Imported> {
        let table = Table::new(&self.table)?;
        store.ensure_migrated().await?;
        let before = self.count_completed(store, &table).await?;
        let stream = transact!(store, Write, |tx| tx.import_stream(group).await?)?;
        let (mut imported, mut after) = (Imported::default(), String::new());
        loop {
            let rows = transact!(store, Schema, |tx| tx
                .omni_box_completed(&table, &self.consumer_group, &after, PAGE)
                .await?)?;
            let Some((last, _)) = rows.last() else { break };
            after.clone_from(last);
            imported.rows += rows.len() as u64;
            let mut marks = Vec::new();
            for (id, completed_at) in rows {
                // A producer's own id may only look like a place, so it is kept as it is too.
                marks.push((mark_of(id.trim_ascii().as_bytes()), completed_at));
                if let Some((topic, position)) = self.place(&id) {
                    marks.push((mark_of(format!("{topic}:{position}").as_bytes()), completed_at));
                    imported.topics.insert(topic.into());
                }
            }
            transact!(store, Write, |tx| tx.import_marks(stream, &marks).await?)?;
        }
        if self.count_completed(store, &table).await? != before {
            return Err(Error::ImportRefused(
                "its inbox changed meanwhile: stop omni-box, and import again".into(),
            ));
        }
        Ok(imported)
    }

    /// Fails unless there are rows, and all are completed.
    async fn count_completed(&self, store: &Store, table: &Table) -> Result<i64> {
        let group = &self.consumer_group;
        let statuses = transact!(store, Schema, |tx| tx.omni_box_statuses(table, group).await?)?;
        let unfinished = statuses.iter().filter(|(status, _)| status != "completed");
        let unfinished: Vec<_> = unfinished.map(|(status, rows)| format!("{rows} {status}")).collect();
        Err(Error::ImportRefused(match (statuses.first(), unfinished.join(" and ")) {
            (Some((_, completed)), rows) if rows.is_empty() => return Ok(*completed),
            (Some(_), rows) => format!(
                "consumer group {group:?} has {rows} rows, which the broker will not deliver again: \
                 have omni-box finish them, or delete them"
            ),
            (None, _) => format!("table {} has no rows of consumer group {group:?}", self.table),
        }))
    }

    /// Splits omni-box's `topic:partition:offset` after the topic, which it gives under its name in the code.
    fn place<'a>(&'a self, id: &'a str) -> Option<(&'a str, &'a str)> {
        let (topic, position) = id.split_once(':')?;
        let (partition, offset) = position.split_once(':')?;
        names::check_topic(topic).ok().and(partition.parse::<u32>().ok()).and(offset.parse::<u64>().ok())?;
        #[cfg(feature = "kafka")]
        let topic = self.kafka.as_ref().map_or(topic, |kafka| kafka.in_code(topic));
        Some((topic, position))
    }
}
