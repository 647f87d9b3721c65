//! The folders of `omnibox/src` depend one way. `ARCHITECTURE.md` draws them.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

/// Each may use only those before it.
const LAYERS: &str = "
    error schema outcome message draft store retry observe
    outbox transport pipeline handler router dispatch relaying inbox
    admin service settings export testing fuzzing";

/// Folders that only group others.
const GROUPS: [&str; 4] = ["base", "publishing", "consuming", "operating"];

/// Names at the root that no `use` in `lib.rs` accounts for.
const MACROS: [(&str, &str); 3] =
    [("handlers", "router"), ("__mount_handlers", "router"), ("__private", "router")];

fn rank(folder: &str) -> Option<usize> {
    LAYERS.split_whitespace().position(|layer| layer == folder)
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then_some(path)),
    }
}

/// Without comments, whose links may point anywhere, and without visibilities.
fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap().replace("pub(in crate::", "");
    Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n")
}

/// The first and the last name of each path in the path or the tree of paths that `text` begins with.
fn paths(text: &str) -> Vec<(&str, &str)> {
    fn walk<'a>(text: &'a str, first: Option<&'a str>, found: &mut Vec<(&'a str, &'a str)>) -> &'a str {
        if let Some(mut rest) = text.strip_prefix('{') {
            while !rest.trim_start().starts_with('}') {
                rest = walk(rest.trim_start(), first, found);
                // Past any `as _`.
                rest = rest[rest.find([',', '}']).unwrap()..].trim_start_matches(',');
            }
            return &rest.trim_start()[1..];
        }
        let rest = text.trim_start_matches(|letter: char| letter.is_alphanumeric() || "_*".contains(letter));
        let name = &text[..text.len() - rest.len()];
        match rest.strip_prefix("::") {
            Some(rest) => walk(rest, first.or(Some(name)), found),
            None => {
                found.push((first.unwrap_or(name), name));
                rest
            }
        }
    }
    let mut found = Vec::new();
    walk(text, None, &mut found);
    found
}

#[test]
fn no_folder_uses_a_later_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("omnibox/src");
    let lib = code(&root.join("lib.rs"));
    let exports =
        lib.split("\npub use ").skip(1).flat_map(paths).filter(|(first, _)| !GROUPS.contains(first));
    let mut homes: HashMap<_, _> = exports.map(|(folder, name)| (name, folder)).collect();
    // The derive and the trait share a name.
    homes.extend(MACROS.into_iter().chain([("EventSchema", "schema")]));

    let mut upward = Vec::new();
    for file in sources(root.clone()).into_iter().filter(|file| *file != root.join("lib.rs")) {
        let (code, file) = (code(&file), file.strip_prefix(&root).unwrap());
        let mut names = file.iter().map(|name| name.to_str().unwrap().trim_end_matches(".rs"));
        let Some(folder) = names.find(|name| !GROUPS.contains(name)).filter(|name| *name != "mod") else {
            continue;
        };
        let own = rank(folder).unwrap_or_else(|| panic!("give `{folder}` a place in LAYERS"));
        // From this file, so many `super`s lead to the root, as `crate` does.
        let to_root = "super::".repeat(file.iter().count() - usize::from(file.ends_with("mod.rs")));
        let outside_tests = code.split("mod tests {").next().unwrap();
        let from_root = code.split("crate::").skip(1).chain(outside_tests.split(&to_root).skip(1));
        for (name, _) in from_root.flat_map(paths) {
            let home = homes.get(name).copied().unwrap_or(name);
            if rank(home).is_none_or(|rank| rank > own) {
                upward.push(format!("{} uses `{name}`, of `{home}`", file.display()));
            }
        }
    }
    assert!(upward.is_empty(), "move what is shared down:\n{}", upward.join("\n"));
}

#[test]
fn trees_of_paths_are_read_to_their_leaves() {
    assert_eq!(paths("a::b(c::d)"), [("a", "b")]);
    assert_eq!(paths("{A as _,\n b::{C, d::E},\n}; f"), [("A", "A"), ("b", "C"), ("b", "E")]);
}
