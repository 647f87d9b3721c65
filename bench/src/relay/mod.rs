//! Draining a backlog to Kafka.

pub(crate) mod bare;
mod ours;
mod textbook;

use anyhow::Result;
use sqlx::{Connection, Executor};

use crate::{
    harness::{Broker, Contest, Database, Rate, Report, Server, Template},
    options::Options,
    workload::{Order, Workload},
};

/// Unsent events, in omnibox's log or in the textbook's table.
struct Backlog {
    template: Template,
    events: u64,
    partitions: i32,
}

/// A transaction that stays open throughout a run.
#[derive(Clone, Copy)]
enum Open {
    Nothing,
    /// As a report or a dump does, it keeps dead rows from being removed.
    Snapshot,
    /// It could own any missing position, so no gap can be forgotten.
    Writer,
}

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<Report> {
    let Options { workload, events, hot_events, .. } = *options;
    let orders = workload.orders(events);
    let hot_orders = Workload { keys: 1, ..workload }.orders(hot_events);
    let backlog = |template, events| Backlog { template, events, partitions: workload.partitions };

    let log = backlog(ours::log(server, &orders, 0).await?, events);
    let rolled_back = events * 15 / 100;
    let gapped_log = backlog(ours::log(server, &orders, rolled_back).await?, events - rolled_back);
    let hot_log = backlog(ours::log(server, &hot_orders, 0).await?, hot_events);
    let table = backlog(textbook::table(server, &orders).await?, events);

    let mut contest = Contest::new("Relay: draining a backlog", "events/s");
    let bare = contest.enter("bare producer", || bare::run(&orders, workload.partitions));
    let ours = contest.enter("omnibox", || log.drain(ours::drain, Open::Nothing));
    let textbook = contest.enter("textbook relay", || table.drain(textbook::drain, Open::Nothing));
    let snapshot = contest.enter("omnibox, open snapshot", || log.drain(ours::drain, Open::Snapshot));
    let textbook_snapshot =
        contest.enter("textbook relay, open snapshot", || table.drain(textbook::drain, Open::Snapshot));
    let gaps =
        contest.enter("omnibox, open writer, 15% gaps", || gapped_log.drain(ours::drain, Open::Writer));
    let hot = contest.enter("omnibox, one key", || hot_log.drain(ours::drain, Open::Nothing));
    contest.compare(ours, textbook, Some(2.5));
    contest.compare(ours, bare, None);
    contest.compare(snapshot, textbook_snapshot, None);
    for hindered in [snapshot, gaps, hot] {
        contest.compare(hindered, ours, None);
    }
    contest.run(options.repeats).await
}

impl Backlog {
    async fn drain(
        &self,
        relay: impl AsyncFnOnce(&Database, String, u64) -> Result<Rate>,
        open: Open,
    ) -> Result<Rate> {
        let run = async |database: &Database| {
            let broker = Broker::start(self.partitions)?;
            let mut bystander = database.connect().await?;
            let begin = match open {
                Open::Nothing => "",
                Open::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1",
                Open::Writer => "BEGIN; SELECT omnibox.publish('orders', 'order.abandoned', '{}')",
            };
            bystander.execute(begin).await?;
            let rate = relay(database, broker.address(), self.events).await?;
            bystander.close().await?;
            broker.check_received(self.events)?;
            Ok(rate)
        };
        self.template.with_copy(run).await
    }
}

/// Splits a backlog into statements of a few megabytes.
fn batches(orders: &[Order]) -> impl Iterator<Item = &[Order]> {
    orders.chunks((4_usize << 20).div_ceil(orders[0].json().len()))
}
