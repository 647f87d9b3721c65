//! Finding stored messages.

use std::fmt;

use chrono::{DateTime, Utc};

use crate::{
    message::{Lane, mark_of},
    store::{MessageState, Queue, QueueId, QueueRow, Tx, as_limit},
};

/// Which stored messages an operation is about: those that meet every condition. A message's number is one too.
///
/// ```
/// # use omnibox::admin::{MessageState, Messages, Queue};
/// let refused = Messages::of(Queue::group("billing")).state(MessageState::Dead).error_contains("card declined");
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Messages {
    ids: Option<Vec<i64>>,
    pub(crate) queue: Option<Queue>,
    states: Vec<MessageState>,
    topic: Option<String>,
    key: Option<Vec<u8>>,
    event_type: Option<String>,
    event_id: Option<String>,
    error: Option<String>,
    since: Option<DateTime<Utc>>,
    until: Option<DateTime<Utc>>,
    pub(crate) after: i64,
    pub(crate) up_to: Option<i64>,
    /// Leaves out those that only wait their turn.
    pub(crate) only_tried: bool,
    /// Leaves out tombstones.
    pub(crate) only_with_payload: bool,
}

impl Messages {
    /// Every message of every relay and group.
    pub fn all() -> Self {
        Self::default()
    }

    /// Every message of one relay or group.
    pub fn of(queue: Queue) -> Self {
        Self { queue: Some(queue), ..Self::default() }
    }

    /// Those with these [numbers](crate::admin::StoredMessage::number).
    pub fn numbers(self, numbers: impl IntoIterator<Item = i64>) -> Self {
        let mut ids = Vec::from_iter(numbers);
        ids.sort_unstable();
        ids.dedup();
        Self { ids: Some(ids), ..self }
    }

    /// Those in this state. Calling it again admits another.
    pub fn state(mut self, state: MessageState) -> Self {
        self.states.push(state);
        self
    }

    /// Those of this topic, as the code names it.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Those of this topic and key. They are found by an index.
    pub fn key(self, topic: impl Into<String>, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self.topic(topic) }
    }

    /// Those of this type.
    pub fn event_type(self, event_type: impl Into<String>) -> Self {
        Self { event_type: Some(event_type.into()), ..self }
    }

    /// Those with the id that their producer, or a hook, gave them.
    pub fn event_id(self, id: impl Into<String>) -> Self {
        Self { event_id: Some(id.into()), ..self }
    }

    /// Those whose latest error has this text in it, in the same case.
    pub fn error_contains(self, text: impl Into<String>) -> Self {
        Self { error: Some(text.into()), ..self }
    }

    /// Those stored at this time or later.
    pub fn since(self, time: DateTime<Utc>) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Those stored before this time.
    pub fn until(self, time: DateTime<Utc>) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Those with a number above this one, for the next page.
    pub fn after(self, number: i64) -> Self {
        Self { after: number, ..self }
    }

    /// Those with this number or a lower one. With [`Admin::highest_number`](crate::Admin::highest_number), that keeps a
    /// change to what its dry run has counted.
    pub fn up_to(self, number: i64) -> Self {
        Self { up_to: Some(number), ..self }
    }

    /// Only the dead ones, unless it names a state or numbers: those that wait behind a dead one are healthy.
    pub fn or_dead(self) -> Self {
        if self.has_ids() || !self.states.is_empty() { self } else { self.state(MessageState::Dead) }
    }

    pub(crate) fn has_ids(&self) -> bool {
        self.ids.is_some()
    }

    pub(crate) fn lane(&self) -> Option<Lane> {
        Some(Lane::keyed(self.topic.as_deref()?, self.key.as_deref()?))
    }

    fn admitted(&self) -> impl Iterator<Item = &'static str> {
        let admitted = |state: &MessageState| self.states.is_empty() || self.states.contains(state);
        MessageState::ALL.into_iter().filter(admitted).flat_map(|state| state.columns()).copied()
    }

    /// The stretches of an index that hold them all.
    pub(crate) fn strands(&self, queues: &[QueueRow]) -> Vec<Strand> {
        let queues = queues.iter().filter(|row| self.queue.as_ref().is_none_or(|queue| *queue == row.queue));
        let by = match self.lane() {
            _ if self.ids.is_some() => vec![By::Id],
            Some(lane) => vec![By::Lane(lane), By::Lane(lane.aside())],
            None => self.admitted().map(By::State).collect(),
        };
        queues.flat_map(|row| by.iter().map(|&by| Strand { queue: row.id, by })).collect()
    }
}

impl From<i64> for Messages {
    fn from(number: i64) -> Self {
        Self::all().numbers([number])
    }
}

impl From<Queue> for Messages {
    fn from(queue: Queue) -> Self {
        Self::of(queue)
    }
}

/// Its conditions in words. The key, and the text looked for in errors, are left out: they may be personal.
impl fmt::Display for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = [
            self.ids.as_ref().map(|ids| format!("numbers {ids:?}")),
            self.queue.as_ref().map(Queue::to_string),
            (!self.states.is_empty())
                .then(|| self.states.iter().map(|state| state.columns()[0]).collect::<Vec<_>>().join(" or ")),
            self.topic.as_ref().map(|topic| format!("topic {topic:?}")),
            self.lane().map(|lane| format!("key with digest {}", lane.0.simple())),
            self.event_type.as_ref().map(|name| format!("type {name:?}")),
            self.event_id.as_ref().map(|id| format!("id {id:?}")),
            self.error.as_ref().map(|_| "a text in the error".into()),
            self.since.map(|time| format!("since {time:?}")),
            self.until.map(|time| format!("until {time:?}")),
        ];
        crate::store::text::conditions(f, "all messages", conditions)
    }
}

