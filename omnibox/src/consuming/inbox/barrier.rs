//! Waits, for a partition that has met a [`Barrier`], until the group has come that far.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    Transport, dispatch::Dispatcher, message::Barrier, retry::Backoff, store::transact, transport::Assignment,
};

const POLL: Duration = Duration::from_millis(200);
const ASK_BROKER_EVERY: Duration = Duration::from_secs(30);

pub(super) async fn wait(
    dispatcher: Arc<Dispatcher>,
    transport: Transport,
    assignment: Arc<Assignment>,
    barrier: Barrier,
) {
    let (Dispatcher { context, queue, .. }, topic) = (&*dispatcher, &*assignment.topic);
    let Barrier { partition, offset } = barrier;
    tracing::info!(
        topic,
        partition,
        offset,
        "keys have moved to other partitions, and wait until the group has read this far"
    );
    let read = || async { transact!(context.store, Read, |tx| tx.saved_positions(*queue).await?) };
    let wait = async {
        let mut asked = Instant::now();
        loop {
            let _turn = assignment.reached.turn.lock().await;
            if assignment.reached.has(barrier) {
                return Some(());
            }
            let saved = Backoff::until_done("read the group's offsets", &context.stop, read).await?;
            for (number, saved) in saved.get(topic).iter().flat_map(|saved| &saved.partitions) {
                assignment.reached.note(*number, saved.position.offset);
            }
            if asked.elapsed() > ASK_BROKER_EVERY {
                // An unclean election may have cut the partition short of it.
                if let Ok(Some(layout)) = transport.0.layout(topic).await
                    && let Ok(ends) = transport.0.ends(&layout).await
                    && assignment.reached.has(Barrier {
                        partition,
                        offset: ends.get(partition as usize).copied().unwrap_or(0),
                    })
                {
                    assignment.reached.note(partition, offset);
                }
                asked = Instant::now();
            }
            tokio::time::sleep(POLL).await;
        }
    };
    context.stop.run_until_cancelled(assignment.revoked.run_until_cancelled(wait)).await;
}
