//! Events that relays leave out, and topics that a group which reads the log gains.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::store::{QueueId, Tx};

/// The position of the latest event of each topic and type.
pub(crate) type PassedOver = HashMap<(String, String), i64>;

/// Events that every relay has passed over and that no group reads from the log, as when their topic is mistyped. They
/// will be pruned without having gone anywhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Untaken {
    /// As the code names it.
    pub topic: String,
    /// Their type.
    pub event_type: String,
    /// Of the latest in the log.
    pub position: i64,
}

impl Tx<'_> {
    pub(crate) async fn pass_over(&mut self, relay: QueueId, events: &PassedOver) -> sqlx::Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        self.query(
            "INSERT INTO omnibox.passed_over (queue, topic, event_type, position) SELECT $1, given.* FROM {rows a=$2 b=$3 c=$4}
             WHERE true ON CONFLICT (queue, topic, event_type) DO UPDATE SET position = excluded.position",
        )
        .bind(relay.0)
        .column(events.keys().map(|(topic, _)| &**topic))
        .column(events.keys().map(|(_, event_type)| &**event_type))
        .column(events.values().copied())
        .run()
        .await
    }

    /// The log's last row is never pruned, so events that are past their retention do not count.
    pub(crate) async fn untaken(&mut self, retention: std::time::Duration) -> sqlx::Result<Vec<Untaken>> {
        let query = self.query(
            "SELECT topic, event_type, position FROM (
                SELECT topic, event_type, min(position) AS position FROM omnibox.passed_over GROUP BY topic, event_type
                HAVING count(*) = (SELECT count(*) FROM omnibox.relays)
             ) AS by_all
             WHERE EXISTS (SELECT 1 FROM omnibox.log WHERE position = by_all.position AND created_at > {now+ $1})
             ORDER BY topic, event_type",
        );
        let read = query.bind(crate::store::upkeep::ago(retention)).all(|row| {
            Ok(Untaken {
                topic: row.get("topic")?,
                event_type: row.get("event_type")?,
                position: row.get("position")?,
            })
        });
        read.await
    }

    /// Has the relay of a group that reads the log go back for these topics, if it may have passed any of their events.
    pub(crate) async fn gain_topics(
        &mut self,
        group: QueueId,
        relay: QueueId,
        topics: HashSet<&str>,
    ) -> sqlx::Result<()> {
        if topics.is_empty() {
            return Ok(());
        }
        self.end_term(relay).await?;
        let query = self.query(
            "UPDATE omnibox.streams SET gained = true WHERE queue = $1 AND topic {among $3}
             AND EXISTS (SELECT 1 FROM omnibox.relays WHERE queue = $2 AND (position > 0 OR holder IS NOT NULL))",
        );
        query.bind(group.0).bind(relay.0).column(topics).run().await
    }

    pub(crate) async fn gained_topics(&mut self, group: QueueId) -> sqlx::Result<Vec<String>> {
        self.query("SELECT topic FROM omnibox.streams WHERE queue = $1 AND gained")
            .bind(group.0)
            .values()
            .await
    }

    /// Says that the relay has this topic's earlier events to send.
    pub(crate) async fn follow_gained(
        &mut self,
        group: QueueId,
        relay: QueueId,
        topic: &str,
    ) -> sqlx::Result<()> {
        let update = self.query("UPDATE omnibox.streams SET gained = false WHERE queue = $1 AND topic = $2");
        update.bind(group.0).bind(topic).run().await?;
        self.query("DELETE FROM omnibox.passed_over WHERE queue = $1 AND topic = $2")
            .bind(relay.0)
            .bind(topic)
            .run()
            .await
    }
}
