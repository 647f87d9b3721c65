//! What every scenario needs: servers, a clock, repeats and a report.

mod broker;
mod clock;
mod contest;
mod postgres;
mod proxy;
mod report;
mod rows;

pub(crate) use broker::Broker;
pub(crate) use clock::{Counter, Rate, Span, TICK, reach, run_during, time_service, time_task, watch};
pub(crate) use contest::Contest;
pub(crate) use postgres::{Database, Server, Template};
pub(crate) use report::{Column, Target};
pub(crate) use rows::check_each_once;
