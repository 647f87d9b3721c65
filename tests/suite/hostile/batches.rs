//! Record batches that no client library would write, sent to the mock cluster byte by byte.

use sqlx::Sqlite;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::TcpStream,
};

use crate::support::{Broker, Step, World, eventually, keyed, step};

const GZIP: i16 = 1;
const NO_SUCH_CODEC: i16 = 7;

/// Kafka's zigzag length, which is one byte below 64 and two below 8,192.
fn sized(bytes: &[u8]) -> Vec<u8> {
    let zigzag = bytes.len() * 2;
    let length =
        if zigzag < 128 { vec![zigzag as u8] } else { vec![zigzag as u8 | 128, (zigzag >> 7) as u8] };
    [&length, bytes].concat()
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

/// Produces, by version 3 of the request, a batch of one step with one more header. It says that it is
/// compressed by `codec`, and is not. Its checksum is zero, which the mock cluster does not look at.
async fn produce(broker: &Broker, partition: i32, codec: i16, step: Step, header: &[u8]) {
    let parts = [step.key.as_bytes(), &serde_json::to_vec(&step).unwrap()].map(sized).concat();
    let headers = [b"event_type", &b"step"[..], header, b"value"].map(sized).concat();
    let record = sized(&[&[0, 0, 0][..], &parts, &[4], &headers].concat());
    // Leader's epoch, magic and checksum; codec; last offset and timestamps; no producer; count.
    let head = [&[0, 0, 0, 0, 2, 0, 0, 0, 0][..], &codec.to_be_bytes(), &[0; 20], &[0xff; 14], &[0, 0, 0, 1]];
    let batch = [&[0; 8][..], &counted(&[head.concat(), record].concat())].concat();
    let request: [&[u8]; 5] = [
        // Produce 3, correlation id, no client id, no transaction, acks and timeout.
        &[0, 0, 0, 3, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff, 0, 1, 0, 0, 0x27, 0x10],
        b"\0\0\0\x01\0\x05steps",
        &[0, 0, 0, 1],
        &partition.to_be_bytes(),
        &counted(&batch),
    ];
    let mut socket = TcpStream::connect(&broker.servers).await.unwrap();
    socket.write_all(&counted(&request.concat())).await.unwrap();
    socket.read_i32().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_header_whose_name_is_not_text_is_handled_and_kept() {
    let world = World::<Sqlite>::mocked().await;
    for n in 0..2 {
        produce(&world.broker, 0, 0, step("a", n), b"\xff\xfe").await;
    }
    let _service =
        world.consume(world.handlers(|step| if step.n == 0 { Ok(()) } else { Err("no".into()) })).await;
    eventually!(world.stored().await.len() == 1);
    assert_eq!(world.effects().await["a"], [0]);
    assert!(world.stored().await[0].record().headers().iter().any(|(name, _)| name == b"\xff\xfe"));
}

/// Its records cannot be stored, so going past it would lose them, and run their successors.
#[tokio::test(flavor = "multi_thread")]
async fn no_offset_passes_a_batch_that_cannot_be_decompressed_and_other_partitions_flow() {
    let world = World::<Sqlite>::mocked().await;
    for (partition, codec) in (0..).zip([GZIP, NO_SUCH_CODEC, 0]) {
        for (n, codec) in (0..).zip([0, codec, 0]) {
            produce(&world.broker, partition, codec, step(partition, n), b"name").await;
        }
    }
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.broker.committed("steps", &world.group) >= 5);
    // Each takes at least one more fetch.
    for n in 3..6 {
        produce(&world.broker, 2, 0, step(2, n), b"name").await;
        eventually!(world.broker.committed("steps", &world.group) >= 3 + n);
    }
    service.stop().await;
    let flowed = (0..6).map(|n| step(2, n));
    assert_eq!(world.effects().await, keyed(flowed.chain([step(0, 0), step(1, 0)])));
    assert_eq!(world.broker.committed("steps", &world.group), 8);
}
