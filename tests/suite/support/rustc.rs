//! Compiles a user's file on the libraries that `scripts/test` has built. Cargo, or trybuild, would build them all again.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
};

use super::spawn;

/// The arguments that give a file the dependencies of a user's crate.
pub(crate) struct Rustc(Vec<String>);

impl Rustc {
    pub(crate) fn new() -> Self {
        let built = env::var("OMNIBOX_TEST_LIBRARIES").expect("run the tests with `scripts/test`");
        let builds_of = |name: &'static str| {
            let builds = built.lines().filter(move |path| {
                path.rsplit_once('/').is_some_and(|(_, file)| file.starts_with(&format!("lib{name}-")))
            });
            builds.map(move |path| {
                [path.to_owned(), path.replace(".rmeta", ".rlib")]
                    .map(|path| format!("--extern={name}={path}"))
            })
        };
        let folders = built.lines().map(|path| Path::new(path).parent().unwrap().display());
        let common: Vec<_> = folders
            .map(|folder| format!("-Ldependency={folder}"))
            .chain(["axum", "omnibox", "schemars", "sqlx"].into_iter().flat_map(builds_of).flatten())
            .chain(builds_of("serde_json").take(1).flatten())
            .collect();
        // sqlx's macros have a serde of their own, whose traits are not the ones that omnibox asks for.
        let mut complaints = String::new();
        for serde in builds_of("serde") {
            let (rustc, output) = (Self([&common[..], &serde].concat()), tempfile::tempdir().unwrap());
            match rustc.run(
                Path::new("trybuild/orders.rs"),
                &["--crate-type=lib", "--emit=metadata"],
                output.path(),
            ) {
                said if said.is_empty() => return rustc,
                said => complaints += &said,
            }
        }
        panic!("a file without a mistake does not compile:\n{complaints}");
    }

    /// What it says of a file.
    pub(crate) fn check(&self, file: &Path) -> String {
        self.run(file, &["--emit=metadata"], tempfile::tempdir().unwrap().path())
    }

    /// Makes the program `case` in this folder.
    pub(crate) fn build(&self, file: &Path, folder: &Path) -> String {
        self.run(file, &["--allow=warnings"], folder)
    }

    fn run(&self, file: &Path, options: &[&str], output: &Path) -> String {
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args(["--edition=2024", "--crate-name=case", "--allow=dead_code"]).args(options);
        // Long types are then written in full, and not to a file with a random name.
        rustc.args(["--diagnostic-width=1000", "--out-dir"]).arg(output);
        let said = spawn(rustc.args(&self.0).arg(file).stderr(Stdio::piped())).wait_with_output().unwrap();
        String::from_utf8(said.stderr).unwrap()
    }
}
