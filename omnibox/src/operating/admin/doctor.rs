//! Looking for what is wrong with a set-up.

use std::time::Duration;

use serde::Serialize;

use super::{Admin, Status};
use crate::{
    Error, Result, Transport,
    store::{Action, Flaw, QueueRow, Slowdown, Untaken, WENT_BACK, transact},
};

/// A relay whose oldest event is older than this has stalled.
pub(crate) const STALL: Duration = Duration::from_mins(5);
const RESTORE_NEWS: Duration = Duration::from_hours(24);
const ACTIONS_SEARCHED: usize = 1000;
const LONG_WAIT: Duration = Duration::from_mins(15);
const PRUNING_OVERDUE: Duration = Duration::from_hours(1);

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// It may be meant, or will matter later.
    Warning,
    /// It stops work, or breaks a guarantee.
    Error,
}

/// Something that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What it is, and what comes of it.
    pub problem: String,
    /// What to do about it.
    pub cure: String,
}

pub(super) fn finding(severity: Severity, problem: impl Into<String>, cure: impl Into<String>) -> Finding {
    Finding { severity, problem: problem.into(), cure: cure.into() }
}

impl From<Flaw> for Finding {
    fn from(Flaw { grave, problem, cure }: Flaw) -> Self {
        finding(if grave { Severity::Error } else { Severity::Warning }, problem, cure)
    }
}

impl Admin {
    /// Checks the database's durability, the migrations, the grants of `role` or else of the present one, the relays and
    /// groups, pruning and, given a broker, the topics: that they exist, are as declared, and cannot lose a record that they
    /// have acknowledged. Errors come first. It changes nothing.
    pub async fn doctor(&self, role: Option<&str>, broker: Option<Transport>) -> Result<Vec<Finding>> {
        let (settings, grants, own_grants) = transact!(self.store, Report, |tx| {
            (tx.flawed_settings().await?, tx.missing_grants(role).await?, tx.missing_grants(None).await?)
        })?;
        let mut findings: Vec<Finding> = settings.into_iter().chain(grants).map(Finding::from).collect();
        // Without its rights, this role may not even see the tables.
        if own_grants.is_empty() {
            match self.queues().await {
                Ok(queues) => findings.extend(self.examine(&queues, broker).await?),
                Err(Error::NotMigrated { schema }) => {
                    let problem = format!("the tables of schema `{schema}` are missing or out of date");
                    findings.push(finding(Severity::Error, problem, "run `omnibox migrate`"));
                }
                Err(error) => return Err(error),
            }
        } else if role.is_some() {
            findings.extend(own_grants.into_iter().map(Finding::from));
        }
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings.dedup();
        Ok(findings)
    }

    async fn examine(&self, queues: &[QueueRow], broker: Option<Transport>) -> Result<Vec<Finding>> {
        let status = self.status().await?;
        let mut findings = stalls(&status);
        transact!(self.store, Report, |tx| {
            if let Err(Error::SequenceBehind { schema }) =
                tx.log_head(0).await.and(tx.check_sequences().await)
            {
                let problem =
                    "a sequence stands below numbers already used, or caches them, so no service runs";
                findings.push(finding(
                    Severity::Error,
                    problem,
                    format!("run `SELECT {schema}.repair_sequence()`"),
                ));
            }
            if status.relays.is_empty() && tx.oldest_event().await?.is_some() {
                let problem = "no relay has ever run, so events are neither sent nor pruned";
                findings.push(finding(
                    Severity::Error,
                    problem,
                    "run `omnibox relay`, or call `.relay()` in the service",
                ));
            }
            if tx.lacks_partition().await? {
                let problem = "the log has no partition for new events, which go to its default partition";
                findings.push(finding(
                    Severity::Warning,
                    problem,
                    "run `omnibox migrate --partition-log` again, with the same size",
                ));
            }
        })?;
        let lately = |action: &Action| action.kind == WENT_BACK && status.age_of(action.at) < RESTORE_NEWS;
        if let Some(action) = self.actions(ACTIONS_SEARCHED).await?.into_iter().find(lately) {
            findings.push(finding(
                Severity::Warning,
                format!("the database went back in time under a running service, which noticed at {:?}", action.at),
                "groups handle again what their topics still have; events of business transactions that were lost may have left",
            ));
        }
        for row in queues.iter().filter(|row| row.rewinding_to.is_some()) {
            let problem = format!("a rewind or the retiring of {} has not ended", row.queue);
            findings.push(finding(Severity::Error, problem, "unless it is still at work, run it again"));
        }
        if let Some(broker) = broker {
            findings.extend(self.examine_topics(queues, &broker).await?);
        }
        Ok(findings)
    }
}

