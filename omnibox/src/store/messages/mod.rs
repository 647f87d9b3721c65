//! Messages that could not finish at once, and the holds on their lanes.

mod census;
mod claims;
mod clear;
mod fate;
mod heads;
mod history;
mod selection;
mod stored;
mod waiting;

pub use census::Count;
pub(crate) use claims::Claim;
pub(crate) use fate::{Fate, Standing};
pub(crate) use heads::{Head, HeadName, Heads, RUN_BYTES};
pub use history::Setback;
pub use selection::Messages;
pub(crate) use selection::Way;
pub use stored::{MessageState, StoredMessage};
