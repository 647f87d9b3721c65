//! The `#[event(..)]` attribute on the type. The library judges the names in it.

use syn::{DeriveInput, Error, ExprPath, LitInt, Meta, TypePath};

use crate::{
    argument::{self, Argument},
    name::{EVENT_TYPE, Name, TOPIC},
};

const KNOWN: &str = "`topic`, `event_type`, `version`, `migrates_from`, `starts_anew` or `key`";
const EXAMPLE: &str = r#"#[event(event_type = "order.placed", version = 1)]"#;

type Arguments =
    (Argument<Name>, Argument<Name>, Argument<LitInt>, Argument<TypePath>, Argument<()>, Argument<ExprPath>);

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

        let (mut topic, mut event_type, mut version, mut migrates_from, mut starts_anew, mut key): Arguments =
            Default::default();
        for attribute in &attributes {
            if !matches!(attribute.meta, Meta::List(_)) {
                return Err(Error::new_spanned(&attribute.meta, format!("write `{EXAMPLE}`")));
            }
            attribute.parse_nested_meta(|meta| match &*argument::name(&meta) {
                "topic" => topic.read(&meta, TOPIC),
                "event_type" => event_type.read(&meta, EVENT_TYPE),
                "version" => version.read(&meta, ("a whole number", "1")),
                "migrates_from" => migrates_from.read(&meta, ("a type, without quotes", "OrderPlacedV1")),
                "starts_anew" => starts_anew.read_word(&meta),
                "key" => {
                    key.read(&meta, ("a function (a field is marked with `#[event(key)]`)", "Self::order_id"))
                }
                _ => Err(argument::unknown(&meta, KNOWN)),
            })?;
        }

        let (topic, migrates_from, starts_anew, key) =
            (topic.value(), migrates_from.value(), starts_anew.place(), key.value());
        let missing = |name: &str, example: &str| {
            Error::new_spanned(first.path(), format!("`{name}` is missing: add `{name} = {example}`"))
        };
        let event_type = event_type.value().ok_or_else(|| missing("event_type", r#""order.placed""#))?;
        let version = version.value().ok_or_else(|| missing("version", "1"))?;
        // What is no `u32` becomes 0, which the library refuses with its rule for versions.
        let version = LitInt::new(&version.base10_parse::<u32>().unwrap_or(0).to_string(), version.span());

        let is_itself =
            |previous: &&TypePath| previous.path.is_ident(&input.ident) || previous.path.is_ident("Self");
        if let Some(previous) = migrates_from.as_ref().filter(is_itself) {
            let message = "an event cannot migrate from itself: name the type of the version before it";
            return Err(Error::new_spanned(previous, message));
        }
        if let Some(word) = starts_anew.filter(|_| migrates_from.is_some()) {
            return Err(Error::new(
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
