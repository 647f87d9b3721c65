//! A group's handlers, as its dispatcher runs them.

use std::{sync::Arc, time::Instant};

use futures_util::future::BoxFuture;
use tracing::Instrument as _;
use uuid::Uuid;

use super::{Group, unknown::Unknown};
use crate::{
    Outcome, Result,
    dispatch::{Context, Downstream, Failure, Invocation, Plan, Rules, Target},
    draft::attempt::{Attempt, Causes, Salt},
    handler::Call,
    message::{Fault, Kind, Message, digest},
    observe::spans,
    outcome::{guarded, storable},
    pipeline::Work,
    router::{Resolution, RouteId, Router},
    schema::header::TENANT_ID,
    store::{AnyTransaction, Queue, QueueId, Salts, Slowdown, StoredState},
};

/// Begins what a stored message needs when its handler has reported an outage: any binary may try it, at the pace that it
/// has for that handler. No route is spelt so.
pub(crate) const DOWNSTREAM: char = '!';

const OVERTAKEN: &str = "it was sent again after this group had had a later event of its key, and the group has never had \
    it: discard it, or retry it to apply it out of order";

pub(super) struct Handlers {
    context: Arc<Context>,
    group: Group,
    known_as: Queue,
    router: Arc<Router>,
    rules: Vec<Rules>,
    salts: Salts,
    unknown: Unknown,
}

impl Handlers {
    pub(super) fn new(context: Arc<Context>, queue: QueueId, group: Group, router: Arc<Router>) -> Self {
        let Group { policy, intake } = &group;
        let rules = router.routes().iter().map(|route| {
            let own = route.options().policy;
            Rules {
                title: format!("handler `{}`", route.name()).into(),
                transaction: route.takes_transaction(),
                timeout: own.timeout.unwrap_or(policy.timeout),
                retry: own.retry.unwrap_or(policy.retry),
                release_key: own.release_key,
                at_most_once: own.at_most_once,
                stores_first: own.at_most_once || intake.land_first,
                batch_size: if route.options().batch { own.events_in_batch() } else { 1 },
            }
        });
        let own = |salt: Uuid| digest(&[policy.name.as_bytes(), salt.as_bytes()]);
        Self {
            rules: rules.collect(),
            known_as: Queue::group(&*policy.name),
            salts: Salts { first: own(context.salts.first), again: own(context.salts.again) },
            unknown: Unknown::new(context.store.clone(), queue),
            context,
            group,
            router,
        }
    }

    fn resolve(&self, message: &Message) -> Resolution {
        self.router.resolve_from(&message.record.topic, message.kind(), message.source())
    }

    fn salt(&self, message: &Message) -> Salt {
        Salt(if message.salted { self.salts.again } else { self.salts.first })
    }
}

#[async_trait::async_trait]
impl Target for Handlers {
    fn routes(&self) -> &[Rules] {
        &self.rules
    }

    fn read(&self, message: &mut Arc<Message>) {
        self.group.intake.read(message, |message| self.router.fit(message));
    }

    fn plan(&self, message: &Message) -> Plan {
        match (message.fault(), self.resolve(message)) {
            // It would be forgotten by the time that a hook can read it.
            (Some(Fault { outcome: Outcome::Transient | Outcome::RetryAfter(_), .. }), _)
                if message.overtaken =>
            {
                Plan::Store(StoredState::Released, OVERTAKEN)
            }
            (Some(fault), _) => Plan::Unreadable(fault.clone()),
            _ if !self.group.intake.admits(message) => Plan::Ignore,
            (_, Resolution::Handler(_)) if message.overtaken => Plan::Store(StoredState::Released, OVERTAKEN),
            (_, Resolution::Handler(RouteId(route))) => Plan::Call(route),
            (_, Resolution::Ignored) => Plan::Ignore,
            _ => Plan::NoHandler,
        }
    }

