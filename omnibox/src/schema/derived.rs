//! What `#[derive(EventSchema)]` expands to.

use std::fmt::Display;

pub use inventory::submit as link_event;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::{DecodeError, EventKey, EventSchema, Lineage, names};

/// What the derive knows of an event beyond its names.
pub struct Derived<E> {
    pub(super) key: Option<&'static str>,
    pub(super) describe: fn(SchemaGenerator) -> Schema,
    pub(super) step: Option<Step<E>>,
}

/// The way to `E` from the version before it.
pub(super) struct Step<E> {
    pub lineage: &'static Lineage,
    pub decode: fn(u32, &[u8]) -> Result<E, DecodeError>,
}

pub const fn derived<E: DerivesJsonSchema>(key: Option<&'static str>) -> Derived<E> {
    Derived { key, describe: E::describe, step: None }
}

impl<E: EventSchema> Derived<E> {
    pub const fn migrates_from<Old: EventSchema + MigratesTo<E>>(self) -> Self {
        let decode = |version, json: &[u8]| {
            let refused =
                |reason| DecodeError::refused(E::EVENT_TYPE, version, (Old::VERSION, E::VERSION), reason);
            Old::decode(version, json)?.migrate().map_err(refused)
        };
        Self { step: Some(Step { lineage: Old::LINEAGE, decode }), ..self }
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` has no JSON Schema, which every event needs",
    label = "has no JSON Schema",
    note = "add `#[derive(schemars::JsonSchema)]` to `{Self}`, with version 1 of schemars"
)]
pub trait DerivesJsonSchema {
    fn describe(generator: SchemaGenerator) -> Schema;
}

#[diagnostic::do_not_recommend]
impl<T: JsonSchema> DerivesJsonSchema for T {
    fn describe(generator: SchemaGenerator) -> Schema {
        generator.into_root_schema_for::<T>()
    }
}

#[diagnostic::on_unimplemented(
    message = "there is no migration from `{Self}` to `{New}`",
    label = "does not convert to `{New}`",
    note = "add `impl From<{Self}> for {New}`, or `TryFrom` with an error that implements `Display`"
)]
pub trait MigratesTo<New> {
    fn migrate(self) -> Result<New, String>;
}

#[diagnostic::do_not_recommend]
impl<Old, New: TryFrom<Old, Error: Display>> MigratesTo<New> for Old {
    fn migrate(self) -> Result<New, String> {
        // The alternate form of an `anyhow::Error` includes its causes.
        New::try_from(self).map_err(|error| format!("{error:#}"))
    }
}

/// Implemented for a version by its successor, so that a fork is a conflict that states the rule.
pub trait OnlyOneVersionMayMigrateFrom {}

/// Has no supertrait, so that a missing serde derive is not reported again for `Publishable`.
pub trait HasTopic {
    const NAME: &'static str;
}

/// An event that is linked into this program.
pub struct LinkedEvent(pub(super) fn() -> &'static Lineage);

impl LinkedEvent {
    pub const fn of<E: EventSchema>() -> Self {
        Self(|| E::LINEAGE)
    }
}

inventory::collect!(LinkedEvent);

pub fn key_by<'e, E, K: EventKey>(function: impl FnOnce(&'e E) -> K, event: &'e E) -> Option<String> {
    function(event).to_key()
}

#[track_caller]
pub const fn assert_event_topic(topic: &str) {
    obey(names::check_topic(topic));
}

#[track_caller]
pub const fn assert_event_type(event_type: &str) {
    obey(names::check_event_type(event_type));
}

#[track_caller]
pub const fn assert_event_version(version: u32) {
    obey(names::check_version(version));
}

#[track_caller]
pub const fn assert_migration<E: EventSchema>() {
    let _ = E::VERSION;
}

#[track_caller]
const fn obey(rule: Result<(), &'static str>) {
    if let Err(rule) = rule {
        panic!("{}", rule);
    }
}
