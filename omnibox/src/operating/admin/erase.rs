//! Removing what is stored of one key.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Admin, messages::Change};
use crate::{
    Error, Result,
    message::Lane,
    schema::header::TENANT_ID,
    store::{Events, Messages, Whose, transact},
};

/// Stored messages that are in memory at once.
const PAGE: usize = 100;
const TENANTS_NAMED: usize = 10;

/// What has been erased of a key, and what could not be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// Events in the log, sent or not.
    pub events: u64,
    /// Events that were not due yet.
    pub delayed_events: u64,
    /// Messages that relays and groups had stored.
    pub stored_messages: u64,
    /// Where copies may still be.
    pub out_of_reach: Vec<String>,
}

impl Admin {
    /// Deletes every event and stored message of a key that has a payload, with their errors. Those that had not been
    /// sent or handled never will be. Tombstones stay. What a group has read cannot come back from the broker, even by a rewind.
    ///
    /// # Errors
    /// [`Error::Refused`] if several tenants have the key. Say which is meant, or that all are.
    pub async fn erase(&self, topic: &str, key: impl AsRef<[u8]>) -> Result<Erased> {
        let tenants = self.tenants_of(topic, key.as_ref()).await?;
        if tenants.len() > 1 {
            return Err(Error::Refused(format!(
                "{} tenants have this key, among them {:?}: name one (`--tenant`), or say that all are meant (`--all-tenants`)",
                tenants.len(),
                Vec::from_iter(tenants.iter().take(TENANTS_NAMED)),
            )));
        }
        // Other tenants may have the key in records that only the broker still has.
        let found = [Whose::Tenant(None), Whose::Tenant(tenants.first().map(String::as_str))];
        self.erase_of(topic, key.as_ref(), None, &found).await
    }

    /// Like [`erase`](Self::erase), for what has this tenant's id.
    pub async fn erase_for_tenant(&self, topic: &str, key: impl AsRef<[u8]>, tenant: &str) -> Result<Erased> {
        self.erase_of(topic, key.as_ref(), Some(tenant), &[Whose::Tenant(Some(tenant))]).await
    }

    /// Like [`erase`](Self::erase), however many tenants have the key.
    pub async fn erase_for_all_tenants(&self, topic: &str, key: impl AsRef<[u8]>) -> Result<Erased> {
        self.erase_of(topic, key.as_ref(), None, &[Whose::All]).await
    }

    async fn tenants_of(&self, topic: &str, key: &[u8]) -> Result<BTreeSet<String>> {
        let mut tenants = BTreeSet::new();
        if let Some(key) = logged_key(key) {
            let which = Events::all().key(topic, key);
            for range in self.steps(&which).await? {
                tenants
                    .extend(transact!(self.store, OperatorRead, |tx| tx.tenants_of(&which, &range).await?)?);
            }
            tenants.extend(transact!(self.store, OperatorRead, |tx| tx.delayed_tenants(topic, key).await?)?);
        }
        let stored = self.stored_tenants(&with_payload(Messages::all().key(topic, key))).await?;
        tenants.extend(stored.into_iter().filter_map(|(_, tenant)| tenant));
        Ok(tenants)
    }

    /// The number and the tenant of each.
    async fn stored_tenants(&self, which: &Messages) -> Result<Vec<(i64, Option<String>)>> {
        let mut all = Vec::<(i64, _)>::new();
        loop {
            let page = self.messages(which.clone().after(all.last().map_or(0, |last| last.0)), PAGE).await?;
            all.extend(page.iter().map(|stored| (stored.number, stored.message.any_reading_of(TENANT_ID))));
            if page.len() < PAGE {
                return Ok(all);
            }
        }
    }

    /// `on_broker` says whose records a rewind is to skip.
    async fn erase_of(
        &self,
        topic: &str,
        key: &[u8],
        tenant: Option<&str>,
        on_broker: &[Whose<'_>],
    ) -> Result<Erased> {
        let (mut stored, really) = (Messages::all().key(topic, key), !self.dry_run);
        let subject = tenant.map_or(stored.to_string(), |tenant| format!("{stored}, tenant {tenant:?}"));
        let mut audit = self.audit("erase", subject);
        self.store.ensure_migrated().await?;
        let (mut events, mut delayed) = (0, 0);
        // In the order that events move in, so that none slips from one table into another that has been searched.
        if let Some(key) = logged_key(key) {
            macro_rules! erase {
                (|$tx:ident| $step:expr) => {
                    if really {
                        transact!(self.store, Operator, |$tx| {
                            let erased = $step.await?;
                            $tx.record(&mut audit, erased).await?;
                            erased
                        })?
                    } else {
                        transact!(self.store, OperatorRead, |$tx| $step.await?)?
                    }
                };
            }
            delayed = erase!(|tx| tx.erase_delayed(topic, key, tenant, really));
            let which = Events::all().key(topic, key);
            let steps = self.steps(&which).await?;
            for (done, range) in steps.iter().enumerate() {
                events += erase!(|tx| tx.erase_events(&which, range, tenant, really));
                self.report("log", done as f64, steps.len() as f64);
            }
        }
        let mut numbers = self.stored_tenants(&stored).await?;
        if tenant.is_some() {
            numbers.retain(|(_, owner)| owner.as_deref() == tenant);
            stored = stored.numbers(numbers.iter().map(|(number, _)| *number));
        }
        let stored_messages = self.change(&with_payload(stored), Change::Discard, &mut audit).await?;
        if really {
            transact!(self.store, Operator, |tx| {
                for whose in on_broker {
                    tx.note_erasure(topic, Lane::keyed(topic, key), *whose).await?;
                }
                tx.erase_errors(numbers.iter().map(|(number, _)| *number)).await?;
                tx.record(&mut audit, 0).await?;
            })?;
        }
        let files = if self.store.is_postgres() {
            "the database's dead rows until they are vacuumed and overwritten, its WAL, replicas and backups"
        } else {
            "the database's free pages until VACUUM, its journal and backups"
        };
        let mut out_of_reach = vec![
            format!("records on the broker, until topic {topic:?} expires them or compacts them after a tombstone"),
            "events that a relay or a group has in memory or has yet to read: erase again once they have caught up".into(),
            "dead-letter sinks, and the tables of other services that consume the topic".into(),
            "whatever handlers wrote or published under another topic or key, and idempotency keys".into(),
            files.into(),
        ];
        out_of_reach
            .extend(tenant.map(|_| "events and stored messages of the key that name no tenant".into()));
        Ok(Erased { events: events as u64, delayed_events: delayed as u64, stored_messages, out_of_reach })
    }
}

fn with_payload(mut which: Messages) -> Messages {
    which.only_with_payload = true;
    which
}

/// The key as the log would have it. Only another producer's can be anything but text.
pub(super) fn logged_key(key: &[u8]) -> Option<&str> {
    str::from_utf8(key).ok().filter(|key| !key.contains('\0'))
}
