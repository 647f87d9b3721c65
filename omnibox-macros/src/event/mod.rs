//! `#[derive(EventSchema)]`.

mod attribute;
mod expand;
mod inspection;
mod key;

use proc_macro2::TokenStream;
use syn::{DeriveInput, Error};

use self::{attribute::Attribute, key::Key};

pub(crate) fn derive(input: TokenStream) -> TokenStream {
    match syn::parse2(input) {
        Ok(input) => implement(&input).unwrap_or_else(|error| expand::stand_in(&input, &error)),
        Err(error) => error.into_compile_error(),
    }
}

fn implement(input: &DeriveInput) -> syn::Result<TokenStream> {
    if let Some(parameter) = input.generics.params.first() {
        let message = "an event has one schema and owns its data: replace this parameter with a concrete, \
                       owned type";
        return Err(Error::new_spanned(parameter, message));
    }
    let attribute = Attribute::parse(input)?;
    let key = Key::find(input, attribute.key.as_ref())?;
    Ok(expand::event(input, &attribute, key.as_ref()))
}
