//! Deleting the marks of records that cannot come again.

use std::time::Duration;

use crate::{
    Result, Transport,
    store::{QueueId, Store, transact},
};

/// How much older than its source's oldest record a mark must be to go. A relay may send an event again.
pub(crate) const MARK_MARGIN: Duration = Duration::from_hours(7 * 24);

/// Where the transport cannot tell how far back it reaches, marks go at `age`, if there is one.
pub(crate) async fn prune_marks(
    store: &Store,
    (group, name): (QueueId, &str),
    transport: &Transport,
    age: Option<Duration>,
) -> Result<usize> {
    let before =
        |time: i64, age: Duration| time.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
    let (mut pruned, mut imported, mut earliest, mut asked) = (0, None, Some(i64::MAX), Ok(()));
    for (topic, stream) in transact!(store, Read, |tx| tx.streams(group).await?)? {
        let oldest = if transport.is_local() {
            transact!(store, Read, |tx| tx.oldest_event().await?)?
        } else {
            // One topic that cannot be read must not keep the others' marks.
            transport.0.oldest_record(name, &topic).await.unwrap_or_else(|error| {
                asked = Err(error);
                Some(i64::MIN)
            })
        };
        let by_age = age.map(|age| before(chrono::Utc::now().timestamp_millis(), age));
        let limit = oldest.map(|oldest| before(oldest, MARK_MARGIN)).or(by_age);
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
