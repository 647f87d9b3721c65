//! The CloudEvents SDK, in both directions.

use omnibox::transport::kafka::Format;
use serde_json::json;

use crate::{
    peer::{python, report},
    send,
    support::eventually,
    world,
};

#[tokio::test(flavor = "multi_thread")]
async fn we_read_what_the_sdk_writes() {
    let world = world().await;
    report(python("cloudevents_client", &world).arg("publish")).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!((service.stats.handled(), service.stats.duplicates()) == (3, 3));
    assert_eq!(world.effects().await["a"], [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sdk_reads_what_we_write() {
    let (world, mut expected) = (world().await, Vec::new());
    let source = || "/shop".to_owned();
    for (format, n) in [
        (Format::CloudEventsBinary { source: source() }, 0),
        (Format::CloudEventsStructured { source: source() }, 1),
    ] {
        expected.push(json!({
            "specversion": "1.0", "id": send(&world, format, n).await, "source": "/shop", "type": "step",
            "time": "2024-05-06 07:08:09+00:00", "datacontenttype": "application/json", "partitionkey": "a",
            "schemaversion": "2.0.0", "correlationid": "c1", "data": {"key": "a", "n": n},
        }));
    }
    assert_eq!(report(python("cloudevents_client", &world).args(["consume", "2"])).await, expected);
}
