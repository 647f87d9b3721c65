//! Records as they travel and are stored, and what their headers mean.

mod envelope;
mod headers;
mod identity;
mod record;
mod wire;

pub(crate) use envelope::Envelope;
pub use headers::Headers;
pub(crate) use identity::Lane;
pub(crate) use record::Origin;
pub use record::Record;
pub(crate) use wire::{Kind, Message, Registration};
