//! A relay or a group in one instance of its service: it stops while it is paused, and starts afresh in each new generation.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{
    generation::Generation,
    instance::{Instance, finish},
};
use crate::{
    Error, Result, Transport,
    dispatch::{Context, Policy},
    inbox::{Inbox, RegisteredGroup},
    observe::Labels,
    relaying::{RegisteredRelay, Replica},
    retry::Backoff,
    store::{QueueId, QueueRow, transact},
    transport::Loopback,
};

/// How long a stop waits to say so. A database that is out finds it lapsed.
const LEAVE_DEADLINE: Duration = Duration::from_secs(2);

/// What is paused, resumed and started afresh as one.
pub(super) enum Component {
    Relay(Box<RegisteredRelay>, Transport),
    /// A group that reads the log itself has a relay for that.
    Group(Box<RegisteredGroup>, Transport, Option<Box<RegisteredRelay>>),
}

/// A component from one start to one stop.
#[derive(Clone, Default)]
pub(super) struct Parts {
    pub relay: Option<Arc<Replica>>,
    pub inbox: Option<Arc<Inbox>>,
}

/// `None` until it is known whether the component runs. A paused one has no parts.
pub(super) type Current = Mutex<Option<Parts>>;

impl Component {
    /// As they were registered. The group's first.
    pub(super) fn queues(&self) -> Vec<QueueId> {
        match self {
            Self::Relay(relay, _) => vec![relay.queue],
            Self::Group(group, _, feed) => {
                [group.queue].into_iter().chain(feed.as_ref().map(|feed| feed.queue)).collect()
            }
        }
    }

    pub(super) fn policy(&self) -> &Policy {
        match self {
            Self::Relay(relay, _) => relay.policy(),
            Self::Group(group, ..) => &group.settings.policy,
        }
    }

    /// In the order of [`Self::queues`].
    pub(super) fn policies(&self) -> impl Iterator<Item = &Policy> {
        let feed = if let Self::Group(_, _, Some(feed)) = self { Some(feed.policy()) } else { None };
        std::iter::once(self.policy()).chain(feed)
    }

    pub(super) fn group(&self) -> Option<&str> {
        matches!(self, Self::Group(..)).then(|| &*self.policy().name)
    }

    pub(super) fn parts(&self, shared: &Context, generation: &Generation) -> Parts {
        let queues = &generation.queues;
        let context = |Policy { role, name, .. }: &Policy, transport: &Transport| {
            let labels = Labels::of_queue(shared.store.schema(), role.as_str(), name);
            Arc::new(Context {
                stats: shared.stats.of_queue(*role, labels),
                witnesses: generation.witnesses.clone(),
                salts: generation.salts,
                system: transport.0.system(),
                ..shared.clone()
            })
        };
        let relay = |relay: &RegisteredRelay, queue, group, to: &Transport| {
            Arc::new(relay.start(context(relay.policy(), to), queue, group, to.clone()))
        };
        match self {
            Self::Relay(own, transport) => {
                Parts { relay: Some(relay(own, queues[0], None, transport)), inbox: None }
            }
            Self::Group(group, transport, feed) => {
                let transport =
                    if feed.is_some() { Transport(Arc::new(Loopback::new())) } else { transport.clone() };
                let relay = feed.as_ref().map(|feed| relay(feed, queues[1], Some(queues[0]), &transport));
                Parts {
                    relay,
                    inbox: Some(Arc::new(group.start(
                        context(&group.settings.policy, &transport),
                        queues[0],
                        transport,
                    ))),
                }
            }
        }
    }

    /// Runs until the service stops.
    pub(super) async fn supervise(&self, instance: &Instance, current: &Current) -> Result<()> {
        let mut last = None;
        let ended = self.serve_each_generation(instance, current, &mut last).await;
        leave(instance, last.map_or_else(|| self.queues(), |generation| generation.queues)).await;
        ended
    }

    async fn serve_each_generation(
        &self,
        instance: &Instance,
        current: &Current,
        last: &mut Option<Generation>,
    ) -> Result<()> {
        let (stop, mut backoff) = (&instance.shared.stop, Backoff::new());
        let (role, name) = (self.policy().role.as_str(), &*self.policy().name);
        while let Some(entered) =
            stop.run_until_cancelled(Box::pin(self.enter(instance, last.as_ref()))).await
        {
            match entered.map(|generation| &*last.insert(generation)) {
                Ok(generation) if !generation.paused => {
                    let (Self::Relay(_, transport) | Self::Group(_, transport, _)) = self;
                    stop.run_until_cancelled(instance.topics.first_try(transport)).await;
                    let served = self.serve(instance, generation, current).await;
                    *current.lock() = None;
                    served?;
                    backoff = Backoff::new();
                }
                Ok(Generation { queues, .. }) => {
                    if current.lock().replace(Parts::default()).is_none() {
                        tracing::warn!(role, name, "paused by an operator");
                    }
                    let mut queues_read = instance.queues_read.subscribe();
                    let paused = |row: &QueueRow| {
                        row.paused_at.is_some() && queues.iter().any(|queue| row.id.is(*queue))
                    };
                    let resumed = async {
                        while queues_read.changed().await.is_ok() && queues_read.borrow().iter().any(paused) {
                        }
                    };
                    stop.run_until_cancelled(resumed).await;
                }
                // The tables are missing while they are restored.
                Err(error @ (Error::Database(_) | Error::NotMigrated { .. })) => {
                    _ = backoff.wait("start", &error, stop).await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Works until the service stops, or the generation ends.
    async fn serve(&self, instance: &Instance, generation: &Generation, current: &Current) -> Result<()> {
        let stop = instance.shared.stop.child_token();
        let (parts, _stop_if_dropped, mut tasks) = (
            self.parts(&Context { stop: stop.clone(), ..instance.shared.clone() }, generation),
            stop.clone().drop_guard(),
            JoinSet::new(),
        );
        parts.relay.iter().for_each(|relay| drop(tasks.spawn(relay.clone().run())));
        parts.inbox.iter().for_each(|inbox| drop(tasks.spawn(inbox.clone().run())));
        *current.lock() = Some(parts);

        let outdated = async {
            generation.end(instance).await;
            let Policy { role, name, .. } = self.policy();
            tracing::info!(
                role = role.as_str(),
                name = &**name,
                "stopping: it is paused or rewound, or the database has restarted or gone back"
            );
        };
        let ended = tokio::select! {
            _ = stop.run_until_cancelled(outdated) => Ok(()),
            Some(ended) = tasks.join_next() => ended.map_err(Error::task).flatten(),
        };
        stop.cancel();
        match ended.and(finish(&mut tasks, instance.shutdown_timeout).await) {
            Err(Error::ShutdownTimedOut) if !instance.shared.stop.is_cancelled() => Ok(()),
            ended => ended,
        }
    }
}

async fn leave(instance: &Instance, queues: Vec<QueueId>) {
    let Context { store, process, .. } = &instance.shared;
    let leave = async {
        transact!(store, Write, |tx| for queue in queues {
            tx.leave(queue, process).await?;
        })
    };
    let _lapses_otherwise = tokio::time::timeout(LEAVE_DEADLINE, leave).await;
}
