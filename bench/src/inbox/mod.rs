//! Handling messages, with one INSERT each.

mod ours;
mod pgbench;
mod textbook;

use anyhow::Result;

use crate::{
    effects,
    harness::{Contest, Database, Rate, Report, Server, Template},
    options::Options,
    workload::Order,
};

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<Report> {
    let (workload, partitions) = (options.workload, options.workload.partitions);
    let orders = &workload.orders(options.messages.next_multiple_of(pgbench::CLIENTS));
    // One commit at a time needs fewer messages to run as long.
    let few = &orders[..orders.len() / 4];

    let many = &workload.orders(orders.len() as u64 * 12);

    let empty =
        &server.template(&[effects::TABLE, textbook::TABLE, pgbench::TABLE], async |_| Ok(())).await?;
    let stored =
        &server.template(&[effects::TABLE], async |db| ours::store(db, orders, partitions).await).await?;

    let mut contest = Contest::new("Inbox: one INSERT per message", "messages/s");
    let pgbench = contest.enter("pgbench", || {
        checked(empty, orders, async |db, all| pgbench::run(db, all, workload.keys).await)
    });
    let live = contest.enter("omnibox", || {
        checked(empty, orders, async |db, all| {
            ours::live(db, all, partitions, ours::InTransaction::handlers()).await
        })
    });
    let textbook = contest.enter("textbook inbox", || checked(empty, few, textbook::run));
    let without = contest.enter("omnibox, no transaction", || {
        checked(empty, orders, async |db, all| {
            ours::live(db, all, partitions, ours::OnPool::handlers()).await
        })
    });
    let drained = contest.enter("omnibox, stored messages", || {
        checked(stored, orders, async |db, all| ours::drain(db, all, partitions).await)
    });
    let batches = contest.enter("omnibox, batches", || {
        checked(empty, many, async |db, all| {
            ours::live(db, all, partitions, ours::InBatches::handlers()).await
        })
    });
    let local = contest.enter("omnibox, local transport", || checked(empty, orders, ours::local));
    contest.compare(live, pgbench, Some(0.6));
    contest.compare(live, textbook, None);
    contest.compare(without, live, None);
    contest.compare(drained, live, Some(0.7));
    contest.compare(batches, live, None);
    contest.compare(local, live, None);
    contest.run(options.repeats).await
}

async fn checked(
    template: &Template,
    orders: &[Order],
    handle: impl AsyncFnOnce(&Database, &[Order]) -> Result<Rate>,
) -> Result<Rate> {
    let run = async |database: &Database| {
        let rate = handle(database, orders).await?;
        effects::check(database, orders.len() as u64).await?;
        Ok(rate)
    };
    template.with_copy(run).await
}