fn stalls(status: &Status) -> Vec<Finding> {
    let span = |time| humantime::format_duration(Duration::from_secs(status.age_of(time).as_secs()));
    let mut findings = Vec::new();
    for relay in &status.relays {
        let Some(oldest) = relay.oldest_event_at else { continue };
        let name = relay.common.queue.name();
        let cure = match (relay.common.paused_at, relay.common.replicas.is_empty()) {
            _ if status.age_of(oldest) <= STALL => continue,
            (Some(_), _) => format!("run `omnibox resume relay {name}`"),
            (None, true) => {
                format!("start it or, if it is no longer used, run `omnibox retire relay {name}`")
            }
            // A replay's events are old from the start.
            (None, false)
                if relay.common.slowdowns.iter().any(|it| matches!(it, Slowdown::Replay { .. })) =>
            {
                continue;
            }
            (None, false) => "its leader's log says why; most often the broker is out".into(),
        };
        let problem = format!(
            "{} has stalled, and keeps the log from being pruned: its backlog is {}, and the oldest event is {} old",
            relay.common.queue,
            relay.backlog,
            span(oldest)
        );
        findings.push(finding(Severity::Error, problem, cure));
    }
    for each in status.queues() {
        let (queue, role, name) = (&each.queue, each.queue.role(), each.queue.name());
        let mut warn = |problem: String, cure: String| {
            findings.push(finding(Severity::Warning, format!("{queue} {problem}"), cure))
        };
        let list = |state| format!("see `omnibox list --{role} {name} --state {state}`");
        if let Some(at) = each.paused_at {
            warn(format!("has been paused for {}", span(at)), format!("run `omnibox resume {role} {name}`"));
        } else if each.replicas.is_empty() {
            warn(
                "is not running".into(),
                format!("start it or, if it is no longer used, run `omnibox retire {role} {name}`"),
            );
        }
        for slowdown in &each.slowdowns {
            let cure = match slowdown {
                Slowdown::Replay { .. } => format!("wait, or run `omnibox replay --cancel --relay {name}`"),
                _ => format!(
                    "mend what it sends to or calls, and it catches up by itself; for the errors, {}",
                    list("waiting")
                ),
            };
            warn(format!("is holding work back: {slowdown}"), cure);
        }
        if each.dead.value > 0 {
            warn(format!("has dead messages: {}", each.dead), list("dead"));
        }
        if each.unhandled.value > 0 {
            warn(format!("has unhandled messages: {}", each.unhandled), list("unhandled"));
        }
        if let Some(at) = each.oldest_waiting_at.filter(|at| status.age_of(*at) > LONG_WAIT) {
            warn(format!("has had a message waiting for {}", span(at)), list("waiting"));
        }
        if each.lost_records > 0 {
            warn(
                format!("has lost records in the last day: {}", each.lost_records),
                format!("see `omnibox list --lost {name}`"),
            );
        }
    }
    for Untaken { topic, event_type, position } in &status.untaken {
        let problem = format!(
            "no relay or group takes events of type {event_type:?} on topic {topic:?}, such as the one at position {position}, \
             and they will be pruned"
        );
        findings.push(finding(
            Severity::Warning,
            problem,
            "check the topic's spelling, or deploy a handler or a relay for it",
        ));
    }
    if let Some(at) = status.pruning_due_at.filter(|at| status.age_of(*at) > PRUNING_OVERDUE) {
        let problem = format!("retention has been overdue for {}", span(at));
        findings.push(finding(Severity::Warning, problem, "run a service; if one runs, its log says why"));
    }
    findings
}
