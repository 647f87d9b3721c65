//! Having a group handle again what it has handled.

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::{Admin, among, control::feed_of};
use crate::{
    Error, Result, Transport,
    message::{Saved, TopicId},
    store::{Again, Queue, QueueId, QueueRow, StreamId, Tx, transact},
    transport::{Extent, TopicOffsets},
};

/// How far back a group goes, and whether its handlers publish again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rewind {
    to: Option<DateTime<Utc>>,
    quiet: bool,
}

impl Rewind {
    /// To the oldest record that can still be delivered.
    pub fn to_start() -> Self {
        Self { to: None, quiet: false }
    }

    /// To the records that were sent to the broker at this time or later; with no broker, read from the log.
    pub fn to(time: DateTime<Utc>) -> Self {
        Self { to: Some(time), quiet: false }
    }

    /// Drops what handlers publish or cancel for a message that they have had before. Messages that were stored or unread at the
    /// rewind, and new ones, publish as usual.
    pub fn without_publishing(self) -> Self {
        Self { quiet: true, ..self }
    }
}

/// What a rewind has undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rewound {
    /// Marks that are forgotten, those of stored messages included.
    pub marks: u64,
    /// Stored messages that were deleted, because they will be delivered again. Any others stay.
    pub stored_messages: u64,
    /// When the oldest record that can still be delivered was sent. Nothing before it is handled again.
    pub reaches_back_to: Option<DateTime<Utc>>,
}

/// Where a group will go on.
#[derive(Default)]
struct Course {
    /// The topics that the offsets belong to.
    topics: Vec<(String, Saved, TopicId)>,
    offsets: Vec<(StreamId, i32, i64)>,
    again: Vec<Again>,
    oldest: Option<i64>,
    streams: Vec<StreamId>,
    marks: usize,
}

impl Admin {
    /// Resets a paused group's offsets, marks and stored messages together, so that it handles the records again once
    /// it is resumed. Undo its effects yourself before that. `transport` is the one that the group reads from.
    ///
    /// # Errors
    /// [`Error::Refused`] unless the group is paused and has [stopped](Self::wait_for_stop), or if the transport cannot
    /// deliver anything again. A dry run does not ask for the pause.
    pub async fn rewind(
        &self,
        group: &str,
        transport: impl Into<Transport>,
        rewind: Rewind,
    ) -> Result<Rewound> {
        let (transport, queue, queues) = (transport.into(), Queue::group(group), self.queues().await?);
        let row = among(&queues, &queue)?;
        // One that was cut short has gone part of its way, so this one goes at least as far.
        let since = rewind
            .to
            .map_or(i64::MIN, |time| time.timestamp_millis())
            .min(row.rewinding_to.unwrap_or(i64::MAX));
        if row.reads_log != transport.is_local() {
            return Err(Error::Refused(format!("{queue} does not read from this transport")));
        }
        if !self.dry_run {
            transact!(self.store, Read, |tx| ensure_stopped(&mut tx, row).await?)?;
        }
        let course = self.course(row, &transport, since).await?;
        let coming_again =
            async || transact!(self.store, OperatorRead, |tx| tx.coming_again(row.id, &course.again).await?);
        let rewound = |steps: &[Vec<i64>]| Rewound {
            marks: course.marks as u64,
            stored_messages: steps.iter().map(|ids| ids.len() as u64).sum(),
            reaches_back_to: course.oldest.and_then(DateTime::from_timestamp_millis),
        };
        if self.dry_run {
            return Ok(rewound(&coming_again().await?));
        }

        let to =
            DateTime::from_timestamp_millis(since).map_or("the start".into(), |time| format!("{time:?}"));
        let mut audit = self.audit(
            "rewind",
            format!("{queue} to {to}{}", if rewind.quiet { ", without publishing" } else { "" }),
        );
        let generation = transact!(self.store, Operator, |tx| {
            ensure_generation(&mut tx, row.id).await?;
            ensure_stopped(&mut tx, row).await?;
            tx.begin_rewind(row.id, since, rewind.quiet).await?;
            for (topic, saved, found) in &course.topics {
                tx.follow_topic(row.id, topic, saved, found).await?;
            }
            for &(stream, partition, offset) in &course.offsets {
                tx.set_next_offset(stream, partition, offset).await?;
            }
            if let Some(feed) = feed_of(&queues, &queue).filter(|_| row.reads_log)
                && !tx.rewind_feed(feed.id, row.id, since).await?
                && course.marks > 0
            {
                return Err(Error::Refused(format!(
                    "the log has none of the events that {queue} would handle again"
                )));
            }
            tx.record(&mut audit, course.marks).await?;
            among(&tx.queues().await?, &queue)?.id
        })?;
        // Only now is the log kept from being pruned.
        let steps = coming_again().await?;
        for (step, ids) in steps.iter().enumerate() {
            transact!(self.store, Operator, |tx| {
                ensure_generation(&mut tx, generation).await?;
                tx.unstore(row.id, ids).await?
            })?;
            self.report("messages", step as f64, steps.len() as f64);
        }
        let mut swept = 0;
        for &stream in &course.streams {
            swept += self
                .sweep(stream, since, Some(generation), |more| (swept + more) as f64 / course.marks as f64)
                .await?;
        }
        transact!(self.store, Operator, |tx| {
            ensure_generation(&mut tx, generation).await?;
            tx.end_rewind(row.id).await?
        })?;
        Ok(rewound(&steps))
    }

