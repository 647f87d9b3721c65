use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
struct OrderPlaced;

fn publish(_: &impl omnibox::Publishable) {}

const _: () = assert!(OrderPlaced::VERSION == 7);
const _: fn() = || publish(&OrderPlaced);

fn main() {}