    async fn call(
        &self,
        Invocation { route, messages, attempt, mut tx }: Invocation<'_, '_>,
    ) -> Result<usize, Failure> {
        let (Self { context, group: Group { policy, .. }, .. }, rules) = (self, &self.rules[route]);
        let (route, first, others) = (self.router.route(RouteId(route)), &messages[0], &messages[1..]);
        if let Some(tx) = tx.as_mut().filter(|_| first.quiet) {
            tx.silence().await.map_err(Failure::to_commit)?;
        }
        let publishing = Attempt {
            quiet: first.quiet,
            connection: tx.as_deref().map(AnyTransaction::address),
            salt: self.salt(first),
            topic: first.record.topic.clone(),
            causes: match route.options().batch {
                true => Causes::Batch(messages.iter().map(|message| message.mark).collect()),
                false => Causes::One(first.mark),
            },
            ordinals: Default::default(),
        };
        let call = Call {
            message: first.clone(),
            others,
            group: &policy.name,
            attempt,
            tx,
            outbox: &context.outbox,
        };
        let (name, mut entered, began) = (route.name(), false, Instant::now());
        let span = spans::process(context.system, &policy.name, name, attempt, (first, others));
        let handler: BoxFuture<'_, _> =
            match context.observer.as_ref().and_then(|observer| observer.obstacle()) {
                Some(error) => Box::pin(std::future::ready(Err(error))),
                None if rules.at_most_once => Box::pin(async {
                    entered = true;
                    route.call(call).await
                }),
                None => route.call(call),
            };
        let run = async {
            if policy.pipeline.is_empty() {
                return guarded("the handler", rules.timeout, handler).await;
            }
            let records = messages.iter().map(|message| &message.record).collect();
            policy
                .pipeline
                .handle(&Work { queue: &self.known_as, name, records }, rules.timeout, handler)
                .await
        };
        let (result, cut_short) = publishing.scope(run).instrument(span.clone()).await;
        spans::end(&span, &result);
        context.stats.counts().called(name, began.elapsed());
        result.map(|()| messages.len()).map_err(|error| Failure { cut_short, entered, ..error.into() })
    }

    async fn place(&self, message: &Message, came_at: Instant) -> Result<Option<(StoredState, String)>> {
        let placed = self.unknown.place(message, self.resolve(message), came_at).await?;
        // What is a tombstone here may be an event without data to another binary.
        let placed = match message.read_leniently().filter(|_| placed.is_none()) {
            Some(lenient) => self.unknown.place(&lenient, Resolution::IgnoredRest, came_at).await?,
            None => placed,
        };
        Ok(placed.map(|placed| match placed {
            (StoredState::Waiting { .. }, _) if message.overtaken => {
                (StoredState::Released, OVERTAKEN.into())
            }
            placed => placed,
        }))
    }

    fn seed(&self, message: &Message) -> Uuid {
        self.salt(message).seed(&message.record.topic, message.mark)
    }

    fn part(&self, message: &Message) -> Option<Arc<str>> {
        message.header(TENANT_ID).map(Arc::from)
    }

    fn describe(&self, Downstream { route, part }: &Downstream) -> Slowdown {
        let route = self.router.route(RouteId(*route));
        Slowdown::Outage {
            handler: route.name().into(),
            topic: route.topic().into(),
            tenant: part.as_deref().map(storable),
        }
    }

    fn label(&self, Downstream { route, part }: &Downstream) -> String {
        let tenant =
            part.as_ref().map_or_default(|tenant| format!("\n{}", digest(&[tenant.as_bytes()]).simple()));
        format!("{DOWNSTREAM}{}{tenant}", self.router.route(RouteId(*route)).name())
    }

    fn knows(&self, needs: &str) -> bool {
        let (route, source) =
            needs.split_once('\n').map_or((needs, None), |(route, source)| (route, Some(source)));
        let mut parts = route.splitn(3, ' ');
        let topic = parts.next().unwrap_or_default();
        let kind = match parts.next().zip(parts.next()) {
            Some((version, event_type)) => Kind::Event { event_type, version: version.parse().ok() },
            None => Kind::Tombstone,
        };
        !self.group.intake.land_only
            && (needs.is_empty()
                || needs.starts_with(DOWNSTREAM)
                || matches!(
                    self.router.resolve_from(topic, kind, source),
                    Resolution::Handler(_) | Resolution::Ignored
                ))
    }
}
