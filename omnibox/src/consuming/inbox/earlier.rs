//! What marks of an earlier time say of arrivals: those of omni-box and of format 1, those from before a rewind, and those of later events.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use uuid::Uuid;

use crate::{
    dispatch::{Arrival, Context, Dispatcher},
    message::Successors,
    retry::Backoff,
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
        match Backoff::until_done("look up marks", stop, look_up).await? {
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

/// Takes out those that omni-box has completed. `None` if the service stops first.
pub(super) async fn sift_imported(dispatcher: &Dispatcher, arrivals: &mut Vec<Arrival>) -> Option<()> {
    let Context { store, stop, stats, .. } = &*dispatcher.context;
    let Some(imported) = arrivals.first().and_then(|first| first.stream.imported()) else { return Some(()) };
    let messages = Vec::from_iter(arrivals.iter().map(|each| &*each.message));
    let look_up = || async { transact!(store, Read, |tx| tx.imported_among(imported, &messages).await?) };
    for index in Backoff::until_done("look up marks", stop, look_up).await?.into_iter().rev() {
        stats.counts().duplicates.add(1);
        arrivals.remove(index as usize).done(false);
    }
    Some(())
}

/// Learns which were handled before a rewind. `None` if the service stops first.
pub(super) async fn note_rewound(dispatcher: &Dispatcher, arrivals: &mut [Arrival]) -> Option<()> {
    let Context { store, stop, .. } = &*dispatcher.context;
    let messages: Vec<_> = arrivals.iter().map(|each| (each.stream, &*each.message)).collect();
    let look_up =
        || async { transact!(store, Read, |tx| tx.handled_before(dispatcher.queue, &messages).await?) };
    let handled = Backoff::until_done("look up marks", stop, look_up).await?;
    for HandledBefore { index, quiet, salted } in handled {
        let message = Arc::make_mut(&mut arrivals[index].message);
        (message.quiet, message.salted) = (quiet, salted);
    }
    Some(())
}

/// Learns which have been sent again after the group has had a later event of their key. `unfinished` gives the tickets of
/// the records of an arrival's partition that may not be marked yet. `None` if the service stops first.
pub(super) async fn note_overtaken(
    dispatcher: &Dispatcher,
    arrivals: &mut [Arrival],
    unfinished: impl Fn(&Arrival) -> HashMap<Uuid, u64>,
) -> Option<()> {
    let (Context { store, stop, .. }, mut tickets) = (&*dispatcher.context, HashMap::new());
    let (mut asked, mut marks) = (Vec::new(), HashSet::new());
    for arrival in arrivals {
        let Some(Successors(later)) = Successors::of(&arrival.message.record) else { continue };
        let partition = (arrival.stream, arrival.message.origin.partition);
        let tickets = tickets.entry(partition).or_insert_with(|| unfinished(arrival));
        if later.iter().any(|id| tickets.get(id).is_some_and(|ticket| *ticket < arrival.ticket)) {
            Arc::make_mut(&mut arrival.message).overtaken = true;
        } else {
            marks.extend(later.iter().map(|id| (arrival.stream, *id)));
            asked.push((arrival, later));
        }
    }
    if !asked.is_empty() {
        let look_up = || async { transact!(store, Read, |tx| tx.marked_among(&marks).await?) };
        let marked = Backoff::until_done("look up marks", stop, look_up).await?;
        for (arrival, later) in asked {
            Arc::make_mut(&mut arrival.message).overtaken = later.iter().any(|id| marked.contains(id));
        }
    }
    Some(())
}
