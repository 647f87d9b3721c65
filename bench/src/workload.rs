//! The events that every contender is given.

use std::fmt;

use clap::{Args, value_parser};
use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const TOPIC: &str = "orders";

#[derive(Clone, Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 1)]
pub(crate) struct Order {
    /// Tells an event from every other of its run.
    pub number: i64,
    #[event(key)]
    pub key: String,
    /// Pads the payload.
    pub note: String,
}

impl Order {
    pub(crate) fn json(&self) -> String {
        serde_json::to_string(self).expect("numbers and strings have a form in JSON")
    }
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Workload {
    /// Bytes of JSON in an event.
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(50..))]
    pub payload: u32,
    /// Distinct keys, drawn at random.
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    pub keys: u32,
    /// Partitions of the topic.
    #[arg(long, default_value_t = 16, value_parser = value_parser!(i32).range(1..))]
    pub partitions: i32,
}

impl Workload {
    /// The same events on every call.
    pub(crate) fn orders(self, count: u64) -> Vec<Order> {
        let mut random = fastrand::Rng::with_seed(1);
        let order = |number| {
            let mut order = Order { number, key: random.u32(..self.keys).to_string(), note: String::new() };
            // Random, so that PostgreSQL cannot compress a large payload away.
            order.note = (order.json().len()..self.payload as usize).map(|_| random.alphanumeric()).collect();
            order
        };
        (0..count.cast_signed()).map(order).collect()
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-byte events, {} keys, {} partitions", self.payload, self.keys, self.partitions)
    }
}
