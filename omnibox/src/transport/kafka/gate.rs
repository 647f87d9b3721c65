//! Keeps a partition's records back at a barrier, until the group has read what their keys had in other partitions.

use std::collections::VecDeque;

use crate::{
    message::{Barrier, Origin},
    transport::Delivery,
};

#[derive(Default)]
pub(super) struct Gate {
    kept: VecDeque<Delivery>,
    /// Of the first that is kept.
    barrier: Option<Barrier>,
}

impl Gate {
    pub(super) fn is_closed(&self) -> bool {
        self.barrier.is_some()
    }

    /// Gives the delivery back, or keeps it. The first that is kept leaves one that tells the inbox what it waits for.
    pub(super) fn admit(&mut self, mut delivery: Delivery) -> Option<Delivery> {
        if self.is_closed() {
            self.kept.push_back(delivery);
            return None;
        }
        let Delivery { record, origin, assignment, .. } = &delivery;
        let mut barriers = record.iter().flat_map(|record| Barrier::all_of(record, assignment.topic_id));
        self.barrier = barriers
            .find(|barrier| barrier.partition != origin.partition && !assignment.reached.has(*barrier));
        drop(barriers);
        if !self.is_closed() {
            return Some(delivery);
        }
        let (origin, assignment) = (Origin { timestamp: None, ..*origin }, assignment.clone());
        let (log_start, waits_for) = (delivery.log_start.take(), self.barrier);
        self.kept.push_back(delivery);
        Some(Delivery { record: None, origin, leader_epoch: None, assignment, log_start, waits_for })
    }

    /// What may go on now.
    pub(super) fn release(&mut self) -> Vec<Delivery> {
        let is_reached = |barrier: &mut Barrier| {
            self.kept.front().is_some_and(|first| first.assignment.reached.has(*barrier))
        };
        if self.barrier.take_if(is_reached).is_none() {
            return Vec::new();
        }
        std::mem::take(&mut self.kept).into_iter().filter_map(|delivery| self.admit(delivery)).collect()
    }
}
