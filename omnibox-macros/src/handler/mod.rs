//! `#[event_handler]`: read the route and the function, then expand.
//!
//! Only spelling is checked here. Whatever depends on a type or on a name's rules is left to the library.

mod expand;
mod function;
mod route;

use proc_macro2::TokenStream;

use self::{function::Function, route::Route};

/// The item always comes back as it was, so that a mistake here causes no errors where it is used.
pub(crate) fn attribute(arguments: TokenStream, mut item: TokenStream) -> TokenStream {
    let registration = syn::parse2::<Function>(item.clone())
        .and_then(|function| Ok(expand::registration(&Route::parse(arguments)?, &function)));
    item.extend(registration.unwrap_or_else(syn::Error::into_compile_error));
    item
}
