//! Checks and clean-ups around a deploy.

use std::fmt;

use super::Admin;
use crate::{
    DecodeError, Error, Group, Handlers, Result,
    router::Resolution,
    store::{Messages, Queue, StoredMessage, transact},
};

const PAGE: usize = 100;

impl Admin {
    /// Before a deploy: decodes each of the group's stored messages as these handlers would, and returns those
    /// that they could not run. It changes nothing, and calls no handler. If the group has
    /// [hooks](Group::read_with), give it whole and not by name.
    ///
    /// # Errors
    /// [`Error::Setup`] names every mistake in the handlers.
    pub async fn check_handlers<S, DB>(
        &self,
        group: impl Into<Group>,
        handlers: &Handlers<S, DB>,
    ) -> Result<Vec<Blocked>> {
        let Group { policy, intake } = group.into();
        let group = &*policy.name;
        let router = handlers.router(group).map_err(Error::Setup)?;
        let (mut found, mut after) = (Vec::new(), 0);
        loop {
            let page = self.messages(Messages::of(Queue::group(group)).after(after), PAGE).await?;
            let Some(last) = page.last() else { return Ok(found) };
            after = last.number;
            found.extend(page.into_iter().filter_map(|mut stored| {
                intake.read(&mut stored.message, |message| router.fit(message));
                if let Some(why) = stored.message.fault().map(|fault| fault.reason.clone()) {
                    return Some(Blocked { message: stored, obstacle: Obstacle::Unreadable(why) });
                }
                let message = &stored.message;
                let obstacle =
                    match router.resolve_from(&message.record.topic, message.kind(), message.source()) {
                        Resolution::Handler(route) => {
                            Obstacle::Undecodable(router.route(route).check(message).err()?)
                        }
                        Resolution::UnknownVersion => Obstacle::UnknownVersion,
                        Resolution::UnknownType if message.record.value.is_some() => Obstacle::UnknownType,
                        Resolution::UnknownType | Resolution::Ignored | Resolution::IgnoredRest => {
                            return None;
                        }
                    };
                Some(Blocked { message: stored, obstacle })
            }));
        }
    }

    /// Declares that the group has these handlers and no others, once no binary with others will run again.
    /// Messages that waited for a handler that is gone are then skipped, or stored as unhandled.
    ///
    /// # Errors
    /// [`Error::Setup`] names every mistake in the handlers.
    pub async fn forget_other_routes<S, DB>(&self, group: &str, handlers: &Handlers<S, DB>) -> Result<()> {
        let routes = handlers.router(group).map_err(Error::Setup)?.registrations();
        let queue = self.find(&Queue::group(group)).await?.id;
        let mut audit = self.audit("forget routes", Queue::group(group));
        transact!(self.for_real()?, Write, |tx| {
            tx.record(&mut audit, 0).await?;
            tx.clear_routes(queue).await?;
            tx.add_routes(queue, &routes).await?;
        })
    }
}

/// A stored message that a set of handlers could not run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Blocked {
    /// The message.
    pub message: StoredMessage,
    /// What is in its way.
    pub obstacle: Obstacle,
}

/// Why a set of handlers could not run a stored message.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// It would be stored as unhandled, or wait for another binary.
    #[error("no handler takes its type")]
    UnknownType,
    /// It would wait for another binary.
    #[error("no handler takes its version")]
    UnknownVersion,
    /// It would be dead.
    #[error(transparent)]
    Undecodable(DecodeError),
    /// It would be dead: its envelope is broken, or a hook failed on it. The reason may quote the payload.
    #[error("its envelope is broken, or a hook failed on it")]
    Unreadable(String),
}

/// Leaves out whatever may quote the payload.
impl fmt::Debug for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Obstacle({self})")
    }
}
