//! Deleting the marks of records that cannot come again.

use std::time::Duration;

use crate::{
    Result, Transport,
    message::Continuity,
    store::{Checkpoint, MARK_MARGIN, QueueId, Store, StreamId, transact},
    transport::TopicOffsets,
};

/// Where the transport cannot tell how far back it reaches, marks go at `age`, if there is one. All times are the
/// database's: a record's own says nothing of how long its topic keeps it.
pub(crate) async fn prune_marks(
    store: &Store,
    (group, name): (QueueId, &str),
    transport: &Transport,
    age: Option<Duration>,
) -> Result<usize> {
    let before =
        |time: i64, age: Duration| time.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
    let (streams, mut saved, now, oldest_event) = transact!(store, Read, |tx| {
        let now = tx.now().await?.timestamp_millis();
        (tx.streams(group).await?, tx.saved_positions(group).await?, now, tx.oldest_event().await?)
    })?;
    let (mut pruned, mut imported, mut earliest, mut asked) = (0, None, Some(i64::MAX), Ok(()));
    for (topic, stream) in streams {
        let reading = saved.remove(&topic).unwrap_or_default();
        let dropped = match transport.0.offsets(name, &topic, None).await {
            _ if transport.is_local() => oldest_event,
            Ok(Some(found)) if found.partitions.is_empty() => None,
            // What another topic has dropped says nothing of the one that the group reads.
            Ok(Some(found)) if reading.continuity(&found.id) != Continuity::Same => Some(i64::MIN),
            Ok(Some(found)) => Some(dropped_until(store, stream, now, &found).await?.unwrap_or(i64::MIN)),
            Ok(None) => None,
            // One topic that cannot be read must not keep the others' marks.
            Err(error) => {
                asked = Err(error);
                Some(i64::MIN)
            }
        };
        let limit = dropped.map(|dropped| before(dropped, MARK_MARGIN)).or(age.map(|age| before(now, age)));
        if let Some(limit) = limit.filter(|limit| *limit > 0) {
            pruned += store.prune_marks(stream, limit).await?;
        }
        (imported, earliest) = (stream.imported(), earliest.min(limit));
    }
    // An imported mark may be of any topic.
    if let Some((imported, limit)) = imported.zip(earliest) {
        pruned += store.prune_marks(imported, limit).await?;
    }
    asked.map(|()| pruned)
}

/// The latest time that the broker is known to have no record from before. It was asked after `now`.
async fn dropped_until(
    store: &Store,
    stream: StreamId,
    now: i64,
    found: &TopicOffsets,
) -> Result<Option<i64>> {
    let present =
        Checkpoint { topic: found.id.clone(), ends: found.partitions.iter().map(|each| each.high).collect() };
    let expired = |then: &Checkpoint| {
        then.topic.continuity(&found.id) == Continuity::Same
            && then.ends.iter().zip(&found.partitions).all(|(end, partition)| partition.low >= *end)
    };
    let lows = Vec::from_iter(found.partitions.iter().map(|each| (each.number, each.low)));
    transact!(store, Write, |tx| {
        tx.prune_erasures(stream, &lows).await?;
        tx.advance_checkpoints(stream, (now, &present), expired).await?
    })
}
