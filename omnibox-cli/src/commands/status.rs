//! `omnibox status`

use std::collections::HashMap;

use omnibox::admin::{PartitionLag, QueueStatus, RelayStatus, Untaken};
use serde_json::json;

use crate::{console::Console, failure::Failure, kafka::KafkaArguments, text};

#[derive(clap::Args)]
pub(crate) struct Status {
    /// Exit with 7 if a message is dead, or a relay has a backlog and no leader
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    kafka: KafkaArguments,
}

type Lags<'a> = HashMap<&'a str, Vec<PartitionLag>>;

impl Status {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let (admin, kafka) = (console.admin().await?, self.kafka.if_given(&console.settings));
        let status = admin.status().await?;
        let (mut lags, mut asked) = (Lags::new(), Ok(()));
        for group in status.groups.iter().filter(|group| !group.reads_log).map(|group| group.queue.name()) {
            if let (Some(kafka), Ok(())) = (&kafka, &asked) {
                asked = admin.lag(group, kafka.clone()).await.map(|lag| drop(lags.insert(group, lag)));
            }
        }

        let mut json = json!(status);
        for (index, group) in status.groups.iter().enumerate() {
            json["groups"][index]["lag"] = json!(total(&lags, group));
            json["groups"][index]["partitions"] = json!(lags.get(group.queue.name()));
        }
        console.answer(json, || lines(&status, &lags, console))?;
        // What the database knows is worth having while the broker is out.
        asked?;
        if self.check && status.needs_operator() { Err(Failure::NeedsAttention) } else { Ok(()) }
    }
}

fn total(lags: &Lags<'_>, group: &QueueStatus) -> Option<u64> {
    Some(lags.get(group.queue.name())?.iter().map(|lag| lag.records).sum())
}

fn lines(status: &omnibox::admin::Status, lags: &Lags<'_>, console: &Console) -> Vec<String> {
    if status.queues().next().is_none() {
        return vec!["No relay or group has run on this database.".into()];
    }
    let age = |time: Option<_>| time.map_or("-".into(), |time| text::span(status.age_of(time)));
    let state = |queue: &QueueStatus| match (queue.paused_at, queue.replicas.len()) {
        (Some(_), 0) => format!("paused {}", age(queue.paused_at)),
        (Some(_), _) => "pausing".into(),
        (None, 0) => "not running".into(),
        (None, replicas) => format!("running ({replicas})"),
    };
    let relays = status.relays.iter().map(
        |RelayStatus { common: queue, leader, backlog, oldest_event_at, .. }| {
            let [backlog, waiting, dead, held] =
                [*backlog, queue.waiting, queue.dead, queue.held_keys].map(|count| count.to_string());
            let leader = leader.clone().unwrap_or("-".into());
            [
                queue.queue.name().into(),
                state(queue),
                leader,
                backlog,
                age(*oldest_event_at),
                waiting,
                dead,
                held,
            ]
        },
    );
    let groups = status.groups.iter().map(|group| {
        let [waiting, dead, unhandled, held] =
            [group.waiting, group.dead, group.unhandled, group.held_keys].map(|count| count.to_string());
        let lag = total(lags, group).map_or("-".into(), |lag| lag.to_string());
        [
            group.queue.name().into(),
            state(group),
            lag,
            waiting,
            age(group.oldest_waiting_at),
            dead,
            unhandled,
            held,
        ]
    });
    let relays = text::table(
        ["RELAY", "STATE", "LEADER", "BACKLOG", "OLDEST", "WAITING", "DEAD", "HELD KEYS"],
        relays,
    );
    let groups =
        text::table(["GROUP", "STATE", "LAG", "WAITING", "OLDEST", "DEAD", "UNHANDLED", "HELD KEYS"], groups);

    let mut notes =
        Vec::from_iter((status.delayed.value > 0).then(|| format!("Delayed events: {}", status.delayed)));
    if status.queues().any(|queue| queue.dead.value > 0) {
        notes.push(format!("Dead messages need you: {}", console.command(["list", "--state", "dead"])));
    }
    for QueueStatus { queue, slowdowns, .. } in status.queues() {
        notes.extend(slowdowns.iter().map(|slowdown| format!("In {queue}, {slowdown}.")));
    }
    for Untaken { topic, event_type, .. } in &status.untaken {
        notes.push(format!("No relay or group takes events of type {event_type:?} on topic {topic:?}."));
    }
    for group in status.groups.iter().filter(|group| group.lost_records > 0) {
        let command = console.command(["list", "--lost", group.queue.name()]);
        notes.push(format!(
            "{} expired unread in the last day: {command}",
            text::count(group.lost_records, "record")
        ));
    }
    let parts = [relays, groups]
        .into_iter()
        .filter(|table| table.len() > 1)
        .chain([notes])
        .filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join(&String::new())
}
