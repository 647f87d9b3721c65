//! Keeps a rewind from bringing back the records of keys that have been erased.

use std::collections::HashMap;

use crate::{
    message::{Kind, Lane, Message},
    schema::header::TENANT_ID,
    store::{QueueId, Reader, StreamId, Tx},
};

/// Whose records of a key are meant.
#[derive(Clone, Copy)]
pub(crate) enum Whose<'a> {
    All,
    Tenant(Option<&'a str>),
}

impl Whose<'_> {
    fn stored(self) -> String {
        match self {
            Self::All => "all".into(),
            Self::Tenant(None) => "no tenant".into(),
            Self::Tenant(Some(tenant)) => format!("tenant {tenant}"),
        }
    }
}

/// Of one partition: for each key, the offsets below which it is erased, and for whom.
#[derive(Default)]
pub(crate) struct Erasures(HashMap<Lane, Vec<(i64, String)>>);

impl Erasures {
    pub(crate) fn cover(&self, message: &Message) -> bool {
        let covers = |(below, whose): &(i64, String)| {
            message.origin.offset < *below
                && [Whose::All, Whose::Tenant(message.header(TENANT_ID))].map(Whose::stored).contains(whose)
        };
        self.0.get(&message.lane).is_some_and(|all| all.iter().any(covers))
            && message.kind() != Kind::Tombstone
    }
}

impl Tx<'_> {
    /// Covers all that each group on a broker has read of the topic. The log's events are deleted themselves.
    pub(crate) async fn note_erasure(
        &mut self,
        topic: &str,
        lane: Lane,
        whose: Whose<'_>,
    ) -> sqlx::Result<()> {
        let query = self.query(
            "INSERT INTO omnibox.erasures (stream, number, below, lane, whose)
             SELECT stream.id, number, next_offset, $2, $3
             FROM omnibox.streams AS stream JOIN omnibox.partitions ON stream = stream.id
             WHERE topic = $1 AND topic_name IS NOT NULL AND next_offset > 0 ON CONFLICT DO NOTHING",
        );
        query.bind(topic).bind(lane.0).bind(whose.stored()).run().await
    }

    /// Those that a reader will meet from this offset on. There are none unless it has gone back.
    pub(crate) async fn erasures(&mut self, reader: Reader, first: i64) -> sqlx::Result<Erasures> {
        let query = self.query(
            "SELECT lane, below, whose FROM omnibox.erasures WHERE stream = $1 AND number = $2 AND below > $3",
        );
        let mut all = Erasures::default();
        let each = |row: crate::store::query::Row| {
            all.0.entry(Lane(row.get("lane")?)).or_default().push((row.get("below")?, row.get("whose")?));
            Ok(true)
        };
        query.bind(reader.stream.0).bind(reader.partition).bind(first).each(each).await.map(|()| all)
    }

    /// Takes each partition's lowest offset.
    pub(crate) async fn prune_erasures(&mut self, stream: StreamId, lows: &[(i32, i64)]) -> sqlx::Result<()> {
        let query = self.query(
            "DELETE FROM omnibox.erasures AS own WHERE stream = $1
             AND EXISTS (SELECT 1 FROM {rows number=$2 low=$3} WHERE given.number = own.number AND below <= low)",
        );
        query
            .bind(stream.0)
            .column(lows.iter().map(|low| low.0))
            .column(lows.iter().map(|low| low.1))
            .run()
            .await
    }

    /// Their offsets mean nothing in another topic.
    pub(super) async fn forget_erasures(&mut self, group: QueueId, topic: &str) -> sqlx::Result<()> {
        let query = self.query(
            "DELETE FROM omnibox.erasures WHERE stream = (SELECT id FROM omnibox.streams WHERE queue = $1 AND topic = $2)",
        );
        query.bind(group.0).bind(topic).run().await
    }
}
