//! Where each relay and group stands.

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use super::Admin;
use crate::{
    Result, Transport,
    store::{Count, MessageState, Queue, QueueRow, Slowdown, Tx, Untaken, transact},
};

/// Every relay and group at one moment.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// That moment, by the database's clock, as are all the times here.
    pub at: DateTime<Utc>,
    /// By name. A group that reads the log itself has one named `local:` and its own name.
    pub relays: Vec<RelayStatus>,
    /// By name.
    pub groups: Vec<QueueStatus>,
    /// Events that are not due yet.
    pub delayed: Count,
    /// Events in the log that no relay or group takes.
    pub untaken: Vec<Untaken>,
    /// When the first of retention's chores is due. It stays in the past for as long as that fails.
    pub pruning_due_at: Option<DateTime<Utc>>,
}

/// What relays and groups have in common.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// Which it is.
    #[serde(flatten)]
    pub queue: Queue,
    /// Whether it is a group that reads the log itself, with no broker.
    pub reads_log: bool,
    /// Since when it is paused.
    pub paused_at: Option<DateTime<Utc>>,
    /// The processes that run it, as `host:pid`.
    pub replicas: Vec<String>,
    /// Stored messages that will run by themselves.
    pub waiting: Count,
    /// When the first of those was stored.
    pub oldest_waiting_at: Option<DateTime<Utc>>,
    /// Stored messages that have failed for good.
    pub dead: Count,
    /// Stored messages that no binary has a handler for.
    pub unhandled: Count,
    /// Keys whose new messages would wait.
    pub held_keys: Count,
    /// Offsets that a group found, in the last day, to have expired unread.
    pub lost_records: u64,
    /// What it is holding back, so that the rest keeps its speed.
    pub slowdowns: Vec<Slowdown>,
}

/// Where a relay stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RelayStatus {
    /// Its name, replicas and stored messages.
    #[serde(flatten)]
    pub common: QueueStatus,
    /// The replica that reads the log.
    pub leader: Option<String>,
    /// Events that it has not passed, as of its last save.
    pub backlog: Count,
    /// When the first of those was published.
    pub oldest_event_at: Option<DateTime<Utc>>,
}

/// How far a group is behind on one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionLag {
    /// The topic, as the code names it.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// Offsets from its first unfinished record to the partition's end, as of its last save.
    pub records: u64,
}

impl Status {
    /// Relays, then groups.
    pub fn queues(&self) -> impl Iterator<Item = &QueueStatus> {
        self.relays.iter().map(|relay| &relay.common).chain(&self.groups)
    }

    /// Whether a message is dead, or a relay has a backlog and no leader.
    pub fn needs_operator(&self) -> bool {
        self.queues().any(|queue| queue.dead.value > 0)
            || self.relays.iter().any(|relay| relay.leader.is_none() && relay.backlog.value > 0)
    }

    /// How long before [`at`](Self::at) a time is.
    pub fn age_of(&self, time: DateTime<Utc>) -> std::time::Duration {
        (self.at - time).to_std().unwrap_or_default()
    }
}

impl Admin {
    /// Where each relay and group stands. Its cost does not grow with the tables, since [counts](Count) above 100,000
    /// are estimates.
    pub async fn status(&self) -> Result<Status> {
        self.store.ensure_migrated().await?;
        transact!(self.store, Report, |tx| {
            let (at, mut relays, mut groups) = (tx.now().await?, Vec::new(), Vec::new());
            for row in tx.queues().await? {
                let queue = queue_status(&mut tx, &row, at).await?;
                if let Queue::Relay(_) = row.queue {
                    let (backlog, oldest_event_at) = tx.unsent(row.id).await?;
                    relays.push(RelayStatus {
                        common: queue,
                        leader: tx.leader(row.id).await?,
                        backlog,
                        oldest_event_at,
                    });
                } else {
                    groups.push(queue);
                }
            }
            let retention = tx.retention().await?.events;
            Status {
                untaken: tx.untaken(retention).await?,
                at,
                relays,
                groups,
                delayed: tx.count_delayed().await?,
                pruning_due_at: tx.chores_wanted_at().await?,
            }
        })
    }

    /// How far a group is behind on each partition that the broker has of its topics.
    pub async fn lag(&self, group: &str, transport: impl Into<Transport>) -> Result<Vec<PartitionLag>> {
        let (transport, row) = (transport.into(), self.find(&Queue::group(group)).await?);
        let (streams, mut saved) = transact!(self.store, Report, |tx| (
            tx.streams(row.id).await?,
            tx.saved_positions(row.id).await?
        ))?;
        let mut lags = Vec::new();
        for (topic, _) in streams {
            let found = transport.0.offsets(group, &topic, None).await?.unwrap_or_default();
            let saved = saved.remove(&topic).unwrap_or_default();
            for partition in found.partitions {
                let next = saved.position(&found.id, partition.number, partition.committed).offset;
                // A position past the end is of records that the broker has lost.
                let next = if next > partition.high { partition.low } else { next.max(partition.low) };
                let records = (partition.high - next).try_into().unwrap_or(0);
                lags.push(PartitionLag { topic: topic.clone(), partition: partition.number, records });
            }
        }
        Ok(lags)
    }
}

async fn queue_status(tx: &mut Tx<'_>, row: &QueueRow, now: DateTime<Utc>) -> sqlx::Result<QueueStatus> {
    let losses = tx.losses(row.id).await?.into_iter().filter(|lost| now - lost.found_at < TimeDelta::days(1));
    Ok(QueueStatus {
        queue: row.queue.clone(),
        reads_log: row.reads_log,
        paused_at: row.paused_at,
        lost_records: losses.map(|lost| lost.offsets.end().abs_diff(*lost.offsets.start()) + 1).sum(),
        slowdowns: tx.slowdowns(row.id).await?,
        replicas: tx.replicas(row.id).await?,
        waiting: tx.count_state(row.id, MessageState::Waiting).await?,
        oldest_waiting_at: tx.oldest_stored(row.id, MessageState::Waiting).await?,
        dead: tx.count_state(row.id, MessageState::Dead).await?,
        unhandled: tx.count_state(row.id, MessageState::Unhandled).await?,
        held_keys: tx.count_holds(row.id).await?,
    })
}
