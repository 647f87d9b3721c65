//! A partition while this process reads it.

use std::collections::HashMap;
use std::sync::{
    Arc,
    atomic::{AtomicI32, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use uuid::Uuid;

use super::offsets::Offsets;
use crate::{
    Transport,
    dispatch::{Dispatcher, Feed},
    message::{Message, Origin, Position},
    outcome::describe,
    retry::Backoff,
    store::{Erasures, Handover, Progressed, Reader, StreamId, transact, witnessed},
    transport::{Assignment, InUse, Nature},
};

const MAY_BE_MIRRORED: &str = "it has no id, and is no newer than records that the group handled before its topic moved, so \
    it may be a copy of one: retry it if it is not, and else discard it";

/// After an unclean exit, this many new records are stored before they run. That leaves a trace if one of
/// them kills the process again. If the guilty one lies further on, the next start is that much closer.
const SUSPECT_RECORDS: i32 = 128;

pub(super) struct Partition {
    dispatcher: Arc<Dispatcher>,
    assignment: Arc<Assignment>,
    reader: Reader,
    handover: Handover,
    erasures: Erasures,
    offsets: Mutex<Offsets>,
    saved: Mutex<(Option<Position>, Option<i64>)>,
    suspects_left: AtomicI32,
    running: TaskTracker,
}

impl Partition {
    /// `None` if it is revoked before the database answers.
    pub(super) async fn take_over(
        dispatcher: Arc<Dispatcher>,
        assignment: Arc<Assignment>,
        stream: StreamId,
        first: Origin,
    ) -> Option<Arc<Self>> {
        let reader = Reader { stream, partition: first.partition, id: Uuid::new_v4() };
        let take_over = || async {
            witnessed!(dispatcher.context, |tx| {
                (
                    tx.take_over(reader, assignment.topic_id, first.offset).await?,
                    tx.erasures(reader, first.offset).await?,
                )
            })
        };
        let (handover, erasures) =
            Backoff::until_done("take a partition over", &assignment.revoked, take_over).await?;
        Some(Arc::new(Self {
            dispatcher,
            assignment,
            reader,
            handover,
            erasures,
            offsets: Mutex::new(Offsets::starting_at(handover.position)),
            saved: Mutex::default(),
            suspects_left: AtomicI32::new(if handover.unclean { SUSPECT_RECORDS } else { 0 }),
            running: TaskTracker::new(),
        }))
    }

    pub(super) fn is_of(&self, assignment: &Arc<Assignment>) -> bool {
        Arc::ptr_eq(&self.assignment, assignment)
    }

    pub(super) fn stream(&self) -> StreamId {
        self.reader.stream
    }

    /// Notes a delivery, and first any records that expired unread before it. Returns its record's ticket, if it has
    /// one and the partition is still ours.
    pub(super) async fn receive(
        &self,
        offset: i64,
        leader_epoch: Option<i32>,
        log_start: Option<i64>,
        message: Option<&Message>,
    ) -> Option<u64> {
        let expected = self.offsets.lock().expected();
        let lost = expected.zip(log_start).map(|(expected, log_start)| expected..log_start.min(offset));
        if let Some(lost) = lost.filter(|lost| !lost.is_empty()) {
            let (topic, partition) = (&*self.assignment.topic, self.reader.partition);
            tracing::error!(topic, partition, offsets = ?lost, "the broker dropped records before this group read them");
            let store = &self.dispatcher.context.store;
            let record =
                || async { transact!(store, Write, |tx| tx.record_loss(self.reader, lost.clone()).await?) };
            Backoff::until_done("record lost offsets", &self.assignment.revoked, record).await?;
        }
        let mut offsets = (!self.is_withdrawn()).then(|| self.offsets.lock())?;
        let Some(message) = message else {
            offsets.pass(offset);
            return None;
        };
        Some(offsets.receive(offset, leader_epoch, message.mark, unnamed_at(message)))
    }

    /// The marks of its unfinished records, each with the first ticket that has it.
    pub(super) fn unfinished(&self) -> HashMap<Uuid, u64> {
        let mut first = HashMap::new();
        self.offsets.lock().unfinished().for_each(|(mark, ticket)| _ = first.entry(mark).or_insert(ticket));
        first
    }

    /// Fits a message to what the group has read here before: an upgrade, an erasure, or the topic's replacement.
    pub(super) fn relate(&self, message: &mut Arc<Message>, transport: &Transport) {
        let Handover { upgraded_offset, replaced_until, mirrored, .. } = self.handover;
        if let Some(mut former) = message.former {
            let is_below =
                |offset| message.origin.offset < offset && matches!(transport.0.nature(), Nature::Broker);
            former.is_exact |= upgraded_offset.is_some_and(is_below);
            Arc::make_mut(message).former = upgraded_offset.and(Some(former));
        }
        if self.erasures.cover(message) {
            Arc::make_mut(message).skip("its key has been erased");
        }
        if unnamed_at(message).is_some_and(|at| Some(at) <= replaced_until) {
            let message = Arc::make_mut(message);
            message.set_apart(self.assignment.topic_id);
            if mirrored {
                message.refer_to_operator(MAY_BE_MIRRORED);
            }
        }
    }

    /// Once the partition is revoked or the service stops: waits for its running handlers, and lets it go.
    pub(super) async fn hand_over(self: Arc<Self>, in_use: InUse) {
        let context = &self.dispatcher.context;
        context.stop.run_until_cancelled(self.assignment.revoked.cancelled()).await;
        self.dispatcher.sweep();
        self.running.close();
        self.running.wait().await;
        save_offsets(&self.dispatcher, std::slice::from_ref(&self), true).await;
        drop(in_use);
    }
}

fn unnamed_at(message: &Message) -> Option<i64> {
    (!message.has_id).then(|| message.origin.timestamp.unwrap_or(0))
}

/// Saves how far partitions have come, and only then lets the broker know: a saved offset that lagged behind
/// the broker's would make records look lost that were handled.
pub(super) async fn save_offsets(
    Dispatcher { context, queue, .. }: &Dispatcher,
    partitions: &[Arc<Partition>],
    leaves: bool,
) {
    let moved = |partition: &Partition| {
        let offsets = partition.offsets.lock();
        let now @ (position, unnamed_until) = (offsets.resume_at(), offsets.unnamed_until);
        let due = leaves || (!partition.is_withdrawn() && now != *partition.saved.lock());
        due.then_some(Progressed { reader: partition.reader, position, unnamed_until, leaves })
    };
    let (partitions, offsets): (Vec<_>, Vec<_>) =
        partitions.iter().filter_map(|partition| Some((partition, moved(partition)?))).unzip();
    let witnesses = &context.witnesses;
    if offsets.is_empty() && witnesses.last_mark().is_none() || witnesses.gone_back.is_cancelled() {
        return;
    }
    let saved = match witnessed!(context, |tx| tx.save_offsets(*queue, &offsets).await?) {
        Ok(saved) => saved,
        Err(error) => return tracing::warn!(error = describe(&error), "could not save offsets"),
    };
    for ((partition, progressed), saved) in partitions.into_iter().zip(offsets).zip(saved) {
        *partition.saved.lock() = (progressed.position, progressed.unnamed_until);
        if let Some(next) = progressed.position.filter(|_| saved) {
            partition.assignment.commit(next.offset);
        }
    }
}

impl Feed for Partition {
    fn begin(&self) -> TaskTrackerToken {
        self.running.token()
    }

    fn is_withdrawn(&self) -> bool {
        self.assignment.revoked.is_cancelled() || self.dispatcher.context.stop.is_cancelled()
    }

    fn must_store(&self) -> bool {
        self.suspects_left.load(Relaxed) > 0
    }

    fn done(&self, ticket: u64, stored: bool) {
        let finished = self.offsets.lock().finish(ticket);
        if let Some(offset) = finished {
            self.assignment.finished(offset);
        }
        if stored && self.must_store() {
            self.suspects_left.fetch_sub(1, Relaxed);
        }
    }
}
