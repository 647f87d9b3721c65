//! A handler that notes what it is given.

use std::sync::{Arc, Mutex};

use omnibox::{Event, Handlers, On};
use serde_json::{Value, json};

#[derive(Clone, Default)]
pub(crate) struct Witness(Arc<Mutex<Vec<Value>>>);

impl Witness {
    /// Takes events of any type on topic `steps`.
    pub(crate) fn handlers(&self) -> Handlers<(), sqlx::Postgres> {
        let seen = self.0.clone();
        Handlers::new().handle(On::any_type("steps"), move |event: Event<Value>, _| {
            seen.lock().unwrap().push(json!({
                "id": event.id(), "key": event.key(), "type": event.event_type(), "version": event.version(),
                "payload": event.payload(),
            }));
            async { Ok(()) }
        })
    }

    pub(crate) fn seen(&self) -> Vec<Value> {
        self.0.lock().unwrap().clone()
    }
}
