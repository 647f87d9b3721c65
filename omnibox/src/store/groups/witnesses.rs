//! How a process knows that the tables have not gone back in time, whatever took them there.
//!
//! It remembers some of its own writes, its *witnesses*. Each mark asks for the latest, so no message is applied on top of
//! effects that are gone. Each save of offsets asks for all, and leaves a *stamp* that stands for them from then on.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::store::{QueueId, StreamId, Tx, query::Query};

/// Of one process and queue, in one generation. The default has none, and always holds.
#[derive(Default)]
pub(crate) struct Witnesses {
    /// The queue, and the process.
    replica: Option<(QueueId, Uuid)>,
    /// As many as commit side by side, so that the last to commit is among them, whichever was heard of last.
    most: usize,
    state: Mutex<State>,
    /// Stamps take turns.
    turn: tokio::sync::Mutex<()>,
    pub gone_back: CancellationToken,
}

#[derive(Default)]
struct State {
    stamp: i64,
    /// Since the stamp, oldest first.
    marks: VecDeque<(StreamId, Uuid)>,
}

/// A queue in its generation, and its latest witness.
#[derive(Clone, Copy)]
pub(crate) struct Basis {
    queue: QueueId,
    stream: i32,
    id: Option<Uuid>,
    stamp: i64,
}

impl Basis {
    /// As `$1` to `$5`.
    pub(super) fn bind<'c>(self, query: Query<'c>) -> Query<'c> {
        query.bind(self.queue.0).bind(self.queue.1).bind(self.stream).bind(self.id).bind(self.stamp)
    }
}

/// A stamp that has yet to commit, and the marks that it has found.
#[must_use]
pub(crate) struct Stamped(i64, Vec<(StreamId, Uuid)>);

impl Witnesses {
    pub(crate) fn new(queue: QueueId, process: Uuid, stamp: i64, workers: usize) -> Self {
        let state = Mutex::new(State { stamp, marks: VecDeque::new() });
        Self { replica: Some((queue, process)), most: workers, state, ..Self::default() }
    }

    /// Takes a mark that has just been committed.
    pub(crate) fn note(&self, stream: StreamId, mark: Uuid) {
        let marks = &mut self.state.lock().marks;
        marks.push_back((stream, mark));
        if marks.len() > self.most {
            marks.pop_front();
        }
    }

    /// `None` if there has been none since the stamp.
    pub(crate) fn last_mark(&self) -> Option<(StreamId, Uuid)> {
        self.state.lock().marks.back().copied()
    }

    pub(crate) fn stamp(&self) -> i64 {
        self.state.lock().stamp
    }

    pub(crate) fn basis(&self, queue: QueueId) -> Basis {
        let (stream, id) = match self.last_mark() {
            // Another replica may write the same marks again.
            _ if self.gone_back.is_cancelled() => (0, Some(Uuid::nil())),
            Some((stream, mark)) => (stream.0, Some(mark)),
            None => (0, self.replica.map(|(_, process)| process)),
        };
        Basis { queue, stream, id, stamp: self.stamp() }
    }

    pub(crate) async fn take_turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    /// Says that the stamp has committed.
    pub(crate) fn confirm(&self, Stamped(stamp, found): Stamped) {
        let mut state = self.state.lock();
        state.stamp = stamp;
        state.marks.retain(|mark| !found.contains(mark));
    }
}

pub(super) fn gone_back() -> sqlx::Error {
    sqlx::Error::Protocol(
        "the database has restarted or gone back, or the group was rewound, so it starts over".into(),
    )
}

impl Tx<'_> {
    /// Whether the tables have them all. Once they have not, they never count again.
    pub(crate) async fn has_witnesses(&mut self, witnesses: &Witnesses) -> sqlx::Result<bool> {
        Ok(self.find_witnesses(witnesses).await?.is_some())
    }

    /// Returns the marks among them.
    async fn find_witnesses(&mut self, witnesses: &Witnesses) -> sqlx::Result<Option<Vec<(StreamId, Uuid)>>> {
        let Some((queue, process)) = witnesses.replica else { return Ok(Some(Vec::new())) };
        let (stamp, marks) = {
            let state = witnesses.state.lock();
            (state.stamp, Vec::from(state.marks.clone()))
        };
        let all = || marks.iter().map(|(stream, mark)| (stream.0, *mark)).chain([(0, process)]);
        let missing = self
            .query("SELECT 1 FROM {rows stream=$2 id=$3} WHERE NOT {witnessed $1 given.stream given.id $4}")
            .bind(queue.0)
            .column(all().map(|(stream, _)| stream))
            .column(all().map(|(_, id)| id))
            .bind(stamp);
        if missing.count().await? > 0 {
            witnesses.gone_back.cancel();
        }
        Ok((!witnesses.gone_back.is_cancelled()).then_some(marks))
    }

    /// Fails unless the tables have all witnesses.
    pub(crate) async fn stamp(&mut self, witnesses: &Witnesses) -> sqlx::Result<Stamped> {
        let found = self.find_witnesses(witnesses).await?.ok_or_else(gone_back)?;
        let Some((queue, process)) = witnesses.replica else { return Ok(Stamped(0, found)) };
        let query = self.query(
            "UPDATE omnibox.replicas SET stamp = stamp + 1 WHERE id = $1 AND queue = $2 RETURNING stamp",
        );
        Ok(Stamped(query.bind(process).bind(queue.0).value().await?, found))
    }
}

/// Like [`transact`](crate::store::transact), for a write that later marks rest on.
macro_rules! witnessed {
    ($context:expr, |$tx:ident| $body:expr) => {
        async {
            let _turn = $context.witnesses.take_turn().await;
            let (value, stamped) = $crate::store::transact!($context.store, Write, |$tx| (
                $body,
                $tx.stamp(&$context.witnesses).await?
            ))?;
            $context.witnesses.confirm(stamped);
            Ok::<_, $crate::Error>(value)
        }
        .await
    };
}
pub(crate) use witnessed;
