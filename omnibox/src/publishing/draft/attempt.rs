//! What a running handler does to the events that are published in it.
//!
//! A restore has handlers run again. What they publish in their transactions then gets the ids that it had before, so
//! that groups downstream know it for a copy.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use uuid::Uuid;

use super::Draft;
use crate::message::digest;

tokio::task_local! {
    static ATTEMPT: Attempt;
}

/// One call of a handler.
pub(crate) struct Attempt {
    /// Its messages were handled before a quiet rewind, so what it publishes is dropped.
    pub quiet: bool,
    /// The address of its transaction's connection.
    pub connection: Option<usize>,
    pub salt: Salt,
    pub topic: Arc<str>,
    pub causes: Causes,
    /// How many events it has published, by a digest of their cause, topic, type and key.
    pub ordinals: RefCell<HashMap<Uuid, u64>>,
}

/// The marks of the messages that are being handled.
pub(crate) enum Causes {
    One(Uuid),
    /// The same messages may come in other batches next time, so only a draft that names one has a cause.
    Batch(Vec<Uuid>),
}

/// Sets a group's follow-ups apart from those of other groups, and from its own before a rewind.
#[derive(Clone, Copy)]
pub(crate) struct Salt(pub Uuid);

impl Salt {
    /// What the ids of a message's follow-ups are made from. They keep its first nine bytes, so those of a UUIDv7 have
    /// that one's time, and fill an index in order.
    pub(crate) fn seed(self, topic: &str, mark: Uuid) -> Uuid {
        let (mut bytes, is_timed) = (
            digest(&[self.0.as_bytes(), topic.as_bytes(), mark.as_bytes()]).into_bytes(),
            mark.get_version_num() == 7,
        );
        if is_timed {
            bytes[..6].copy_from_slice(&mark.as_bytes()[..6]);
        }
        let version = if is_timed { uuid::Version::SortRand } else { uuid::Version::Custom };
        uuid::Builder::from_custom_bytes(bytes).with_version(version).into_uuid()
    }
}

impl Attempt {
    pub(crate) fn scope<F: Future>(self, call: F) -> impl Future<Output = F::Output> {
        ATTEMPT.scope(self, call)
    }

    fn next_id(&self, draft: &Draft) -> Option<Uuid> {
        let cause = match &self.causes {
            Causes::One(mark) => *mark,
            Causes::Batch(marks) => draft.cause.filter(|named| marks.contains(named))?,
        };
        let seed = self.salt.seed(&self.topic, cause);
        let parts = [seed.as_bytes(), draft.topic.as_bytes(), draft.event_type.as_bytes()];
        let kind = digest(&Vec::from_iter(parts.into_iter().chain(draft.key.as_ref().map(String::as_bytes))));
        let ordinal = *self.ordinals.borrow_mut().entry(kind).and_modify(|last| *last += 1).or_default();
        let mut id = seed.into_bytes();
        id[9..].copy_from_slice(&digest(&[kind.as_bytes(), &ordinal.to_be_bytes()]).as_bytes()[9..]);
        Some(Uuid::from_bytes(id))
    }
}

pub(crate) fn is_running() -> bool {
    ATTEMPT.try_with(|_| ()).is_ok()
}

pub(crate) fn is_quiet() -> bool {
    ATTEMPT.try_with(|attempt| attempt.quiet).unwrap_or(false)
}

/// Gives a draft its id as a follow-up, if the connection at this address is a running handler's.
pub(crate) fn identify(draft: &mut Draft, connection: usize) {
    let follows = |attempt: &Attempt| !draft.has_own_id && attempt.connection == Some(connection);
    if let Ok(Some(id)) = ATTEMPT.try_with(|attempt| follows(attempt).then(|| attempt.next_id(draft))?) {
        draft.id = id;
    }
}
