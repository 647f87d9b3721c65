//! A mark lasts for as long as the broker has its record, and a week more.

use std::ops::Range;

use super::{World, world};
use crate::{
    faults::steps,
    support::{Raw, eventually},
};

impl World {
    async fn handle(&self, numbers: Range<i64>, days_old: i64) {
        let timestamp = Some(chrono::Utc::now().timestamp_millis() - days_old * 86_400_000);
        self.expect(steps(numbers.clone())).await;
        self.broker.produce("steps", steps(numbers).map(|step| Raw { timestamp, ..step.raw() })).await;
        self.check_effects().await;
    }

    async fn marks_after_pruning(&self) -> i64 {
        self.admin.prune_marks(&self.group, self.broker.kafka()).await.unwrap();
        self.count("omnibox.marks").await
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_mark_goes_a_week_after_it_was_made_at_the_earliest_and_never_before_its_record() {
    let world = world(1).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    world.handle(0..10, 0).await;
    world.age_marks(8).await;
    world.handle(10..30, 400).await;
    assert_eq!(world.marks_after_pruning().await, 30, "the broker has them all");
    world.broker.expire("steps", 0).await;
    world.age_marks(100).await;
    world.handle(30..70, 400).await;
    assert_eq!(world.marks_after_pruning().await, 60);

    // What the broker still has, or a relay may still send, is known when it comes again.
    world.produce(steps(10..70)).await;
    eventually!(service.stats.duplicates() == 60);
    world.check_effects().await;
}
