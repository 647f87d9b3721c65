//! A directory with a lock file, to try changes on.

use std::{fs, path::PathBuf};

use omnibox::{
    EventSchema,
    schema::{SchemaError, Schemas},
};
use tempfile::TempDir;

pub(super) struct Release(pub TempDir);

pub(super) fn only<E: EventSchema>() -> Schemas {
    Schemas::new().with::<E>()
}

impl Release {
    pub(super) fn none() -> Self {
        Self(TempDir::new().unwrap())
    }

    #[track_caller]
    pub(super) fn of(schemas: &Schemas) -> Self {
        let release = Self::none();
        release.accept(schemas);
        release
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub(super) fn lock(&self) -> String {
        fs::read_to_string(self.path("omnibox.lock")).unwrap()
    }

    pub(super) fn write(&self, file: &str, text: &str) {
        let path = self.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// One update must be enough.
    #[track_caller]
    pub(super) fn accept(&self, schemas: &Schemas) {
        schemas.update(&self.0).unwrap();
        schemas.check(&self.0).unwrap();
    }

    /// Both the check and the update must refuse, with `words`, and leave the lock file alone.
    #[track_caller]
    pub(super) fn refuse(&self, schemas: &Schemas, words: &[&str]) {
        let before = fs::read(self.path("omnibox.lock")).ok();
        for error in [schemas.check(&self.0).unwrap_err(), schemas.update(&self.0).unwrap_err()] {
            assert!(matches!(error, SchemaError::Refused(_)), "{error}");
            assert!(words.iter().all(|words| error.to_string().contains(words)), "{words:?} not in: {error}");
        }
        assert_eq!(fs::read(self.path("omnibox.lock")).ok(), before);
    }
}
