//! The registration that stands beside a handler.
//!
//! Each check is a call that carries the span of the token it judges, so that its error lands there. All are
//! in one static: the compiler reports a bound once per span and body, and evaluates no body that has errors.

use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{ext::IdentExt, spanned::Spanned};

use super::{
    function::Function,
    route::{Route, Takes, Version},
};
use crate::library;

pub(super) fn registration(route: &Route, function: &Function) -> TokenStream {
    let omnibox = library::path();
    let Function { name, arguments, output } = function;
    let [declaration, supply] = ["declaration", "supply"].map(|local| Ident::new(local, Span::mixed_site()));

    let set = route
        .set
        .as_ref()
        .map_or_else(|| quote!(add_the_omnibox_handlers_macro_or_use_super_star), ToTokens::to_token_stream);
    let kind = match route.takes {
        Takes::Version(..) => quote!(OneVersion),
        Takes::AnyVersion(_) | Takes::AnyType => quote!(AnyVersion),
        Takes::Tombstones => quote!(Tombstones),
    };
    let claim = claim(route, name.span());
    let claim = quote_spanned!(name.span()=> const #claim: () = (););
    let path = format!("::{}", name.unraw());

    let declare_arguments = arguments.iter().map(|ty| {
        // A call spans from its first token to its last, and so covers the whole type.
        let last = ty.to_token_stream().into_iter().last().map_or(ty.span(), |token| token.span());
        let parentheses = quote_spanned!(last=> (&mut #declaration));
        quote_spanned!(ty.span()=> __Declaration::argument::<#ty> #parentheses;)
    });
    let declare_route = declare_route(route, &declaration);
    let start = format_ident!("start{}", arguments.len());
    let future = quote_spanned!(name.span()=> _);
    // With the name's span on this callee, clippy would take the handler as called, and its `async` as unused.
    let start = quote!(__Declaration::#start::<#(#arguments,)* #output, #future>(#supply, #name));
    let finish = quote_spanned!(name.span()=> __Declaration::finish(#declaration, |#supply| #start));

    quote! {
        const _: () = {
            type __Set = #set;
            type __Declaration = #omnibox::__private::Declaration<__Set, #omnibox::__private::#kind>;

            #[allow(dead_code, non_upper_case_globals)]
            impl __Set {
                #claim
            }

            static __HANDLER: #omnibox::__private::Declared<__Set> = {
                let mut #declaration = __Declaration::new(::core::concat!(::core::module_path!(), #path));
                #(#declare_arguments)*
                #declare_route
                #finish
            };

            #omnibox::__private::submit_handler!(__Set { declared: &__HANDLER });
        };
    }
}

fn declare_route(Route { topic, takes, source, policy, .. }: &Route, declaration: &Ident) -> TokenStream {
    let set = |method: &str, value: &dyn ToTokens, at: Span| {
        let method = Ident::new(method, at);
        quote_spanned!(at=> __Declaration::#method(&mut #declaration, #value);)
    };
    let mut calls = set("topic", topic, topic.span());
    if let Takes::Version(event_type, _) | Takes::AnyVersion(event_type) = takes {
        calls.extend(set("event_type", event_type, event_type.span()));
    }
    if let Takes::Version(_, Version { number, span }) = takes {
        calls.extend(set("version", number, *span));
    }
    if let Takes::Tombstones = takes {
        calls.extend(quote!(__Declaration::tombstones(&mut #declaration);));
    }
    calls.extend(source.iter().map(|source| set("source", source, source.span())));
    calls.extend(policy.iter().map(|policy| set("policy", policy, policy.span())));
    calls
}

/// A name that only this route has: a second handler for it defines the name again.
fn claim(route: &Route, at: Span) -> Ident {
    let (event_type, rest) = match &route.takes {
        Takes::Version(event_type, version) => (Some(event_type.value()), format!("v{}", version.number)),
        Takes::AnyVersion(event_type) => (Some(event_type.value()), "any_version".into()),
        Takes::AnyType => (None, "any_type".into()),
        Takes::Tombstones => (None, "tombstones".into()),
    };
    let source = route.source.as_ref().map(|source| format!("from {}", source.value()));
    let parts =
        Vec::from_iter([Some(route.topic.value()), event_type, Some(rest), source].into_iter().flatten());
    // `a.b` and `a-b` read the same below, so the hash tells them apart.
    let mut hash = DefaultHasher::new();
    parts.hash(&mut hash);
    let readable = parts.join("_").replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    format_ident!("keep_one_handler_for_{readable}_{:08x}", hash.finish() as u32, span = at)
}
