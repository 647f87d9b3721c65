//! Looking after the tables, and who has done what to them.

mod actions;
mod checks;
mod chores;
mod prune;
mod replicas;
mod restores;
mod slowdowns;

pub use actions::Action;
pub(crate) use actions::AuditEntry;
pub(crate) use checks::Flaw;
pub use chores::Retention;
pub(crate) use chores::TABLES_CHORE;
pub(super) use prune::ago;
pub(crate) use replicas::{Process, Salts};
pub(crate) use restores::WENT_BACK;
pub use slowdowns::Slowdown;
