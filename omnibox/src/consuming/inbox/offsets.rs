//! The offset that may be committed while records finish out of order.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::message::Position;

/// Records are known by the order in which they came, since offsets fall back when a partition is truncated.
#[derive(Default)]
pub(super) struct Offsets {
    /// The position before each, its mark, and its timestamp if it has no id.
    unfinished: BTreeMap<u64, (Position, Uuid, Option<i64>)>,
    /// The latest of those timestamps among the finished.
    pub unnamed_until: Option<i64>,
    received: u64,
    after_last: Option<Position>,
    has_moved: bool,
}

impl Offsets {
    pub(super) fn starting_at(saved: Option<Position>) -> Self {
        Self { after_last: saved, ..Self::default() }
    }

    /// Returns the record's ticket.
    pub(super) fn receive(
        &mut self,
        offset: i64,
        leader_epoch: Option<i32>,
        mark: Uuid,
        unnamed_at: Option<i64>,
    ) -> u64 {
        let before = self.pass(offset);
        self.received += 1;
        self.unfinished.insert(self.received, (before, mark, unnamed_at));
        self.after_last = Some(Position { offset: offset + 1, leader_epoch });
        self.received
    }

    /// Notes that no record is still to come below this offset.
    pub(super) fn pass(&mut self, offset: i64) -> Position {
        self.has_moved = true;
        let leader_epoch = self.after_last.and_then(|last| last.leader_epoch);
        *self.after_last.insert(Position { offset, leader_epoch })
    }

    /// Returns the record's offset, the first time.
    pub(super) fn finish(&mut self, ticket: u64) -> Option<i64> {
        let (before, _, unnamed_at) = self.unfinished.remove(&ticket)?;
        self.unnamed_until = self.unnamed_until.max(unnamed_at);
        Some(before.offset)
    }

    /// The marks of the unfinished records, each with its ticket.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = (Uuid, u64)> {
        self.unfinished.iter().map(|(ticket, (_, mark, _))| (*mark, *ticket))
    }

    /// The offset that should come next.
    pub(super) fn expected(&self) -> Option<i64> {
        self.after_last.map(|last| last.offset)
    }

    /// Where reading must resume: at the first unfinished record, or after the last. `None` until it has moved.
    pub(super) fn resume_at(&self) -> Option<Position> {
        self.unfinished
            .values()
            .next()
            .map(|(before, ..)| *before)
            .or(self.after_last)
            .filter(|_| self.has_moved)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn expects_the_record_after_the_last_and_lists_those_that_are_unfinished() {
        let (mut offsets, ids) = (Offsets::starting_at(Some(Position::at(5))), [1, 2].map(Uuid::from_u128));
        assert_eq!((offsets.expected(), offsets.resume_at()), (Some(5), None));
        let [first, second] = [0, 1].map(|n| offsets.receive(5 + n as i64, None, ids[n], None));
        assert_eq!(offsets.expected(), Some(7));
        offsets.finish(first);
        assert_eq!(Vec::from_iter(offsets.unfinished().map(|(id, _)| id)), [ids[1]]);
        offsets.finish(second);
        assert_eq!(offsets.resume_at(), Some(Position::at(7)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn resumes_at_the_lowest_unfinished_record(steps: Vec<(bool, u8)>) {
            let (mut offsets, mut open, mut end) = (Offsets::default(), Vec::new(), None::<Position>);
            for (receive, number) in steps {
                if receive || open.is_empty() {
                    let offset = end.map_or(0, |end| end.offset) + i64::from(number % 3);
                    let before = Position { offset, leader_epoch: end.and_then(|end| end.leader_epoch) };
                    end = Some(if number % 5 == 0 {
                        offsets.pass(offset);
                        before
                    } else {
                        let leader_epoch = Some(i32::from(number));
                        open.push((offsets.receive(offset, leader_epoch, Uuid::nil(), None), before));
                        Position { offset: offset + 1, leader_epoch }
                    });
                } else {
                    offsets.finish(open.swap_remove(usize::from(number) % open.len()).0);
                }
                let lowest = open.iter().map(|(_, before)| *before).min_by_key(|before| before.offset);
                prop_assert_eq!(offsets.resume_at(), lowest.or(end));
            }
        }
    }
}
