//! What can be an event's key.

use std::{borrow::Cow, num::NonZero, sync::Arc};

/// A value that can order events: those with equal keys on one topic are handled in order.
///
/// Strings, integers and UUIDs are keys, as is an `Option` of one. The text picks the Kafka partition, so it
/// must stay the same from release to release.
///
/// ```
/// struct OrderId(u64);
///
/// impl omnibox::EventKey for OrderId {
///     fn to_key(&self) -> Option<String> {
///         self.0.to_key()
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an event's key",
    label = "not a key",
    note = "use a string, an integer, a `Uuid` or an `Option` of one, or implement `EventKey` for a type of your own"
)]
pub trait EventKey {
    /// The key as text, or `None` to leave the event unordered.
    fn to_key(&self) -> Option<String>;
}

macro_rules! displayed {
    ($($key:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl EventKey for $key {
            fn to_key(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )*};
}

macro_rules! integers {
    ($($integer:ty),*) => { displayed!($($integer, NonZero<$integer>),*); };
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<K: EventKey + ?Sized> EventKey for $pointer {
            fn to_key(&self) -> Option<String> {
                K::to_key(self)
            }
        }
    )*};
}

displayed!(str, String, Cow<'_, str>, char, uuid::Uuid);
integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
pointers!(&K, Box<K>, Arc<K>);

#[diagnostic::do_not_recommend]
impl<K: EventKey> EventKey for Option<K> {
    fn to_key(&self) -> Option<String> {
        self.as_ref()?.to_key()
    }
}
