//! What a service uses. It runs in a process of its own, apart from the broker and the test's data.

pub(crate) mod child;
pub(crate) mod idle;
pub(crate) mod memory;
