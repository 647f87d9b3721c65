//! Describes a service to other teams and their tools.

mod asyncapi;
mod message;
mod section;

pub use asyncapi::AsyncApi;
