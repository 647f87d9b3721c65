//! The generated code. Each bound is asked for in one place, at the user's token, so it fails once.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{DeriveInput, Error, Ident, TypePath, spanned::Spanned};

use super::{
    attribute::Attribute,
    inspection,
    key::{Key, KeyField},
};
use crate::library;

pub(super) fn event(input: &DeriveInput, attribute: &Attribute, key: Option<&Key>) -> TokenStream {
    let Attribute { topic, event_type, version, migrates_from, starts_anew, .. } = attribute;
    let (name, omnibox) = (&input.ident, library::path());
    let private = quote!(#omnibox::__private);
    let check = |function: TokenStream, literal: &dyn ToTokens| {
        at(literal.span(), quote!(#private::#function(#literal);))
    };

    let check_event_type = check(quote!(assert_event_type), event_type);
    let check_version = check(quote!(assert_event_version), version);
    let check_topic = topic.as_ref().map(|topic| check(quote!(assert_event_topic), topic));
    let (step, check_step) =
        migrates_from.as_ref().map(|previous| migration(name, previous, &omnibox)).unzip();
    let step = option(step);
    let has_topic = topic
        .as_ref()
        .map(|topic| quote!(impl #private::HasTopic for #name { const NAME: &'static str = #topic; }));
    let topic = option(topic.as_ref());
    let key_description = option(key.map(Key::description));
    let (anew, inspected) = (starts_anew.then(|| quote!(.starting_anew())), inspection::of(input, &private));
    let key = key.map(|key| key_method(key, &omnibox));

    quote! {
        #[allow(deprecated)]
        const _: () = {
            #[automatically_derived]
            impl #omnibox::EventSchema for #name {
                const EVENT_TYPE: &'static str = #event_type;
                const VERSION: u32 = #version;
                const TOPIC: ::core::option::Option<&'static str> = #topic;
                const DERIVED: #private::Derived<Self> = #private::derived::<#name>(#key_description, #step) #anew #inspected;
                #key
            }
            #has_topic
            #private::link_event!(#private::LinkedEvent::of::<#name>());
            #check_event_type
            #check_version
            #check_topic
            #check_step
        };
    }
}

/// The step for `Derived`, and the statements that check it.
///
/// Neither names `LINEAGE`, which in a loop of versions is a cycle of constants. Both begin by asking `#old`
/// for a constant, so that if `previous` is no event they fail in the same words, which are printed once.
fn migration(name: &Ident, previous: &TypePath, omnibox: &TokenStream) -> (TokenStream, TokenStream) {
    let private = quote!(#omnibox::__private);
    let old = quote!(<#previous as #omnibox::EventSchema>);
    let step = quote! {{
        let _ = #old::VERSION;
        #private::step::<#previous, Self>()
    }};
    let check = quote! {
        impl #private::OnlyOneVersionMayMigrateFrom for #previous {}
        #private::assert_migration::<#name>(#old::EVENT_TYPE, #old::VERSION);
    };
    (step, at(previous.span(), check))
}

/// Reports `error` from inside an impl, so that code which uses the type adds no errors of its own.
///
/// The compiler prints equal errors once, and evaluates nothing that reads a constant in error.
pub(super) fn stand_in(input: &DeriveInput, error: &Error) -> TokenStream {
    let error = error.to_compile_error();
    if !input.generics.params.is_empty() {
        return error;
    }
    let (omnibox, name) = (library::path(), &input.ident);
    quote! {
        impl #omnibox::EventSchema for #name {
            const EVENT_TYPE: &'static str = #error;
            const VERSION: u32 = #error;
            const TOPIC: ::core::option::Option<&'static str> = #error;
            const DERIVED: #omnibox::__private::Derived<Self> = #error;
        }
        impl #omnibox::__private::HasTopic for #name {
            const NAME: &'static str = #error;
        }
    }
}

fn key_method(key: &Key, omnibox: &TokenStream) -> TokenStream {
    let body = match key {
        Key::Function(function) => at(function.span(), quote!(#omnibox::__private::key_by(#function, self))),
        Key::Fields(fields) => {
            let arms = fields.iter().map(|KeyField { variant, member, ty, .. }| {
                let variant = variant.iter();
                quote!(Self #(::#variant)* { #member: __key, .. } => <#ty as #omnibox::EventKey>::to_key(__key),)
            });
            quote! {
                match self {
                    #(#arms)*
                    #[allow(unreachable_patterns)]
                    _ => ::core::option::Option::None,
                }
            }
        }
    };
    quote!(fn key(&self) -> ::core::option::Option<::std::string::String> { #body })
}

fn option(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

/// Makes an error in `tokens` point at `span`. Groups keep the spans inside them.
fn at(span: Span, tokens: TokenStream) -> TokenStream {
    let moved = tokens.into_iter().map(|mut token| {
        token.set_span(token.span().located_at(span));
        token
    });
    moved.collect()
}
