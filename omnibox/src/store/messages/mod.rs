//! Messages that could not finish at once, and the holds on their lanes.

mod claims;
mod clear;
mod counts;
mod heads;
mod history;
mod outcome;
mod selection;
mod stored;
mod waiting;

pub(crate) use claims::{Claim, Onward, Settlement};
pub use counts::Count;
pub(crate) use heads::{Head, HeadName, Heads, Prefetch};
pub use history::Setback;
pub(crate) use outcome::{StoredOutcome, StoredState};
pub use selection::Messages;
pub(crate) use selection::Way;
pub use stored::{MessageState, StoredMessage};
