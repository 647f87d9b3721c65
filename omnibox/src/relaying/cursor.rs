//! The highest position that a relay has read, and the gaps below it: positions that were not visible yet.
//!
//! A gap is forgotten only on proof. Its writer had a transaction id before it drew the position, so any id
//! drawn after the gap was seen, its *fence*, is higher. Once a read finds the gap empty, and every
//! transaction below the fence had ended in that read's snapshot, the writer rolled back. Only the primary's
//! snapshots can show that, so the store refuses to read from a standby.
//!
//! A fence holds for every position below the newest that was visible before it, so in a backlog one serves for
//! the gaps that are still to be met.

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
};

use uuid::Uuid;

use crate::store::{Progress, Snapshot};

/// Up to this many gaps are simply read again each time.
const FEW_GAPS: usize = 32;
/// The most gaps in one read.
const MAX_GAPS: usize = 4096;

#[derive(Clone, Copy)]
struct Gap {
    high: i64,
    fence: Option<i64>,
}

#[derive(Default)]
pub(super) struct Cursor {
    pub position: i64,
    /// The event at `position`.
    pub anchor: Option<Uuid>,
    /// By their lowest position.
    gaps: BTreeMap<i64, Gap>,
    /// Gaps that only these running transactions can fill, and that are not read until one of those ends.
    /// One long transaction keeps every later gap open, and this keeps that cheap.
    resting: HashMap<Vec<i64>, Vec<(i64, Gap)>>,
    ahead: Option<Fence>,
}

/// A transaction id above that of every writer of a position below `newest`, on the server that was read.
#[derive(Clone, Copy)]
pub(super) struct Fence {
    pub xid: i64,
    pub newest: i64,
    pub server: i64,
}

/// What one read must cover, in this order.
pub(super) struct Plan {
    pub gaps: Vec<RangeInclusive<i64>>,
    /// The positions after the cursor, too.
    pub onward: bool,
}

impl Cursor {
    /// Fences are never stored, so the cursor is good in any cluster that the tables are restored into.
    pub(super) fn load(saved: Progress) -> Self {
        let gaps =
            saved.gaps.into_iter().filter_map(|(low, high)| Some((low, Gap { high: high?, fence: None })));
        let (position, anchor) = saved.passed.unzip();
        Self { position: position.unwrap_or(0), anchor, gaps: gaps.collect(), ..Self::default() }
    }

    /// `snapshot` must be the one that the rows are then read in: one moment later, a resting gap may have
    /// been filled and its key's next event committed.
    pub(super) fn plan(&mut self, snapshot: Option<&Snapshot>) -> Plan {
        let running =
            |xid: &i64| snapshot.is_some_and(|snapshot| snapshot.running.binary_search(xid).is_ok());
        for (_, gaps) in self.resting.extract_if(|writers, _| !writers.iter().all(running)) {
            self.gaps.extend(gaps);
        }
        let gaps = self.gaps.iter().take(MAX_GAPS).map(|(&low, gap)| low..=gap.high).collect();
        Plan { gaps, onward: self.gaps.len() <= MAX_GAPS }
    }

    /// Takes in the rows of a read, in order. Unless it was `complete`, it covered nothing past its last row.
    pub(super) fn advance(
        &mut self,
        snapshot: Option<&Snapshot>,
        plan: &Plan,
        rows: &[(i64, Uuid)],
        complete: bool,
    ) -> Progress {
        let covered = if complete { i64::MAX } else { rows.last().map_or(0, |(position, _)| *position) };
        let rest = self.gaps.len() > FEW_GAPS;
        let mut progress = Progress::default();
        let mut found = rows.iter().copied().peekable();

        for mut low in plan.gaps.iter().map(|gap| *gap.start()).take_while(|low| *low <= covered) {
            let Some(gap) = self.gaps.remove(&low) else { continue };
            let saved_low = low;
            let mut pieces = Vec::new();
            while let Some((position, _)) = found.next_if(|(position, _)| *position <= gap.high) {
                pieces.push((low, position - 1));
                low = position + 1;
            }
            let filled = !pieces.is_empty();
            pieces.push((low, gap.high));
            pieces.retain(|(low, high)| low <= high);

            let writers = snapshot.zip(gap.fence).and_then(|(snapshot, fence)| snapshot.running_below(fence));
            let empty = |&(_, high): &(i64, i64)| high <= covered;
            if snapshot.is_none() || writers.is_some_and(<[_]>::is_empty) {
                pieces.retain(|piece| !empty(piece));
            }
            if filled || pieces.is_empty() {
                progress.gaps.insert(saved_low, None);
                progress.gaps.extend(pieces.iter().map(|&(low, high)| (low, Some(high))));
            }
            for piece @ (low, high) in pieces {
                match writers.filter(|_| rest && empty(&piece)) {
                    Some(writers) => self.rest(writers, low, Gap { high, ..gap }),
                    None => drop(self.gaps.insert(low, Gap { high, ..gap })),
                }
            }
        }

        for (position, id) in found {
            // Without a snapshot there is one writer at a time, and what is missing will never come.
            if let Some(snapshot) = snapshot.filter(|_| position > self.position + 1) {
                self.meet_gap(self.position + 1, position - 1, snapshot, &mut progress);
            }
            (self.position, self.anchor) = (position, Some(id));
            progress.passed = Some((position, id));
        }
        progress
    }

    /// Takes in positions that a read has just found empty.
    fn meet_gap(&mut self, low: i64, high: i64, snapshot: &Snapshot, progress: &mut Progress) {
        // After a failover, positions are drawn again by writers that the fence knows nothing of.
        let fence = self.ahead.filter(|fence| high < fence.newest && fence.server == snapshot.server);
        let gap = Gap { high, fence: fence.map(|fence| fence.xid) };
        match gap.fence.and_then(|fence| snapshot.running_below(fence)) {
            Some([]) => return,
            Some(writers) if self.gaps.len() > FEW_GAPS || !self.resting.is_empty() => {
                self.rest(writers, low, gap)
            }
            _ => drop(self.gaps.insert(low, gap)),
        }
        progress.gaps.insert(low, Some(high));
    }

    fn rest(&mut self, writers: &[i64], low: i64, gap: Gap) {
        self.resting.entry(writers.into()).or_default().push((low, gap));
    }

    pub(super) fn needs_fence(&self) -> bool {
        self.gaps.values().next_back().is_some_and(|gap| gap.fence.is_none())
    }

    /// `fence` must be drawn after the last read has returned.
    pub(super) fn set_fence(&mut self, fence: Fence) {
        self.ahead = Some(fence);
        for gap in self.gaps.values_mut().rev().take_while(|gap| gap.fence.is_none()) {
            gap.fence = Some(fence.xid);
        }
    }
}

impl Snapshot {
    /// The transactions below `fence` that had not ended; `None` if the snapshot is too old to tell.
    fn running_below(&self, fence: i64) -> Option<&[i64]> {
        (self.xmax > fence).then(|| &self.running[..self.running.partition_point(|xid| *xid < fence)])
    }
}

#[cfg(test)]
mod tests;
