//! What a group does with a message before any handler is looked for.

use std::{collections::HashSet, sync::Arc, time::Duration};

use crate::{
    message::{Hooks, Kind, Message},
    router::Fit,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Intake {
    pub land_first: bool,
    /// Other processes run what this one stores.
    pub land_only: bool,
    /// If there are any, messages from other sources are skipped.
    pub sources: HashSet<String>,
    pub hooks: Hooks,
    /// When marks are pruned where the transport cannot tell how far back it reaches.
    pub mark_age: Option<Duration>,
}

impl Intake {
    pub(super) fn admits(&self, message: &Message) -> bool {
        // A tombstone seldom says where it is from, and must still delete its key.
        let is_wanted = |source: Option<&str>| {
            source.map_or(message.kind() == Kind::Tombstone, |it| self.sources.contains(it))
        };
        self.sources.is_empty() || is_wanted(message.source())
    }

    /// Has the hooks correct a literal reading. Without hooks, a lenient one takes its place where that finds a handler
    /// by type and the literal one does not, or where neither finds any.
    pub(crate) fn read(&self, message: &mut Arc<Message>, fit: impl Fn(&Message) -> Fit) {
        if !self.hooks.is_empty() {
            return self.hooks.apply(message);
        }
        let fit = |message: &Message| if self.admits(message) { fit(message) } else { Fit::None };
        let literal = fit(message);
        if literal != Fit::ByType
            && let Some(lenient) = message.read_leniently()
            && (fit(&lenient) >= Fit::OtherVersion
                || literal == Fit::None && message.kind() != Kind::Tombstone)
        {
            *message = lenient;
        }
    }
}
