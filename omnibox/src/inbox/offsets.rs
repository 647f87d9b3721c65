//! The offset that may be committed while records finish out of order.

use std::collections::BTreeMap;

/// Records are known by the order in which they came, since offsets can fall back when a topic is recreated.
#[derive(Default)]
pub(super) struct Offsets {
    unfinished: BTreeMap<u64, i64>,
    received: u64,
    after_last: Option<i64>,
}

impl Offsets {
    pub(super) fn starting_at(next: Option<i64>) -> Self {
        Self { after_last: next, ..Self::default() }
    }

    /// Returns the record's ticket.
    pub(super) fn receive(&mut self, offset: i64) -> u64 {
        self.received += 1;
        self.unfinished.insert(self.received, offset);
        self.after_last = Some(offset + 1);
        self.received
    }

    /// Returns the record's offset, the first time.
    pub(super) fn finish(&mut self, ticket: u64) -> Option<i64> {
        self.unfinished.remove(&ticket)
    }

    /// The offset that should come next.
    pub(super) fn expected(&self) -> Option<i64> {
        self.after_last
    }

    /// Where reading must resume: at the first unfinished record, or after the last. `None` until one has come.
    pub(super) fn resume_at(&self) -> Option<i64> {
        self.unfinished.values().next().copied().or(self.after_last).filter(|_| self.received > 0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn resumes_at_the_lowest_unfinished_record(steps: Vec<(bool, u8)>) {
            let (mut offsets, mut open, mut last) = (Offsets::default(), Vec::new(), None);
            for (receive, number) in steps {
                if receive || open.is_empty() {
                    let offset = last.map_or(0, |last| last + 1) + i64::from(number % 3);
                    open.push((offsets.receive(offset), offset));
                    last = Some(offset);
                } else {
                    offsets.finish(open.swap_remove(usize::from(number) % open.len()).0);
                }
                let lowest = open.iter().map(|(_, offset)| *offset).min();
                prop_assert_eq!(offsets.resume_at(), lowest.or(last.map(|last| last + 1)));
            }
        }
    }
}
