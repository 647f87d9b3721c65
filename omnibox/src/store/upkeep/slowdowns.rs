//! What is being slowed, and for what.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Result,
    store::{Process, QueueId, Store, Tx, transact},
};

/// Work that a relay or a group is holding back, so that the rest keeps its speed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Slowdown {
    /// A handler has failed transiently on many keys, and gets only probes until one succeeds.
    #[non_exhaustive]
    Outage {
        /// Its name.
        handler: String,
        /// The topic that it is on.
        topic: String,
        /// Unless it is out for all.
        tenant: Option<String>,
    },
    /// Events that a relay has stored keep failing, and are only probed.
    #[non_exhaustive]
    Retries {
        /// Unless they are of many.
        topic: Option<String>,
    },
    /// A topic is slow or takes nothing. Its events wait in the log, and catch up once it is well.
    #[non_exhaustive]
    Topic {
        /// As the code names it.
        topic: String,
        /// Where it is only one partition.
        partition: Option<i32>,
        /// How many wait.
        events: u64,
    },
    /// Events are being sent again. New events of their keys wait behind them.
    #[non_exhaustive]
    Replay {
        /// As the code names it.
        topic: String,
        /// How many are left, those new ones included.
        events: u64,
    },
}

impl Slowdown {
    /// Whether it may hold back events of this topic.
    pub(crate) fn concerns(&self, wanted: &str) -> bool {
        match self {
            Self::Outage { topic, .. } | Self::Topic { topic, .. } | Self::Replay { topic, .. } => {
                topic == wanted
            }
            Self::Retries { topic } => topic.as_ref().is_none_or(|topic| topic == wanted),
        }
    }
}

impl fmt::Display for Slowdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outage { handler, tenant, .. } => {
                let whose = tenant.as_ref().map_or_default(|tenant| format!(" for tenant {tenant:?}"));
                write!(f, "handler `{handler}` keeps failing transiently{whose}, and gets only probes")
            }
            Self::Retries { topic } => {
                let whose = topic.as_ref().map_or_default(|topic| format!(" of topic {topic:?}"));
                write!(f, "stored events{whose} keep failing, and are only probed")
            }
            Self::Topic { topic, partition, events } => {
                let part = partition.map_or_default(|partition| format!("partition {partition} of "));
                write!(
                    f,
                    "{part}topic {topic:?} is slow or takes nothing, and has {events} waiting in the log"
                )
            }
            Self::Replay { topic, events } => {
                write!(
                    f,
                    "a replay of topic {topic:?} has {events} left, and new events of its keys wait behind it"
                )
            }
        }
    }
}

impl Store {
    /// Replaces what this process has said of the queue.
    pub(crate) async fn report_slowdowns(
        &self,
        queue: QueueId,
        process: &Process,
        all: &[Slowdown],
    ) -> Result<()> {
        let json = serde_json::to_string(all).map_err(|error| sqlx::Error::Encode(error.into()))?;
        let update = "UPDATE omnibox.replicas SET slowdowns = $3 WHERE id = $1 AND queue = $2";
        // As bytes, which any encoding takes.
        transact!(self, Write, |tx| tx
            .query(update)
            .bind(process.id)
            .bind(queue.0)
            .bind(json.as_bytes())
            .run()
            .await?)
    }
}

impl Tx<'_> {
    pub(crate) async fn slowdowns(&mut self, queue: QueueId) -> sqlx::Result<Vec<Slowdown>> {
        let query = self.query(
            "SELECT slowdowns FROM omnibox.replicas WHERE queue = $1 AND working AND alive_until > {now} AND slowdowns IS NOT NULL",
        );
        // A newer binary may report what this one does not know.
        let read = |json| serde_json::from_slice::<Vec<Slowdown>>(json).unwrap_or_default();
        let reported: Vec<Vec<u8>> = query.bind(queue.0).values().await?;
        let mut all = self.deferrals(queue).await?;
        for slowdown in reported.iter().flat_map(|json| read(json)) {
            if !all.contains(&slowdown) {
                all.push(slowdown);
            }
        }
        Ok(all)
    }
}
