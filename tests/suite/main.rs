//! Every integration test, linked once. Run them with `scripts/test`, which provides PostgreSQL.

mod conformance;
mod evolution;
mod kit;
mod kafka;
mod postgres;
mod programs;
mod support;
mod wiring;
