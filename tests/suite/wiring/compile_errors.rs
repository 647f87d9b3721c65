//! Each file under `trybuild/` holds a mistake, and its `.stderr` the error that a user sees.
//!
//! After a change of wording, run this with `TRYBUILD=overwrite` and read the diff.

use std::fs;

const FOLDERS: [&str; 4] = ["attribute", "handler", "schema", "outbox"];

#[test]
fn mistakes_do_not_compile() {
    let cases = trybuild::TestCases::new();
    for folder in FOLDERS {
        cases.compile_fail(format!("trybuild/{folder}/*.rs"));
    }
}

/// Keeps an overwrite from accepting a cascade of errors, or one that points into the library.
#[test]
fn a_wiring_mistake_gives_one_error_in_the_users_file() {
    let files = FOLDERS.map(|folder| fs::read_dir(format!("trybuild/{folder}")).unwrap());
    let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
    for case in paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
        let output = fs::read_to_string(case.with_extension("stderr")).unwrap();
        let errors = output.lines().filter(|line| line.starts_with("error") || line.starts_with("warning"));
        assert_eq!(errors.count(), 1, "{output}");
        assert!(output.lines().nth(1).unwrap().contains(case.to_str().unwrap()), "{output}");
    }
}
