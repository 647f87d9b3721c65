//! Which processes run each queue, and whether they are to.

use std::time::Duration;

use uuid::Uuid;

use crate::{
    message::digest,
    store::{QueueId, Tx},
};

/// One instance of a service.
#[derive(Clone)]
pub(crate) struct Process {
    pub id: Uuid,
    /// For operators: its host and process id.
    pub name: String,
    /// How long it counts as running after it last said so, and so how long its leases and claims outlive it.
    pub lease: Duration,
}

/// What goes into the ids of a group's follow-ups.
#[derive(Clone, Copy, Default)]
pub(crate) struct Salts {
    /// No rewind changes it, so a restore to before one finds it the same.
    pub first: Uuid,
    /// For messages that a rewind has brought back to publish again.
    pub again: Uuid,
}

impl Tx<'_> {
    /// Gives a queue in its present generation, and whether it is paused. It stays so until this transaction ends.
    pub(crate) async fn lock_queue(&mut self, queue: QueueId) -> sqlx::Result<Option<(QueueId, bool)>> {
        let query = self.query(
            "SELECT {generation} AS generation, paused_at IS NOT NULL AS is_paused FROM omnibox.queues WHERE id = $1 {for update}",
        );
        query
            .bind(queue.0)
            .optional(|row| Ok((QueueId(queue.0, row.get("generation")?), row.get("is_paused")?)))
            .await
    }

    /// What goes into the ids of a group's follow-ups, and the action that retired the last queue of its name.
    pub(crate) async fn lineage(&mut self, queue: QueueId) -> sqlx::Result<(Salts, i64)> {
        let query = self.query(
            "SELECT salt, rewinds - own_rewinds AS rewinds, retirement FROM omnibox.queues WHERE id = $1",
        );
        let (salt, rewinds, retirement): (Option<Uuid>, i32, i64) = query
            .bind(queue.0)
            .one(|row| Ok((row.get("salt")?, row.get("rewinds")?, row.get("retirement")?)))
            .await?;
        let with = |salt: Uuid| {
            digest(&[&[salt.as_bytes(), &rewinds.to_be_bytes()[..], &retirement.to_be_bytes()].concat()])
        };
        Ok((Salts { first: with(Uuid::nil()), again: with(salt.unwrap_or_default()) }, retirement))
    }

    /// Records that the process has this queue, and whether it is working on it or waiting out a pause. Returns its stamp.
    pub(crate) async fn enter(
        &mut self,
        queue: QueueId,
        process: &Process,
        working: bool,
    ) -> sqlx::Result<i64> {
        self.query(
            "INSERT INTO omnibox.replicas AS own (id, queue, name, alive_until, working, stamp) VALUES ($1, $2, $3, {now+ $4}, $5, 1)
             ON CONFLICT (id, queue) DO UPDATE SET alive_until = excluded.alive_until, working = $5, stamp = own.stamp + 1, slowdowns = NULL
             RETURNING stamp",
        )
        .bind(process.id)
        .bind(queue.0)
        .bind(process.name.as_str())
        .bind(process.lease.as_secs_f64())
        .bind(working)
        .value()
        .await
    }

    pub(crate) async fn stay(&mut self, process: &Process) -> sqlx::Result<()> {
        self.query(
            "UPDATE omnibox.replicas SET alive_until = {now+ $2} WHERE id = $1
             AND queue IN (SELECT queue FROM omnibox.replicas WHERE id = $1 {for update} {skip locked})",
        )
        .bind(process.id)
        .bind(process.lease.as_secs_f64())
        .run()
        .await
    }

    pub(crate) async fn leave(&mut self, queue: QueueId, process: &Process) -> sqlx::Result<()> {
        let query = self.query("DELETE FROM omnibox.replicas WHERE id = $1 AND queue = $2");
        query.bind(process.id).bind(queue.0).run().await
    }

    /// The names of the processes that are working on it.
    pub(crate) async fn replicas(&mut self, queue: QueueId) -> sqlx::Result<Vec<String>> {
        self.processes(queue, true).await
    }

    pub(crate) async fn processes(
        &mut self,
        queue: QueueId,
        only_working: bool,
    ) -> sqlx::Result<Vec<String>> {
        self.query("SELECT name FROM omnibox.replicas WHERE queue = $1 AND alive_until > {now} AND (working OR NOT $2) ORDER BY name")
            .bind(queue.0)
            .bind(only_working)
            .values()
            .await
    }

    pub(crate) async fn set_paused(&mut self, queue: QueueId, paused: bool) -> sqlx::Result<()> {
        let query =
            self.query("UPDATE omnibox.queues SET paused_at = CASE WHEN $2 THEN {now} END WHERE id = $1");
        query.bind(queue.0).bind(paused).run().await
    }

    /// Forgets a queue whose messages and marks are gone. A relay's layouts stay, for the next one to inherit.
    pub(crate) async fn remove_queue(&mut self, queue: QueueId) -> sqlx::Result<()> {
        for table in ["routes", "partitions", "losses", "checkpoints", "erasures"] {
            let delete = format!(
                "DELETE FROM omnibox.{table} WHERE stream IN (SELECT id FROM omnibox.streams WHERE queue = $1)"
            );
            self.query(&delete).bind(queue.0).run().await?;
        }
        for table in ["streams", "holds", "gaps", "deferred", "passed_over", "relays", "replicas"] {
            self.query(&format!("DELETE FROM omnibox.{table} WHERE queue = $1")).bind(queue.0).run().await?;
        }
        self.query("UPDATE omnibox.replays SET prunable_at = {now} WHERE queue = $1")
            .bind(queue.0)
            .run()
            .await?;
        self.query("DELETE FROM omnibox.chores WHERE name = $1").bind(queue.marks_chore()).run().await?;
        self.query("DELETE FROM omnibox.queues WHERE id = $1").bind(queue.0).run().await
    }
}
