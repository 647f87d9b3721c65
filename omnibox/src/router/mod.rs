//! Finds the handler for a message.

pub(crate) mod generated;
