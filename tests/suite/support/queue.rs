//! A queue in memory, as a publisher and a source of a user's own.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use futures_util::StreamExt as _;
use omnibox::{
    HandlerResult, Record, async_trait,
    transport::{Publisher, Records, Source},
};
use tokio::sync::watch;

/// For one group.
#[derive(Clone, Default)]
pub(crate) struct MemoryQueue {
    records: watch::Sender<Vec<Record>>,
    acknowledged: Arc<Mutex<BTreeSet<usize>>>,
}

impl MemoryQueue {
    pub(crate) fn push(&self, record: Record) {
        self.records.send_modify(|records| records.push(record));
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.records.borrow().clone()
    }

    pub(crate) fn acknowledged(&self) -> Vec<usize> {
        self.acknowledged.lock().unwrap().iter().copied().collect()
    }
}

#[async_trait]
impl Publisher for MemoryQueue {
    async fn publish(&self, record: &Record) -> HandlerResult {
        self.push(record.clone());
        Ok(())
    }
}

#[async_trait]
impl Source for MemoryQueue {
    type Receipt = usize;

    async fn subscribe(&self, _: &str, _: &[String]) -> HandlerResult<Records<usize>> {
        let (records, done) = (self.records.subscribe(), self.acknowledged());
        let open = futures_util::stream::iter((0..).filter(move |index| !done.contains(index)));
        let records = open.then(move |index| {
            let mut records = records.clone();
            async move { Ok((records.wait_for(|all| all.len() > index).await?[index].clone(), index)) }
        });
        Ok(records.boxed())
    }

    async fn acknowledge(&self, receipts: Vec<usize>) -> HandlerResult {
        self.acknowledged.lock().unwrap().extend(receipts);
        Ok(())
    }
}
