//! `docs/moving.md` names a test for each of its claims.

use std::{collections::HashSet, fs, path::Path};

/// Adds the name of each function under a test attribute.
fn find_tests(path: &Path, names: &mut HashSet<String>) {
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| find_tests(&entry.unwrap().path(), names));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let source = fs::read_to_string(path).unwrap();
        for attribute in ["#[test]", "#[tokio::test", "#[sqlx::test"] {
            let functions = source.split(attribute).skip(1).filter_map(|rest| rest.split_once("fn "));
            names.extend(functions.filter_map(|(_, rest)| Some(rest.split_once('(')?.0.to_owned())));
        }
    }
}

#[test]
fn every_row_names_tests_that_exist() {
    let (root, mut tests) = (Path::new(env!("CARGO_MANIFEST_DIR")), HashSet::new());
    for folder in ["tests", "omnibox/src"] {
        find_tests(&root.join(folder), &mut tests);
    }
    let page = fs::read_to_string(root.join("docs/moving.md")).unwrap();
    let cells = page.lines().filter(|line| line.starts_with("| ")).filter_map(|row| row.rsplit('|').nth(1));
    let named = cells.map(str::trim).filter(|cell| *cell != "Test").flat_map(|cell| cell.split(", "));
    let (found, missing): (Vec<_>, Vec<_>) = named.partition(|name| tests.contains(name.trim_matches('`')));
    assert!(missing.is_empty(), "no such tests: {missing:?}");
    assert!(!found.is_empty(), "the page has no rows");
}
