//! A relay's stored events leave in bulk.

use omnibox::{HandlerResult, Record, Relay, async_trait, transport::Publisher};
use sqlx::Postgres;

use crate::support::{Fault, MemoryQueue, Running, Step, Verdict, World, eventually, step};

const EVENTS: i64 = 3000;

/// Refuses every step until it is mended.
#[derive(Clone, Default)]
struct Refusing(Fault, MemoryQueue);

#[async_trait]
impl Publisher for Refusing {
    async fn publish(&self, record: &Record) -> HandlerResult {
        self.0.check()?;
        self.1.publish(record).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_lanes_and_many_short_ones_take_far_fewer_transactions_than_events() {
    let (world, publisher) = (World::<Postgres>::new().await, Refusing::default());
    let relay = || Relay::default().publisher(publisher.clone()).concurrency(8);
    world.write((0..EVENTS).map(|n| step(if n % 3 == 0 { n } else { -(n % 2) - 1 }, n))).await;
    let storing = Running::start(world.builder().relay_with(relay())).await;
    eventually!(world.all_stored().await == EVENTS);
    storing.stop().await;
    world.execute("UPDATE omnibox.holds SET due_at = now(), needs = 'steps'").await;
    world
        .execute(
            "CREATE TABLE deletions (xid xid8);
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN INSERT INTO deletions VALUES (pg_current_xact_id()); RETURN NULL; END $$;
             CREATE TRIGGER note AFTER DELETE ON omnibox.messages EXECUTE FUNCTION note()",
        )
        .await;

    publisher.0.mend();
    let sending = Running::start(world.builder().relay_with(relay())).await;
    eventually!(sending.stats.relayed() == EVENTS as u64);
    sending.stop().await;
    let transactions = world.number("count(DISTINCT xid::text) FROM deletions").await;
    assert!(transactions < EVENTS / 4, "{transactions}");
    assert_eq!(world.all_stored().await + world.held_keys().await, 0);
    let sent = publisher.1.records();
    let sent =
        Vec::from_iter(sent.iter().map(|record| serde_json::from_slice(record.value().unwrap()).unwrap()));
    Verdict::of(&Step::all_in(&world.pool, "committed").await, Some(&sent), None).sound();
}