    async fn course(&self, group: &QueueRow, transport: &Transport, since: i64) -> Result<Course> {
        let (streams, routes, mut saved, logged) = transact!(self.store, Read, |tx| {
            (
                tx.streams_with_marks(group.id).await?,
                tx.routes(group.id).await?,
                tx.saved_positions(group.id).await?,
                tx.oldest_event().await?,
            )
        })?;
        let mut course = Course::default();
        if group.reads_log {
            (course.again, course.oldest) = (vec![Again::Logged { since }], logged);
        }
        // Imported marks have no topic. A topic that has no route any more is not read.
        for (topic, stream) in streams
            .into_iter()
            .filter(|(topic, _)| topic.is_empty() || routes.iter().any(|route| route.0 == *topic))
        {
            // How many there are is not known yet.
            let marks = self.sweep(stream, since, None, |found| found as f64 / (found as f64 + 1e6)).await?;
            course.marks += marks;
            course.streams.push(stream);
            if group.reads_log || topic.is_empty() {
                continue;
            }
            let refuse = |why: &str| {
                Error::Refused(format!("{} cannot read topic {topic:?} again: {why}", group.queue))
            };
            let (name, saved) = (group.queue.name(), saved.remove(&topic).unwrap_or_default());
            let found = transport.0.offsets(name, &topic, (since > i64::MIN).then_some(since)).await?;
            let TopicOffsets { id, partitions } =
                found.ok_or_else(|| refuse("its transport has no offsets"))?;
            if marks > 0 && partitions.iter().all(|partition| partition.first_since == partition.high) {
                // Were the marks forgotten, a projection that has been emptied would stay so.
                return Err(refuse(
                    "the broker has none of those records; check the topic prefix and mappings",
                ));
            }
            let oldest = transport.0.oldest_record(name, &topic).await?;
            course.oldest = course.oldest.into_iter().chain(oldest).min();
            for Extent { number, low, high, first_since, committed } in partitions {
                // A group that had not come so far is not moved forward.
                let from = first_since.min(saved.position(&id, number, committed).offset);
                course.offsets.push((stream, number, from));
                let (topic, from, oldest) = (topic.clone(), from.max(low), oldest.unwrap_or(i64::MAX));
                course.again.push(Again::Offsets { topic, partition: number, from, to: high, oldest });
            }
            course.topics.push((topic, saved, id));
        }
        Ok(course)
    }

    /// Counts a stream's marks from this time on and, given the rewind's generation, forgets them.
    async fn sweep(
        &self,
        stream: StreamId,
        since: i64,
        generation: Option<QueueId>,
        progress: impl Fn(usize) -> f64,
    ) -> Result<usize> {
        let (mut from, mut total) = (Some(Uuid::nil()), 0);
        while let Some(low) = from {
            let swept;
            (swept, from) = match generation {
                None => transact!(self.store, OperatorRead, |tx| tx
                    .sweep_marks(stream, low, since, false)
                    .await?)?,
                Some(generation) => transact!(self.store, Operator, |tx| {
                    ensure_generation(&mut tx, generation).await?;
                    tx.sweep_marks(stream, low, since, true).await?
                })?,
            };
            total += swept;
            self.report(if generation.is_some() { "marks" } else { "counting" }, progress(total), 1.0);
        }
        Ok(total)
    }
}

/// A rewind must not go on beside another, which may end and let the group be resumed.
async fn ensure_generation(tx: &mut Tx<'_>, group: QueueId) -> Result<()> {
    match tx.lock_queue(group).await? {
        Some((now, true)) if now == group => Ok(()),
        _ => Err(Error::Refused(
            "the group has been resumed or rewound, or the database restarted, since this rewind began"
                .into(),
        )),
    }
}

async fn ensure_stopped(tx: &mut Tx<'_>, row: &QueueRow) -> Result<()> {
    Err(Error::Refused(match &tx.replicas(row.id).await?[..] {
        _ if row.paused_at.is_none() => format!("{} is not paused", row.queue),
        [] => return Ok(()),
        running => format!("{} is still at work on {}", row.queue, running.join(", ")),
    }))
}
