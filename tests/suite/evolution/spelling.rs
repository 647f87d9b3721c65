//! One contract gives one lock file, however it is written down.

use std::borrow::Cow;

use omnibox::EventSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{
    event, parts,
    release::{Release, only},
};

parts! {
    enum Size { Small, Large }
    struct Inner { pair: (u8, i16) }
}
event!(
    struct Plain {
        size: Option<Size>,
        count: u32,
        inner: Inner,
    }
);

#[test]
fn prose_rust_names_and_order_are_no_change() {
    parts! {
        /// How big.
        enum Magnitude {
            /// Big.
            Large,
            #[serde(rename = "Small")]
            Little,
        }
        #[schemars(title = "Wrapped", extend("x-owner" = "billing"))]
        struct Wrapper(Inner);
    }
    event! {
        /// Now with documentation.
        struct Dressed {
            /// The inside.
            inner: Box<Wrapper>,
            #[serde(rename = "count")]
            #[schemars(example = 3)]
            how_many: u32,
            size: Option<Magnitude>,
        }
    }
    only::<Dressed>().check(&Release::of(&only::<Plain>()).0).unwrap();
}

#[test]
fn another_generators_habits_are_no_change() {
    #[derive(Serialize, Deserialize, EventSchema)]
    #[event(event_type = "x", version = 1)]
    struct Respelt(Plain);

    // Draft 7 keywords, wrapped references, bounds as floats or left to the format, and a new annotation.
    impl JsonSchema for Respelt {
        fn schema_name() -> Cow<'static, str> {
            "Respelt".into()
        }

        fn json_schema(generator: &mut SchemaGenerator) -> Schema {
            let size = generator.contract().is_serialize().then_some("size");
            json_schema!({
                "type": "object",
                "someFutureAnnotation": true,
                "required": Vec::from_iter(size.into_iter().chain(["inner", "count"])),
                "properties": {
                    "size": { "oneOf": [{ "const": "Large" }, { "enum": ["Small"] }], "nullable": true },
                    "count": { "type": ["integer"], "format": "uint32", "minimum": 0.0, "maximum": u32::MAX },
                    "inner": { "allOf": [{ "$ref": "#/definitions/An%20inner" }] },
                },
                "definitions": { "An inner": {
                    "required": ["pair"],
                    "properties": { "pair": {
                        "type": "array",
                        "items": [{ "type": "integer", "format": "uint8" }, { "type": "integer", "format": "int16" }],
                        "minItems": 2,
                        "maxItems": 2,
                    } },
                } },
            })
        }
    }
    only::<Respelt>().check(&Release::of(&only::<Plain>()).0).unwrap();
}

#[test]
fn any_name_survives_the_lock_file() {
    parts! {
        #[serde(tag = "a tag")]
        enum Odd { #[serde(rename = "a | b = \"c\"\n")] A, #[serde(rename = "<#>.0")] B }
    }
    event! {
        [event_type = "../Order placed: 100% é", version = 1]
        struct Names {
            #[serde(rename = "a.b[0] = *")] a: Odd,
            #[serde(rename = "")] b: u8,
            #[serde(rename = "*")] c: u8,
            #[serde(rename = "$ref")] d: u8,
            #[serde(rename = "=")] description: u8,
        }
    }
    let release = Release::of(&only::<Names>());
    assert!(release.path("samples/..%2FOrder%20placed%3A%20100%25%20%C3%A9.v1/full.json").exists());
}

#[test]
fn a_type_whose_two_schemas_differ_does_not_block_other_changes() {
    fn decimal(generator: &mut SchemaGenerator) -> Schema {
        let pattern = if generator.contract().is_serialize() { r"^\d+$" } else { r"^\d+(e\d+)?$" };
        json_schema!({ "type": "string", "pattern": pattern })
    }
    event!(
        struct Old {
            #[schemars(schema_with = "decimal")]
            price: String,
        }
    );
    event!(
        struct New {
            #[schemars(schema_with = "decimal")]
            price: String,
            note: Option<String>,
        }
    );
    event!(
        struct Looser {
            price: String,
        }
    );

    let release = Release::of(&only::<Old>());
    release.accept(&only::<New>());
    release.refuse(&only::<Looser>(), &["$.price: new messages may hold `string`"]);
}

#[test]
fn a_schema_that_cannot_be_read_is_refused() {
    event!(
        struct Remote {
            #[schemars(extend("$ref" = "other.json"))]
            a: u8,
        }
    );
    event!(
        #[schemars(extend("$ref" = "#"))]
        struct Endless {
            a: u8,
        }
    );

    Release::none().refuse(&only::<Remote>(), &["x v1", "`other.json`"]);
    Release::none().refuse(&only::<Endless>(), &["x v1", "too deep"]);
}
