//! Tests a service's handlers and what it publishes, on the real router and dispatcher and with no broker.
//!
//! Start with [`Kit`]. `docs/testing.md` is its manual.

mod deliverable;
mod delivery;
mod kit;
mod member;
mod published;
mod transports;
mod watch;

pub use deliverable::Deliverable;
pub use delivery::{Delivery, DeliveryStatus};
pub use kit::Kit;
pub use transports::check_transport;

/// A new, empty SQLite database in memory. It lasts as long as the pool.
///
/// # Panics
/// If SQLite cannot open it.
#[cfg(feature = "sqlite")]
pub async fn memory() -> sqlx::SqlitePool {
    // The database goes with its last connection, so none may be retired.
    let options = sqlx::sqlite::SqlitePoolOptions::new().idle_timeout(None).max_lifetime(None);
    or_fail(options.connect("sqlite::memory:").await.map_err(Into::into))
}

/// What the kit cannot do fails the test.
fn or_fail<T>(result: crate::Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("the test kit cannot go on: {}", crate::outcome::describe(&error)))
}
