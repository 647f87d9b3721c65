//! The traits that `#[derive(EventSchema)]` implements.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    DecodeError, Lineage, decode,
    derived::{Derived, HasTopic},
};

/// One version of one event type. Derive it, beside serde's and schemars' traits.
///
/// | In `#[event(..)]` | Meaning |
/// |---|---|
/// | `event_type = "order.placed"` | The name that every version shares. Required. |
/// | `version = 2` | This version, from 1. Required. |
/// | `topic = "orders"` | Where it is published. Without it, the event can only be received. |
/// | `migrates_from = OrderPlacedV1` | The version before, in the same crate. It converts through `From` or `TryFrom`. |
/// | `starts_anew` | In place of `migrates_from`: no earlier version is meant to migrate to this one. |
/// | `key = Self::order_id` | A function from `&Self` to the [key](crate::EventKey), in place of a marked field. |
///
/// The event type and the topic may be constants.
///
/// `#[event(key)]` marks the field whose value orders the event: one field of a struct, or one in each
/// variant of an enum. A variant without fields has no key, nor has an event whose marked field is `None`.
///
/// ```
/// use omnibox::EventSchema;
/// use schemars::JsonSchema;
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
/// #[event(event_type = "order.placed", version = 1)]
/// struct OrderPlacedV1 {
///     order_id: u64,
/// }
///
/// #[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
/// #[event(topic = "orders", event_type = "order.placed", version = 2, migrates_from = OrderPlacedV1)]
/// struct OrderPlaced {
///     #[event(key)]
///     order_id: u64,
///     currency: String,
/// }
///
/// impl From<OrderPlacedV1> for OrderPlaced {
///     fn from(old: OrderPlacedV1) -> Self {
///         Self { order_id: old.order_id, currency: "USD".into() }
///     }
/// }
///
/// let order = OrderPlaced::decode(1, br#"{"order_id": 7}"#)?;
/// assert_eq!(order.currency, "USD");
/// assert_eq!(order.key().as_deref(), Some("7"));
/// # Ok::<(), omnibox::DecodeError>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event",
    label = "not an event",
    note = "add `#[derive(EventSchema)]` and `#[event(event_type = \"..\", version = 1)]` to `{Self}`"
)]
pub trait EventSchema: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The name that every version of this event shares.
    const EVENT_TYPE: &'static str;
    /// This version, from 1.
    const VERSION: u32;
    /// Where this event is published, if it says.
    const TOPIC: Option<&'static str>;
    /// This version, and every older one that migrates to it.
    const LINEAGE: &'static Lineage = &Lineage::of::<Self>();
    #[doc(hidden)]
    const DERIVED: Derived<Self>;

    /// The key that orders this event, if it has one.
    fn key(&self) -> Option<String> {
        None
    }

    /// Decodes a payload as the `version` that was sent, then migrates it step by step to this one.
    ///
    /// # Errors
    ///
    /// If `version` is not in the [lineage](Self::LINEAGE), the JSON does not fit that version, or a
    /// `TryFrom` step refuses.
    fn decode(version: u32, json: &[u8]) -> Result<Self, DecodeError> {
        decode::decode_event(version, json)
    }
}

/// An event that names its topic, and so can be published.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event with a topic, so it cannot be published",
    label = "has no topic",
    note = "derive `EventSchema` for `{Self}`, and add `topic = \"..\"` to its `#[event(..)]` attribute"
)]
pub trait Publishable: EventSchema {
    /// Where this event is published.
    fn topic() -> &'static str;
}

#[diagnostic::do_not_recommend]
impl<E: EventSchema + HasTopic> Publishable for E {
    fn topic() -> &'static str {
        E::NAME
    }
}
