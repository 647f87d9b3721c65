//! The attribute's arguments.

use proc_macro2::{Span, TokenStream};
use syn::{
    Error, Expr, Ident, Lit, Path, Result, Token,
    meta::ParseNestedMeta,
    parse::{ParseStream, Parser},
    spanned::Spanned,
};

use crate::name::Name;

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

/// The arguments as written, each with the place of its name.
#[derive(Default)]
struct Written {
    set: Option<(Span, Path)>,
    topic: Option<(Span, Name)>,
    event_type: Option<(Span, Choice<Name>)>,
    version: Option<(Span, Choice<Version>)>,
    tombstones: Option<(Span, ())>,
    source: Option<(Span, Name)>,
    policy: Option<(Span, Expr)>,
}

const SET: &str = "`set` is the name of a set of handlers, as in `set = Billing`";
const SOURCE: &str = "`source` is a string or a constant, as in `source = \"shop\"`";
const POLICY: &str =
    "`policy` is a constant `HandlerPolicy`, as in `policy = HandlerPolicy::new().release_key()`";
const TOPIC: &str = "`topic` is a string or a constant, as in `topic = \"orders\"`";
const EVENT_TYPE: &str =
    "`event_type` is a string or a constant, as in `event_type = \"order.placed\"`, or the word `any`";
const VERSION: &str = "`version` is a whole number from 1, as in `version = 2`, or the word `any`";

impl Route {
    pub(super) fn parse(arguments: TokenStream) -> Result<Self> {
        let mut written = Written::default();
        syn::meta::parser(|meta| written.read(&meta)).parse2(arguments)?;

        let missing = |what| Error::new(Span::call_site(), format!("this handler needs {what}"));
        let topic = written.topic.map(|(_, topic)| topic);
        let takes = match (written.tombstones, written.event_type, written.version) {
            (Some(_), None, None) => Takes::Tombstones,
            (Some(_), Some((at, _)), _) | (Some(_), _, Some((at, _))) => {
                return Err(Error::new(
                    at,
                    "a tombstone has no event type or version: keep only `topic` and `tombstones`",
                ));
            }
            (None, event_type, version) => match (event_type.map(|it| it.1), version.map(|it| it.1)) {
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
        if let (Takes::Tombstones, Some((at, _))) = (&takes, &written.source) {
            return Err(Error::new(*at, "tombstones are not routed by source: remove `source`"));
        }
        let (source, policy) =
            (written.source.map(|(_, source)| source), written.policy.map(|(_, policy)| policy));
        Ok(Self { set: written.set.map(|(_, set)| set), topic, takes, source, policy })
    }
}

impl Written {
    fn read(&mut self, meta: &ParseNestedMeta<'_>) -> Result<()> {
        match meta.path.get_ident().map(Ident::to_string).as_deref() {
            Some("set") => once(&mut self.set, meta, value(meta, SET, |input| input.parse().ok())?),
            Some("source") => once(&mut self.source, meta, value(meta, SOURCE, text)?),
            Some("policy") => once(&mut self.policy, meta, value(meta, POLICY, |input| input.parse().ok())?),
            Some("topic") => once(&mut self.topic, meta, value(meta, TOPIC, text)?),
            Some("event_type") => once(&mut self.event_type, meta, value(meta, EVENT_TYPE, or_any(text))?),
            Some("version") => once(&mut self.version, meta, value(meta, VERSION, or_any(version))?),
            Some("tombstones") if at_end(meta.input) => once(&mut self.tombstones, meta, ()),
            Some("tombstones") => Err(meta.error("`tombstones` takes no value: write the word alone")),
            _ => Err(meta
                .error("unknown argument: expected `topic`, `event_type`, `version`, `tombstones`, `source`, `policy` or `set`")),
        }
    }
}

fn once<T>(slot: &mut Option<(Span, T)>, meta: &ParseNestedMeta<'_>, value: T) -> Result<()> {
    match slot.replace((meta.path.span(), value)) {
        Some(_) => Err(meta.error("this argument is given twice: remove one")),
        None => Ok(()),
    }
}

/// Reads `= value`. However that fails, the error is `rule`.
fn value<T>(
    meta: &ParseNestedMeta<'_>,
    rule: &str,
    read: impl Fn(ParseStream<'_>) -> Option<T>,
) -> Result<T> {
    let input = meta.value().ok().filter(|input| !at_end(input));
    let input = input.ok_or_else(|| Error::new_spanned(&meta.path, rule))?;
    let at = input.span();
    read(input).filter(|_| at_end(input)).ok_or_else(|| Error::new(at, rule))
}

fn at_end(input: ParseStream<'_>) -> bool {
    input.is_empty() || input.peek(Token![,])
}

fn or_any<T>(read: fn(ParseStream<'_>) -> Option<T>) -> impl Fn(ParseStream<'_>) -> Option<Choice<T>> {
    move |input| match input.fork().parse::<Ident>() {
        Ok(word) if word == "any" => input.parse::<Ident>().ok().map(|_| Choice::Any),
        _ => read(input).map(Choice::One),
    }
}

fn text(input: ParseStream<'_>) -> Option<Name> {
    input.parse().ok()
}

fn version(input: ParseStream<'_>) -> Option<Version> {
    let Lit::Int(literal) = input.parse().ok()? else { return None };
    Some(Version { number: literal.base10_parse().ok()?, span: literal.span() })
}
