//! What is to be done with a job, and by which rules.

use std::time::Duration;

use super::{
    Dispatcher,
    job::{Job, Pass, Queued, Stored},
    settle::Verdict,
};
use crate::{
    Retry,
    message::{Fault, Message},
    router::{Resolution, RouteId},
    store::{Fate, Role, Standing},
};

/// A message is dead once the process has ended this often with nothing else running.
const MAX_SOLO_RUNS: i32 = 2;

pub(crate) const DOWNSTREAM: char = '!';

pub(super) enum Plan {
    Call(Rules),
    /// An arrival, and as many others as are ready, for a handler of batches.
    Batch(Rules),
    /// The same, to be stored without a call.
    Land,
    /// Tell the pipeline's steps that it is dead of this.
    Bury(String),
    /// Its envelope is broken, or a hook failed on it, or only an operator can tell whether it is a copy.
    Unreadable(Fault),
    /// Mark a stored message as this, before anything else.
    MarkAnew(uuid::Uuid),
    NoHandler(Resolution),
    Settle(Verdict),
}

/// A route's own policy over its queue's.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub route: RouteId,
    pub transaction: bool,
    pub timeout: Duration,
    pub retry: Retry,
    pub release_key: bool,
    pub at_most_once: bool,
    pub batch_size: Option<usize>,
}

impl Dispatcher {
    pub(super) fn plan(&self, job: &Job) -> Plan {
        let Stored { head, spent, true_mark, .. } = match job {
            Job::Arrived(arrival) => return self.plan_arrival(arrival),
            Job::Stored(stored) => stored,
        };
        if *spent {
            return Plan::Settle(Verdict::Yield);
        }
        if let Some(mark) = true_mark {
            return Plan::MarkAnew(*mark);
        }
        if let Some(reason) = &head.dying_of {
            return Plan::Bury(reason.clone());
        }
        if head.solo_runs >= MAX_SOLO_RUNS {
            let reason = "the process ended each time that it ran this message".to_owned();
            let standing = Standing::untried(job.history(), Fate::Dead, reason);
            return Plan::Settle(Verdict::Keep(self.announce(&head.message, standing)));
        }
        self.plan_message(&head.message)
    }

    pub(super) fn plan_arrival(&self, arrival: &Queued) -> Plan {
        match arrival.rules.map_or_else(|| self.plan_message(&arrival.message), Plan::Call) {
            Plan::Call(rules)
                if rules.at_most_once
                    || self.policy.intake.land_first
                    || arrival.pass == Pass::Overflow
                    || arrival.feed.must_store() =>
            {
                Plan::Land
            }
            Plan::Call(rules) if rules.batch_size.is_some() => Plan::Batch(rules),
            plan => plan,
        }
    }

    pub(super) fn plan_message(&self, message: &Message) -> Plan {
        if let Some(fault) = message.fault() {
            return Plan::Unreadable(fault.clone());
        }
        if !self.policy.intake.admits(message) {
            return Plan::Settle(Verdict::Ignored);
        }
        match self.target.resolve_from(&message.record.topic, message.kind(), message.source()) {
            Resolution::Handler(route) => Plan::Call(self.rules(route)),
            Resolution::Ignored => Plan::Settle(Verdict::Ignored),
            resolution => Plan::NoHandler(resolution),
        }
    }

    fn rules(&self, route: RouteId) -> Rules {
        let options = self.target.about(route).map(|(_, options)| options);
        let own = options.map(|options| options.policy).unwrap_or_default();
        Rules {
            route,
            transaction: self.target.takes_transaction(route),
            timeout: own.timeout.unwrap_or(self.policy.timeout),
            retry: own.retry.unwrap_or(self.policy.retry),
            release_key: own.release_key,
            at_most_once: own.at_most_once,
            batch_size: options.filter(|options| options.batch).map(|_| own.events_in_batch()),
        }
    }

    /// What a stored message needs when its handler has reported an outage: any binary may try it, at the pace
    /// that it has for that handler. No route is spelt so.
    pub(super) fn downstream_of(&self, route: RouteId) -> String {
        format!("{DOWNSTREAM}{}", self.target.about(route).map_or("", |(name, _)| name))
    }

    /// What a fate comes to in this queue.
    pub(super) fn refine(&self, message: &Message, fate: Fate) -> Fate {
        match fate {
            // A relay's events wait by topic, so that slow sends to a sick one cannot take every worker.
            Fate::Waiting { delay, .. } if self.policy.role == Role::Relay => {
                Fate::Waiting { delay, needs: message.record.topic.to_string() }
            }
            Fate::Dead if !self.policy.pipeline.is_empty() => Fate::Dying(Duration::ZERO),
            Fate::Dead => self.grave(message),
            fate => fate,
        }
    }

    /// The last fate of a message that has failed for good.
    pub(super) fn grave(&self, message: &Message) -> Fate {
        match self.plan_message(message) {
            Plan::Call(Rules { release_key: true, .. }) => Fate::Released,
            _ => Fate::Dead,
        }
    }

    /// Logs that a message is stored for a reason that is no handler's error, and refines its fate.
    pub(super) fn announce(&self, message: &Message, standing: Standing) -> Standing {
        let (topic, reason) = (&*message.record.topic, standing.error.as_deref());
        if standing.fate == Fate::Dead {
            tracing::error!(topic, reason, "a message is dead");
        } else if self.is_news(&standing) {
            tracing::warn!(topic, reason, "messages are being stored");
        }
        Standing { fate: self.refine(message, standing.fate), ..standing }
    }

    /// A backlog of one unknown version would otherwise log a line for each message.
    fn is_news(&self, standing: &Standing) -> bool {
        std::mem::replace(&mut *self.last_reason.lock(), standing.error.clone()) != standing.error
    }
}
