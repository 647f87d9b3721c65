//! Which of the log's events a relay carries.

use std::{
    collections::{HashMap, HashSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use super::window::{Logged, Page};
use crate::{
    HandlerResult, Record, Result,
    outcome::panic_message,
    store::{QueueId, Store, transact},
    transport::{KeyBatch, Load, Reports, Sink},
};

type Predicate = Arc<dyn Fn(&Record) -> bool + Send + Sync>;

/// Conditions that must all hold.
#[derive(Clone, Default)]
pub(super) struct Filter {
    pub topics: Option<HashSet<String>>,
    pub types: Option<HashSet<String>>,
    pub predicates: Vec<Predicate>,
    /// Only the topics that some binary of this group has a handler on.
    pub group: Option<QueueId>,
    /// Until a predicate has panicked, records need no second look.
    panicked: Arc<AtomicBool>,
}

impl Filter {
    pub(super) fn takes_all(&self) -> bool {
        self.topics.is_none() && self.types.is_none() && self.predicates.is_empty() && self.group.is_none()
    }

    /// Whether it may take some events of a key and not others.
    pub(super) fn splits_keys(&self) -> bool {
        self.types.is_some() || !self.predicates.is_empty()
    }

    fn names(&self, record: &Record) -> bool {
        self.topics.as_ref().is_none_or(|all| all.contains(record.topic()))
            && self.types.as_ref().is_none_or(|all| all.contains(record.event_type().unwrap_or_default()))
    }

    /// An error is a panic of a predicate.
    pub(super) fn wants(&self, record: &Record) -> HandlerResult<bool> {
        if !self.names(record) {
            return Ok(false);
        }
        catch_unwind(AssertUnwindSafe(|| self.predicates.iter().all(|wants| wants(record)))).map_err(
            |panic| {
                self.panicked.store(true, SeqCst);
                format!("the relay's filter panicked: {}", panic_message(&*panic)).into()
            },
        )
    }
}

/// A filter through one term.
pub(super) struct Sieve<'a> {
    filter: &'a Filter,
    /// The topics of its group.
    routed: HashSet<String>,
    /// Those whose earlier events must come first, which begins another term.
    gained: HashSet<String>,
}

impl<'a> Sieve<'a> {
    pub(super) fn new(filter: &'a Filter, gained: &[String]) -> Self {
        Self { filter, routed: HashSet::new(), gained: gained.iter().cloned().collect() }
    }

    /// Takes out the unwanted events. One that the filter cannot judge stays, for [`Checked`].
    pub(super) async fn sift(
        &mut self,
        store: &Store,
        Page { events, finished, .. }: &mut Page,
    ) -> Result<()> {
        if self.filter.takes_all() {
            return Ok(());
        }
        // Asked after the read, so that a binary that registered before the publish is counted.
        if let Some(group) = self.filter.group
            && events.iter().any(|event| !self.routed.contains(event.record.topic()))
        {
            let (routes, gained) =
                transact!(store, Read, |tx| (tx.routes(group).await?, tx.gained_topics(group).await?))?;
            self.gained.extend(gained);
            self.routed =
                routes.into_iter().map(|(topic, _)| topic).filter(|it| !self.gained.contains(it)).collect();
        }
        let is_named = |record: &Record| {
            self.filter.names(record)
                && self.filter.group.is_none_or(|_| self.routed.contains(record.topic()))
        };
        let mut left_out = HashMap::new();
        for Logged { record, position, .. } in events.iter().filter(|event| !is_named(&event.record)) {
            left_out.insert((record.topic(), record.event_type().unwrap_or_default()), *position);
        }
        let left_out = left_out.into_iter().filter(|((topic, _), _)| !self.gained.contains(*topic));
        finished
            .passed_over
            .extend(left_out.map(|((topic, event_type), at)| ((topic.into(), event_type.into()), at)));
        events.retain(|event| is_named(&event.record) && self.filter.wants(&event.record).unwrap_or(true));
        Ok(())
    }
}

/// Fails the records that a predicate panics on, so that they are stored: neither sent nor dropped.
pub(super) struct Checked {
    pub filter: Filter,
    pub sink: Box<dyn Sink>,
    pub reports: Arc<Reports>,
}

#[async_trait::async_trait]
impl Sink for Checked {
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>) {
        if !self.filter.panicked.load(SeqCst) {
            return self.sink.send(records);
        }
        self.sink.send(&mut records.filter(|(ticket, record)| match self.filter.wants(record) {
            Ok(true) => true,
            judged => {
                self.reports.push(*ticket, judged.map(drop));
                false
            }
        }));
    }

    fn room_for_key_batches(&self, topic: &str) -> Load {
        if self.filter.panicked.load(SeqCst) {
            Load::default()
        } else {
            self.sink.room_for_key_batches(topic)
        }
    }

    fn send_key_batches(&self, key_batches: &[KeyBatch<'_>]) -> Vec<usize> {
        self.sink.send_key_batches(key_batches)
    }

    fn report_failures(&self, topic: &Arc<str>) {
        self.sink.report_failures(topic);
    }

    async fn is_reachable(&self, topic: &str) -> bool {
        self.sink.is_reachable(topic).await
    }
}
