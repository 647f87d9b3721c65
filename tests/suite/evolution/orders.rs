//! An event with three versions, for the other modules.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{event, parts};

event! {
    [event_type = "order.placed", version = 1]
    pub(super) struct PlacedV1 { order_id: Uuid, cents: i64 }
}

event! {
    [event_type = "order.placed", version = 2, migrates_from = PlacedV1]
    pub(super) struct PlacedV2 { order_id: Uuid, cents: i64, currency: String }
}

event! {
    [topic = "orders", event_type = "order.placed", version = 3, migrates_from = PlacedV2]
    /// A customer has placed an order.
    #[derive(Debug)]
    pub(super) struct Placed {
        #[event(key)]
        pub order_id: Uuid,
        pub total: Money,
        #[serde(default)]
        lines: Vec<Line>,
        #[serde(default)]
        discounts: BTreeMap<String, Money>,
        payment: Option<Payment>,
        replaces: Option<Box<Placed>>,
    }
}

parts! {
    #[derive(Debug, PartialEq)]
    #[serde(deny_unknown_fields)]
    pub(super) struct Money { pub cents: u64, pub currency: String }

    #[derive(Debug)]
    struct Line { sku: String, size: (u8, u8), parts: Vec<Line> }

    #[derive(Debug)]
    enum Payment { Cash, Card { last_digits: u16 }, Voucher(Uuid) }
}

impl From<PlacedV1> for PlacedV2 {
    fn from(PlacedV1 { order_id, cents }: PlacedV1) -> Self {
        Self { order_id, cents, currency: "USD".into() }
    }
}

impl TryFrom<PlacedV2> for Placed {
    type Error = anyhow::Error;

    fn try_from(PlacedV2 { order_id, cents, currency }: PlacedV2) -> anyhow::Result<Self> {
        let cents = anyhow::Context::with_context(cents.try_into(), || format!("{cents} is a refund"))?;
        let total = Money { cents, currency };
        Ok(Self {
            order_id,
            total,
            lines: Vec::new(),
            discounts: BTreeMap::new(),
            payment: None,
            replaces: None,
        })
    }
}
