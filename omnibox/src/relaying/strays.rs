//! Records that may have reached the broker after later ones of their keys: those of a leader that was replaced while it
//! was frozen, and those whose send was given up. Each such key's latest event is sent once more.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Replica,
    replay::{Search, Strays},
};
use crate::{
    Result,
    dispatch::Dispatcher,
    message::Lane,
    outcome::describe,
    retry::Backoff,
    store::{Lease, transact},
};

/// For what a closed producer had written to its sockets.
const GRACE: Duration = Duration::from_secs(1);
/// How long a stop is delayed for them.
const LAST_DEADLINE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Doubts {
    /// Positions that the last term has read and not saved. They are strays only if another has led since.
    unsaved: Mutex<Vec<i64>>,
    strays: Mutex<Strays>,
    any: Notify,
}

impl Doubts {
    pub(super) fn leave_unsaved(&self, positions: impl Iterator<Item = i64>) {
        self.unsaved.lock().extend(positions);
    }

    pub(super) fn add(&self, positions: impl IntoIterator<Item = i64>, lane: Option<Lane>) {
        let mut strays = self.strays.lock();
        strays.positions.extend(positions);
        strays.lanes.extend(lane);
        if !strays.is_empty() {
            self.any.notify_one();
        }
    }
}

impl Strays {
    fn is_empty(&self) -> bool {
        self.positions.is_empty() && self.lanes.is_empty()
    }
}

impl Replica {
    /// Comes between two terms.
    pub(super) async fn review_last_term(&self, lease: &Lease) -> Result<()> {
        if self.doubts.unsaved.lock().is_empty() {
            return Ok(());
        }
        let was_replaced =
            !transact!(self.dispatcher.context.store, Read, |tx| tx.was_last_holder(lease).await?)?;
        let unsaved = std::mem::take(&mut *self.doubts.unsaved.lock());
        self.doubts.add(unsaved.into_iter().filter(|_| was_replaced), None);
        Ok(())
    }

    pub(super) async fn follow_strays(&self) -> ! {
        let never = tokio_util::sync::CancellationToken::new();
        loop {
            self.doubts.any.notified().await;
            Backoff::until_done("send keys' latest events again", &never, || self.send_latest()).await;
        }
    }

    pub(super) async fn follow_last_strays(&self, lease: &Lease) {
        let last = async { self.review_last_term(lease).await.and(self.send_latest().await) };
        let error = match tokio::time::timeout(LAST_DEADLINE, last).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => describe(&error),
            Err(late) => late.to_string(),
        };
        tracing::warn!(
            error,
            "stopping with sends that were not confirmed; a copy may be the last record of its key"
        );
    }

    async fn send_latest(&self) -> Result<()> {
        let (Dispatcher { context, queue, .. }, strays) =
            (&*self.dispatcher, self.doubts.strays.lock().clone());
        if strays.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(GRACE).await;
        // A held key's latest event has yet to be sent.
        let held =
            transact!(context.store, Read, |tx| tx.held_among(*queue, strays.lanes.iter().copied()).await?)?;
        let lanes = strays.lanes.iter().copied().filter(|lane| !held.contains(lane)).collect();
        let unheld = Strays { positions: strays.positions.clone(), lanes };
        if !unheld.is_empty() {
            tracing::info!(
                "copies may have followed later events of their keys; each such key's latest is sent again"
            );
            let mut search = Search::after(&context.store, *queue, unheld).await?;
            search.run(&context.store).await?;
            transact!(context.store, Write, |tx| {
                tx.ensure_whole(false).await?;
                match tx.has_older_leader(*queue).await? {
                    // It would lose its lease, and no binary of its format could lead.
                    true => {
                        tracing::warn!("an older binary leads, so a copy may stay the last record of its key")
                    }
                    false => search.begin(&mut tx).await?,
                }
            })?;
        }
        let mut left = self.doubts.strays.lock();
        left.positions.retain(|position| !strays.positions.contains(position));
        left.lanes.retain(|lane| !strays.lanes.contains(lane));
        Ok(())
    }
}
