//! Frozen samples catch what no schema shows.

use std::{fs, net::SocketAddr};

use omnibox::schema::SchemaError;

use super::{
    event,
    orders::{Placed, PlacedV2},
    release::{Release, only},
};

const REFUND: &str = r#"{"order_id": "00000000-0000-0000-0000-000000000001", "cents": -5}"#;

#[test]
fn a_sample_goes_through_the_whole_chain() {
    let release = Release::of(&only::<PlacedV2>());
    release.write("samples/order.placed.v1/from production.JSON", &format!("\u{feff}{REFUND}\r\n"));
    release.write("samples/order.placed.v1/notes.txt", "not a sample");
    let error = only::<PlacedV2>().check(&release.0).unwrap_err();
    assert!(
        matches!(&error, SchemaError::Outdated { changes, .. } if changes == &["order.placed v1 has new samples"])
    );
    release.accept(&only::<PlacedV2>());

    release.refuse(
        &only::<Placed>(),
        &["from production.JSON fails", "from v2 to v3 refused it: -5 is a refund"],
    );
}

#[test]
fn a_sample_cannot_vanish_or_go_unread() {
    let release = Release::of(&only::<Placed>());
    fs::rename(release.path("samples/order.placed.v1"), release.path("samples/order.placed-v1")).unwrap();
    release.refuse(&only::<Placed>(), &["full.json is gone", "order.placed-v1 belongs to no known version"]);
}

#[test]
fn a_stricter_decoder_behind_the_same_schema_is_caught() {
    event!(
        struct Loose {
            peer: String,
        }
    );
    event!(
        struct Strict {
            peer: SocketAddr,
        }
    );
    Release::of(&only::<Loose>()).refuse(&only::<Strict>(), &["full.json fails", "at $.peer"]);
}

#[test]
fn a_sample_that_cannot_be_made_up_is_left_to_correct() {
    event!(
        struct Strict {
            peer: SocketAddr,
        }
    );
    let release = Release::none();
    let error = only::<Strict>().update(&release.0).unwrap_err().to_string();
    assert!(error.contains("full.json fails") && !release.path("omnibox.lock").exists(), "{error}");
    release.write("samples/x.v1/full.json", r#"{"peer": "192.0.2.1:80"}"#);
    release.accept(&only::<Strict>());
}

#[test]
fn a_key_function_that_changes_its_answer_is_caught() {
    event!([event_type = "x", version = 1, key = Self::name] struct Old { name: String });
    event!([event_type = "x", version = 1, key = shout] struct New { name: String });
    impl Old {
        fn name(&self) -> &str {
            &self.name
        }
    }
    fn shout(event: &New) -> String {
        event.name.to_uppercase()
    }
    Release::of(&only::<Old>()).refuse(&only::<New>(), &[r#"had the key "name", and now has "NAME""#]);
}
