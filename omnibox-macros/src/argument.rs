//! Reads the arguments of an attribute, for both macros.

use proc_macro2::Span;
use quote::ToTokens as _;
use syn::{
    Error, Result, Token,
    meta::ParseNestedMeta,
    parse::{Parse, ParseStream},
    spanned::Spanned as _,
};

/// An argument's value if it has been given, with the place of its name.
pub(crate) struct Argument<T>(Option<(Span, T)>);

impl<T> Default for Argument<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Argument<T> {
    /// Reads `= value`. However that fails, the error says that it takes this `kind` of value, as in the `example`.
    pub(crate) fn read_with(
        &mut self,
        meta: &ParseNestedMeta<'_>,
        (kind, example): (&str, &str),
        read: impl Fn(ParseStream<'_>) -> Option<T>,
    ) -> Result<()> {
        let rule = || format!("`{0}` takes {kind}: write `{0} = {example}`", name(meta));
        let input = meta.value().ok().filter(|input| !at_end(input));
        let input = input.ok_or_else(|| Error::new_spanned(&meta.path, rule()))?;
        let at = input.span();
        self.set(meta, read(input).filter(|_| at_end(input)).ok_or_else(|| Error::new(at, rule()))?)
    }

    pub(crate) fn read(&mut self, meta: &ParseNestedMeta<'_>, takes: (&str, &str)) -> Result<()>
    where
        T: Parse,
    {
        self.read_with(meta, takes, |input| input.parse().ok())
    }

    fn set(&mut self, meta: &ParseNestedMeta<'_>, value: T) -> Result<()> {
        match self.0.replace((meta.path.span(), value)) {
            Some(_) => {
                Err(Error::new_spanned(&meta.path, format!("`{}` is given twice: keep one", name(meta))))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn place(&self) -> Option<Span> {
        self.0.as_ref().map(|(place, _)| *place)
    }

    pub(crate) fn value(self) -> Option<T> {
        self.0.map(|(_, value)| value)
    }
}

impl Argument<()> {
    /// Reads one that is a word alone.
    pub(crate) fn read_word(&mut self, meta: &ParseNestedMeta<'_>) -> Result<()> {
        if !at_end(meta.input) {
            return Err(meta.error(format!("`{}` takes no value: write the word alone", name(meta))));
        }
        self.set(meta, ())
    }
}

pub(crate) fn name(meta: &ParseNestedMeta<'_>) -> String {
    meta.path.to_token_stream().to_string()
}

pub(crate) fn unknown(meta: &ParseNestedMeta<'_>, known: &str) -> Error {
    meta.error(format!("unknown argument `{}`: use {known}", name(meta)))
}

fn at_end(input: ParseStream<'_>) -> bool {
    input.is_empty() || input.peek(Token![,])
}
