//! A relay or a group through one run: it stops while it is paused, and starts afresh in each new era.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{
    era::Era,
    run::{Run, finish},
};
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
            Self::Group(group, ..) => &group.policy,
        }
    }

    /// In the order of [`Self::queues`].
    pub(super) fn policies(&self) -> impl Iterator<Item = &Policy> {
        let feed = if let Self::Group(_, _, Some(feed)) = self { Some(feed.policy()) } else { None };
        std::iter::once(self.policy()).chain(feed)
    }

    /// It works until `stop`.
    pub(super) fn crew(&self, run: &Run, era: &Era, stop: &tokio_util::sync::CancellationToken) -> Crew {
        let queues = &era.queues;
        let context = |Policy { role, name, .. }: &Policy, transport: &Transport| {
            let labels = Labels::of_queue(run.shared.store.schema(), role.as_str(), name);
            let stats = run.shared.stats.of_queue(*role, labels);
            Arc::new(Context {
                stop: stop.clone(),
                stats,
                witnesses: era.witnesses.clone(),
                salts: era.salts,
                system: transport.0.system(),
                ..run.shared.clone()
            })
        };
        let relay = |relay: &RegisteredRelay, queue, group, to: &Transport| {
            Arc::new(relay.start(context(relay.policy(), to), queue, group, to.clone()))
        };
        match self {
            Self::Relay(own, transport) => {
                Crew { relay: Some(relay(own, queues[0], None, transport)), inbox: None }
            }
            Self::Group(group, transport, feed) => {
                let transport =
                    if feed.is_some() { Transport(Arc::new(Loopback::new())) } else { transport.clone() };
                let relay = feed.as_ref().map(|feed| relay(feed, queues[1], Some(queues[0]), &transport));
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
        let mut last = None;
        let ended = self.serve_each_era(run, manned, &mut last).await;
        leave(run, last.map_or_else(|| self.queues(), |era| era.queues)).await;
        ended
    }

    async fn serve_each_era(&self, run: &Run, manned: &Manned, last: &mut Option<Era>) -> Result<()> {
        let (stop, mut patience) = (&run.shared.stop, Patience::new());
        let (role, name) = (self.policy().role.as_str(), &*self.policy().name);
        while let Some(entered) = stop.run_until_cancelled(Box::pin(self.enter(run, last.as_ref()))).await {
            match entered.map(|era| &*last.insert(era)) {
                Ok(era) if !era.paused => {
                    let (Self::Relay(_, transport) | Self::Group(_, transport, _)) = self;
                    stop.run_until_cancelled(run.topics.first_try(transport)).await;
                    let served = self.serve(run, era, manned).await;
                    *manned.lock() = None;
                    served?;
                    patience = Patience::new();
                }
                Ok(Era { queues, .. }) => {
                    if manned.lock().replace(Crew::default()).is_none() {
                        tracing::warn!(role, name, "paused by an operator");
                    }
                    let mut roll = run.roll.subscribe();
                    let paused = |row: &QueueRow| {
                        row.paused_at.is_some() && queues.iter().any(|queue| row.id.is(*queue))
                    };
                    let resumed =
                        async { while roll.changed().await.is_ok() && roll.borrow().iter().any(paused) {} };
                    stop.run_until_cancelled(resumed).await;
                }
                // The tables are missing while they are restored.
                Err(error @ (Error::Database(_) | Error::NotMigrated { .. })) => {
                    _ = patience.wait("start", &error, stop).await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Works until the service stops, or the era ends.
    async fn serve(&self, run: &Run, era: &Era, manned: &Manned) -> Result<()> {
        let stop = run.shared.stop.child_token();
        let (crew, _stop_if_dropped, mut tasks) =
            (self.crew(run, era, &stop), stop.clone().drop_guard(), JoinSet::new());
        crew.relay.iter().for_each(|relay| drop(tasks.spawn(relay.clone().run())));
        crew.inbox.iter().for_each(|inbox| drop(tasks.spawn(inbox.clone().run())));
        *manned.lock() = Some(crew);

        let outdated = async {
            era.end(run).await;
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
        match ended.and(finish(&mut tasks, run.shutdown_timeout).await) {
            Err(Error::ShutdownTimedOut) if !run.shared.stop.is_cancelled() => Ok(()),
            ended => ended,
        }
    }
}

async fn leave(run: &Run, queues: Vec<QueueId>) {
    let Context { store, process, .. } = &run.shared;
    let leave = async {
        transact!(store, Write, |tx| for queue in queues {
            tx.leave(queue, process).await?;
        })
    };
    let _lapses_otherwise = tokio::time::timeout(LEAVE_DEADLINE, leave).await;
}
