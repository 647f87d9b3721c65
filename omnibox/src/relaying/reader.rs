//! Reads the log in pages, ahead of the sender.

use tokio::sync::mpsc;
use uuid::Uuid;

use super::{
    cursor::{Cursor, Fence},
    pace::Pace,
    window::{Finished, Logged, Page},
};
use crate::{
    Result,
    message::{Envelope, Lane},
    store::{PUBLISHED, Place, Progress, QueueId, Scope, Store, transact},
};

const PAGE_EVENTS: usize = 2000;
const PAGE_BYTES: usize = 2 << 20;

impl Logged {
    fn new(position: i64, event: &Envelope<'_>) -> Self {
        let lane = Lane::of(event.topic, event.key.map(str::as_bytes), event.id);
        Self { position, lane, record: event.to_record(), is_replayed: false }
    }
}

/// Reads a page of deferred events.
pub(super) async fn read_deferred(
    store: &Store,
    relay: QueueId,
    (scope, from, limit): (Scope, Place, usize),
) -> Result<Page> {
    let (mut events, mut bytes) = (Vec::new(), 0);
    let take = |position, event: Envelope<'_>| {
        events.push(Logged::new(position, &event));
        bytes += event.size();
        bytes < PAGE_BYTES
    };
    let read = store.read_deferred(relay, (&scope, from), limit, take).await?;
    let finished = Finished { place: Some(read.place), covered: read.events, ..Finished::default() };
    Ok(Page { events, scope: Some(scope), has_more: read.has_more, finished })
}

pub(super) struct Reader {
    store: Store,
    cursor: Cursor,
    /// Follows the size of events, since rows beyond a page's bytes are fetched for nothing.
    limit: usize,
    first_read: bool,
}

/// The rows of one read, as they arrive.
#[derive(Default)]
struct Rows {
    positions: Vec<(i64, Uuid)>,
    bytes: usize,
}

impl Rows {
    /// Returns whether there is room for more.
    fn push(&mut self, position: i64, event: &Envelope<'_>, take: impl FnOnce(i64, &Envelope<'_>)) -> bool {
        take(position, event);
        self.bytes += event.size();
        self.positions.push((position, event.id));
        self.bytes < PAGE_BYTES
    }

    fn room(&self, limit: usize) -> usize {
        if self.bytes < PAGE_BYTES { limit - self.positions.len() } else { 0 }
    }
}

impl Reader {
    pub(super) fn new(store: Store, saved: Progress) -> Self {
        Self { store, cursor: Cursor::load(saved), limit: 16, first_read: true }
    }

    /// Ends without an error when the log is no longer the one that was being read.
    pub(super) async fn run(mut self, pages: mpsc::Sender<Page>) -> Result<()> {
        let mut pace = Pace::new();
        loop {
            let published = PUBLISHED.notified();
            let mut events = Vec::new();
            let take = |position, event: &Envelope<'_>| events.push(Logged::new(position, event));
            let read = if pace.is_lull() && self.is_up_to_date().await? {
                Some(Default::default())
            } else {
                self.read(take).await?
            };
            let Some((progress, more)) = read else { return Ok(()) };
            let page = Page {
                events,
                scope: None,
                has_more: more,
                finished: Finished { progress, ..Finished::default() },
            };
            pace.note(!page.events.is_empty());
            if !page.finished.progress.is_empty() && pages.send(page).await.is_err() {
                return Ok(());
            }
            if !more {
                pace.wait(published).await;
            }
        }
    }

    async fn is_up_to_date(&mut self) -> Result<bool> {
        let Self { store, cursor, .. } = self;
        let head = store.glance_at_log(cursor.position).await?;
        Ok(head.anchor == cursor.anchor
            && head.newest <= cursor.position
            && cursor.plan(head.snapshot.as_ref()).gaps.is_empty())
    }

    /// Hands over a page's events. Returns its progress, and whether there is more to read at once.
    pub(super) async fn read(
        &mut self,
        mut take: impl FnMut(i64, &Envelope<'_>),
    ) -> Result<Option<(Progress, bool)>> {
        let Self { store, cursor, limit, first_read } = self;
        let mut rows = Rows::default();
        // All in one snapshot: an event that is visible in it has every event before it of its key visible too.
        let read = transact!(store, Read, |tx| 'read: {
            let head = tx.log_head(cursor.position).await?;
            if std::mem::take(first_read) && head.anchor.is_none() {
                // Somebody has deleted rows. The sequence has been checked, so no position comes again.
                cursor.anchor = None;
            }
            if head.anchor != cursor.anchor {
                break 'read None;
            }
            let plan = cursor.plan(head.snapshot.as_ref());
            if !plan.gaps.is_empty() {
                tx.read_gaps(&plan.gaps, *limit, |position, event| rows.push(position, &event, &mut take))
                    .await?;
            }
            let room = rows.room(*limit);
            if plan.onward && room > 0 && head.newest > cursor.position {
                tx.read_after(cursor.position, room, |position, event| {
                    rows.push(position, &event, &mut take)
                })
                .await?;
            }
            Some((head.snapshot, head.newest, plan))
        })?;
        let Some((snapshot, newest, plan)) = read else { return Ok(None) };

        let complete = rows.room(*limit) > 0;
        let progress = cursor.advance(snapshot.as_ref(), &plan, &rows.positions, complete);
        if let Some(snapshot) = snapshot.filter(|_| cursor.needs_fence()) {
            cursor.set_fence(Fence { xid: store.draw_fence().await?, newest, server: snapshot.server });
        }
        if let Some(fitting) = (PAGE_BYTES * rows.positions.len()).checked_div(rows.bytes) {
            *limit = fitting.clamp(2, PAGE_EVENTS.min(*limit * 4));
        }
        Ok(Some((progress, !complete || !plan.onward)))
    }
}
