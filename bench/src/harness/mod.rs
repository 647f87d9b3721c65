//! What every scenario needs: servers, a clock, repeats and a report.

mod broker;
mod clock;
mod contest;
mod postgres;
mod report;

pub(crate) use broker::Broker;
pub(crate) use clock::{Counter, Rate, Span, reach, run_during, time_service, time_task};
pub(crate) use contest::Contest;
pub(crate) use postgres::{Database, Server, Template};
pub(crate) use report::Report;