impl fmt::Debug for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Messages({self})")
    }
}

/// Messages of one queue that an index gives in the order of their ids.
#[derive(Clone, Copy)]
pub(crate) struct Strand {
    pub queue: QueueId,
    by: By,
}

#[derive(Clone, Copy)]
enum By {
    Id,
    Lane(Lane),
    State(&'static str),
}

/// Which way to go through a strand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Up,
    Down,
}

const CONDITIONS: &str = "{contains $6 state}
    AND ($7 IS NULL OR topic = $7) AND ($8 IS NULL OR key = $8) AND ($9 IS NULL OR event_type = $9)
    AND ($10 IS NULL OR mark = $10 OR event_id = $16) AND ($11 IS NULL OR {contains error $11})
    AND ($12 IS NULL OR stored_at >= $12) AND ($13 IS NULL OR stored_at < $13)
    AND NOT ($14 AND state = 'waiting' AND error IS NULL) AND NOT ($15 AND value IS NULL)";

impl Tx<'_> {
    /// The ids of up to `limit` of a strand's messages, above the first of `ids` and up to the second.
    pub(crate) async fn select(
        &mut self,
        wanted: &Messages,
        strand: Strand,
        ids: (i64, i64),
        way: Way,
        limit: usize,
    ) -> sqlx::Result<Vec<i64>> {
        let sql = |range: &str| {
            format!("SELECT id FROM omnibox.messages WHERE queue = $1 AND {CONDITIONS} AND {range} LIMIT $5")
        };
        // With `=` on the middle column, the planner may walk the primary key instead. With a bare `id` in the far bound,
        // PostgreSQL starts each step at the strand's beginning.
        let along = |column| match way {
            Way::Up => sql(&format!(
                "({column}, id) > ($2, $3) AND {column} <= $2 AND id + 0 <= $4 ORDER BY {column}, id"
            )),
            Way::Down => sql(&format!(
                "({column}, id) <= ($2, $4) AND {column} >= $2 AND id + 0 > $3 ORDER BY {column} DESC, id DESC"
            )),
        };
        let [event_type, error, event_id] = [&wanted.event_type, &wanted.error, &wanted.event_id]
            .map(|text| text.as_deref().map(|text| self.store.storable(text)));
        let query = match strand.by {
            By::Id => self
                .query(&sql("id IN (SELECT wanted FROM {rows wanted=$2}) AND id + 0 > $3 AND id + 0 <= $4"))
                .bind(strand.queue.0)
                .column(wanted.ids.iter().flatten().copied()),
            By::Lane(lane) => self.query(&along("lane")).bind(strand.queue.0).bind(lane.0),
            By::State(state) => self.query(&along("state")).bind(strand.queue.0).bind(state),
        };
        let mut found = query
            .bind(ids.0)
            .bind(ids.1.min(wanted.up_to.unwrap_or(i64::MAX)))
            .bind(if let By::Id = strand.by { i64::MAX } else { as_limit(limit) })
            .bind(wanted.admitted().collect::<Vec<_>>().join(" "))
            .bind(wanted.topic.as_deref())
            .bind(wanted.key.as_deref())
            .bind(event_type)
            .bind(wanted.event_id.as_ref().map(|id| mark_of(id.as_bytes())))
            .bind(error)
            .bind(wanted.since)
            .bind(wanted.until)
            .bind(wanted.only_tried)
            .bind(wanted.only_with_payload)
            .bind(event_id)
            .values()
            .await?;
        found.sort_unstable_by_key(|id| if way == Way::Up { *id } else { -id });
        found.truncate(limit);
        Ok(found)
    }

    /// Locks these messages, and gives those that are still wanted.
    pub(crate) async fn lock_still(
        &mut self,
        wanted: &Messages,
        queue: QueueId,
        ids: &[i64],
    ) -> sqlx::Result<Vec<i64>> {
        let lock = "SELECT 1 FROM omnibox.messages WHERE id IN (SELECT wanted FROM {rows wanted=$1}) ORDER BY id {for update}";
        self.query(lock).column(ids.iter().copied()).run().await?;
        let these = wanted.clone().numbers(ids.iter().copied());
        self.select(&these, Strand { queue, by: By::Id }, (0, i64::MAX), Way::Up, ids.len()).await
    }

    /// The ids of the first `limit` of them.
    pub(crate) async fn first_of(
        &mut self,
        wanted: &Messages,
        queues: &[QueueRow],
        limit: usize,
    ) -> sqlx::Result<Vec<i64>> {
        let mut ids = Vec::new();
        for strand in wanted.strands(queues) {
            ids.extend(self.select(wanted, strand, (wanted.after, i64::MAX), Way::Up, limit).await?);
        }
        ids.sort_unstable();
        ids.truncate(limit);
        Ok(ids)
    }

    pub(crate) async fn highest_number(&mut self) -> sqlx::Result<i64> {
        self.query("SELECT coalesce(max(id), 0) FROM omnibox.messages").value().await
    }
}
