//! Looking after the tables, and who has done what to them.

mod actions;
mod checks;
mod chores;
mod prune;
mod replicas;
mod restores;

pub use actions::Action;
pub(crate) use actions::Deed;
pub(crate) use checks::Flaw;
pub use chores::Retention;
pub(crate) use chores::TABLES_CHORE;
pub(crate) use replicas::{Process, Salts};
pub(crate) use restores::WENT_BACK;
