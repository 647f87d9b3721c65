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
use tokio::sync::mpsc;

use super::{Replica, reader::Page, replay::Replaying};
use crate::{
    Result,
    dispatch::Dispatcher,
    message::{Continuity, Layout},
    outcome::describe,
    retry::Patience,
    store::{Events, Lease, MARK_MARGIN, Progress, transact},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(3);
/// Many topics are looked at less often.
const WATCH_EACH: Duration = Duration::from_millis(100);
const LOOKS_AT_ONCE: usize = 16;
/// How far a mirror is taken to have been behind.
const MIRROR_LAG: Duration = Duration::from_hours(1);

/// A term's topics.
struct Topics {
    saved: HashMap<String, Layout>,
    /// Those that it has looked at. One that has always been missing has no layout.
    met: Mutex<HashMap<Arc<str>, Option<Arc<Layout>>>>,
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
    /// Passes pages on, until there is a topic whose layout must change.
    pub(super) async fn lay_out(
        &self,
        read: &mut mpsc::Receiver<Page>,
        laid: mpsc::Sender<Page>,
    ) -> Result<Vec<Changed>> {
        let Dispatcher { context, queue, .. } = &*self.dispatcher;
        let topics = Topics {
            saved: transact!(context.store, Read, |tx| tx.layouts(*queue).await?)?,
            met: Mutex::default(),
        };
        tokio::select! {
            changed = self.attach(&topics, read, laid) => changed,
            changed = self.watch(&topics) => changed,
        }
    }

    async fn attach(
        &self,
        topics: &Topics,
        read: &mut mpsc::Receiver<Page>,
        laid: mpsc::Sender<Page>,
    ) -> Result<Vec<Changed>> {
        let mut patience = Patience::new();
        while let Some(mut page) = read.recv().await {
            while let Some(new) = Some(attach_known(topics, &mut page)).filter(|new| !new.is_empty()) {
                match self.look_at(topics, new).await? {
                    Ok(changed) if changed.is_empty() => patience = Patience::new(),
                    Ok(changed) => return Ok(changed),
                    Err(error) => {
                        tracing::warn!(
                            error = describe(&error),
                            "the broker does not answer; events wait in the log"
                        );
                        if !patience.pause(&self.dispatcher.context.stop).await {
                            std::future::pending::<()>().await;
                        }
                    }
                }
            }
            if laid.send(page).await.is_err() {
                break;
            }
        }
        // The reader's own ending says why.
        std::future::pending().await
    }

    async fn watch(&self, topics: &Topics) -> Result<Vec<Changed>> {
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
                    (None, Some(found)) => Some(
                        transact!(context.store, Write, |tx| tx
                            .save_layout(*queue, &topic, found, false)
                            .await?)?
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
            Some(_) =>
                tx.layouts(*queue).await?.remove(topic).zip(Some(tx.is_resending(*queue, topic).await?)),
            None => None,
        })?;
        let (Some((mut layout, is_resending)), Ok(Some(found))) = (saved, broker.layout(topic).await) else {
            return Ok(());
        };
        let mut replaying = None;
        match change(&layout, &found) {
            Some(Change::Grown) if !is_resending => {
                let Ok(ends) = broker.ends(&found).await else { return Ok(()) };
                tracing::info!(
                    topic,
                    from = layout.partitions,
                    to = found.partitions,
                    "a topic has more partitions"
                );
                layout.grow(ends);
            }
            Some(Change::Replaced) => {
                // Records that a running term has put there are no sign of one.
                let is_mirror = layout.topic.continuity(&found.topic) == Continuity::Moved
                    && !was_met
                    && broker.ends(&found).await.is_ok_and(|ends| ends.iter().any(|end| *end > 0));
                let reach = if is_mirror { MIRROR_LAG } else { MARK_MARGIN };
                tracing::warn!(
                    topic,
                    ?reach,
                    "a topic is no longer the one that events were sent to; they are sent again"
                );
                replaying = self.find_recent(lease, topic, reach).await?;
                layout = found;
            }
            _ => return Ok(()),
        }
        transact!(context.store, Write, |tx| if tx.save(lease, &Progress::default()).await? {
            tx.save_layout(*queue, topic, &layout, true).await?;
            if let Some(replaying) = replaying {
                replaying.finish(&mut tx).await?;
            }
        })
    }

    /// `None` if the lease is lost, which then cannot be saved either.
    async fn find_recent(
        &self,
        lease: &mut Lease,
        topic: &str,
        reach: Duration,
    ) -> Result<Option<Replaying>> {
        let Dispatcher { context, queue, .. } = &*self.dispatcher;
        let newest = async |range| {
            let newest = transact!(context.store, Read, |tx| tx.events(&Events::all(), &range, 1).await?)?;
            Ok::<_, crate::Error>(newest.first().map(|event| event.published_at))
        };
        let (now, (passed, _)) =
            transact!(context.store, Read, |tx| (tx.now().await?, tx.saved_cursor(*queue).await?))?;
        // The old topic may have been out of reach for a while.
        let since = (newest(0..=passed).await?.unwrap_or(now) - reach).max(now - MARK_MARGIN);
        let recent = Events::all().topic(topic).since(since);
        let (mut replaying, steps) =
            transact!(context.store, Read, |tx| Replaying::of(&mut tx, *queue, recent, true).await?)?;
        let mut is_cut = false;
        for range in &steps {
            if newest(range.clone()).await? >= Some(since) {
                transact!(context.store, Read, |tx| replaying.search(&mut tx, range).await?)?;
                is_cut |= replaying.keep_latest();
            }
            if !transact!(context.store, Write, |tx| tx.save(lease, &Progress::default()).await?)? {
                return Ok(None);
            }
        }
        if is_cut {
            tracing::error!(
                topic,
                "its events lie in too many stretches of the log, and only the latest are sent again"
            );
        }
        Ok(Some(replaying))
    }
}

/// Returns the topics that have not been met.
fn attach_known(topics: &Topics, page: &mut Page) -> Vec<Arc<str>> {
    let (met, mut new) = (topics.met.lock(), Vec::new());
    for events in page.events.chunk_by_mut(|(_, one), (_, next)| one.topic == next.topic) {
        match met.get(&events[0].1.topic) {
            Some(layout) => events.iter_mut().for_each(|(_, record)| record.layout.clone_from(layout)),
            None => new.push(events[0].1.topic.clone()),
        }
    }
    new.sort_unstable();
    new.dedup();
    new
}
