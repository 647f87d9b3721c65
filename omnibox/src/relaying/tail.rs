//! Reading the log from its end, with a cursor that is never saved.

use std::time::Duration;

use tokio::sync::mpsc;

use super::reader::Reader;
use crate::{
    Result,
    store::{LoggedEvent, Progress, Store, transact},
};

/// How far below the newest event an open transaction's may be, and still be seen.
const LOOK_BACK: i64 = 100_000;
const POLL: Duration = Duration::from_millis(50);

/// Finds the log's end, and gives the work that follows it from there.
pub(crate) async fn tail(
    store: Store,
    pages: mpsc::Sender<Vec<LoggedEvent>>,
) -> Result<impl Future<Output = Result<()>>> {
    let mut reader = Reader::new(store.clone(), end_of(&store).await?);
    Ok(async move {
        loop {
            let mut events = Vec::new();
            match reader.read(|position, event| events.push(LoggedEvent::new(position, event))).await? {
                // The log has gone back in time, or its newest event has been erased.
                None => reader = Reader::new(store.clone(), end_of(&store).await?),
                Some(_) if !events.is_empty() => _ = pages.send(events).await,
                Some(_) => tokio::time::sleep(POLL).await,
            }
        }
    })
}

async fn end_of(store: &Store) -> Result<Progress> {
    transact!(store, Read, |tx| {
        let newest = tx.log_head(0).await?.newest;
        let (mut gaps, mut next) = (Progress::default().gaps, (newest - LOOK_BACK).max(1));
        for position in tx.positions_from(next).await? {
            if position > next {
                gaps.insert(next, Some(position - 1));
            }
            next = position + 1;
        }
        Progress { passed: tx.log_head(newest).await?.anchor.map(|id| (newest, id)), gaps }
    })
}
