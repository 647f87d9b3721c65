//! What must hold on every store: each file is compiled once for each.
#![allow(clippy::duplicate_mod)]

crate::support::on_each_store! {
    mod atomic;
    mod batches;
    mod capture;
    mod control;
    mod delays;
    mod deploys;
    mod effects;
    mod erasing;
    mod failures;
    mod follow_ups;
    mod formats;
    mod frameworks;
    mod hooks;
    mod idempotency;
    mod identity;
    mod import;
    mod local;
    mod metadata;
    mod moving;
    mod operating;
    mod order;
    mod outages;
    mod policies;
    mod pruning;
    mod publishers;
    mod replays;
    mod rewinding;
    mod setup;
    mod shutdown;
    mod steps;
    mod strays;
    mod transports;
    mod upkeep;
}
