//! Every integration test, linked once.

mod evolution;
mod wiring;
