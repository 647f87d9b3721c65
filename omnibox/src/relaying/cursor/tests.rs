//! The cursor against a model of PostgreSQL's transactions.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{prelude::*, test_runner::RngSeed};
use uuid::Uuid;

use super::{Cursor, FEW_GAPS, Fence};
use crate::store::{Progress, Snapshot};

#[derive(Clone, Debug)]
enum Action {
    Begin,
    /// Which open transaction, and how many events.
    Publish(usize, u8),
    Commit(usize),
    Rollback(usize),
    /// Many gaps at once, so that they are put to rest.
    Litter,
    Read {
        limit: usize,
    },
    Fence,
    Restart,
}

#[derive(Default)]
struct Model {
    last_xid: i64,
    last_ended: i64,
    drawn: i64,
    newest_seen: i64,
    open: BTreeMap<i64, Vec<i64>>,
    committed: BTreeSet<i64>,
    cursor: Cursor,
    saved: Progress,
    delivered: BTreeSet<i64>,
}

impl Model {
    fn next_xid(&mut self) -> i64 {
        self.last_xid += 1;
        self.last_xid
    }

    fn pick(&self, which: usize) -> Option<i64> {
        self.open.keys().nth(which.checked_rem(self.open.len())?).copied()
    }

    fn end(&mut self, which: usize) -> Vec<i64> {
        let Some(xid) = self.pick(which) else { return Vec::new() };
        self.last_ended = self.last_ended.max(xid);
        self.open.remove(&xid).unwrap()
    }

    fn act(&mut self, action: &Action) {
        match *action {
            Action::Begin => {
                let xid = self.next_xid();
                self.open.insert(xid, Vec::new());
            }
            Action::Publish(which, count) => {
                if let Some(xid) = self.pick(which) {
                    self.open.get_mut(&xid).unwrap().extend(self.drawn + 1..=self.drawn + i64::from(count));
                    self.drawn += i64::from(count);
                }
            }
            Action::Commit(which) => {
                let positions = self.end(which);
                self.committed.extend(positions);
            }
            Action::Rollback(which) => drop(self.end(which)),
            Action::Litter => {
                self.last_ended = self.next_xid();
                for _ in 0..=FEW_GAPS {
                    self.drawn += 2;
                    self.committed.insert(self.drawn);
                }
            }
            Action::Read { limit } => self.read(limit),
            Action::Fence => {
                if self.cursor.needs_fence() {
                    self.last_ended = self.next_xid();
                    self.cursor.set_fence(Fence {
                        xid: self.last_ended,
                        newest: self.newest_seen,
                        server: 0,
                    });
                }
            }
            Action::Restart => self.cursor = Cursor::load(self.saved.clone()),
        }
    }

    fn read(&mut self, limit: usize) {
        let xmax = self.last_ended + 1;
        self.newest_seen = self.committed.last().copied().unwrap_or(0);
        let snapshot =
            Snapshot { server: 0, xmax, running: self.open.range(..xmax).map(|(xid, _)| *xid).collect() };
        let plan = self.cursor.plan(Some(&snapshot));
        let onward = plan.onward.then_some(self.cursor.position + 1..=i64::MAX);
        let covered = plan.gaps.iter().cloned().chain(onward).flat_map(|range| self.committed.range(range));
        let rows: Vec<_> = covered.take(limit).map(|&position| (position, Uuid::nil())).collect();

        // Whatever is visible and undelivered comes out lowest first, and nothing else does.
        let owed = self.committed.difference(&self.delivered).take(limit);
        assert!(rows.iter().map(|(position, _)| position).eq(owed));
        self.delivered.extend(rows.iter().map(|(position, _)| position));
        self.saved.then(self.cursor.advance(Some(&snapshot), &plan, &rows, rows.len() < limit));
    }
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        4 => Just(Action::Begin),
        8 => (any::<usize>(), 1..4u8).prop_map(|(which, count)| Action::Publish(which, count)),
        3 => any::<usize>().prop_map(Action::Commit),
        1 => any::<usize>().prop_map(Action::Rollback),
        1 => Just(Action::Litter),
        8 => prop_oneof![1..5usize, Just(1000)].prop_map(|limit| Action::Read { limit }),
        4 => Just(Action::Fence),
        1 => Just(Action::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_commit_is_read_once_and_in_order_and_every_gap_closes(actions in prop::collection::vec(action(), 0..200)) {
        let mut model = Model::default();
        actions.iter().for_each(|action| model.act(action));
        while !model.open.is_empty() {
            model.act(&Action::Commit(0));
        }
        for action in [Action::Read { limit: 100_000 }, Action::Fence, Action::Read { limit: 1 }] {
            model.act(&action);
        }
        prop_assert_eq!(&model.delivered, &model.committed);
        prop_assert!(model.saved.gaps.values().all(Option::is_none));
        prop_assert!(model.cursor.gaps.is_empty() && model.cursor.resting.is_empty());
    }
}
