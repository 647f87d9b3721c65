//! The files that hold frozen payloads, in one directory for each version.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use crate::schema::{SchemaError, catalog::EventId};

pub(super) struct Samples(pub PathBuf);

impl Samples {
    pub(super) fn path(&self, id: &EventId, name: &str) -> PathBuf {
        self.0.join(id.file_name()).join(name)
    }

    /// By name.
    pub(super) fn read(&self, id: &EventId) -> Result<BTreeMap<String, Vec<u8>>, SchemaError> {
        let read = |name: String| {
            let path = self.path(id, &name);
            let json = fs::read(&path).map_err(SchemaError::at(&path))?;
            Ok((name, json.trim_prefix("\u{feff}".as_bytes()).into()))
        };
        names_in(&self.0.join(id.file_name()))?.into_iter().filter(|name| is_json(name)).map(read).collect()
    }

    pub(super) fn write(&self, id: &EventId, name: &str, json: &[u8]) -> Result<(), SchemaError> {
        let path = self.path(id, name);
        fs::create_dir_all(self.0.join(id.file_name()))
            .and_then(|()| fs::write(&path, json))
            .map_err(SchemaError::at(&path))
    }

    /// Samples that are filed under none of the `known` versions, and so would never be decoded.
    pub(super) fn strays<'a>(
        &self,
        known: impl Iterator<Item = &'a EventId>,
    ) -> Result<Vec<String>, SchemaError> {
        let known: BTreeSet<_> = known.map(EventId::file_name).collect();
        let mut problems = Vec::new();
        for name in names_in(&self.0)?.difference(&known) {
            let path = self.0.join(name);
            // Git leaves a directory behind when it still holds an ignored file.
            if is_json(name) || path.is_dir() && names_in(&path)?.iter().any(|name| is_json(name)) {
                problems.push(format!(
                    "{} belongs to no known version. Samples go in a directory with a name such as \
                     `order.placed.v1`.",
                    path.display()
                ));
            }
        }
        Ok(problems)
    }
}

/// Hidden files are an editor's or an operating system's.
pub(super) fn is_json(name: &str) -> bool {
    !name.starts_with('.') && Path::new(name).extension().is_some_and(|end| end.eq_ignore_ascii_case("json"))
}

fn names_in(directory: &Path) -> Result<BTreeSet<String>, SchemaError> {
    let names = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        entries => entries.and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        }),
    };
    names.map_err(SchemaError::at(directory))
}
