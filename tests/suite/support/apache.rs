//! What an operator does to the cluster that `scripts/with-kafka` has started.

use std::{env, fs, process::Command};

use rdkafka::{
    Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{CommitMode, Consumer as _},
    metadata::MetadataPartition,
};

use super::{Broker, PATIENCE, eventually, spawn};

impl Broker {
    fn admin(&self) -> &AdminClient<DefaultClientContext> {
        self.admin.get_or_init(|| self.config().set("allow.auto.create.topics", "false").create().unwrap())
    }

    pub(crate) fn on_broker(&self, topic: &str) -> String {
        format!("{}{topic}", self.prefix)
    }

    pub(crate) fn nodes(&self) -> i32 {
        self.servers.split(',').count() as i32
    }

    /// Returns once each partition has a leader. It keeps records for ever, since tests backdate some.
    pub(crate) async fn create_topic_with(
        &self,
        topic: &str,
        partitions: i32,
        replication: TopicReplication<'_>,
        settings: &[(&str, &str)],
    ) {
        let name = self.on_broker(topic);
        let mut new = NewTopic::new(&name, partitions, replication).set("retention.ms", "-1");
        new.config.extend(settings);
        self.admin().create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.has_partitions(topic, partitions).await;
    }

    pub(crate) async fn add_partitions(&self, topic: &str, total: i32) {
        let name = self.on_broker(topic);
        let more = NewPartitions::new(&name, total as usize);
        self.admin().create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.has_partitions(topic, total).await;
    }

    pub(crate) async fn delete_topic(&self, topic: &str) {
        self.admin()
            .delete_topics(&[&self.on_broker(topic)], &AdminOptions::new())
            .await
            .unwrap()
            .remove(0)
            .unwrap();
        self.has_partitions(topic, 0).await;
    }

    async fn has_partitions(&self, topic: &str, count: i32) {
        eventually!(self.leaders(topic).iter().filter(|leader| **leader > 0).count() == count as usize);
    }

    /// As retention would, drops all that a partition has.
    pub(crate) async fn expire(&self, topic: &str, partition: i32) {
        let mut all = TopicPartitionList::new();
        all.add_partition_offset(&self.on_broker(topic), partition, Offset::End).unwrap();
        self.admin().delete_records(&all, &AdminOptions::new()).await.unwrap().elements()[0].error().unwrap();
    }

    /// As an operator's tool would, while the group has no members.
    pub(crate) fn set_offsets(&self, topic: &str, group: &str, offset: i64) {
        let (tool, mut partitions) = self.consumer(topic, group);
        partitions.set_all_offsets(Offset::Offset(offset)).unwrap();
        tool.commit(&partitions, CommitMode::Sync).unwrap();
    }

    /// It is compacted, but too late for any test to miss a record.
    pub(crate) async fn create_compacted_topic(&self, topic: &str, partitions: i32) {
        let in_sync = (self.nodes() / 2 + 1).to_string();
        let settings = [
            ("cleanup.policy", "compact"),
            ("min.compaction.lag.ms", "86400000"),
            ("min.insync.replicas", &in_sync),
        ];
        self.create_topic_with(topic, partitions, TopicReplication::Fixed(self.nodes()), &settings).await;
    }

    /// As the broker does with the offsets of a group that has long been idle.
    pub(crate) async fn delete_group(&self, group: &str) {
        eventually!(self.admin().delete_groups(&[group], &AdminOptions::new()).await.unwrap()[0].is_ok());
    }

    fn each_partition<T>(&self, name: &str, read: impl Fn(&MetadataPartition) -> T) -> Vec<T> {
        // The node that is asked may be one that has just been stopped.
        let ask = |_| self.admin().inner().fetch_metadata(Some(name), PATIENCE / 20).ok();
        let metadata = (0..20).find_map(ask).expect("no node answers");
        let mut partitions = Vec::from_iter(metadata.topics()[0].partitions());
        partitions.sort_by_key(|partition| partition.id());
        partitions.into_iter().map(read).collect()
    }

    /// Of each partition. A missing topic has none.
    pub(crate) fn leaders(&self, topic: &str) -> Vec<i32> {
        self.each_partition(&self.on_broker(topic), MetadataPartition::leader)
    }

    /// The fewest replicas that a partition has in sync.
    pub(crate) fn in_sync(&self, topic: &str) -> usize {
        self.each_partition(&self.on_broker(topic), |each| each.isr().len()).into_iter().min().unwrap_or(0)
    }

    /// The leader of the partition that has the group's offsets, which Kafka picks by Java's hash of its name.
    pub(crate) fn coordinator(&self, group: &str) -> i32 {
        let hash = group.bytes().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let leaders = self.each_partition("__consumer_offsets", MetadataPartition::leader);
        leaders[hash.unsigned_abs() as usize % leaders.len()]
    }

    /// How many records each batch of a topic's first partition has, read from its leader's disk.
    pub(crate) fn batches(&self, topic: &str) -> Vec<u32> {
        let (folder, leader) = (env::var("OMNIBOX_TEST_KAFKA_FOLDER").unwrap(), self.leaders(topic)[0]);
        let segment =
            fs::read(format!("{folder}/{leader}/data/{}-0/{:020}.log", self.on_broker(topic), 0)).unwrap();
        let number = |at: usize| Some(u32::from_be_bytes(*segment.get(at..)?.first_chunk()?));
        // A batch has its length at byte 8, counted from byte 12, and its count of records at byte 57.
        let starts = std::iter::successors(Some(0), |start| Some(start + 12 + number(start + 8)? as usize));
        starts.filter_map(|start| number(start + 57)).collect()
    }

    /// `start`, `stop`, `kill`, `freeze` or `thaw`.
    pub(crate) fn node(&self, action: &str, node: i32) {
        let mut command = Command::new("kafka-node");
        let ended = tokio::task::block_in_place(|| spawn(command.args([action, &node.to_string()])).wait());
        assert!(ended.unwrap().success(), "could not {action} node {node}");
    }
}
