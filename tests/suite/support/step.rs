//! The event that the tests pass around.

use std::collections::BTreeMap;

use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::Transaction;

use super::{Raw, Seen, TestDriver};

/// The `n`th event of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "steps", event_type = "step", version = 1)]
pub(crate) struct Step {
    #[event(key)]
    pub key: String,
    pub n: i64,
}

pub(crate) fn step(key: impl ToString, n: i64) -> Step {
    Step { key: key.to_string(), n }
}

impl Step {
    /// As another producer would send it. The same step has the same id.
    pub(crate) fn raw(&self) -> Raw {
        Raw { key: Some(self.key.clone().into()), ..Raw::default() }
            .value(serde_json::to_vec(self).unwrap())
            .header("event_id", format!("{}-{}", self.key, self.n))
            .header("event_type", "step")
    }

    pub(crate) fn of((_, raw): &Seen) -> Self {
        serde_json::from_slice(raw.value.as_ref().unwrap()).unwrap()
    }

    pub(crate) async fn apply<DB: TestDriver>(&self, tx: &mut Transaction<'_, DB>) -> sqlx::Result<()> {
        DB::execute(tx, format!("INSERT INTO effects (key, n) VALUES ('{}', {})", self.key, self.n)).await
    }
}

/// Each key's numbers, in the order given.
pub(crate) fn keyed(steps: impl IntoIterator<Item = Step>) -> BTreeMap<String, Vec<i64>> {
    let mut keyed = BTreeMap::<_, Vec<_>>::new();
    steps.into_iter().for_each(|Step { key, n }| keyed.entry(key).or_default().push(n));
    keyed
}

/// Version 2 renames the number.
#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "steps", event_type = "step", version = 2, migrates_from = Step)]
pub(crate) struct Stride {
    #[event(key)]
    pub key: String,
    pub number: i64,
}

impl From<Step> for Stride {
    fn from(Step { key, n }: Step) -> Self {
        Self { key, number: n }
    }
}
