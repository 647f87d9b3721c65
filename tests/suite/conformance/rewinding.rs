//! Rebuilding a projection.

use omnibox::{
    Draft, Error, Event, Handlers, Omnibox, On, Outbox, ResultExt as _, Transport,
    admin::{MessageState::*, Queue, Rewind},
};

use super::{Db, World};
use crate::support::{Fault, MemoryQueue, Running, Step, eventually, keyed, step};

/// Applies each step and announces it. Key `bad` is dead until the fault is mended.
fn announcing(fault: &Fault) -> Handlers<(), Db> {
    let fault = fault.clone();
    Handlers::new().handle_in_transaction(On::<Step>::event("steps"), move |step: Event<Step>, tx, _| {
        let result = if step.key == "bad" { fault.check() } else { Ok(()) };
        Box::pin(async move {
            step.apply(tx).await?;
            Outbox::new().publish(tx, Draft::json("news", "applied", 1, &step.n)?).await?;
            result.permanent()
        })
    })
}

impl World {
    async fn announce_from_log(&self, fault: &Fault) -> Running {
        let builder = Omnibox::builder(self.pool.clone(), Transport::local());
        Running::start(builder.consume(self.settings(), announcing(fault), ())).await
    }

    async fn rewind(&self, transport: &Transport, rewind: Rewind) -> (u64, u64) {
        let group = Queue::group(&self.group);
        self.pause(&group).await;
        let planned = self.admin.dry_run().rewind(&self.group, transport.clone(), rewind).await.unwrap();
        let done = self.admin.rewind(&self.group, transport.clone(), rewind).await.unwrap();
        assert_eq!((done.marks, done.stored_messages), (planned.marks, planned.stored_messages));
        (done.marks, done.stored_messages)
    }

    async fn resume(&self) {
        assert!(self.admin.resume(&Queue::group(&self.group)).await.unwrap());
    }

