//! Where a member begins to read the partitions that it has been given.

use crate::{
    Result,
    message::{Continuity, Position},
    store::{QueueId, Store, transact},
    transport::{AssignedTopic, Bookmarks},
};

/// Saves a position for every partition of these topics, before the group has done anything there that a failover
/// could undo.
pub(super) async fn starts(store: &Store, group: QueueId, topics: &[AssignedTopic]) -> Result<Bookmarks> {
    transact!(store, Write, |tx| {
        tx.lock_streams(group).await?;
        let (mut all, mut starts) = (tx.saved_positions(group).await?, Bookmarks::new());
        for AssignedTopic { name: topic, id, committed } in topics {
            let saved = all.remove(topic).unwrap_or_default();
            match saved.continuity(id) {
                Continuity::Same => {}
                Continuity::Recreated => tracing::warn!(
                    topic,
                    "the topic has been deleted and created again, and is read from its start; \
                     what the group had not read of the old one is gone"
                ),
                Continuity::Moved => {
                    tracing::warn!(
                        topic,
                        "the topic has another cluster or name now, so the group goes by the broker's offsets"
                    )
                }
            }
            let positions = Vec::from_iter(
                committed.iter().map(|&(number, committed)| (number, saved.position(id, number, committed))),
            );
            tx.follow_topic(group, topic, &saved, id).await?;
            tx.add_partitions(group, topic, &positions).await?;
            for (&(number, committed), (_, saved)) in committed.iter().zip(positions) {
                // An operator may have moved the broker's back. If it is ahead, the database has lost effects.
                let offset = committed.map_or(saved.offset, |committed| committed.min(saved.offset));
                starts.insert((topic.clone(), number), Position { offset, ..saved });
            }
        }
        starts
    })
}
