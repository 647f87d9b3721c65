//! Handling messages, with one INSERT each.

mod bare;
pub(crate) mod handlers;
pub(crate) mod obix;
pub(crate) mod ours;
mod pgbench;
mod textbook;

use anyhow::Result;
use omnibox::Group;

use self::{
    handlers::{InBatches, InTransaction, OnPool},
    ours::GROUP,
};
use crate::{
    case::Case,
    effects,
    harness::{Contest, Database, Rate, Server, Target::AtLeast, Template},
    options::Options,
    peer,
};

/// How many times the messages a batch handler needs to run as long.
pub(crate) const BATCH_FACTOR: u64 = 8;

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<()> {
    let case = &Case::new(options.workload, options.messages.next_multiple_of(pgbench::CLIENTS));
    // One commit at a time needs fewer messages to run as long.
    let few = &case.but(|case| case.count /= 4);
    let many = &case.but(|case| case.count *= BATCH_FACTOR);

    let tables = &[effects::TABLE, textbook::TABLE, pgbench::TABLE];
    let empty = &server.empty(tables);
    let stored = &server.template(tables, async |db| ours::store(db, case).await);
    let landed = &server.template(tables, async |db| ours::land(db, case).await);
    let obix_few = &server.template(tables, async |db| peer::fill(db, few).await);
    let obix_many = &server.template(tables, async |db| peer::fill(db, many).await);
    let live = |case, handlers| checked(empty, case, async |db, case| ours::live(db, case, handlers).await);
    let drain = |from, group| checked(from, case, async |db, case| ours::drain(db, case, group).await);

    let mut contest = Contest::of_rates("Inbox: one INSERT per message", "messages/s");
    let textbook = contest.enter("textbook inbox", || checked(empty, few, textbook::run));
    let obix = contest.enter("obix", || checked(obix_few, few, obix::one_by_one));
    let pgbench = contest.enter("pgbench", || checked(empty, case, pgbench::run));
    let ours = contest.enter("omnibox", || live(case, InTransaction::handlers()));
    let stored = contest.enter("omnibox, stored messages", || drain(stored, Group::new(GROUP)));
    let landed = contest.enter("omnibox, landed messages", || drain(landed, Group::new(GROUP).land_first()));
    let without = contest.enter("omnibox, no transaction", || live(case, OnPool::handlers()));
    let local = contest.enter("omnibox, local transport", || {
        checked(empty, case, async |db, case| ours::local(db, case, InTransaction::handlers()).await)
    });
    let batches = contest.enter("omnibox, batches", || live(many, InBatches::handlers()));
    let obix_batches = contest.enter("obix, batches", || checked(obix_many, many, obix::in_batches));
    let bare_batches = contest.enter("bare batches", || checked(empty, many, bare::run));

    for (baseline, target) in [(pgbench, 0.8), (textbook, 2.0), (obix, 2.0)] {
        contest.compare(ours, baseline, Some(AtLeast(target)));
    }
    contest.compare(batches, obix_batches, Some(AtLeast(2.0)));
    contest.compare(batches, bare_batches, None);
    contest.compare(bare_batches, obix_batches, None);
    for drained in [stored, landed] {
        contest.compare(drained, ours, Some(AtLeast(0.7)));
    }
    for variant in [without, local, batches] {
        contest.compare(variant, ours, None);
    }
    contest.run(options.repeats, &options.only).await
}

/// Handles messages in a copy of `template`, and fails unless each has its effect once.
async fn checked(
    template: &Template<'_>,
    case: &Case,
    handle: impl AsyncFnOnce(&Database, &Case) -> Result<Rate>,
) -> Result<Rate> {
    template
        .with_copy(async |database| effects::checked(database, case.count, handle(database, case)).await)
        .await
}
