//! What a handler publishes has the same ids when a restore has it run again.

use std::sync::{Arc, Mutex};

use omnibox::{
    Draft, Handlers, Omnibox, On, Outbox, Transport,
    admin::{Events, Queue, Rewind},
};
use uuid::Uuid;

use super::{Db, World};
use crate::support::{Running, Step, TestDriver, eventually, step};

/// Publishes three events, two of them alike, and on PostgreSQL two more from SQL.
fn following(returned: &Arc<Mutex<Vec<Uuid>>>) -> Handlers<(), Db> {
    let returned = returned.clone();
    Handlers::new().handle_in_transaction(On::<Step>::event("steps"), move |step, tx, _| {
        let returned = returned.clone();
        Box::pin(async move {
            let draft = Draft::json("news", "seen", 1, &step.n)?;
            let published =
                Outbox::new().publish_all(tx, [draft.clone(), draft.clone(), draft.key("k")]).await?;
            if Db::PREFIX == "omnibox." {
                Db::execute(
                    tx,
                    "SELECT omnibox.publish('news', 'seen', '1') FROM generate_series(1, 2)".into(),
                )
                .await?;
            }
            returned.lock().unwrap().extend(published.iter().map(|each| each.id));
            Ok(())
        })
    })
}

impl World {
    /// Runs a group over its steps, and takes what it has published out of the log.
    async fn follow_ups(&self, group: &str, returned: &Arc<Mutex<Vec<Uuid>>>) -> Vec<Uuid> {
        let builder = Omnibox::builder(self.pool.clone(), Transport::local());
        let service = Running::start(builder.consume(group, following(returned), ())).await;
        eventually!(service.stats.handled() == 20);
        service.stop().await;
        let news = self.admin.events(Events::all().topic("news"), 1000).await.unwrap();
        self.execute("DELETE FROM omnibox.log WHERE topic = 'news'").await;
        let mut ids = Vec::from_iter(news.iter().map(|event| event.id));
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    async fn rewind_with(&self, rewind: Rewind) {
        self.admin.pause(&Queue::group("g")).await.unwrap();
        self.admin.rewind("g", Transport::local(), rewind).await.unwrap();
        self.admin.resume(&Queue::group("g")).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_repeat_after_a_restore_and_not_after_a_rewind_or_in_another_group() {
    let (world, returned) = (World::new().await, Arc::default());
    world.write((0..20).map(|n| step(n % 3, n))).await;
    let first = world.follow_ups("g", &returned).await;
    assert_eq!(first.len(), 20 * if Db::PREFIX == "omnibox." { 5 } else { 3 });
    world.execute("DELETE FROM omnibox.marks; UPDATE omnibox.relays SET position = 0, event_id = NULL; DELETE FROM omnibox.gaps").await;
    assert_eq!(world.follow_ups("g", &returned).await, first);

    // So a projection that keeps the id of a delayed event can still cancel it.
    world.rewind_with(Rewind::to_start().without_publishing()).await;
    assert_eq!(world.follow_ups("g", &returned).await, Vec::<Uuid>::new());
    assert!(returned.lock().unwrap().iter().all(|id| first.contains(id)));

    world.rewind_with(Rewind::to_start()).await;
    for group in ["g", "another"] {
        let ids = world.follow_ups(group, &returned).await;
        assert!(ids.len() == first.len() && ids.iter().all(|id| !first.contains(id)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_to_before_a_rewind_keeps_the_ids_of_what_came_after_it() {
    let (world, returned) = (World::new().await, Arc::default());
    world.write((0..20).map(|n| step(n % 3, n))).await;
    world.follow_ups("g", &returned).await;
    world.rewind_with(Rewind::to_start()).await;
    world.follow_ups("g", &returned).await;
    world.execute("DELETE FROM omnibox.log").await;
    world.write((20..40).map(|n| step(n % 3, n))).await;
    let later = world.follow_ups("g", &returned).await;

    returned.lock().unwrap().clear();
    world.rewind_with(Rewind::to_start().without_publishing()).await;
    assert_eq!(world.follow_ups("g", &returned).await, Vec::<Uuid>::new());
    assert!(returned.lock().unwrap().iter().all(|id| later.contains(id)));

    world.execute("DELETE FROM omnibox.marks; UPDATE omnibox.relays SET position = 0, event_id = NULL; DELETE FROM omnibox.gaps").await;
    world
        .execute("UPDATE omnibox.queues SET rewinds = 0, own_rewinds = 0, salt = NULL, salted_at = NULL")
        .await;
    assert_eq!(world.follow_ups("g", &returned).await, later);
}
