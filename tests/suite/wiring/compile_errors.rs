//! Each file under `trybuild/` holds a mistake, and its `.stderr` the error that a user sees.
//!
//! rustc is run on the libraries that `scripts/test` has built; trybuild would build them all again.
//! After a change of wording, run this with `OMNIBOX_TEST_OVERWRITE=1` and read the diff.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::support::spawn;

const FOLDER: &str = "trybuild";

fn cases(kind: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(Path::new(FOLDER).join(kind)).unwrap().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// What rustc says of a file.
fn check(file: &Path, arguments: &[String]) -> String {
    let (mut rustc, output) =
        (Command::new(env::var_os("RUSTC").unwrap_or("rustc".into())), tempfile::tempdir().unwrap());
    rustc.args(["--edition=2024", "--crate-name=case", "--emit=metadata", "--allow=dead_code"]);
    // Long types are then written in full, and not to a file with a random name.
    rustc.args(["--diagnostic-width=1000", "--out-dir"]).arg(output.path());
    let said = spawn(rustc.args(arguments).arg(file).stderr(Stdio::piped())).wait_with_output().unwrap();
    String::from_utf8(said.stderr).unwrap()
}

/// The arguments that give a file the dependencies of a user's crate.
fn dependencies() -> Vec<String> {
    let built = env::var("OMNIBOX_TEST_LIBRARIES").expect("run the tests with `scripts/test`");
    let builds_of = |name: &'static str| {
        let builds = built.lines().filter(move |path| {
            path.rsplit_once('/').is_some_and(|(_, file)| file.starts_with(&format!("lib{name}-")))
        });
        builds.map(move |path| format!("--extern={name}={path}"))
    };
    let folders = built.lines().map(|path| Path::new(path).parent().unwrap().display());
    let common: Vec<_> = folders
        .map(|folder| format!("-Ldependency={folder}"))
        .chain(["omnibox", "schemars", "sqlx"].into_iter().flat_map(builds_of))
        .collect();
    // sqlx's macros have a serde of their own, whose traits are not the ones that omnibox asks for.
    let mut complaints = String::new();
    for serde in builds_of("serde") {
        let arguments = [&common[..], &[serde]].concat();
        let as_library = [&arguments[..], &["--crate-type=lib".into()]].concat();
        match check(&Path::new(FOLDER).join("orders.rs"), &as_library) {
            said if said.is_empty() => return arguments,
            said => complaints += &said,
        }
    }
    panic!("a file without a mistake does not compile:\n{complaints}");
}

/// Takes out what changes with other files than the case: their line numbers, and counts of implementations.
fn steady(said: &str, case: &Path) -> String {
    let (said, mut lines, mut in_case) =
        (said.replace(concat!(env!("CARGO_MANIFEST_DIR"), "/"), ""), vec![], true);
    for line in said.lines().take_while(|line| !line.starts_with("error: aborting due to")) {
        let text = line.trim_start();
        let unnumbered = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let place = text.strip_prefix("--> ").or(text.strip_prefix("::: "));
        let begins_a_remark = line.starts_with(char::is_alphabetic);
        in_case = place.map_or(in_case || begins_a_remark, |place| place.starts_with(case.to_str().unwrap()));
        lines.push(match text.strip_circumfix("and ", " others") {
            Some(count) => line.replace(count, "$N"),
            None if in_case => line.into(),
            None if place.is_some() => line.rsplitn(3, ':').last().unwrap().into(),
            None => format!("{unnumbered:>width$}", width = line.chars().count()),
        });
    }
    // The margin was as wide as the longest of those numbers.
    let margin =
        |line: &str| line.find(|c| c != ' ').filter(|at| *at > 0 || line.starts_with(char::is_numeric));
    let spare = " ".repeat(lines.iter().filter_map(|line| margin(line)).min().unwrap_or(0));
    Vec::from_iter(lines.iter().map(|line| line.trim_prefix(&spare))).join("\n").trim_end().to_owned() + "\n"
}

/// Each must give one error, in the user's file. That keeps an overwrite from accepting a cascade of errors, or one
/// that points into the library.
fn give_their_errors(kind: &str) {
    let (cases, dependencies, mut changed) = (cases(kind), dependencies(), String::new());
    assert!(!cases.is_empty());
    for case in cases {
        let (said, snapshot) = (steady(&check(&case, &dependencies), &case), case.with_extension("stderr"));
        let case = case.to_str().unwrap();
        let errors = said.lines().filter(|line| line.starts_with("error") || line.starts_with("warning"));
        assert!(errors.count() == 1 && said.starts_with("error"), "{case}:\n{said}");
        assert!(said.lines().nth(1).unwrap().contains(case), "{said}");
        if env::var_os("OMNIBOX_TEST_OVERWRITE").is_some() {
            fs::write(&snapshot, &said).unwrap();
        }
        let expected = fs::read_to_string(snapshot).unwrap_or_default();
        if said != expected {
            changed += &format!("{case} should give:\n{expected}\nbut gives:\n{said}\n");
        }
    }
    assert!(changed.is_empty(), "{changed}");
}

#[test]
fn in_a_handlers_attribute() {
    give_their_errors("attribute");
}

#[test]
fn in_a_handlers_signature() {
    give_their_errors("handler");
}

#[test]
fn in_an_events_schema() {
    give_their_errors("schema");
}

#[test]
fn in_publishing() {
    give_their_errors("outbox");
}
