//! Records as they travel and are stored, and what their headers mean.

mod headers;
mod identity;
mod record;
mod wire;

pub use headers::Headers;
pub(crate) use identity::Lane;
pub(crate) use record::{Origin, Record};
pub(crate) use wire::{Envelope, Kind, Message, Registration, is_reserved_header};
