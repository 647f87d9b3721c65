//! From a record of the broker to the call of a handler.

pub(crate) mod handler;
pub(crate) mod inbox;
pub(crate) mod router;
