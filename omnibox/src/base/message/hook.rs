//! A group's own way to read the records of other producers.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::{Fault, Headers, Message};
use crate::{HandlerResult, Outcome, outcome::panic_message, schema::names};

/// How the reason begins that a message is stored for when a hook has failed on it.
pub(crate) const HOOK_FAULT: &str = "the group's reading hook";

type Read = dyn Fn(&mut Incoming<'_>) -> HandlerResult + Send + Sync;

/// What [`Group::read_with`](crate::Group::read_with) was given.
#[derive(Clone, Default)]
pub(crate) struct Hooks(Vec<Arc<Read>>);

impl Hooks {
    pub(crate) fn push(&mut self, hook: Arc<Read>) {
        self.0.push(hook);
    }

    /// A hook that fails leaves its reason on the message.
    pub(crate) fn apply(&self, message: &mut Arc<Message>) {
        let literal = message.mark;
        for hook in &self.0 {
            let message = Arc::make_mut(message);
            let mut incoming = Incoming { message, mistake: None };
            let failed = match catch_unwind(AssertUnwindSafe(|| hook(&mut incoming))) {
                Ok(Ok(())) => {
                    incoming.mistake.map(|rule| (Outcome::Permanent, format!("broke a rule: {rule}")))
                }
                // It must give the same answer each time, so only an error that says otherwise is tried again.
                Ok(Err(error)) if error.outcome() == Outcome::Failed => {
                    Some((Outcome::Permanent, format!("failed: {error}")))
                }
                Ok(Err(error)) => Some((error.outcome(), format!("failed: {error}"))),
                Err(panic) => Some((Outcome::Permanent, format!("panicked: {}", panic_message(&*panic)))),
            };
            if let Some((outcome, why)) = failed {
                if message.has_id && message.mark == literal {
                    message.distrust_id();
                }
                return message.contents.fault =
                    Some(Fault { outcome, reason: format!("{HOOK_FAULT} {why}") });
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hooks").field(&self.0.len()).finish()
    }
}

/// A record as omnibox has read it, for a [hook](crate::Group::read_with) to correct. The record itself, which is
/// what gets stored, does not change.
pub struct Incoming<'a> {
    message: &'a mut Message,
    mistake: Option<&'static str>,
}

impl Incoming<'_> {
    /// The topic, as the code names it.
    pub fn topic(&self) -> &str {
        &self.message.record.topic
    }

    /// The record's key.
    pub fn key(&self) -> Option<&[u8]> {
        self.message.record.key.as_deref()
    }

    /// The record's value; `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.message.record.value.as_deref()
    }

    /// The record's headers.
    pub fn headers(&self) -> &Headers {
        &self.message.record.headers
    }

    /// The id so far.
    pub fn id(&self) -> &str {
        &self.message.id
    }

    /// The type so far.
    pub fn event_type(&self) -> &str {
        &self.message.event_type
    }

    /// The payload so far: the value, less any envelope that omnibox knows.
    pub fn payload(&self) -> &[u8] {
        self.message.payload()
    }

    /// Sets the id that the record's duplicates share, byte for byte. A blank one makes the message dead.
    pub fn set_id(&mut self, id: impl AsRef<[u8]>) {
        if !self.message.set_id(id.as_ref()) {
            self.mistake = Some("an id is not empty");
        }
    }

    /// Sets the type that it is routed by.
    pub fn set_event_type(&mut self, event_type: impl Into<String>) {
        self.message.event_type = event_type.into();
        self.mistake = self.mistake.or(names::check_event_type(&self.message.event_type).err());
    }

    /// Sets the source that it is filtered and routed by, in place of any that the record names.
    pub fn set_source(&mut self, source: impl Into<String>) {
        self.message.contents.source = Some(source.into());
    }

    /// Sets the version, from 1.
    pub fn set_version(&mut self, version: u32) {
        self.message.version = Some(version);
        self.mistake = self.mistake.or(names::check_version(version).err());
    }

    /// Sets the JSON that the handler's payload is decoded from. A tombstone stays one.
    pub fn set_payload(&mut self, json: impl Into<Vec<u8>>) {
        self.message.contents.payload = Some(json.into());
        self.message.contents.fault = None;
    }
}

/// Leaves out whatever can hold the payload.
impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming")
            .field("topic", &self.topic())
            .field("event_type", &self.event_type())
            .finish_non_exhaustive()
    }
}