    async fn rebuild_twice(self, transport: Transport) {
        let (fault, news) = (Fault::default(), async || self.count("omnibox.log WHERE topic = 'news'").await);
        let relay = omnibox::Relay::default().topics(["steps"]).transport(self.broker.kafka());
        let builder = self.builder().relay_with(relay).consume_from(
            transport.clone(),
            self.settings(),
            announcing(&fault),
            (),
        );
        let _service = Running::start(builder).await;
        self.write((0..40).map(|n| step(n % 4, n)).chain([step("bad", 1), step("bad", 2)])).await;
        eventually!(self.count("effects").await == 40 && self.states().await == [Dead, Waiting]);
        let refused = self.admin.rewind(&self.group, transport.clone(), Rewind::to_start()).await;
        assert!(matches!(refused, Err(Error::Refused(why)) if why.contains("not paused")));

        // The second one counts. Those that had not been handled still publish: the two that were stored, and a new one.
        assert_eq!(self.rewind(&transport, Rewind::to_start()).await, (42, 2));
        self.rewind(&transport, Rewind::to_start().without_publishing()).await;
        self.execute("DELETE FROM effects").await;
        self.write([step(0, 40)]).await;
        fault.mend();
        self.resume().await;
        self.check_effects().await;
        assert_eq!((news().await, self.held_keys().await), (43, 0));

        assert_eq!(self.rewind(&transport, Rewind::to_start()).await, (43, 0));
        self.execute("DELETE FROM effects").await;
        self.resume().await;
        self.check_effects().await;
        assert_eq!(news().await, 86);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_projection_is_rebuilt_from_kafka_with_or_without_publishing() {
    let world = World::new().await;
    let kafka = world.broker.kafka().into();
    world.rebuild_twice(kafka).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_projection_is_rebuilt_from_the_log_with_or_without_publishing() {
    World::new().await.rebuild_twice(Transport::local()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewind_to_a_time_keeps_earlier_marks_and_messages() {
    let (world, fault, local) = (World::new().await, Fault::default(), Transport::local());
    let _service = world.announce_from_log(&fault).await;
    world.write([step("a", 1), step("bad", 1)]).await;
    eventually!(world.count("omnibox.marks").await == 2);
    eventually!(world.number("position FROM omnibox.relays").await >= 2);
    let newest = world.number("max(sent_at) FROM omnibox.marks").await;
    eventually!(chrono::Utc::now().timestamp_millis() > newest);
    let then = chrono::Utc::now();
    world.write([step("a", 2), step("bad", 2)]).await;
    eventually!(world.count("omnibox.marks").await == 4);

    assert_eq!(world.rewind(&local, Rewind::to(then)).await, (2, 1));
    assert_eq!(world.states().await, [Dead]);
    assert!(world.number("position FROM omnibox.relays").await >= 2, "earlier events are not read again");
    world.execute("DELETE FROM effects WHERE n = 2").await;
    world.resume().await;
    eventually!(world.states().await == [Dead, Waiting]);
    fault.mend();
    world.retry(world.stored().await[0].number).await;
    world.check_effects().await;
}

/// The mock cluster cannot search by time.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn kafka_is_rewound_to_a_time() {
    let world = World::on(crate::support::Broker::apache(), 1).await;
    let next_millisecond = async || {
        let now = chrono::Utc::now();
        eventually!(chrono::Utc::now().timestamp_millis() > now.timestamp_millis() + 1);
        chrono::Utc::now()
    };
    world.produce([step("a", 1), step("a", 2)]).await;
    let then = next_millisecond().await;
    next_millisecond().await;
    world.produce([step("a", 3), step("a", 4)]).await;
    let first = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(first.stats.handled() == 4);
    first.stop().await;
    assert_eq!(world.rewind(&world.broker.kafka().into(), Rewind::to(then)).await, (2, 0));
    world.resume().await;
    let second = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(second.stats.handled() == 2);
    assert_eq!((world.effects().await["a"].clone(), second.stats.duplicates()), (vec![1, 2, 3, 4, 3, 4], 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stored_message_that_cannot_come_again_stays_ahead_of_its_key() {
    let (world, fault, local) = (World::new().await, Fault::default(), Transport::local());
    let _service = world.announce_from_log(&fault).await;
    world.write([step("bad", 1), step("bad", 2)]).await;
    eventually!(world.admin.prune_log(std::time::Duration::ZERO).await.unwrap() == 1);

    assert_eq!(world.rewind(&local, Rewind::to_start()).await, (2, 1));
    assert_eq!((world.states().await, world.count("omnibox.marks WHERE stream > 0").await), (vec![Dead], 1));
    world.resume().await;
    eventually!(world.states().await == [Dead, Waiting]);
    fault.mend();
    world.retry(world.stored().await[0].number).await;
    world.check_effects().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewind_that_could_deliver_nothing_or_was_cut_short_is_not_let_through() {
    let world = World::new().await;
    let group = Queue::group(&world.group);
    world.produce([step("a", 1)]).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(service.stats.handled() == 1);
    world.pause(&group).await;

    let another = crate::support::Broker::new();
    for transport in
        [another.kafka().into(), Transport::from_source(MemoryQueue::default()), Transport::local()]
    {
        let refused = world.admin.rewind(&world.group, transport, Rewind::to_start()).await;
        assert!(matches!(refused, Err(Error::Refused(_))), "{refused:?}");
    }
    assert_eq!(world.count("omnibox.marks").await, 1);

    world.execute("UPDATE omnibox.queues SET rewinding_to = -9223372036854775808").await;
    assert!(matches!(world.admin.resume(&group).await, Err(Error::Refused(_))));
    world.rewind(&world.broker.kafka().into(), Rewind::to(chrono::Utc::now())).await;
    world.resume().await;
    eventually!(world.effects().await == keyed([step("a", 1), step("a", 1)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_missed_a_rewind_applies_nothing_that_it_had_read() {
    let (world, gate) = (World::new().await, crate::support::Gate::default());
    world.produce((1..=3).map(|n| step("a", n))).await;
    let service = world.consume(gate.plain(|| Ok(()))).await;
    eventually!(gate.reached() == 1);
    // As if it had been cut off from a pause, a rewind and a resume.
    world.execute("UPDATE omnibox.queues SET rewinds = rewinds + 1").await;
    gate.open();
    eventually!(service.stats.handled() == 3);
    assert_eq!(gate.reached(), 4, "the first call was not marked, and the rest waited for a new start");
}
