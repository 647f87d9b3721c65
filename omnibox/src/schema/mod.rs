//! Event types: their names, versions, keys and migrations.

mod catalog;
mod decode;
mod decode_error;
pub(crate) mod derived;
#[cfg(feature = "runtime")]
mod encode;
mod error;
mod escape;
mod event;
mod key;
mod lineage;
mod lock;
pub(crate) mod names;
mod redact;
mod shape;

pub use self::{
    catalog::Schemas,
    decode_error::DecodeError,
    error::SchemaError,
    event::{EventSchema, Publishable},
    key::EventKey,
    lineage::Lineage,
};
#[cfg(feature = "runtime")]
pub(crate) use self::{decode::decode_json, encode::encode_json};
