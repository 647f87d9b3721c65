//! A topic that gains partitions. The mock cluster cannot add any, so a proxy hides some at first.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
};

use rdkafka::types::RDKafkaApiKey::Metadata;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::{TcpListener, TcpStream},
};

use super::{World, service::Service, steps, traffic::Traffic};
use crate::support::eventually;

/// In version 4 of the metadata: the topic's name, that it is not internal, and that it has four partitions.
const TOPIC: &[u8] = b"\0\x05steps\0\0\0\0\x04";
/// An error code, an id, a leader, and two lists of one replica.
const PARTITION_BYTES: usize = 2 + 4 + 4 + 8 + 8;

fn end_of(pattern: &[u8], reply: &[u8]) -> Option<usize> {
    Some(reply.windows(pattern.len()).position(|bytes| bytes == pattern)? + pattern.len())
}

async fn carry(mut client: TcpStream, broker: SocketAddr, shown: Arc<AtomicU8>) -> io::Result<()> {
    let [real, own] = [broker, client.local_addr()?].map(|address| u32::from(address.port()).to_be_bytes());
    let mut server = TcpStream::connect(broker).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) = (client.split(), server.split());
    let rewrite = async {
        loop {
            let mut reply = vec![0; replies.read_u32().await? as usize];
            replies.read_exact(&mut reply).await?;
            if let Some(end) = end_of(&[b"127.0.0.1", &real[..]].concat(), &reply) {
                reply[end - 4..end].copy_from_slice(&own);
            }
            if let Some(end) = end_of(TOPIC, &reply) {
                let shown = shown.load(SeqCst);
                reply[end - 1] = shown;
                reply.drain(end + usize::from(shown) * PARTITION_BYTES..end + 4 * PARTITION_BYTES);
            }
            to_client.write_all(&[&(reply.len() as u32).to_be_bytes(), &reply[..]].concat()).await?;
        }
    };
    tokio::select! {
        copied = tokio::io::copy(&mut requests, &mut to_server) => copied.map(drop),
        failed = rewrite => failed,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_are_added_under_load_and_nothing_is_lost_doubled_or_reordered() {
    let world = World::mocked().await;
    world.broker.mock().apiversion(Metadata, Some(4), Some(4)).unwrap();
    let (listener, shown) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicU8::new(2)));
    let service =
        Service { brokers: Some(listener.local_addr().unwrap().to_string()), ..Service::of(&world) };
    let (broker, hiding) = (world.broker.servers.parse().unwrap(), shown.clone());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(carry(client, broker, hiding.clone()));
        }
    });
    // The relay learns of them before the group, which must not start at their ends.
    let _relay =
        Service { group: None, ..service.clone() }.set("topic.metadata.refresh.interval.ms", "200").start();
    let mut group = Service { relay: false, ..service }.start();
    world.write(steps(0..100)).await;
    world.check().await;
    group.logs("consuming partitions=2").await;

    let traffic = Traffic::steady(&world.database.url);
    shown.store(4, SeqCst);
    eventually!(world.count("omnibox.partitions").await == 4);
    traffic.stop().await;
    world.check().await;
}
