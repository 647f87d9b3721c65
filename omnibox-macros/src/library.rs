//! Where generated code finds omnibox.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

/// The path to the omnibox crate, under the name that the calling crate gives it.
///
/// The manifest is read once per compilation: `crate_name` keeps it.
pub(crate) fn path() -> TokenStream {
    match crate_name("omnibox") {
        Ok(FoundCrate::Name(name)) => {
            let name = format_ident!("{name}");
            quote!(::#name)
        }
        // omnibox knows itself by its own name, and a build without Cargo has no manifest to ask.
        Ok(FoundCrate::Itself) | Err(_) => quote!(::omnibox),
    }
}
