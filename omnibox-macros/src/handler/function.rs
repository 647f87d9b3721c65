//! The function under the attribute.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{
    Attribute, Error, FnArg, Ident, PatType, Result, ReturnType, Safety, Signature, Type, Visibility,
    parse::{Parse, ParseStream},
};

pub(super) struct Function {
    pub name: Ident,
    pub arguments: Vec<PatType>,
    pub output: Box<Type>,
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        input.call(Attribute::parse_outer)?;
        input.parse::<Visibility>()?;
        let at = input.span();
        let signature = input.parse().map_err(|_| not_a_function(at))?;
        // The body is of no concern here: parsing it would cost time, and fail while it is being typed.
        input.parse::<TokenStream>()?;
        Self::check(signature)
    }
}

fn not_a_function(at: Span) -> Error {
    Error::new(
        at,
        "`#[event_handler]` goes on a function: `async fn handle(event: Event<T>) -> HandlerResult`",
    )
}

impl Function {
    fn check(signature: Signature) -> Result<Self> {
        const GENERIC: &str = "a handler cannot be generic, since omnibox calls it: name each type, and write `'_` for a lifetime";

        if let Some(receiver) = signature.receiver() {
            let advice = "a handler cannot take `self`: make it a free function, and take what it needs as `State(app): State<App>`";
            return Err(Error::new_spanned(receiver, advice));
        }
        if signature.asyncness.is_none() {
            return Err(Error::new_spanned(signature.fn_token, "a handler must be async: write `async fn`"));
        }
        if let Safety::Unsafe(word) = signature.safety {
            return Err(Error::new_spanned(
                word,
                "a handler cannot be `unsafe`: use an `unsafe` block inside it",
            ));
        }
        if !signature.generics.params.is_empty() {
            return Err(Error::new_spanned(signature.generics, GENERIC));
        }
        let ReturnType::Type(_, output) = signature.output else {
            let advice = "a handler says whether it succeeded: add `-> omnibox::HandlerResult`";
            return Err(Error::new(signature.ident.span(), advice));
        };
        let typed = signature.inputs.into_iter().filter_map(|argument| match argument {
            FnArg::Typed(argument) => Some(argument),
            FnArg::Receiver(_) => None,
        });
        let arguments = Vec::from_iter(typed);
        for ty in arguments.iter().map(|argument| &argument.ty).chain([&output]) {
            if let Some(word) = find_word(ty.to_token_stream(), "impl") {
                return Err(Error::new(word.span(), GENERIC));
            }
        }
        for argument in &arguments {
            if let Type::Reference(reference) = &*argument.ty
                && reference.mutability.is_some()
                && let Some(word) = find_word(reference.to_token_stream(), "static")
            {
                return Err(Error::new(
                    word.span(),
                    "the transaction is only lent to a handler: write `'_` for `'static`",
                ));
            }
        }
        Ok(Self { name: signature.ident, arguments, output })
    }
}

fn find_word(tokens: TokenStream, word: &str) -> Option<Ident> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(ident) if ident == word => Some(ident),
        TokenTree::Group(group) => find_word(group.stream(), word),
        _ => None,
    })
}
