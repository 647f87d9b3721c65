//! Gives each event its topic's [`Layout`], and follows the broker when a topic grows or is replaced.
//!
//! A layout changes only between two terms, while nothing is sent.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt as _, stream};
use parking_lot::Mutex;

use super::{
    Replica,
    replay::{Purpose, Search},
    window::Page,
};
use crate::{
    Result,
    dispatch::Dispatcher,
    message::{Continuity, Layout},
    outcome::describe,
    retry::Backoff,
    store::{Events, Lease, MARK_MARGIN, Progress, transact},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(3);
/// Many topics are looked at less often.
const WATCH_EACH: Duration = Duration::from_millis(100);
const LOOKS_AT_ONCE: usize = 16;
/// How far a mirror is taken to have been behind.
const MIRROR_LAG: Duration = Duration::from_hours(1);

/// A term's topics.
pub(super) struct Topics {
    saved: HashMap<String, Layout>,
    /// Those that it has looked at. One that has always been missing has no layout.
    met: Mutex<HashMap<Arc<str>, Option<Arc<Layout>>>>,
}

impl Topics {
    pub(super) fn new(saved: HashMap<String, Layout>) -> Self {
        Self { saved, met: Mutex::default() }
    }
}

/// A topic whose layout must change.
pub(super) struct Changed {
    topic: Arc<str>,
    /// The term may have sent to it as it is now.
    was_met: bool,
}

/// How the broker's topic differs from a layout.
enum Change {
    Grown,
    Replaced,
}

fn change(saved: &Layout, found: &Layout) -> Option<Change> {
    // With ids, fewer partitions are the word of a broker that is behind.
    let has_shrunk = found.partitions < saved.partitions && found.topic.topic.is_none();
    if has_shrunk || saved.topic.continuity(&found.topic) != Continuity::Same {
        return Some(Change::Replaced);
    }
    (found.partitions > saved.partitions).then_some(Change::Grown)
}

impl Replica {
    /// Gives a page's events their layouts, or else returns the topics whose layout must change.
    pub(super) async fn lay_out(&self, topics: &Topics, page: &mut Page) -> Result<Vec<Changed>> {
        let mut backoff = Backoff::new();
        while let Some(new) = Some(attach_known(topics, page)).filter(|new| !new.is_empty()) {
            match self.look_at(topics, new).await? {
                Ok(changed) if changed.is_empty() => {}
                Ok(changed) => return Ok(changed),
                Err(error) => {
                    tracing::warn!(
                        error = describe(&error),
                        "the broker does not answer; events wait in the log"
                    );
                    if !backoff.pause(&self.dispatcher.context.stop).await {
                        std::future::pending::<()>().await;
                    }
                }
            }
        }
        Ok(Vec::new())
    }

    /// Ends once there is a topic whose layout must change.
    pub(super) async fn watch(&self, topics: &Topics) -> Result<Vec<Changed>> {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let mut names = HashSet::<_>::from_iter(topics.met.lock().keys().cloned());
            names.extend(topics.saved.keys().map(|name| Arc::from(&**name)));
            tokio::time::sleep((WATCH_EACH * names.len() as u32).saturating_sub(WATCH_INTERVAL)).await;
            // An outage is the sender's to report.
            let changed = self.look_at(topics, Vec::from_iter(names)).await?.unwrap_or_default();
            if !changed.is_empty() {
                return Ok(changed);
            }
        }
    }

    /// Meets these topics, and returns those whose layout must change. The inner error is the broker's.
    async fn look_at(&self, topics: &Topics, names: Vec<Arc<str>>) -> Result<Result<Vec<Changed>>> {
        let (Dispatcher { context, queue, .. }, mut changed) = (&*self.dispatcher, Vec::new());
        let look = |topic: Arc<str>| async { (self.broker.0.layout(&topic).await, topic) };
        let mut looks =
            stream::iter(Vec::from_iter(names.into_iter().map(look))).buffer_unordered(LOOKS_AT_ONCE);
        while let Some((found, topic)) = looks.next().await {
            let found = match found {
                Ok(found) => found,
                Err(error) => return Ok(Err(error)),
            };
            let met = topics.met.lock().get(&topic).cloned();
            let was_met = met.is_some();
            let saved =
                match (met.flatten().or_else(|| topics.saved.get(&*topic).cloned().map(Arc::new)), &found) {
                    (None, Some(found)) if !was_met && self.sent_by_others(found).await?.is_some() => {
                        changed.push(Changed { topic, was_met });
                        continue;
                    }
                    (None, Some(found)) => Some(
                        transact!(context.store, Write, |tx| {
                            let first = tx.first_layout(&topic, found).await?;
                            tx.save_layout(*queue, &topic, &first, false).await?
                        })?
                        .into(),
                    ),
                    (saved, _) => saved,
                };
            match saved.as_ref().zip(found).and_then(|(saved, found)| change(saved, &found)) {
                Some(Change::Replaced) => changed.push(Changed { topic, was_met }),
                Some(Change::Grown) if self.can_grow(&topic).await? => {
                    changed.push(Changed { topic, was_met })
                }
                _ => _ = topics.met.lock().insert(topic, saved),
            }
        }
        Ok(Ok(changed))
    }

    /// Up to which position a topic that is new to this relay may have had events from another, as under its former name.
    async fn sent_by_others(&self, found: &Layout) -> Result<Option<i64>> {
        let Dispatcher { context, queue, .. } = &*self.dispatcher;
        let Some(last) = transact!(context.store, Read, |tx| tx.sent_by_others(*queue).await?)? else {
            return Ok(None);
        };
        Ok(self.has_records(found).await.then_some(last))
    }

    async fn has_records(&self, layout: &Layout) -> bool {
        self.broker.0.ends(layout).await.is_ok_and(|ends| ends.iter().any(|end| *end > 0))
    }

    /// Until then its keys stay where they are.
    async fn can_grow(&self, topic: &str) -> Result<bool> {
        let Dispatcher { context, queue, .. } = &*self.dispatcher;
        Ok(!transact!(context.store, Read, |tx| tx.is_resending(*queue, topic).await?)?
            && match self.broker.0.layout(topic).await {
                Ok(Some(found)) => self.broker.0.ends(&found).await.is_ok(),
                _ => false,
            })
    }

    /// Comes between two terms. If it cannot be done now, a later term finds the change again.
    pub(super) async fn change_layout(
        &self,
        lease: &mut Lease,
        Changed { topic, was_met }: &Changed,
    ) -> Result<()> {
        let topic = &**topic;
        let (Dispatcher { context, queue, .. }, broker) = (&*self.dispatcher, &self.broker.0);
        let saved = transact!(context.store, Write, |tx| match tx.acquire(lease).await? {
            Some(_) => Some((tx.layouts(*queue).await?.remove(topic), tx.is_resending(*queue, topic).await?)),
            None => None,
        })?;
        let (Some((saved, is_resending)), Ok(Some(found))) = (saved, broker.layout(topic).await) else {
            return Ok(());
        };
        let (change, of_topic) =
            (saved.as_ref().and_then(|saved| change(saved, &found)), Events::all().topic(topic));
        let (layout, wanted) = match (saved, &change) {
            (None, _) => {
                let last = self.sent_by_others(&found).await?;
                let first = transact!(context.store, Read, |tx| tx.first_layout(topic, &found).await?)?;
                (first, last.map(|last| (of_topic, Purpose::SentByOthers(last))))
            }
            (Some(mut layout), Some(Change::Grown)) if !is_resending => {
                let Ok(ends) = broker.ends(&found).await else { return Ok(()) };
                tracing::info!(
                    topic,
                    from = layout.partitions,
                    to = found.partitions,
                    "a topic has more partitions"
                );
                layout.grow(ends);
                (layout, None)
            }
            (Some(layout), Some(Change::Replaced)) => {
                // Records that a running term has put there are no sign of one.
                let is_mirror = layout.topic.continuity(&found.topic) == Continuity::Moved
                    && !was_met
                    && self.has_records(&found).await;
                let reach = if is_mirror { MIRROR_LAG } else { MARK_MARGIN };
                tracing::warn!(
                    topic,
                    ?reach,
                    "a topic is no longer the one that events were sent to; they are sent again"
                );
                let first = context.store.first_to_resend(*queue, topic, reach).await?;
                (found, Some((of_topic.positions(first..=i64::MAX), Purpose::Repair)))
            }
            _ => return Ok(()),
        };
        let search = async {
            let Some((events, purpose)) = wanted else { return Ok(None) };
            let mut search = Search::of(&context.store, *queue, events, purpose).await?;
            search.run(&context.store).await.map(|()| Some(search))
        };
        let mut search = std::pin::pin!(search);
        let search = loop {
            // Neither is dropped halfway, and on SQLite each may wait for the other's connection.
            let renew = async {
                tokio::time::sleep(WATCH_EACH).await;
                transact!(context.store, Write, |tx| tx.save(lease, &Progress::default()).await?)
            };
            let mut renew = std::pin::pin!(renew);
            tokio::select! {
                found = &mut search => break renew.await.and(found)?,
                is_leader = &mut renew => if !is_leader? {
                    return Ok(());
                },
            }
        };
        transact!(context.store, Write, |tx| if tx.save(lease, &Progress::default()).await? {
            tx.save_layout(*queue, topic, &layout, true).await?;
            if let Some(Change::Replaced) = change {
                tx.forget_deferred(*queue, Some(topic)).await?;
            }
            if let Some(search) = search {
                search.begin(&mut tx).await?;
            }
        })
    }
}

/// Returns the topics that have not been met.
fn attach_known(topics: &Topics, page: &mut Page) -> Vec<Arc<str>> {
    let (met, mut new) = (topics.met.lock(), Vec::new());
    for events in page.events.chunk_by_mut(|one, next| one.record.topic == next.record.topic) {
        match met.get(&events[0].record.topic) {
            Some(layout) => events.iter_mut().for_each(|event| event.record.layout.clone_from(layout)),
            None => new.push(events[0].record.topic.clone()),
        }
    }
    new.sort_unstable();
    new.dedup();
    new
}
