//! What marks of an earlier time say of arrivals: those of format 1, and those from before a rewind.

use std::{sync::Arc, time::Duration};

use crate::{
    dispatch::{Arrival, Context, Dispatcher},
    retry::Patience,
    store::{HandledBefore, transact},
};

const OLDER_BINARY_POLL: Duration = Duration::from_secs(1);
const MAY_BE_A_COPY: &str = "a record with this id was handled before the upgrade to format 2, when more records counted as \
    copies of each other: retry this one if it is another event, and else discard it";

/// Takes out those that format 1 has handled under another mark, and leaves to an operator those that it may have.
/// `None` if the service stops first.
pub(super) async fn sift_formerly_marked(dispatcher: &Dispatcher, arrivals: &mut Vec<Arrival>) -> Option<()> {
    let Context { store, stop, stats, .. } = &*dispatcher.context;
    let asked = Vec::from_iter((0..arrivals.len()).filter(|&index| arrivals[index].message.former.is_some()));
    if asked.is_empty() {
        return Some(());
    }
    let messages =
        Vec::from_iter(asked.iter().map(|&index| (arrivals[index].stream, &*arrivals[index].message)));
    let look_up =
        || async { transact!(store, Read, |tx| tx.marked_formerly(dispatcher.queue, &messages).await?) };
    let mut found = loop {
        match Patience::until_done("look up marks", stop, look_up).await? {
            Some(found) => break found,
            None => tracing::warn!(
                "records wait until the group's older binaries have stopped, which know copies by other rules"
            ),
        }
        stop.run_until_cancelled(tokio::time::sleep(OLDER_BINARY_POLL)).await?;
    };
    found.sort_unstable();
    for index in found.into_iter().rev().map(|found| asked[found]) {
        if arrivals[index].message.former.is_some_and(|former| former.is_exact) {
            stats.counts().duplicates.add(1);
            arrivals.remove(index).done(false);
        } else {
            Arc::make_mut(&mut arrivals[index].message).refer_to_operator(MAY_BE_A_COPY);
        }
    }
    Some(())
}

/// Learns which were handled before a rewind. `None` if the service stops first.
pub(super) async fn note_rewound(dispatcher: &Dispatcher, arrivals: &mut [Arrival]) -> Option<()> {
    let Context { store, stop, .. } = &*dispatcher.context;
    let messages: Vec<_> = arrivals.iter().map(|each| (each.stream, &*each.message)).collect();
    let look_up =
        || async { transact!(store, Read, |tx| tx.handled_before(dispatcher.queue, &messages).await?) };
    let handled = Patience::until_done("look up marks", stop, look_up).await?;
    for HandledBefore { index, quiet, salted } in handled {
        let message = Arc::make_mut(&mut arrivals[index].message);
        (message.quiet, message.salted) = (quiet, salted);
    }
    Some(())
}
