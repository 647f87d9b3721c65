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
        let run = self.start();
        let crews = self.units.iter().map(|unit| unit.crew(&run, &unit.queues(), &run.shared.stop));
        crews.filter_map(|crew| Some(crew.inbox?.dispatcher.clone())).collect()
    }
}
