//! A relay or a group through one run: it stops while it is paused, and starts afresh in each new era.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::run::{Run, finish};
use crate::{
    Error, Result, Transport,
    dispatch::{Context, Policy},
    inbox::{Inbox, RegisteredGroup},
    observe::Labels,
    relay::{RegisteredRelay, Replica},
    retry::Patience,
    store::{QueueId, QueueRow, transact},
    transport::Loopback,
};

/// How long a stop waits to say so. A database that is out finds it lapsed.
const LEAVE_DEADLINE: Duration = Duration::from_secs(2);

/// What is paused, resumed and started afresh as one.
pub(super) enum Unit {
    Relay(Box<RegisteredRelay>, Transport),
    /// A group that reads the log itself has a relay for that.
    Group(Box<RegisteredGroup>, Transport, Option<Box<RegisteredRelay>>),
}

/// A unit from one start to one stop.
#[derive(Clone, Default)]
pub(super) struct Crew {
    pub relay: Option<Arc<Replica>>,
    pub inbox: Option<Arc<Inbox>>,
}

/// `None` until it is known whether the unit runs. A paused one has an empty crew.
pub(super) type Manned = Mutex<Option<Crew>>;

impl Unit {
    /// The group's first.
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
            Self::Group(group, ..) => &group.policy,
        }
    }

    /// For [`Self::queues`] in these eras. It works until `stop`.
    pub(super) fn crew(
        &self,
        run: &Run,
        queues: &[QueueId],
        stop: &tokio_util::sync::CancellationToken,
    ) -> Crew {
        let context = |Policy { role, name, .. }: &Policy, transport: &Transport| {
            let labels = Labels::of_queue(run.shared.store.schema(), role.as_str(), name);
            let stats = run.shared.stats.of_queue(*role, labels);
            Arc::new(Context {
                stop: stop.clone(),
                stats,
                system: transport.0.system(),
                ..run.shared.clone()
            })
        };
        let relay = |relay: &RegisteredRelay, queue, to: &Transport| {
            Arc::new(relay.start(context(relay.policy(), to), queue, to.clone()))
        };
        match self {
            Self::Relay(own, transport) => {
                Crew { relay: Some(relay(own, queues[0], transport)), inbox: None }
            }
            Self::Group(group, transport, feed) => {
                let transport =
                    if feed.is_some() { Transport(Arc::new(Loopback::new())) } else { transport.clone() };
                let relay = feed.as_ref().map(|feed| relay(feed, queues[1], &transport));
                Crew {
                    relay,
                    inbox: Some(Arc::new(group.start(
                        context(&group.policy, &transport),
                        queues[0],
                        transport,
                    ))),
                }
            }
        }
    }

    /// Runs until the service stops.
    pub(super) async fn supervise(&self, run: &Run, manned: &Manned) -> Result<()> {
        let ended = self.serve_each_era(run, manned).await;
        self.leave(run).await;
        ended
    }

    async fn serve_each_era(&self, run: &Run, manned: &Manned) -> Result<()> {
        let (stop, mut patience) = (&run.shared.stop, Patience::new());
        let (role, name) = (self.policy().role.as_str(), &*self.policy().name);
        while let Some(entered) = stop.run_until_cancelled(self.enter(run)).await {
            match entered {
                Ok(Some(queues)) => {
                    let (Self::Relay(_, transport) | Self::Group(_, transport, _)) = self;
                    stop.run_until_cancelled(run.topics.first_try(transport)).await;
                    let served = self.serve(run, &queues, manned).await;
                    *manned.lock() = None;
                    served?;
                    patience = Patience::new();
                }
                Ok(None) => {
                    if manned.lock().replace(Crew::default()).is_none() {
                        tracing::warn!(role, name, "paused by an operator");
                    }
                    let (mut roll, queues) = (run.roll.subscribe(), self.queues());
                    let paused = |row: &QueueRow| {
                        row.paused_at.is_some() && queues.iter().any(|queue| row.id.is(*queue))
                    };
                    let resumed =
                        async { while roll.changed().await.is_ok() && roll.borrow().iter().any(paused) {} };
                    stop.run_until_cancelled(resumed).await;
                }
                Err(error @ Error::Database(_)) => _ = patience.wait("start", &error, stop).await,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Its queues in their present eras; `None` if one is paused.
    async fn enter(&self, run: &Run) -> Result<Option<Vec<QueueId>>> {
        let Context { store, process, .. } = &run.shared;
        transact!(store, Write, |tx| {
            let (mut queues, mut paused) = (Vec::new(), false);
            // The lock makes a pause either come first, or see this replica at work.
            for queue in self.queues() {
                let Policy { role, name, .. } = self.policy();
                let retired = || {
                    Error::UnknownQueue(format!("{} {name:?} any more: it has been retired", role.as_str()))
                };
                let (queue, is_paused) = tx.lock_queue(queue).await?.ok_or_else(retired)?;
                queues.push(queue);
                paused |= is_paused;
            }
            for &queue in &queues {
                tx.enter(queue, process, !paused).await?;
            }
            (!paused).then_some(queues)
        })
    }

    async fn leave(&self, run: &Run) {
        let Context { store, process, .. } = &run.shared;
        let leave = async {
            transact!(store, Write, |tx| for queue in self.queues() {
                tx.leave(queue, process).await?;
            })
        };
        let _lapses_otherwise = tokio::time::timeout(LEAVE_DEADLINE, leave).await;
    }

    /// Works until the service stops, a queue is paused, or its era ends.
    async fn serve(&self, run: &Run, queues: &[QueueId], manned: &Manned) -> Result<()> {
        let (stop, mut roll) = (run.shared.stop.child_token(), run.roll.subscribe());
        let (crew, _stop_if_dropped, mut tasks) =
            (self.crew(run, queues, &stop), stop.clone().drop_guard(), JoinSet::new());
        crew.relay.iter().for_each(|relay| drop(tasks.spawn(relay.clone().run())));
        crew.inbox.iter().for_each(|inbox| drop(tasks.spawn(inbox.clone().run())));
        *manned.lock() = Some(crew);

        let stands = |rows: &[QueueRow]| {
            queues.iter().all(|queue| rows.iter().any(|row| row.id == *queue && row.paused_at.is_none()))
        };
        let outdated = async {
            while roll.changed().await.is_ok() && stands(&roll.borrow_and_update()) {}
            let Policy { role, name, .. } = self.policy();
            tracing::info!(
                role = role.as_str(),
                name = &**name,
                "stopping: it is paused or rewound, or the database has restarted"
            );
        };
        let ended = tokio::select! {
            _ = stop.run_until_cancelled(outdated) => Ok(()),
            Some(ended) = tasks.join_next() => ended.map_err(Error::task).flatten(),
        };
        stop.cancel();
        match ended.and(finish(&mut tasks, run.shutdown_timeout).await) {
            Err(Error::ShutdownTimedOut) if !run.shared.stop.is_cancelled() => Ok(()),
            ended => ended,
        }
    }
}
