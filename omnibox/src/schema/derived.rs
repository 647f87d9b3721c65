//! What `#[derive(EventSchema)]` expands to.

use std::fmt::Display;

pub use inventory::submit as link_event;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::{DecodeError, EventKey, EventSchema, Lineage, inspection::Inspection, names};

/// What the derive knows of an event beyond its names.
pub struct Derived<E> {
    pub(super) key: Option<&'static str>,
    pub(super) describe: fn(SchemaGenerator) -> Schema,
    pub(super) step: Option<Step<E>>,
    pub(super) starts_anew: bool,
    pub(super) inspect: Option<fn(&E, &mut Inspection)>,
}

impl<E> Derived<E> {
    /// No earlier version is meant to migrate to it.
    #[must_use]
    pub const fn starting_anew(self) -> Self {
        Self { starts_anew: true, ..self }
    }

    /// Some of its fields have more to tell than their JSON.
    #[must_use]
    pub const fn inspected_by(self, inspect: fn(&E, &mut Inspection)) -> Self {
        Self { inspect: Some(inspect), ..self }
    }
}

/// The way to `E` from the version before it.
pub struct Step<E> {
    pub(super) lineage: &'static Lineage,
    pub(super) decode: fn(u32, &[u8]) -> Result<E, DecodeError>,
}

/// Asks for the JSON Schema, once.
pub const fn derived<E: DerivesJsonSchema>(key: Option<&'static str>, step: Option<Step<E>>) -> Derived<E> {
    Derived { key, describe: E::describe, step, starts_anew: false, inspect: None }
}

/// Asks for the conversion, once.
pub const fn step<Old: EventSchema + MigratesTo<New>, New: EventSchema>() -> Step<New> {
    Step {
        lineage: Old::LINEAGE,
        decode: |version, json| {
            let refused =
                |reason| DecodeError::refused(New::EVENT_TYPE, version, (Old::VERSION, New::VERSION), reason);
            Old::decode(version, json)?.migrate().map_err(refused)
        },
    }
}

/// `JsonSchema`, with an error that says what to add.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no JSON Schema, which every event needs",
    label = "has no JSON Schema",
    note = "add `#[derive(schemars::JsonSchema)]` to `{Self}`, with version 1 of schemars"
)]
pub trait DerivesJsonSchema {
    /// The root schema.
    fn describe(generator: SchemaGenerator) -> Schema;
}

#[diagnostic::do_not_recommend]
impl<T: JsonSchema> DerivesJsonSchema for T {
    fn describe(generator: SchemaGenerator) -> Schema {
        generator.into_root_schema_for::<T>()
    }
}

/// `From` or `TryFrom`, with an error that says what to add.
#[diagnostic::on_unimplemented(
    message = "there is no migration from `{Self}` to `{New}`",
    label = "does not convert to `{New}`",
    note = "add `impl From<{Self}> for {New}`, or `TryFrom` with an error that implements `Display`"
)]
pub trait MigratesTo<New> {
    /// The error is the text of the refusal.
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
    /// The topic.
    const NAME: &'static str;
}

/// An event that is linked into this program.
pub struct LinkedEvent(pub(super) fn() -> &'static Lineage);

impl LinkedEvent {
    /// Puts off evaluating the lineage, which `cargo check` would pay for.
    pub const fn of<E: EventSchema>() -> Self {
        Self(|| E::LINEAGE)
    }
}

inventory::collect!(LinkedEvent);

/// The key that a `key = function` gives.
pub fn key_by<'e, E, K: EventKey>(function: impl FnOnce(&'e E) -> K, event: &'e E) -> Option<String> {
    function(event).to_key()
}

/// Fails the build on an illegal topic.
#[track_caller]
pub const fn assert_event_topic(topic: &str) {
    obey(names::check_topic(topic));
}

/// Fails the build on an illegal event type.
#[track_caller]
pub const fn assert_event_type(event_type: &str) {
    obey(names::check_event_type(event_type));
}

/// Fails the build on an illegal version.
#[track_caller]
pub const fn assert_event_version(version: u32) {
    obey(names::check_version(version));
}

/// Fails the build on a step that goes backwards or to another event type. A loop has such a step.
#[track_caller]
pub const fn assert_migration<E: EventSchema>(old_event_type: &str, old_version: u32) {
    assert!(
        names::same(old_event_type, E::EVENT_TYPE),
        "a migration stays within one event type: give both versions the same `event_type`"
    );
    assert!(
        old_version < E::VERSION,
        "a migration goes forwards: raise `version` above that of this type, or move `migrates_from` to the \
         newer of the two"
    );
}

#[track_caller]
const fn obey(rule: Result<(), &'static str>) {
    if let Err(rule) = rule {
        panic!("{}", rule);
    }
}
