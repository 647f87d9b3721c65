//! Finds the handler for a message.
//!
//! Attributes and closures declare routes, [`Handlers`] gathers them, and a `Router` is the checked table.

#[expect(missing_debug_implementations, reason = "only the macros name its types")]
mod argument;
#[expect(missing_debug_implementations, reason = "only the macros name its types")]
mod declaration;
pub(crate) mod generated;
mod handlers;
mod mistakes;
mod mount;
mod on;
#[expect(missing_debug_implementations, reason = "only the macros name its types")]
mod payload;
mod route;
mod selector;
mod sentence;
mod table;
#[cfg(test)]
mod tests;

pub use handlers::Handlers;
pub use on::On;
pub(crate) use route::{Options, Route};
pub(crate) use selector::{Selector, from_source};
pub(crate) use table::{Fit, Resolution, RouteId, Router};
