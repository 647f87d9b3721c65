//! All SQL.

mod database;

pub(crate) use database::AnyTransaction;
pub use database::Database;
