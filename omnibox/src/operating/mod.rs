//! What operators see, set and do.

pub mod admin;
pub(crate) mod export;
pub mod observe;
pub(crate) mod settings;
