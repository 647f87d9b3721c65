//! Records as they travel and are stored, and what their headers mean.

mod commit;
mod digest;
mod envelope;
mod formats;
mod headers;
mod hook;
mod identity;
mod layout;
mod position;
mod record;
mod redact;
mod successors;
mod wire;

pub(crate) use commit::{Commit, Note};
pub(crate) use digest::{Lane, digest, mark_of};
pub(crate) use envelope::Envelope;
#[cfg(feature = "kafka")]
pub use formats::Format;
pub use headers::Headers;
pub use hook::Incoming;
pub(crate) use hook::{HOOK_FAULT, Hooks};
pub(crate) use layout::{Barrier, Layout};
pub(crate) use position::{Continuity, Position, Saved, SavedPartition, TopicId};
pub(crate) use record::Origin;
pub use record::Record;
pub(crate) use successors::Successors;
pub(crate) use wire::{Fault, Kind, Message, Registration};
