//! Having a group handle again what it has handled.

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::{
    Admin, among,
    control::{ensure_stopped, feed_of},
};
use crate::{
    Error, Queue, Result, Transport,
    store::{Again, QueueRow, StreamId, Sweep, Tx, transact},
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

    /// Drops what handlers publish for a message that they have had before. Messages that were stored or unread at the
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
    offsets: Vec<(StreamId, i32, i64)>,
    again: Vec<Again>,
    oldest: Option<i64>,
}

impl Admin {
    /// Resets a paused group's offsets, marks and stored messages together, so that it handles the records again once
    /// it is resumed. Undo its effects yourself before that. `transport` is the one that the group reads from.
    ///
    /// # Errors
    /// [`Error::Refused`] unless the group is paused and has [stopped](Self::until_stopped), or if the transport cannot
    /// deliver anything again. A dry run does not ask for the pause.
    pub async fn rewind(
        &self,
        group: &str,
        transport: impl Into<Transport>,
        rewind: Rewind,
    ) -> Result<Rewound> {
        let (transport, queue, queues) = (transport.into(), Queue::group(group), self.queues().await?);
        let (row, since) =
            (among(&queues, &queue)?, rewind.to.map_or(i64::MIN, |time| time.timestamp_millis()));
        let feed = feed_of(&queues, &queue).filter(|_| transport.is_local());
        if !self.dry_run {
            transact!(self.store, Read, |tx| ensure_paused(&mut tx, &queue).await?)?;
        }
        let course = match feed {
            Some(_) => Course {
                again: vec![Again::Logged { since }],
                oldest: transact!(self.store, Read, |tx| tx.oldest_event().await?)?,
                ..Course::default()
            },
            None => self.course(row, &transport, rewind.to.map(|_| since)).await?,
        };

        let (streams, steps) = transact!(self.store, OperatorRead, |tx| {
            (tx.streams_with_marks(row.id).await?, tx.coming_again(row.id, &course.again).await?)
        })?;
        let (mut marks, stored) = (0, steps.iter().map(Vec::len).sum::<usize>());
        for &stream in streams.iter().filter(|stream| !stream.is_quiet()) {
            marks += self.dry_run().sweep_all(stream, since, false).await?;
        }
        if marks > 0 && course.again.is_empty() {
            // Were the marks forgotten, a projection that has been emptied would stay so.
            return Err(Error::Refused(format!(
                "the broker has none of the {marks} records that {queue} would handle again"
            )));
        }
        let reaches_back_to = course.oldest.and_then(DateTime::from_timestamp_millis);
        let rewound = Rewound { marks: marks as u64, stored_messages: stored as u64, reaches_back_to };
        if self.dry_run {
            return Ok(rewound);
        }

        let to = rewind.to.map_or("the start".into(), |time| format!("{time:?}"));
        let mut deed = self.deed(
            "rewind",
            format!("{queue} to {to}{}", if rewind.quiet { ", without publishing" } else { "" }),
        );
        transact!(self.store, Operator, |tx| {
            tx.lock_queue(row.id).await?;
            ensure_paused(&mut tx, &queue).await?;
            tx.begin_rewind(row.id).await?;
            for &(stream, partition, offset) in &course.offsets {
                tx.set_next_offset(stream, partition, offset).await?;
            }
            if let Some(feed) = feed {
                tx.restart_relay(feed.id).await?;
            }
            tx.record(&mut deed, marks).await?;
        })?;
        for (step, ids) in steps.iter().enumerate() {
            transact!(self.store, Operator, |tx| tx.unstore(row.id, ids).await?)?;
            self.report("messages", step as f64, steps.len() as f64);
        }
        for &stream in streams.iter().filter(|stream| !(stream.is_quiet() && rewind.quiet)) {
            self.sweep_all(stream, since, rewind.quiet).await?;
        }
        transact!(self.store, Operator, |tx| tx.end_rewind(row.id).await?)?;
        Ok(rewound)
    }

    async fn course(&self, group: &QueueRow, transport: &Transport, since: Option<i64>) -> Result<Course> {
        let (streams, saved) = transact!(self.store, Read, |tx| (
            tx.streams(group.id).await?,
            tx.next_offsets(group.id).await?
        ))?;
        let mut course = Course::default();
        for (topic, stream) in streams {
            let cannot = || {
                Error::Refused(format!(
                    "{} cannot read topic {topic:?} again from this transport",
                    group.queue
                ))
            };
            let partitions =
                transport.0.partitions(group.queue.name(), &topic, since).await?.ok_or_else(cannot)?;
            let oldest = transport.0.oldest_record(&topic).await?;
            course.oldest = course.oldest.into_iter().chain(oldest).min();
            for partition in partitions {
                // A group that had not come so far is not moved forward.
                let reached = saved.get(&(topic.clone(), partition.number)).copied().or(partition.committed);
                let from = partition.first_since.min(reached.unwrap_or(partition.low));
                course.offsets.push((stream, partition.number, from));
                if partition.first_since < partition.high {
                    let (from, to, oldest) =
                        (from.max(partition.low), partition.high, oldest.unwrap_or(i64::MAX));
                    course.again.push(Again::Offsets {
                        topic: topic.clone(),
                        partition: partition.number,
                        from,
                        to,
                        oldest,
                    });
                }
            }
        }
        Ok(course)
    }

    /// Forgets a stream's marks from this time on, and returns how many.
    pub(super) async fn sweep_all(&self, stream: StreamId, since: i64, quiet: bool) -> Result<usize> {
        let (sweep, mut from, mut total) =
            (Sweep { since, quiet, really: !self.dry_run }, Some(Uuid::nil()), 0);
        let mut steps = 0.0;
        while let Some(low) = from {
            let swept;
            (swept, from) = if self.dry_run {
                transact!(self.store, OperatorRead, |tx| tx.sweep_marks(stream, low, sweep).await?)?
            } else {
                transact!(self.store, Operator, |tx| tx.sweep_marks(stream, low, sweep).await?)?
            };
            total += swept;
            // Ids that are times say nothing of how many are left.
            steps += 1.0;
            self.report("marks", steps, steps + 500.0);
        }
        Ok(total)
    }
}

async fn ensure_paused(tx: &mut Tx<'_>, queue: &Queue) -> Result<()> {
    let row = among(&tx.queues().await?, queue)?.clone();
    if row.paused_at.is_none() {
        return Err(Error::Refused(format!("{queue} is not paused")));
    }
    ensure_stopped(tx, &row).await
}
