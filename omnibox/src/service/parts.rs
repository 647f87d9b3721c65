//! A service's parts, for the test kit to run by hand.

use std::sync::Arc;

use super::Omnibox;
use crate::{dispatch::Dispatcher, store::Store};

impl Omnibox {
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// Each group's dispatcher, as after a start, but not running.
    pub(crate) fn dispatchers(&self) -> Vec<Arc<Dispatcher>> {
        self.start().inboxes.iter().map(|inbox| inbox.dispatcher.clone()).collect()
    }
}
