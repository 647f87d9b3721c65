//! What each group has handled: its marks and its offsets.

mod checkpoints;
mod erasures;
mod import;
mod marks;
mod partitions;
mod rewind;
mod witnesses;

pub(crate) use checkpoints::{Checkpoint, MARK_MARGIN};
pub(crate) use erasures::{Erasures, Whose};
pub(crate) use import::Table;
pub(crate) use marks::{HandledBefore, Seen};
pub use partitions::LostRange;
pub(crate) use partitions::{Handover, Progressed, Reader};
pub(crate) use rewind::Again;
pub(crate) use witnesses::{Basis, Witnesses, witnessed};
