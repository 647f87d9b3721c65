//! A topic, an event type or a source, as an attribute gives it.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{
    LitStr, Path, Result,
    parse::{Parse, ParseStream},
};

/// What an argument of this type takes, and the examples of each.
const KIND: &str = "a string, or a constant that is one";
pub(crate) const TOPIC: (&str, &str) = (KIND, r#""orders""#);
pub(crate) const EVENT_TYPE: (&str, &str) = (KIND, r#""order.placed""#);
pub(crate) const SOURCE: (&str, &str) = (KIND, r#""shop""#);

pub(crate) enum Name {
    Literal(LitStr),
    Constant(Path),
}

impl Name {
    pub(crate) fn text(&self) -> Option<String> {
        if let Self::Literal(literal) = self { Some(literal.value()) } else { None }
    }
}

impl Parse for Name {
    /// A word that is not spelt like a constant is taken for a literal that lacks its quotes.
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        if input.peek(LitStr) {
            return input.parse().map(Self::Literal);
        }
        let path: Path = input.parse()?;
        let is_constant =
            path.segments.last().is_some_and(|last| !last.ident.to_string().contains(char::is_lowercase));
        if is_constant || path.segments.len() > 1 { Ok(Self::Constant(path)) } else { Err(input.error("")) }
    }
}

impl ToTokens for Name {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Literal(literal) => literal.to_tokens(tokens),
            Self::Constant(path) => path.to_tokens(tokens),
        }
    }
}
