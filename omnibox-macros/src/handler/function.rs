//! The function under the attribute.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{
    Attribute, Error, FnArg, Ident, Result, ReturnType, Safety, Signature, Type, Visibility,
    parse::{Parse, ParseStream},
};

/// One of each kind. The library has a function for each number up to this.
const MOST_ARGUMENTS: usize = 4;

pub(super) struct Function {
    pub name: Ident,
    pub arguments: Vec<Type>,
    pub output: Type,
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

        if let Some(extra) = signature.inputs.iter().nth(MOST_ARGUMENTS) {
            let advice = "a handler takes at most its event, the transaction, `State<S>` and `Outbox`: put anything else in the state";
            return Err(Error::new_spanned(extra, advice));
        }
        let arguments = signature.inputs.into_iter().map(argument).collect::<Result<Vec<_>>>()?;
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
        for ty in arguments.iter().chain([&*output]) {
            if let Some(word) = find_word(ty.to_token_stream(), "impl") {
                return Err(Error::new(word.span(), GENERIC));
            }
        }
        Ok(Self { name: signature.ident, arguments, output: *output })
    }
}

fn argument(argument: FnArg) -> Result<Type> {
    let FnArg::Typed(argument) = argument else {
        let advice = "a handler cannot take `self`: make it a free function, and take what it needs as `State(app): State<App>`";
        return Err(Error::new_spanned(argument, advice));
    };
    if let Some(condition) = argument.attrs.iter().find(|attribute| attribute.path().is_ident("cfg")) {
        return Err(Error::new_spanned(
            condition,
            "`cfg` cannot gate a handler's argument: gate the whole handler",
        ));
    }
    if let Type::Reference(reference) = &*argument.ty
        && reference.mutability.is_some()
        && let Some(word) = find_word(reference.to_token_stream(), "static")
    {
        return Err(Error::new(
            word.span(),
            "the transaction is only lent to a handler: write `'_` for `'static`",
        ));
    }
    if let Some(advice) = misplaced_reference(&argument.ty) {
        return Err(Error::new_spanned(&argument.ty, advice));
    }
    Ok(*argument.ty)
}

/// Only the transaction is lent to a handler, and only as `&mut`. The compiler would suggest one more `&`.
fn misplaced_reference(ty: &Type) -> Option<&'static str> {
    let name = |ty: &Type| {
        if let Type::Path(ty) = ty {
            ty.path.segments.last().map(|last| last.ident.to_string())
        } else {
            None
        }
    };
    let is_transaction = |ty: &Type| {
        name(ty).is_some_and(|name| name.ends_with("Transaction") || name.ends_with("Connection"))
    };
    let Type::Reference(reference) = ty else { return None };
    Some(match (name(&reference.elem).as_deref(), &*reference.elem) {
        (Some("Event"), _) => "a handler owns its event: remove the `&`, and write `Event<T>`",
        (Some("Vec"), _) | (_, Type::Slice(_)) => "a handler owns its batch: write `Vec<Event<T>>`",
        (Some("State" | "Outbox"), _) => "a handler is given a clone of this: remove the `&`",
        _ if reference.mutability.is_some() => return None,
        (_, lent) if is_transaction(lent) => "a handler writes through its transaction: write `&mut` for `&`",
        _ => {
            "a handler takes no reference but its transaction: write `Event<T>` for its payload, and `State<S>` for anything else"
        }
    })
}

fn find_word(tokens: TokenStream, word: &str) -> Option<Ident> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(ident) if ident == word => Some(ident),
        TokenTree::Group(group) => find_word(group.stream(), word),
        _ => None,
    })
}
