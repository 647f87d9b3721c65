//! A handler five migrations away from the events that it is sent.

use omnibox::{Event, EventSchema, HandlerResult, event_handler};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, PgTransaction, Postgres};

use crate::{effects, workload::Order};

/// Each version wraps the one before.
macro_rules! versions {
    ($($name:ident = $version:literal from $earlier:ident;)*) => {$(
        #[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
        #[event(event_type = "order.placed", version = $version, migrates_from = $earlier)]
        struct $name {
            earlier: $earlier,
        }

        impl From<$earlier> for $name {
            fn from(earlier: $earlier) -> Self {
                Self { earlier }
            }
        }
    )*};
}

versions! {
    V2 = 2 from Order;
    V3 = 3 from V2;
    V4 = 4 from V3;
    V5 = 5 from V4;
    V6 = 6 from V5;
}

omnibox::handlers!(name = pub(super) Migrated, state = PgPool, database = Postgres);

#[event_handler(set = Migrated, topic = "orders", event_type = "order.placed", version = 6)]
async fn migrated(order: Event<V6>, tx: &mut PgTransaction<'_>) -> HandlerResult {
    Ok(effects::insert(&mut **tx, &order.earlier.earlier.earlier.earlier.earlier).await?)
}
