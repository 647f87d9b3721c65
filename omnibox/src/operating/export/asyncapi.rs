//! The AsyncAPI document of a service.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    message::Components,
    section::{Section, reference},
};
use crate::{Handlers, Publishable};

/// An [AsyncAPI 3.0](https://www.asyncapi.com/docs/reference/specification/v3.0.0) document of what a service
/// receives and sends. It needs no database and no broker, and is the same in every build.
///
/// ```
/// # use omnibox::{AsyncApi, EventSchema};
/// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, EventSchema)]
/// # #[event(topic = "invoices", event_type = "invoice.opened", version = 1)]
/// # struct InvoiceOpened { invoice_id: i64 }
/// # let handlers = omnibox::Handlers::<(), sqlx::Sqlite>::new();
/// let document = AsyncApi::new("Billing", "1.4.0")
///     .consumes("billing", &handlers)
///     .publishes::<InvoiceOpened>()
///     .to_json();
/// assert_eq!(document["channels"]["invoices"]["address"], "invoices");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct AsyncApi {
    info: Value,
    /// The ids of each topic's messages.
    channels: BTreeMap<String, BTreeSet<String>>,
    operations: Section,
    components: Components,
}

impl AsyncApi {
    /// A document for the service of this title and version.
    pub fn new(title: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            info: json!({ "title": title.into(), "version": version.into() }),
            channels: BTreeMap::new(),
            operations: Section::default(),
            components: Components::default(),
        }
    }

    /// Adds a `receive` operation for each handler of a consumer group, with every version that reaches it.
    pub fn consumes<S, DB>(mut self, group: &str, handlers: &Handlers<S, DB>) -> Self {
        // Routes come lowest version first, and a version goes to the first that takes it.
        let mut taken = BTreeSet::new();
        for route in handlers.routes() {
            let (topic, selector) = (route.topic(), route.selector());
            let event_type = selector.event_type();
            let mut messages = vec![if matches!(selector, crate::router::Selector::Tombstones) {
                self.components.tombstone()
            } else {
                self.components.event(event_type, selector.version(), selector.lineage())
            }];
            taken.insert((topic, event_type, selector.version()));
            for older in selector.lineage().iter().flat_map(|lineage| lineage.versions()) {
                if taken.insert((topic, event_type, Some(older.version))) {
                    messages.push(self.components.event(event_type, Some(older.version), Some(older)));
                }
            }
            let operation = json!({
                "action": "receive",
                "summary": format!("Handled by {}.", route.name()),
                "bindings": { "kafka": { "groupId": { "type": "string", "enum": [group] } } },
            });
            self.operation(&format!("{group}.receive.{topic}.{}", messages[0]), operation, topic, &messages);
        }
        self
    }

    /// Adds a `send` operation for `E`.
    pub fn publishes<E: Publishable>(mut self) -> Self {
        let message = self.components.event(Some(E::EVENT_TYPE), Some(E::VERSION), Some(E::LINEAGE));
        let name = format!("send.{}.{message}", E::topic());
        self.operation(&name, json!({ "action": "send" }), E::topic(), &[message]);
        self
    }

    fn operation(&mut self, name: &str, mut operation: Value, topic: &str, messages: &[String]) {
        operation["channel"] = reference(&format!("channels/{topic}"));
        operation["messages"] =
            messages.iter().map(|id| reference(&format!("channels/{topic}/messages/{id}"))).collect();
        self.operations.add(name, |_| operation.clone());
        self.channels.entry(topic.into()).or_default().extend(messages.iter().cloned());
    }

    /// The document. Format it with `{:#}` to indent it.
    pub fn to_json(&self) -> Value {
        let channels = self.channels.iter().map(|(topic, messages)| {
            let messages = messages.iter().map(|id| (id, reference(&format!("components/messages/{id}"))));
            (topic, json!({ "address": topic, "messages": Value::from_iter(messages) }))
        });
        json!({
            "asyncapi": "3.0.0",
            "info": self.info,
            "defaultContentType": "application/json",
            "channels": Value::from_iter(channels),
            "operations": self.operations,
            "components": self.components,
        })
    }
}
