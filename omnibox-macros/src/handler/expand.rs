//! The registration that stands beside a handler.
//!
//! Each check is a call that carries the span of the token it judges, so that its error lands there. All are
//! in one static: the compiler reports a bound once per span and body, and evaluates no body that has errors.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Type, ext::IdentExt, spanned::Spanned};

use super::{
    function::Function,
    route::{Route, Takes, Version},
};
use crate::{library, name::Name};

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
    let number =
        route_number(route).map_or_else(|| quote!({ __HANDLER.route_number() }), |number| quote!(#number));
    let claim = quote_spanned!(name.span()=> impl #omnibox::__private::OneHandlerPerRouteInEachSet<#number> for __Set {});
    let path = format!("::{}", name.unraw());

    let declare_arguments = arguments.iter().map(|ty| {
        // A call spans from its first token to its last, and so covers the whole type.
        let last = ty.to_token_stream().into_iter().last().map_or(ty.span(), |token| token.span());
        let parentheses = quote_spanned!(last=> (&mut #declaration));
        quote_spanned!(ty.span()=> __Declaration::argument::<#ty> #parentheses;)
    });
    let declare_names = declare_names(route, arguments, &declaration, &omnibox);
    let declare_route = declare_route(route, &declaration);
    let start = format_ident!("start{}", arguments.len());
    let future = quote_spanned!(name.span()=> _);
    // With the name's span on this callee, clippy would take the handler as called, and its `async` as unused.
    let start = quote!(__Declaration::#start::<#(#arguments,)* #output, #future>(#supply, #name));
    let finish = quote_spanned!(name.span()=> __Declaration::finish(#declaration, |#supply| #start));

    quote! {
        #omnibox::__private::move_this_handler_out_of_the_impl!({
            type __Set = #set;
            type __Declaration = #omnibox::__private::Declaration<__Set, #omnibox::__private::#kind>;

            #claim

            static __HANDLER: #omnibox::__private::Declared<__Set> = {
                let mut #declaration = __Declaration::new(::core::concat!(::core::module_path!(), #path));
                #(#declare_arguments)*
                #declare_names
                #declare_route
                #finish
            };

            #omnibox::__private::submit_handler!(__Set { declared: &__HANDLER });
        });
    }
}

fn declare_route(Route { topic, takes, source, policy, .. }: &Route, declaration: &Ident) -> TokenStream {
    let set = |method: &str, value: &dyn ToTokens, at: Span| {
        let method = Ident::new(method, at);
        quote_spanned!(at=> __Declaration::#method(&mut #declaration, #value);)
    };
    let mut calls = TokenStream::from_iter(topic.iter().map(|topic| set("topic", topic, topic.span())));
    if let Takes::Version(Some(event_type), _) | Takes::AnyVersion(event_type) = takes {
        calls.extend(set("event_type", event_type, event_type.span()));
    }
    if let Takes::Version(_, Some(Version { number, span })) = takes {
        calls.extend(set("version", number, *span));
    }
    if let Takes::Tombstones = takes {
        calls.extend(quote!(__Declaration::tombstones(&mut #declaration);));
    }
    calls.extend(source.iter().map(|source| set("source", source, source.span())));
    calls.extend(policy.iter().map(|policy| set("policy", policy, policy.span())));
    calls
}

/// Where any payload will do, one that names its topic and type must still agree with the route.
fn declare_names(
    route: &Route,
    arguments: &[Type],
    declaration: &Ident,
    omnibox: &TokenStream,
) -> Option<TokenStream> {
    matches!(route.takes, Takes::AnyVersion(_) | Takes::AnyType).then(|| {
        quote!({
            #[allow(unused_imports)]
            use #omnibox::__private::Nameless as _;
            #(__Declaration::names(&mut #declaration, <#omnibox::__private::NamesOf<#arguments>>::NAMES);)*
        })
    })
}

/// What `Declared::route_number` gives, where the attribute spells the whole route out. That spares the compiler the work.
fn route_number(Route { topic, takes, source, .. }: &Route) -> Option<u64> {
    let (event_type, version) = match takes {
        Takes::Version(event_type, version) => (event_type.as_ref()?.text()?, version.as_ref()?.number),
        Takes::AnyVersion(event_type) => (event_type.text()?, 0),
        Takes::AnyType => (String::new(), 0),
        Takes::Tombstones => (String::new(), 1),
    };
    let parts =
        [topic.as_ref()?.text()?, event_type, source.as_ref().map_or(Some(String::new()), Name::text)?];
    let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
    Some(bytes.fold(u64::from(version).wrapping_mul(0x9e37_79b9_7f4a_7c15), |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    }))
}
