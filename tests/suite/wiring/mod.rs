//! Handlers and their routes.

mod compile_errors;
mod event;
mod signatures;
