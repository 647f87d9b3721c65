//! Removing what is stored of one key.

use serde::Serialize;

use super::{Admin, messages::Change};
use crate::{
    Result,
    message::Lane,
    store::{Events, Messages, transact},
};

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
    /// sent or handled never will be. Marks stay, so the broker cannot bring a message back, and so do tombstones.
    pub async fn erase(&self, topic: &str, key: impl AsRef<[u8]>) -> Result<Erased> {
        let (key, really) = (key.as_ref(), !self.dry_run);
        let mut stored = Messages::all().key(topic, key);
        stored.only_with_payload = true;
        let (queues, mut deed) = (self.queues().await?, self.deed("erase", &stored));
        let (mut events, mut delayed) = (0, 0);
        // In the order that events move in, so that none slips from one table into another that has been searched.
        if let Some(key) = logged_key(key) {
            macro_rules! erase {
                (|$tx:ident| $step:expr) => {
                    if really {
                        transact!(self.store, Operator, |$tx| {
                            let erased = $step.await?;
                            $tx.record(&mut deed, erased).await?;
                            erased
                        })?
                    } else {
                        transact!(self.store, OperatorRead, |$tx| $step.await?)?
                    }
                };
            }
            delayed = erase!(|tx| tx.erase_delayed(topic, key, really));
            let which = Events::all().key(topic, key);
            let steps = self.steps(&which).await?;
            for (done, range) in steps.iter().enumerate() {
                events += erase!(|tx| tx.erase_events(&which, range, really));
                self.report("log", done as f64, steps.len() as f64);
            }
        }
        let stored_messages = self.change(&stored, Change::Discard, &mut deed).await?;
        if really {
            transact!(self.store, Operator, |tx| {
                for row in &queues {
                    tx.erase_errors(row.id, Lane::keyed(topic, key)).await?;
                }
                tx.record(&mut deed, 0).await?;
            })?;
        }
        let files = if self.store.is_postgres() {
            "the database's dead rows until they are vacuumed and overwritten, its WAL, replicas and backups"
        } else {
            "the database's free pages until VACUUM, its journal and backups"
        };
        let out_of_reach = vec![
            format!("records on the broker, until topic {topic:?} expires them or compacts them after a tombstone; a rewind reads them again"),
            "events that a relay or a group has in memory or has yet to read: erase again once they have caught up".into(),
            "dead-letter sinks, and the tables of other services that consume the topic".into(),
            "whatever handlers wrote or published under another topic or key, and idempotency keys".into(),
            files.into(),
        ];
        Ok(Erased { events: events as u64, delayed_events: delayed as u64, stored_messages, out_of_reach })
    }
}

/// The key as the log would have it. Only another producer's can be anything but text.
pub(super) fn logged_key(key: &[u8]) -> Option<&str> {
    str::from_utf8(key).ok().filter(|key| !key.contains('\0'))
}
