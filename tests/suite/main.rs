//! Every integration test, linked once. Run them with `scripts/test`, which provides PostgreSQL.

mod apache;
mod conformance;
mod evolution;
mod faults;
mod fixtures;
mod hostile;
mod kafka;
mod kit;
mod layers;
mod moving_page;
mod postgres;
mod programs;
mod support;
mod traces;
mod wiring;
