//! Event types: their names, versions, keys and migrations.

mod decode;
mod decode_error;
pub(crate) mod derived;
#[cfg(feature = "runtime")]
mod encode;
mod event;
mod key;
mod lineage;
pub(crate) mod names;
mod redact;

#[cfg(feature = "runtime")]
pub(crate) use self::{decode::decode_json, encode::encode_json};
pub use self::{
    decode_error::DecodeError,
    event::{EventSchema, Publishable},
    key::EventKey,
    lineage::Lineage,
};
