//! Which of the log's events a relay carries.

use std::{
    collections::HashSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use tokio::sync::mpsc;

use super::reader::Page;
use crate::{
    HandlerResult, Record, Result,
    outcome::panic_message,
    store::{QueueId, Store, transact},
    transport::{Load, Reports, Run, Sink},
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

    /// An error is a panic of a predicate.
    pub(super) fn wants(&self, record: &Record) -> HandlerResult<bool> {
        let among =
            |names: &Option<HashSet<String>>, name| names.as_ref().is_none_or(|all| all.contains(name));
        if !among(&self.topics, record.topic())
            || !among(&self.types, record.event_type().unwrap_or_default())
        {
            return Ok(false);
        }
        catch_unwind(AssertUnwindSafe(|| self.predicates.iter().all(|wants| wants(record)))).map_err(
            |panic| {
                self.panicked.store(true, SeqCst);
                format!("the relay's filter panicked: {}", panic_message(&*panic)).into()
            },
        )
    }

    /// Passes pages on without the unwanted events. One that the filter cannot judge stays, for [`Checked`].
    pub(super) async fn run(
        self,
        store: Store,
        mut read: mpsc::Receiver<Page>,
        kept: mpsc::Sender<Page>,
    ) -> Result<()> {
        let mut routed = HashSet::new();
        while let Some(mut page) = read.recv().await {
            if let Some(group) = self.group {
                // Asked after the read, so that a binary that registered before the publish is counted.
                if page.events.iter().any(|(_, record)| !routed.contains(record.topic())) {
                    let routes = transact!(store, Read, |tx| tx.routes(group).await?)?;
                    routed = routes.into_iter().map(|(topic, _)| topic).collect();
                }
                page.events.retain(|(_, record)| routed.contains(record.topic()));
            }
            page.events.retain(|(_, record)| self.wants(record).unwrap_or(true));
            if kept.send(page).await.is_err() {
                break;
            }
        }
        // The reader's own ending says why.
        std::future::pending().await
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

    fn room_for_runs(&self, topic: &str) -> Load {
        if self.filter.panicked.load(SeqCst) { Load::default() } else { self.sink.room_for_runs(topic) }
    }

    fn send_runs(&self, runs: &[Run<'_>]) -> Vec<usize> {
        self.sink.send_runs(runs)
    }

    async fn is_reachable(&self, topic: &str) -> bool {
        self.sink.is_reachable(topic).await
    }
}
