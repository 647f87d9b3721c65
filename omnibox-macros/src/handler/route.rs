//! The attribute's arguments.

use proc_macro2::{Span, TokenStream};
use syn::{
    Error, Expr, Ident, Lit, Path, Result,
    meta::ParseNestedMeta,
    parse::{ParseStream, Parser},
};

use crate::{
    argument::{self, Argument},
    name::{Name, SOURCE, TOPIC},
};

/// What is `None` is the payload's.
pub(super) struct Route {
    pub set: Option<Path>,
    pub topic: Option<Name>,
    pub takes: Takes,
    pub source: Option<Name>,
    pub policy: Option<Expr>,
}

/// Which of the topic's messages the handler takes.
pub(super) enum Takes {
    Version(Option<Name>, Option<Version>),
    AnyVersion(Name),
    AnyType,
    Tombstones,
}

pub(super) struct Version {
    pub number: u32,
    pub span: Span,
}

/// An argument that may be the word `any`.
enum Choice<T> {
    One(T),
    Any,
}

impl<T> Choice<T> {
    fn one(self) -> Option<T> {
        if let Self::One(one) = self { Some(one) } else { None }
    }
}

#[derive(Default)]
struct Written {
    set: Argument<Path>,
    topic: Argument<Name>,
    event_type: Argument<Choice<Name>>,
    version: Argument<Choice<Version>>,
    tombstones: Argument<()>,
    source: Argument<Name>,
    policy: Argument<Expr>,
}

const KNOWN: &str = "`topic`, `event_type`, `version`, `tombstones`, `source`, `policy` or `set`";
const EVENT_TYPE: (&str, &str) = ("a string, a constant that is one, or the word `any`", r#""order.placed""#);

impl Route {
    pub(super) fn parse(arguments: TokenStream) -> Result<Self> {
        let mut written = Written::default();
        syn::meta::parser(|meta| written.read(&meta)).parse2(arguments)?;

        let missing = |what| Error::new(Span::call_site(), format!("this handler needs {what}"));
        let topic = written.topic.value();
        let takes = match (written.tombstones.place(), written.event_type.place().or(written.version.place()))
        {
            (Some(_), None) => Takes::Tombstones,
            (Some(_), Some(at)) => {
                return Err(Error::new(
                    at,
                    "a tombstone has no event type or version: keep only `topic` and `tombstones`",
                ));
            }
            (None, _) => match (written.event_type.value(), written.version.value()) {
                (Some(Choice::One(Name::Literal(pattern))), Some(Choice::Any))
                    if pattern.value().contains('*') =>
                {
                    return Err(Error::new(
                        pattern.span(),
                        "`*` is no pattern: write `event_type = any`, or name one type",
                    ));
                }
                (Some(Choice::One(event_type)), Some(Choice::Any)) => Takes::AnyVersion(event_type),
                (Some(Choice::Any), Some(Choice::Any)) => Takes::AnyType,
                (None, Some(Choice::Any)) => {
                    return Err(missing(
                        "its names written out, since it takes any version unmigrated: add `topic = \"orders\", event_type = \
                         \"order.placed\"`. Without `version`, it takes its payload's version and those that migrate to it",
                    ));
                }
                (Some(Choice::Any), None) => {
                    return Err(missing("`version = any`, since it takes any event type"));
                }
                (Some(Choice::Any), Some(Choice::One(version))) => {
                    return Err(Error::new(
                        version.span,
                        "a version belongs to one event type: with `event_type = any`, write `version = any`",
                    ));
                }
                (event_type, version) => {
                    Takes::Version(event_type.and_then(Choice::one), version.and_then(Choice::one))
                }
            },
        };
        if topic.is_none() && !matches!(takes, Takes::Version(..)) {
            return Err(missing("a topic: add `topic = \"orders\"`"));
        }
        if let (Takes::Tombstones, Some(at)) = (&takes, written.source.place()) {
            return Err(Error::new(at, "tombstones are not routed by source: remove `source`"));
        }
        Ok(Self {
            set: written.set.value(),
            topic,
            takes,
            source: written.source.value(),
            policy: written.policy.value(),
        })
    }
}

impl Written {
    fn read(&mut self, meta: &ParseNestedMeta<'_>) -> Result<()> {
        match &*argument::name(meta) {
            "set" => self.set.read(meta, ("the name of a set of handlers", "Billing")),
            "source" => self.source.read(meta, SOURCE),
            "policy" => {
                self.policy.read(meta, ("a constant `HandlerPolicy`", "HandlerPolicy::new().release_key()"))
            }
            "topic" => self.topic.read(meta, TOPIC),
            "event_type" => self.event_type.read_with(meta, EVENT_TYPE, or_any(|input| input.parse().ok())),
            "version" => self.version.read_with(
                meta,
                ("a whole number from 1, or the word `any`", "2"),
                or_any(version),
            ),
            "tombstones" => self.tombstones.read_word(meta),
            _ => Err(argument::unknown(meta, KNOWN)),
        }
    }
}

fn or_any<T>(read: fn(ParseStream<'_>) -> Option<T>) -> impl Fn(ParseStream<'_>) -> Option<Choice<T>> {
    move |input| match input.fork().parse::<Ident>() {
        Ok(word) if word == "any" => input.parse::<Ident>().ok().map(|_| Choice::Any),
        _ => read(input).map(Choice::One),
    }
}

fn version(input: ParseStream<'_>) -> Option<Version> {
    let Lit::Int(literal) = input.parse().ok()? else { return None };
    Some(Version { number: literal.base10_parse().ok()?, span: literal.span() })
}
