//! JSON Schemas, and the AsyncAPI document.

use std::{env, fs};

use omnibox::{AsyncApi, Event, HandlerResult, Handlers, On, event_handler};
use serde_json::{Value, json};
use sqlx::Sqlite;

use super::{
    event,
    orders::{Placed, PlacedV1},
    parts,
    release::{Release, only},
};

/// `scripts/check-asyncapi` has AsyncAPI's own parser judge this file.
const COMMITTED: &str = "tests/suite/evolution/asyncapi.json";

#[test]
fn each_version_exports_its_json_schema() {
    let output = Release::none();
    only::<Placed>().export(output.path("json")).unwrap();
    let read = |version| -> Value {
        let path = output.path(&format!("json/order.placed.v{version}.schema.json"));
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    };
    assert_eq!(fs::read_dir(output.path("json")).unwrap().count(), 3);
    assert_eq!(read(1)["required"], json!(["order_id", "cents"]));
    assert_eq!(read(3)["$schema"], "https://json-schema.org/draft/2020-12/schema");
    assert_eq!(read(3)["description"], "A customer has placed an order.");
}

omnibox::handlers!(database = Sqlite);

#[event_handler(topic = "orders", event_type = "order.placed", version = 3)]
async fn open_invoice(_: Event<Placed>) -> HandlerResult {
    Ok(())
}

#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn open_old_invoice(_: Event<PlacedV1>) -> HandlerResult {
    Ok(())
}

omnibox::handlers!(name = Audit, database = Sqlite);

#[event_handler(set = Audit, topic = "orders", event_type = "order.placed", version = any)]
async fn count(_: Event<Value>) -> HandlerResult {
    Ok(())
}

#[event_handler(set = Audit, topic = "orders", event_type = any, version = any)]
async fn archive(_: Event<Value>) -> HandlerResult {
    Ok(())
}

parts!(
    struct Money(String);
);
event!([topic = "invoices", event_type = "invoice/opened", version = 1] struct Opened { total: Money, raw: Value });
event!([topic = "invoices", event_type = "invoice opened", version = 1] struct Lookalike;);

fn document() -> Value {
    let api = AsyncApi::new("Billing", "1.4.0")
        .consumes("billing", &handlers())
        .consumes("audit", &Audit::handlers());
    api.publishes::<Opened>().publishes::<Lookalike>().publishes::<Placed>().publishes::<Opened>().to_json()
}

#[test]
fn the_document_is_the_one_that_the_parser_checks() {
    if env::var_os("OMNIBOX_UPDATE_SCHEMAS").is_some_and(|value| value == "1") {
        fs::write(COMMITTED, format!("{:#}\n", document())).unwrap();
    }
    assert_eq!(document(), serde_json::from_slice::<Value>(&fs::read(COMMITTED).unwrap()).unwrap());
}

#[test]
fn a_handler_lists_the_versions_that_reach_it() {
    let document = document();
    let messages = |operation: &str| document["operations"][operation]["messages"].clone();
    let version = |version| json!({ "$ref": format!("#/channels/orders/messages/order.placed.v{version}") });
    assert_eq!(messages("billing.receive.orders.order.placed.v3"), json!([version(3), version(2)]));
    assert_eq!(messages("billing.receive.orders.order.placed.v1"), json!([version(1)]));
    assert_eq!(messages("send.orders.order.placed.v3"), json!([version(3)]));
}

#[test]
fn names_that_look_alike_stay_apart_and_references_stay_inside_their_schema() {
    let components = &document()["components"];
    let event_type = |id: &str| &components["messages"][id]["headers"]["properties"]["event_type"]["const"];
    assert_eq!(
        [event_type("invoice_opened.v1"), event_type("invoice_opened.v1-2")],
        ["invoice/opened", "invoice opened"]
    );
    for id in ["invoice_opened.v1", "order.placed.v3"] {
        let total = &components["schemas"][id]["properties"]["total"]["$ref"];
        assert_eq!(*total, format!("#/components/schemas/{id}/definitions/Money"));
    }
}

#[test]
fn tombstones_are_a_message_without_a_value() {
    let handlers = Handlers::<(), Sqlite>::new().handle(On::tombstones("customers"), |_, _| async { Ok(()) });
    let document = AsyncApi::new("Mail", "1").consumes("mail", &handlers).to_json();
    assert_eq!(document["components"]["messages"]["tombstone"]["payload"], json!({ "type": "null" }));
    assert_eq!(document["operations"]["mail.receive.customers.tombstone"]["action"], "receive");
}
