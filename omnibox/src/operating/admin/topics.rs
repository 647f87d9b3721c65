//! Declared topics, and how those on the broker differ from them.

use std::collections::BTreeMap;

use super::{Admin, Finding, Severity, control::feed_of, doctor::finding};
use crate::{
    Error, Result, Topic, Transport,
    outcome::describe,
    store::{Queue, QueueRow, transact},
    transport::{TopicFacts, TopicSettings},
};

impl Admin {
    /// The topics that services on these tables, or operators, have declared, by name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        self.store.ensure_migrated().await?;
        transact!(self.store, Report, |tx| tx.topics().await?)
    }

    /// Declares a topic, in place of any declaration of its name. It changes nothing on the broker.
    ///
    /// # Errors
    /// [`Error::Setup`] for a name or a setting that no broker would take.
    pub async fn declare_topic(&self, topic: &Topic) -> Result<()> {
        let mistakes = topic.mistakes();
        if !mistakes.is_empty() {
            return Err(Error::Setup(mistakes));
        }
        self.store.ensure_migrated().await?;
        let mut audit = self.audit("declare topic", topic);
        transact!(self.for_real()?, Write, |tx| if tx.declare_topic(topic).await? {
            tx.record(&mut audit, 0).await?;
        })
    }

    /// Forgets a topic's declaration, and returns whether it had one. It changes nothing on the broker.
    pub async fn forget_topic(&self, name: &str) -> Result<bool> {
        self.store.ensure_migrated().await?;
        let mut audit = self.audit("forget topic", name);
        transact!(self.for_real()?, Write, |tx| {
            let known = tx.forget_topic(name).await?;
            if known {
                tx.record(&mut audit, 0).await?;
            }
            known
        })
    }

    /// Creates the declared topics that the broker lacks, and returns them. One that exists is never changed.
    ///
    /// # Errors
    /// [`Error::Transport`] names each topic that the broker has refused. The others have been created.
    pub async fn create_topics(&self, transport: impl Into<Transport>) -> Result<Vec<Topic>> {
        self.create(&self.topics().await?, &transport.into()).await
    }

    pub(crate) async fn create(&self, topics: &[Topic], transport: &Transport) -> Result<Vec<Topic>> {
        self.for_real()?;
        let (mut created, mut refusals) = (Vec::new(), Vec::new());
        for topic in topics {
            match transport.0.create_topic(topic).await? {
                Ok(false) => {}
                Ok(true) => {
                    self.record("create topic", topic, 0).await?;
                    created.push(topic.clone());
                }
                Err(reason) => refusals.push(format!("topic {:?} cannot be created: {reason}", topic.name)),
            }
        }
        if refusals.is_empty() { Ok(created) } else { Err(Error::Transport(refusals.join("; ").into())) }
    }

    /// Looks at each topic that is declared, published to or consumed.
    pub(super) async fn examine_topics(
        &self,
        queues: &[QueueRow],
        broker: &Transport,
    ) -> Result<Vec<Finding>> {
        let (declared, mut needed) = (self.topics().await?, self.topics_in_use(queues).await?);
        for topic in &declared {
            needed.entry(topic.name.clone()).or_insert_with(|| "it is declared".into());
        }
        let mut findings = Vec::new();
        for (name, why) in needed {
            let declared = declared.iter().find(|topic| topic.name == name);
            let found = match broker.0.describe_topic(&name).await {
                Ok(None) => Vec::new(),
                Ok(Some(facts)) if facts.partitions == 0 => vec![missing(&why, declared.is_some())],
                Ok(Some(facts)) => {
                    let differences = declared.into_iter().flat_map(|declared| differences(declared, &facts));
                    risks(&facts).into_iter().chain(differences).collect()
                }
                Err(error) => {
                    let problem = format!("asking about topic {name:?}: {}", describe(&error));
                    let cure = "check the brokers' addresses, the login and the brokers";
                    findings.push(finding(Severity::Error, problem, cure));
                    break;
                }
            };
            let named =
                |found: Finding| Finding { problem: format!("topic {name:?} {}", found.problem), ..found };
            findings.extend(found.into_iter().map(named));
        }
        Ok(findings)
    }

    /// Each with the reason why the broker needs it.
    async fn topics_in_use(&self, queues: &[QueueRow]) -> Result<BTreeMap<String, String>> {
        let mut needed = BTreeMap::new();
        transact!(self.store, OperatorRead, |tx| {
            let feeds = queues.iter().filter_map(|row| feed_of(queues, &row.queue)).count();
            if queues.iter().filter(|row| matches!(row.queue, Queue::Relay(_))).count() > feeds {
                let published = tx.recent_topics().await?.into_iter();
                needed.extend(published.map(|topic| (topic, "events are published to it".to_owned())));
            }
            for row in queues.iter().filter(|row| feed_of(queues, &row.queue).is_none()) {
                let routes = tx.routes(row.id).await?.into_iter();
                needed.extend(routes.map(|(topic, _)| (topic, format!("{} consumes it", row.queue))));
            }
        })?;
        Ok(needed)
    }
}

