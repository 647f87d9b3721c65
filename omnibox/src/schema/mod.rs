//! Event types: their names, versions, keys and migrations.

mod catalog;
mod decode;
mod decode_error;
#[expect(missing_debug_implementations, reason = "only the macros name its types")]
pub(crate) mod derived;
mod encode;
mod error;
mod escape;
mod event;
pub(crate) mod header;
#[expect(missing_debug_implementations, reason = "only the macros name its types")]
pub(crate) mod inspection;
mod key;
mod lineage;
mod lock;
pub(crate) mod names;
pub(crate) mod outline;
mod redact;
mod shape;

#[cfg(feature = "runtime")]
pub(crate) use self::decode::decode_json;
pub(crate) use self::encode::encode_json;
#[cfg(all(feature = "runtime", any(test, fuzzing)))]
pub(crate) use self::lock::fuzzing::check_lock_file;
pub use self::{
    catalog::Schemas,
    decode_error::DecodeError,
    error::SchemaError,
    event::{EventSchema, Publishable},
    key::EventKey,
    lineage::Lineage,
};
