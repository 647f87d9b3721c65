//! What all the rest is made of: records, how the user's code ends, and when it is tried again.

pub(crate) mod message;
pub(crate) mod outcome;
pub(crate) mod retry;