fn missing(why: &str, declared: bool) -> Finding {
    let create = if declared { "run `omnibox topics create`" } else { "declare it, create it" };
    finding(
        Severity::Error,
        format!("is missing or forbidden on the broker, and {why}"),
        format!("check its spelling and the topic prefix and mappings; then {create} or grant it"),
    )
}

/// The settings under which a broker can lose a record that it has acknowledged.
fn risks(&TopicFacts { brokers, replication, ref settings, .. }: &TopicFacts) -> Vec<Finding> {
    let mut found = Vec::new();
    if replication == 1 {
        // A cluster of one can do no better, and is most often a developer's.
        let severity = if brokers > 1 { Severity::Error } else { Severity::Warning };
        found.push(finding(
            severity,
            "has one replica: a broker that crashes can lose records that it has acknowledged",
            "on a cluster of 3 brokers or more, give it 3 replicas and set min.insync.replicas=2",
        ));
    }
    match settings {
        None => found.push(finding(
            Severity::Warning,
            "has settings that could not be read, so they were not checked",
            "grant DescribeConfigs on it",
        )),
        Some(TopicSettings { min_in_sync, unclean_election, .. }) if replication > 1 => {
            found.extend((*min_in_sync < 2).then(|| {
                finding(
                    Severity::Error,
                    "has min.insync.replicas=1: a record that only its leader has is acknowledged, and can be lost",
                    "set min.insync.replicas=2, with 3 replicas",
                )
            }));
            found.extend(unclean_election.then(|| {
                finding(
                    Severity::Error,
                    "allows unclean elections: a replica that lacks acknowledged records can become its leader",
                    "set unclean.leader.election.enable=false",
                )
            }));
        }
        Some(_) => {}
    }
    found
}

fn differences(declared: &Topic, facts: &TopicFacts) -> impl Iterator<Item = Finding> {
    let counts = |declared: Option<i32>, found: usize| Some((declared?.to_string(), found.to_string()));
    let [retention, compaction] = facts.settings.as_ref().map_or_default(|settings| {
        let on = |compacted| if compacted { "on" } else { "off" }.to_owned();
        let retention = declared.retention_ms.or(declared.compacted.then_some(-1));
        [
            retention.map(|age| (Topic::span(age), Topic::span(settings.retention_ms))),
            Some((on(declared.compacted), on(settings.compacted))),
        ]
    });
    [
        ("partitions", counts(declared.partitions, facts.partitions)),
        ("replication", counts(declared.replication, facts.replication)),
        ("retention", retention),
        ("compaction", compaction),
    ]
    .into_iter()
    .filter_map(|(setting, values)| {
        let (declared, found) = values.filter(|(declared, found)| declared != found)?;
        Some(finding(
            Severity::Warning,
            format!("differs from its declaration: {setting} {found} on the broker, and {declared} declared"),
            "change the declaration, or the topic with the broker's tools",
        ))
    })
}
