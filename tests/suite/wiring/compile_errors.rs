//! Each file under `trybuild/` holds a mistake, and its `.stderr` the error that a user sees.
//!
//! After a change of wording, run this with `TRYBUILD=overwrite` and read the diff.

#[test]
fn mistakes_do_not_compile() {
    let cases = trybuild::TestCases::new();
    for folder in ["attribute", "handler", "schema", "outbox"] {
        cases.compile_fail(format!("trybuild/{folder}/*.rs"));
    }
}
