//! Where a member begins to read the partitions that it has been given.

use crate::{
    Result,
    dispatch::Context,
    message::{Continuity, Note, Position},
    store::{QueueId, witnessed},
    transport::{AssignedTopic, Bookmarks},
};

/// Saves a position for every partition of these topics, before the group has done anything there that a failover
/// could undo. Or else says why there is none that it can go on from.
pub(super) async fn starts(
    context: &Context,
    (group, name): (QueueId, &str),
    topics: &[AssignedTopic],
) -> Result<Result<Bookmarks, String>> {
    witnessed!(context, |tx| 'starts: {
        tx.lock_streams(group).await?;
        let (mut all, mut starts) = (tx.saved_positions(group).await?, Bookmarks::new());
        for AssignedTopic { name: topic, id, committed } in topics {
            let saved = all.remove(topic).unwrap_or_default();
            if committed.iter().any(|&(number, committed)| saved.lacks_translation(id, number, committed)) {
                break 'starts Err(format!(
                    "group {name:?} finds topic {topic:?} on another cluster or under another name, where it has no offsets \
                     that match the database's. It has handled records without ids, and would handle their copies again. \
                     Set the group's offsets there, or, if that is no mirror, run `omnibox rewind` for it"
                ));
            }
            match saved.continuity(id) {
                Continuity::Same => {}
                Continuity::Recreated => tracing::warn!(
                    topic,
                    "the topic has been deleted and created again, and is read from its start"
                ),
                Continuity::Moved => {
                    tracing::warn!(
                        topic,
                        "the topic has another cluster or name now, so the group goes by the broker's offsets"
                    )
                }
            }
            let positions = Vec::from_iter(committed.iter().map(|&(number, committed)| {
                let position = saved.position(id, number, committed);
                (number, position, saved.began_at(id, number, position))
            }));
            tx.follow_topic(group, topic, &saved, id).await?;
            tx.add_partitions(group, topic, &positions).await?;
            for (&(number, committed), (_, position, began_at)) in committed.iter().zip(positions) {
                // An operator may have moved the broker's back. If it is ahead, the database has lost effects.
                let offset =
                    committed.map_or(position.offset, |committed| committed.offset.min(position.offset));
                let note = Note { topic: id.digest(), offset, began_at, retirement: saved.retirement };
                starts.insert((topic.clone(), number), (Position { offset, ..position }, note));
            }
        }
        Ok(starts)
    })
}
