//! What each group has handled: its marks and its offsets.

mod import;
mod marks;
mod partitions;
mod rewind;

pub(crate) use import::Table;
pub(crate) use marks::{MarkAhead, Seen};
pub use partitions::LostRange;
pub(crate) use partitions::Reader;
pub(crate) use rewind::Again;
