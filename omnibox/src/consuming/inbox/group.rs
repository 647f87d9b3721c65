//! A consumer group's settings.

use std::{sync::Arc, time::Duration};

use super::intake::Intake;
use crate::{
    HandlerResult, Incoming, Retry,
    dispatch::Policy,
    pipeline::{Pipeline, Step},
    store::Role,
};

/// A consumer group, and how it runs its handlers. A bare name stands for the defaults.
///
/// ```
/// # use std::time::Duration;
/// # use omnibox::{Group, Retry};
/// let billing = Group::new("billing").concurrency(64).timeout(Duration::from_secs(5)).retry(Retry::attempts(8));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Group {
    pub(crate) policy: Policy,
    pub(crate) intake: Intake,
}

impl Group {
    /// The name is the group's id on the broker. Each group handles each message once.
    pub fn new(name: impl Into<String>) -> Self {
        let policy = Policy {
            role: Role::Group,
            name: name.into().into(),
            concurrency: 16,
            timeout: Duration::from_secs(30),
            retry: Retry::default(),
            pipeline: Pipeline::default(),
        };
        Self { policy, intake: Intake::default() }
    }

    /// How many handlers run at once in this process, each on another key. The default is 16.
    ///
    /// Those that take a transaction also share the pool, less a fifth of it (at least two connections),
    /// which is left to the rest of the service.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.policy.concurrency = handlers;
        self
    }

    /// How long a handler may run before it is dropped and an attempt is spent. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout;
        self
    }

    /// How often a failing message is tried, and how far apart.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.policy.retry = retry;
        self
    }

    /// Stores every message before it runs, so that the broker's offsets never wait for a handler. That costs
    /// a write and a delete for each, and a batch then has events of one key only.
    pub fn land_first(mut self) -> Self {
        self.intake.land_first = true;
        self
    }

    /// Like [`land_first`](Self::land_first), and leaves the running to the group's other replicas.
    pub fn land_only(mut self) -> Self {
        self.intake.land_only = true;
        self.land_first()
    }

    /// Prunes marks at this age where the transport cannot tell how far back it reaches, as a
    /// [`Source`](crate::transport::Source) cannot. A record that comes again later than that is handled again.
    /// By default such marks stay.
    pub fn prune_marks_after(mut self, age: Duration) -> Self {
        self.intake.mark_age = Some(age);
        self
    }

    /// Skips every event whose source is not one of these, or is not given.
    pub fn only_sources(mut self, sources: impl IntoIterator<Item: Into<String>>) -> Self {
        self.intake.sources.extend(sources.into_iter().map(Into::into));
        self
    }

    /// Adds a hook that supplies the id, type, version or payload of another producer's records.
    ///
    /// It runs on each record as it arrives, and again each time that a stored one is taken up, so it must be quick
    /// and give the same answer. If it fails or panics, the message is dead, unless the error is
    /// [transient](crate::ResultExt::transient) or says otherwise how to go on.
    pub fn read_with(
        mut self,
        hook: impl Fn(&mut Incoming<'_>) -> HandlerResult + Send + Sync + 'static,
    ) -> Self {
        self.intake.hooks.push(Arc::new(hook));
        self
    }

    /// Runs a step around every call of a handler, inside the steps that were added before.
    pub fn step(mut self, step: impl Step) -> Self {
        self.policy.pipeline.push(step);
        self
    }
}

impl From<&str> for Group {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<&String> for Group {
    fn from(name: &String) -> Self {
        Self::new(name)
    }
}

impl From<String> for Group {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}
