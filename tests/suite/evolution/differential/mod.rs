//! Random types from serde's attributes, compiled once. Whenever the lock file calls two of them compatible, each must
//! read the other's values unchanged. `OMNIBOX_TEST_SEED` and `OMNIBOX_TEST_FAMILIES` give other types, and more.

mod design;
mod source;

use std::{env, fs, io::Write as _, process::Command};

use self::design::Design;
use crate::support::Rustc;

/// A design, and this many that are one or two changes away from it.
const RELATIVES: usize = 4;

#[test]
fn what_the_lock_file_accepts_is_read_unchanged_by_both_sides() {
    let setting = |name, default| env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(setting("OMNIBOX_TEST_SEED", 1));
    let family = |_| {
        let first = Design::random(&mut random);
        Vec::from_iter((0..RELATIVES).map(|_| first.changed(&mut random)).chain([first.clone()]))
    };
    let families = Vec::from_iter((0..setting("OMNIBOX_TEST_FAMILIES", 16)).map(family));

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("case.rs");
    fs::write(&file, format!("{}\n{}", include_str!("judge.rs"), source::program(&families))).unwrap();
    assert_eq!(Rustc::new().build(&file, folder.path()), "");
    let ended = Command::new(folder.path().join("case")).current_dir(&folder).output().unwrap();
    let report = String::from_utf8(ended.stdout).unwrap();
    assert!(ended.status.success(), "{report}{}", String::from_utf8_lossy(&ended.stderr));
    if env::var_os("OMNIBOX_TEST_SEED").is_some() {
        let _ = write!(std::io::stdout(), "{report}");
    }
}
