//! The life of a lock file: first use, updates, refusals and merges.

use std::{env, fs, process::Command};

use omnibox::schema::{SchemaError, Schemas};

use super::{
    event,
    orders::{Placed, PlacedV2},
    release::{Release, only},
};

const COMMITTED: &str = "tests/suite/evolution/schemas";

#[test]
fn the_committed_lock_holds() {
    Schemas::linked().filter(|event_type| event_type == "order.placed").assert_locked(COMMITTED);
}

#[test]
fn a_lock_file_of_format_1_holds_and_an_update_only_adds_to_it() {
    const RELEASED: &str = "tests/suite/evolution/schemas-format-1";
    only::<Placed>().check(RELEASED).unwrap();
    let release = Release::none();
    assert!(
        Command::new("cp")
            .args(["-R", &format!("{RELEASED}/.")])
            .arg(release.0.path())
            .status()
            .unwrap()
            .success()
    );
    let before = release.lock();
    release.accept(&only::<Placed>());
    let after = release.lock();
    assert!(before.lines().all(|line| line == "format 1" || after.lines().any(|same| same == line)));
    assert!(after.contains(r#"order.placed v2 sample v1 full.json $.currency = "USD""#), "{after}");
}

#[test]
fn the_variable_turns_that_test_into_an_update_which_writes_the_committed_lock() {
    let project = Release::none();
    let run = |update| {
        let mut test = Command::new(env::current_exe().unwrap());
        test.args(["--exact", "evolution::lock_file::the_committed_lock_holds", "--nocapture"]);
        let output = test.current_dir(&project.0).env("OMNIBOX_UPDATE_SCHEMAS", update).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let (passed, message) = run("0");
    assert!(!passed && message.contains("order.placed v3 is new"), "{message}");
    assert!(
        message.contains("run `OMNIBOX_UPDATE_SCHEMAS=1 cargo test`") && !project.path(COMMITTED).exists()
    );
    assert!(run("1").0 && run("0").0);

    let file = format!("{COMMITTED}/omnibox.lock");
    let [written, committed] =
        [project.path(&file), file.into()].map(|path| fs::read_to_string(path).unwrap());
    assert_eq!(Vec::from_iter(written.lines()), Vec::from_iter(committed.lines()));
}

event!(
    struct Base {
        id: u8,
    }
);

#[test]
fn a_compatible_change_fails_the_check_until_it_is_recorded() {
    event!(
        struct Noted {
            id: u8,
            note: Option<String>,
        }
    );
    let release = Release::of(&only::<Base>());
    let error = only::<Noted>().check(&release.0).unwrap_err();
    assert!(
        matches!(&error, SchemaError::Outdated { changes, .. } if changes == &["x v1 has changed compatibly"])
    );
    release.accept(&only::<Noted>());
}

#[test]
fn a_refusal_names_every_field_and_says_to_add_a_version() {
    event!(
        enum Old {
            Paid { cents: i32, memo: String },
            Lost(u8),
        }
    );
    event!(
        enum New {
            Paid { cents: i64, payer: u8 },
            Lost(u8),
            Refunded(u8),
        }
    );
    Release::of(&only::<Old>()).refuse(
        &only::<New>(),
        &[
            "x v1 has changed incompatibly",
            r#"$<Paid>.Paid.cents: new messages may hold `integer {"format":"int64"}`, but old code reads `integer {"format":"int32"}`"#,
            "$<Paid>.Paid.payer: new code requires this field, which old messages may lack",
            "$<Paid>.Paid.memo: old code requires this field, which new messages may lack",
            "$<Refunded>: old code does not know this variant of new messages",
            "add a version",
        ],
    );
}

#[test]
fn safe_changes_cannot_add_up_to_an_unsafe_one() {
    event!(
        struct Defaulted {
            id: u8,
            #[serde(default)]
            n: u8,
        }
    );
    event!(
        struct Required {
            id: u8,
            n: u8,
        }
    );
    event!(
        struct Reused {
            id: u8,
            #[serde(default)]
            n: String,
        }
    );

    let release = Release::of(&only::<Base>());
    release.accept(&only::<Defaulted>());
    release.refuse(&only::<Required>(), &["$.n: new code requires"]);
    release.accept(&only::<Base>());
    release.refuse(&only::<Reused>(), &["$.n: old messages may hold `integer"]);
    release.accept(&only::<Defaulted>());
}

#[test]
fn a_version_cannot_vanish() {
    let release = Release::of(&only::<PlacedV2>());
    release.accept(&only::<Placed>());
    release.refuse(&only::<PlacedV2>(), &["order.placed v3 is gone"]);
    release.refuse(&only::<Base>(), &["order.placed v1 is gone", "order.placed v2 is gone"]);
}

event!([topic = "a", event_type = "x", version = 1] struct Keyed { #[event(key)] id: u8, other: u8 });

#[test]
fn the_topic_and_the_key_are_locked() {
    event!([topic = "b", event_type = "x", version = 1] struct Moved { #[event(key)] id: u8, other: u8 });
    event!([topic = "a", event_type = "x", version = 1] struct Rekeyed { id: u8, #[event(key)] other: u8 });
    event!([topic = "a", event_type = "x", version = 1] struct Unkeyed { id: u8, other: u8 });
    event! {
        [topic = "a", event_type = "x", version = 1]
        struct Renamed { #[event(key)] #[serde(rename = "id")] number: u8, other: u8 }
    }
    let release = Release::of(&only::<Keyed>());
    release.refuse(&only::<Moved>(), &["the topic was `a`, and is now `b`"]);
    release.refuse(&only::<Rekeyed>(), &["the key was `id`, and is now `other`"]);
    release.refuse(&only::<Unkeyed>(), &["the key was `id`, and is now none"]);
    only::<Renamed>().check(&release.0).unwrap();
}

#[test]
fn a_version_may_hand_its_topic_and_key_to_its_successor() {
    event!(
        struct Retired {
            id: u8,
            other: u8,
        }
    );
    event!([topic = "a", event_type = "x", version = 2, migrates_from = Retired] struct Next(#[event(key)] u8););
    impl From<Retired> for Next {
        fn from(old: Retired) -> Self {
            Self(old.id)
        }
    }
    let release = Release::of(&only::<Keyed>());
    let before = release.lock();
    release.refuse(&only::<Retired>(), &["the topic was `a`, and is now none"]);
    release.accept(&only::<Next>());
    assert!(release.lock().starts_with(&before));
}

#[test]
fn an_event_must_read_what_it_writes() {
    event! {
        [topic = "a", event_type = "x", version = 1]
        struct Lossy { #[serde(skip_serializing_if = "Vec::is_empty")] tags: Vec<u8> }
    }
    Release::none().refuse(&only::<Lossy>(), &["$.tags may be left out", "#[serde(default)]"]);
}

#[test]
fn a_set_that_is_empty_or_at_odds_with_itself_is_an_error() {
    event!(
        struct Twin {
            id: u8,
        }
    );
    let release = Release::of(&only::<Base>().with::<Twin>());
    assert!(matches!(Schemas::new().check(&release.0), Err(SchemaError::NoEvents)));
    let error = only::<Base>().with::<Keyed>().update(&release.0).unwrap_err().to_string();
    assert!(error.contains("::Base` and `") && error.contains("::Keyed` both claim to be x v1"), "{error}");
}

#[test]
fn two_branches_merge_by_keeping_the_lines_of_both() {
    event!(
        struct Ours {
            id: u8,
            a: Option<u8>,
        }
    );
    event!(
        struct Theirs {
            id: u8,
            b: Option<String>,
        }
    );
    event!(
        struct Both {
            id: u8,
            a: Option<u8>,
            b: Option<String>,
        }
    );
    event!(
        struct Clashing {
            id: u8,
            a: Option<String>,
        }
    );
    let branch = |schemas| {
        let release = Release::of(&only::<Base>());
        release.accept(&schemas);
        release
    };
    let (release, theirs) = (branch(only::<Ours>()), branch(only::<Theirs>()).lock());
    let ours = release.lock();
    let check = |text: String| {
        release.write("omnibox.lock", &text);
        only::<Both>().check(&release.0).map_err(|error| error.to_string())
    };

    assert_eq!(check(format!("{theirs}{ours}")), Ok(()));
    let conflict = check(format!("<<<<<<< ours\n{ours}=======\n{theirs}>>>>>>> theirs\n")).unwrap_err();
    assert!(conflict.contains("omnibox.lock, line 1: this is a merge conflict"), "{conflict}");
    let clash = check(ours + &branch(only::<Clashing>()).lock()).unwrap_err();
    assert!(clash.contains("contradicts line"), "{clash}");
}

#[test]
fn line_ends_and_a_byte_order_mark_are_no_change() {
    let release = Release::of(&only::<Placed>());
    let windows = format!("\u{feff}{}", release.lock().replace('\n', " \r\n"));
    release.write("omnibox.lock", &windows);
    release.accept(&only::<Placed>());
    assert_eq!(release.lock(), windows);
}

#[test]
fn a_lock_file_that_is_not_understood_is_never_replaced() {
    let release = Release::of(&only::<Base>());
    let lock = release.lock();
    let cases = [
        (String::new(), "line 1: `format 2` should come first"),
        (lock.replace("format 2", "format 3"), "line 3: this is `format 3`"),
        (lock.replace("= object", "= thing"), "line 9: this line is not understood"),
        (lock.replace("$.id", "$é"), "line 10: this line is not understood"),
        (lock.replace("$.id", &format!("${}", "[]".repeat(100_000))), "line 10: this line is not understood"),
    ];
    for (text, expected) in cases {
        release.write("omnibox.lock", &text);
        let error = only::<Base>().update(&release.0).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(release.lock(), text);
    }
}

#[test]
fn a_new_version_that_forgets_its_key() {
    event! { [topic = "a", event_type = "x", version = 1] struct Keyed { #[event(key)] id: u8 } }
    event! { [event_type = "x", version = 1] struct Old { id: u8 } }
    event! { [topic = "a", event_type = "x", version = 2, migrates_from = Old] struct New { id: u8 } }
    impl From<Old> for New {
        fn from(Old { id }: Old) -> Self {
            Self { id }
        }
    }
    let release = Release::of(&only::<Keyed>());
    release.refuse(&only::<New>(), &["x v2 has no key", "delete the line `x v1 key`"]);
    release.write("omnibox.lock", &release.lock().replace("x v1 key = \"id\"\n", ""));
    release.accept(&only::<New>());
}

#[test]
fn a_renamed_event_type_is_named() {
    event! { struct Old { id: u8 } }
    event! { [event_type = "y", version = 1] struct New { id: u8 } }
    Release::of(&only::<Old>()).refuse(&only::<New>(), &["y v1 is new", "restore `event_type = \"x\"`"]);
}
