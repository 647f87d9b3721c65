//! The macros of omnibox. Use them through that crate, which documents them.

mod argument;
mod event;
mod handler;
mod library;
mod name;

use proc_macro::TokenStream;

/// Implements `EventSchema` from an `#[event(..)]` attribute.
#[proc_macro_derive(EventSchema, attributes(event))]
pub fn derive_event_schema(input: TokenStream) -> TokenStream {
    event::derive(input.into()).into()
}

/// Registers an async function as the handler of one route.
#[proc_macro_attribute]
pub fn event_handler(arguments: TokenStream, item: TokenStream) -> TokenStream {
    handler::attribute(arguments.into(), item.into()).into()
}
