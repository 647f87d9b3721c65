//! Creating the topics that a service has declared.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use crate::{Admin, Topic, Transport, outcome::describe, retry::backoff, store::Store};

pub(super) struct Declared {
    topics: Vec<Topic>,
    transport: Transport,
    exist: AtomicBool,
    tried: CancellationToken,
}

impl Declared {
    pub(super) fn new(topics: Vec<Topic>, transport: Transport) -> Self {
        Self { exist: topics.is_empty().into(), tried: CancellationToken::new(), topics, transport }
    }

    pub(super) fn exist(&self) -> bool {
        self.exist.load(Relaxed)
    }

    /// Keeps a relay or a group from finding a topic missing that is about to be created.
    pub(super) async fn first_try(&self, transport: &Transport) {
        if !self.exist() && Arc::ptr_eq(&transport.0, &self.transport.0) {
            self.tried.cancelled().await;
        }
    }

    /// Tries until all are there: the broker may be down, or an operator may have to create them.
    pub(super) async fn create(&self, store: &Store) {
        let (admin, mut delays) =
            (Admin::of(store.clone()), backoff(Duration::from_secs(1), Duration::from_mins(1)));
        while !self.exist() {
            let created = admin.create(&self.topics, &self.transport).await;
            self.tried.cancel();
            match created {
                Ok(_) => self.exist.store(true, Relaxed),
                Err(error) => {
                    tracing::warn!(
                        error = describe(&error),
                        "could not create the declared topics; will try again"
                    );
                    tokio::time::sleep(delays.next().unwrap_or_default()).await;
                }
            }
        }
    }
}
