//! A set of events, to check against a lock file or to export.

use std::{collections::BTreeMap, env, fmt, fs, path::Path};

use schemars::SchemaGenerator;

use super::{EventSchema, Lineage, SchemaError, derived::LinkedEvent, error::UPDATE_VARIABLE, escape, lock};

/// A set of events, each with all of its versions. It guards them against unsafe changes, and exports them.
///
/// ```no_run
/// #[test]
/// fn released_events_stay_readable() {
///     omnibox::schema::Schemas::linked().assert_locked("schemas");
/// }
/// # fn main() {}
/// ```
///
/// The directory holds `omnibox.lock`, which records what each version reads and writes, and `samples/`,
/// with frozen payloads of each version. Commit both.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Schemas {
    /// By version, then by the name of the Rust type.
    versions: BTreeMap<EventId, BTreeMap<&'static str, &'static Lineage>>,
}

/// One version of one event type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EventId {
    pub event_type: String,
    pub version: u32,
}

impl Schemas {
    /// A set with no events yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every event that is linked into this program, so that none can be forgotten.
    ///
    /// That includes the events of dependencies. A crate that the program never names is not linked, so a file
    /// under `tests/` may need `use my_crate as _;`.
    pub fn linked() -> Self {
        inventory::iter::<LinkedEvent>().map(|linked| linked.0()).fold(Self::new(), Self::with_lineage)
    }

    /// Adds `E` and the versions that migrate to it.
    pub fn with<E: EventSchema>(self) -> Self {
        self.with_lineage(E::LINEAGE)
    }

    fn with_lineage(mut self, lineage: &'static Lineage) -> Self {
        for version in lineage.versions() {
            let id = EventId { event_type: version.event_type.into(), version: version.version };
            self.versions.entry(id).or_default().insert((version.type_name)(), version);
        }
        self
    }

    /// Keeps only the event types whose name passes `keep`.
    pub fn filter(mut self, mut keep: impl FnMut(&str) -> bool) -> Self {
        self.versions.retain(|id, _| keep(&id.event_type));
        self
    }

    /// For a test: runs [`check`](Self::check), or [`update`](Self::update) if the environment has
    /// `OMNIBOX_UPDATE_SCHEMAS=1`. Cargo runs tests in their package's directory.
    ///
    /// # Panics
    ///
    /// With the error, if there is one.
    #[track_caller]
    pub fn assert_locked(&self, directory: impl AsRef<Path>) {
        let update = env::var_os(UPDATE_VARIABLE).is_some_and(|value| value == "1");
        if let Err(error) = if update { self.update(directory) } else { self.check(directory) } {
            panic!("{error}");
        }
    }

    /// Compares the events with the lock file, and decodes each sample into every later version. Writes
    /// nothing.
    ///
    /// # Errors
    ///
    /// [`Refused`](SchemaError::Refused) if a locked version is gone, has another topic or key, or has changed
    /// so that old and new code may not each read the other's output as it was meant; if a version does not read back
    /// what it writes, or does not lead to the newest; or if a sample fails.
    /// [`Outdated`](SchemaError::Outdated) for any other change.
    pub fn check(&self, directory: impl AsRef<Path>) -> Result<(), SchemaError> {
        lock::review(self, directory.as_ref(), false)
    }

    /// Records new versions and compatible changes, and makes up samples for all that is new.
    ///
    /// # Errors
    ///
    /// Whatever [`check`](Self::check) refuses, and then the lock file stays as it was.
    pub fn update(&self, directory: impl AsRef<Path>) -> Result<(), SchemaError> {
        lock::review(self, directory.as_ref(), true)
    }

    /// Writes the JSON Schema (draft 2020-12) of what each version accepts, to files with names such as
    /// `order.placed.v2.schema.json`.
    ///
    /// # Errors
    ///
    /// If the set is empty, two types disagree about one version, or a file cannot be written.
    pub fn export(&self, directory: impl AsRef<Path>) -> Result<(), SchemaError> {
        let directory = directory.as_ref();
        let schemas = self.describe(|_, lineage| Ok(lineage.json_schema(SchemaGenerator::default())))?;
        fs::create_dir_all(directory).map_err(SchemaError::at(directory))?;
        schemas.into_iter().try_for_each(|(id, schema)| {
            let path = directory.join(format!("{}.schema.json", id.file_name()));
            fs::write(&path, format!("{:#}\n", schema.as_value())).map_err(SchemaError::at(&path))
        })
    }

    /// Describes each version. Where several Rust types claim one, their descriptions must be equal.
    pub(super) fn describe<T: PartialEq>(
        &self,
        describe: impl Fn(&EventId, &Lineage) -> Result<T, SchemaError>,
    ) -> Result<BTreeMap<EventId, T>, SchemaError> {
        let mut descriptions = BTreeMap::new();
        for (id, claims) in &self.versions {
            let mut claims = claims.iter();
            let Some((&first, lineage)) = claims.next() else { continue };
            let description = describe(id, lineage)?;
            for (&other, lineage) in claims {
                if describe(id, lineage)? != description {
                    return Err(SchemaError::Ambiguous { event: id.to_string(), types: [first, other] });
                }
            }
            descriptions.insert(id.clone(), description);
        }
        if descriptions.is_empty() { Err(SchemaError::NoEvents) } else { Ok(descriptions) }
    }

    /// A sentence on each version whose messages no handler of the newest would get.
    pub(super) fn stranded(&self) -> impl Iterator<Item = String> {
        self.versions.keys().filter_map(|id| {
            let later = self.versions.range(id..).take_while(|(other, _)| other.event_type == id.event_type);
            let starts_anew = |claims: &BTreeMap<_, &Lineage>| claims.values().any(|lineage| lineage.starts_anew);
            let (last, claims) = later.take_while(|(other, claims)| *other == id || !starts_anew(claims)).last()?;
            claims.values().any(|lineage| !lineage.contains(id.version)).then(|| {
                format!(
                    "{id} does not migrate to v{}, so its messages would wait for ever. Give each version `migrates_from` the one \
                     before it, or write `starts_anew` in the `#[event(..)]` of the one that is not meant to follow from it.",
                    last.version
                )
            })
        })
    }

    /// The types that decode `id`: its own first, then each that it migrates to.
    pub(super) fn readers(&self, id: &EventId) -> impl Iterator<Item = &'static Lineage> {
        let later = self.versions.range(id..).take_while(|(other, _)| other.event_type == id.event_type);
        later.flat_map(|(_, claims)| claims.values().copied()).filter(|lineage| lineage.contains(id.version))
    }
}

impl EventId {
    pub(super) fn file_name(&self) -> String {
        format!("{}.v{}", escape::word(&self.event_type), self.version)
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} v{}", escape::word(&self.event_type), self.version)
    }
}
