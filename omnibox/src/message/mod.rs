//! Records as they travel and are stored, and what their headers mean.

mod envelope;
mod formats;
mod headers;
mod hook;
mod identity;
mod position;
mod record;
mod redact;
mod wire;

pub(crate) use envelope::Envelope;
#[cfg(feature = "kafka")]
pub use formats::Format;
pub use headers::Headers;
pub(crate) use hook::Hooks;
pub use hook::Incoming;
pub(crate) use identity::{Lane, mark_of};
pub(crate) use position::{Continuity, Position, Saved, TopicId};
pub(crate) use record::Origin;
pub use record::Record;
pub(crate) use wire::{Kind, Message, Registration};
