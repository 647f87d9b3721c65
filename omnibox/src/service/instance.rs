//! A service from one start to one stop.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::watch, task::JoinSet};

use super::{
    component::{Component, Current},
    topics::Declared,
};
use crate::{
    Error, Result,
    dispatch::Context,
    observe::{Health, Labels, Phase},
    outcome::describe,
    store::{QueueRow, transact},
};

/// How soon a pause, a resume or a new generation is noticed.
const HEARTBEAT: Duration = Duration::from_secs(1);
const HEARTBEAT_DEADLINE: Duration = Duration::from_secs(10);
/// A runtime that has not come back to the heartbeat for this long is blocked.
const RUNTIME_STALL: Duration = Duration::from_mins(1);

pub(super) struct Instance {
    /// What each component's context is made from.
    pub shared: Context,
    pub components: Vec<(Arc<Component>, Current)>,
    pub topics: Arc<Declared>,
    /// Every queue, as last read.
    pub queues_read: watch::Sender<Vec<QueueRow>>,
    pub shutdown_timeout: Duration,
}

/// Fails liveness unless the run has said how it ended.
struct Unfinished<'a>(Option<&'a Health>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(health) = self.0 {
            tracing::warn!(
                "the service was dropped without a shutdown; nothing is relayed or handled here any more"
            );
            health.enter(Phase::Failed("the service was dropped without a shutdown".into()));
        }
    }
}

impl Instance {
    pub(super) async fn until(self: &Arc<Self>, shutdown: impl Future) -> Result<()> {
        let Context { stop, health, store, .. } = &self.shared;
        let _stop_if_dropped = stop.clone().drop_guard();
        let _watchdog =
            health.watch(&Labels::of(store.schema())).map_err(|error| Error::Task(error.to_string()))?;
        let mut unfinished = Unfinished(Some(health));
        health.enter(Phase::Running);

        let (mut tasks, mut upkeep) = (JoinSet::new(), JoinSet::new());
        for index in 0..self.components.len() {
            let instance = self.clone();
            tasks.spawn(async move {
                instance.components[index].0.supervise(&instance, &instance.components[index].1).await
            });
        }
        let instance = self.clone();
        upkeep.spawn(async move {
            let create_topics = Box::pin(instance.topics.create(&instance.shared.store));
            tokio::join!(
                instance.send_heartbeats(),
                create_topics,
                Box::pin(instance.do_chores()),
                Box::pin(instance.measure())
            )
            .0
        });

        let ended = tokio::select! {
            _signal = shutdown => {
                stop.cancel();
                Ok(())
            }
            Some(ended) = tasks.join_next() => ended.map_err(Error::task).flatten(),
            Some(Err(panicked)) = upkeep.join_next() => Err(Error::task(panicked)),
        };
        stop.cancel();
        let report = |error: &Error| {
            tracing::error!(error = describe(error), "the service has failed");
            health.enter(Phase::Failed(format!("the service has failed: {error}")));
        };
        match &ended {
            Ok(()) => health.enter(Phase::Stopping),
            Err(error) => report(error),
        }
        let finished = finish(&mut tasks, self.shutdown_timeout).await;
        upkeep.shutdown().await;
        unfinished.0 = None;
        ended?;
        finished.inspect(|()| health.enter(Phase::Idle)).inspect_err(report)
    }

    /// Says that this process is running, and reads what operators have changed.
    async fn send_heartbeats(&self) -> ! {
        let Context { store, process, health, .. } = &self.shared;
        let (duty, mut stayed) = (health.duty("the async runtime", RUNTIME_STALL), Instant::now());
        loop {
            let stay = stayed.elapsed() >= process.lease / 4;
            let call = async {
                if stay {
                    transact!(store, Write, |tx| tx
                        .stay(process)
                        .await
                        .and(tx.queues_for(process.id).await)?)
                } else {
                    store.glance_at_queues(process.id).await
                }
            };
            // The components say what is wrong with a database that is out.
            if let Ok(Ok(queues)) = tokio::time::timeout(HEARTBEAT_DEADLINE, call).await {
                health.database_answered();
                self.queues_read.send_replace(queues);
                stayed = if stay { Instant::now() } else { stayed };
            }
            duty.renew();
            tokio::time::sleep(HEARTBEAT.min(process.lease / 4)).await;
        }
    }
}

/// Waits for tasks that have been told to stop, and drops those that outlast the deadline.
pub(super) async fn finish(tasks: &mut JoinSet<Result<()>>, deadline: Duration) -> Result<()> {
    let finish = async {
        let mut result = Ok(());
        while let Some(ended) = tasks.join_next().await {
            result = result.and(ended.map_err(Error::task).flatten());
        }
        result
    };
    let finished = tokio::time::timeout(deadline, finish).await;
    tasks.shutdown().await;
    finished.unwrap_or(Err(Error::ShutdownTimedOut))
}
