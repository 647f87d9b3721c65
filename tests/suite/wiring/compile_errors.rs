//! Each file under `trybuild/` holds a mistake, and its `.stderr` the error that a user sees.
//!
//! After a change of wording, run this with `OMNIBOX_TEST_OVERWRITE=1` and read the diff.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::support::Rustc;

const FOLDER: &str = "trybuild";

fn cases(kind: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(Path::new(FOLDER).join(kind)).unwrap().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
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
    let (cases, rustc, mut changed) = (cases(kind), Rustc::new(), String::new());
    assert!(!cases.is_empty());
    for case in cases {
        let (said, snapshot) = (steady(&rustc.check(&case), &case), case.with_extension("stderr"));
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

/// The compiler goes on to miss the function, so only its first error is ours.
#[test]
fn in_a_handlers_place() {
    let said = Rustc::new().check(&cases("place")[0]);
    let first = said.split("\nerror").next().unwrap();
    assert!(first.contains("move_this_handler_out_of_the_impl"), "{said}");
}
