//! `#[derive(EventSchema)]`.

use proc_macro2::TokenStream;

pub(crate) fn derive(_input: TokenStream) -> TokenStream {
    TokenStream::new()
}
