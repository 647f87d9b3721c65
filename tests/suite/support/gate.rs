//! Holds handlers at a point until the test lets them on.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use omnibox::{Handlers, On};
use tokio::sync::watch;

use super::{Step, TestDriver};

#[derive(Clone, Default)]
pub(crate) struct Gate {
    open: watch::Sender<bool>,
    reached: Arc<AtomicUsize>,
}

impl Gate {
    pub(crate) async fn pass(&self) {
        self.reached.fetch_add(1, SeqCst);
        self.open.subscribe().wait_for(|open| *open).await.unwrap();
    }

    pub(crate) fn open(&self) {
        self.open.send_replace(true);
    }

    pub(crate) fn reached(&self) -> usize {
        self.reached.load(SeqCst)
    }

    /// Takes no transaction, and stops each step at the gate before it ends as `outcome` says.
    pub(crate) fn plain<DB: TestDriver>(&self, outcome: fn() -> omnibox::HandlerResult) -> Handlers<(), DB> {
        let gate = self.clone();
        Handlers::new().handle(On::<Step>::event("steps"), move |_, _| {
            let gate = gate.clone();
            async move {
                gate.pass().await;
                outcome()
            }
        })
    }

    /// Applies each step, and keeps the transaction of those that `stop` open at the gate.
    pub(crate) fn handlers<DB: TestDriver>(&self, stop: fn(&Step) -> bool) -> Handlers<(), DB> {
        let gate = self.clone();
        Handlers::new().handle_in_transaction(On::<Step>::event("steps"), move |step, tx, _| {
            let gate = gate.clone();
            Box::pin(async move {
                step.apply(tx).await?;
                if stop(&step) {
                    gate.pass().await;
                }
                Ok(())
            })
        })
    }
}

/// Something that is broken until the test mends it.
#[derive(Clone, Default)]
pub(crate) struct Fault(Arc<AtomicBool>);

impl Fault {
    pub(crate) fn mend(&self) {
        self.0.store(true, SeqCst);
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        if self.0.load(SeqCst) { Ok(()) } else { Err("broken") }
    }
}
