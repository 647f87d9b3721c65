//! The command and the examples, run as the child processes that users run.

mod errors;
mod http;
pub(crate) mod ledger;
mod ledger_handlers;
mod migrate;
mod operator;
mod payment_api;
pub(crate) mod process;
mod publisher;
mod quickstart;
mod relay;
mod runbook;
mod saga;
mod shop;
