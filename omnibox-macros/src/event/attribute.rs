//! The `#[event(..)]` attribute on the type. The library judges the names in it.

use quote::ToTokens;
use syn::{DeriveInput, Error, ExprPath, LitInt, Meta, Token, TypePath, meta::ParseNestedMeta, parse::Parse};

use crate::name::Name;

const NAME: &str = "a string, or a constant that is one";
const EXAMPLE: &str = r#"#[event(event_type = "order.placed", version = 1)]"#;

pub(super) struct Attribute {
    pub topic: Option<Name>,
    pub event_type: Name,
    pub version: LitInt,
    pub migrates_from: Option<TypePath>,
    pub starts_anew: bool,
    pub key: Option<ExprPath>,
}

impl Attribute {
    pub(super) fn parse(input: &DeriveInput) -> syn::Result<Self> {
        let attributes: Vec<_> = events(&input.attrs).collect();
        let Some(first) = attributes.first() else {
            let message = format!("name this event and its version: add `{EXAMPLE}` below the derive");
            return Err(Error::new(input.ident.span(), message));
        };

        let (mut topic, mut event_type, mut migrates_from, mut key) = (None, None, None, None);
        let (mut version, mut starts_anew) = (None::<LitInt>, None);
        for attribute in &attributes {
            if !matches!(attribute.meta, Meta::List(_)) {
                return Err(Error::new_spanned(&attribute.meta, format!("write `{EXAMPLE}`")));
            }
            attribute.parse_nested_meta(|meta| match meta.path.to_token_stream().to_string().as_str() {
                "topic" => set(&mut topic, &meta, NAME, r#""orders""#),
                "event_type" => set(&mut event_type, &meta, NAME, r#""order.placed""#),
                "version" => set(&mut version, &meta, "a whole number", "1"),
                "migrates_from" => set(&mut migrates_from, &meta, "a type, without quotes", "OrderPlacedV1"),
                "starts_anew" if meta.input.peek(Token![=]) => {
                    Err(meta.error("`starts_anew` takes no value: write the word alone"))
                }
                "starts_anew" => {
                    starts_anew = Some(meta.path);
                    Ok(())
                }
                "key" => set(
                    &mut key,
                    &meta,
                    "a function (a field is marked with `#[event(key)]`)",
                    "Self::order_id",
                ),
                unknown => Err(meta.error(format!(
                    "unknown argument `{unknown}`: use `topic`, `event_type`, `version`, `migrates_from`, \
                     `starts_anew` or `key`"
                ))),
            })?;
        }

        let missing = |name: &str, example: &str| {
            Error::new_spanned(first.path(), format!("`{name}` is missing: add `{name} = {example}`"))
        };
        let event_type = event_type.ok_or_else(|| missing("event_type", r#""order.placed""#))?;
        let version = version.ok_or_else(|| missing("version", "1"))?;
        // What is no `u32` becomes 0, which the library refuses with its rule for versions.
        let version = LitInt::new(&version.base10_parse::<u32>().unwrap_or(0).to_string(), version.span());

        let is_itself =
            |previous: &&TypePath| previous.path.is_ident(&input.ident) || previous.path.is_ident("Self");
        if let Some(previous) = migrates_from.as_ref().filter(is_itself) {
            let message = "an event cannot migrate from itself: name the type of the version before it";
            return Err(Error::new_spanned(previous, message));
        }
        if let Some(word) = starts_anew.as_ref().filter(|_| migrates_from.is_some()) {
            return Err(Error::new_spanned(
                word,
                "a version that has `migrates_from` does not start anew: keep one of the two",
            ));
        }
        Ok(Self { topic, event_type, version, migrates_from, starts_anew: starts_anew.is_some(), key })
    }
}

/// The `#[event]` attributes among these.
pub(super) fn events(attributes: &[syn::Attribute]) -> impl Iterator<Item = &syn::Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("event"))
}

fn set<T: Parse>(slot: &mut Option<T>, meta: &ParseNestedMeta, kind: &str, example: &str) -> syn::Result<()> {
    let name = meta.path.to_token_stream();
    if slot.is_some() {
        return Err(meta.error(format!("`{name}` is given twice: keep one")));
    }
    let message = || format!("`{name}` takes {kind}: write `{name} = {example}`");
    let input = meta.value().map_err(|_| Error::new_spanned(&name, message()))?;
    let start = input.span();
    let value = input.parse().ok().filter(|_| input.is_empty() || input.peek(Token![,]));
    *slot = Some(value.ok_or_else(|| Error::new(start, message()))?);
    Ok(())
}
