//! A second service, with a database of its own, that applies what the first one's handlers publish.

use omnibox::{Event, Group, Handlers, Omnibox, On};

use super::World;
use crate::support::{Broker, Running, Step, Verdict, eventually};

pub(super) const ECHOES: &str = "echoes";

pub(super) struct Downstream {
    world: World,
    group: String,
    _service: Running,
}

impl Downstream {
    pub(super) async fn of(first: &World) -> Self {
        first.broker.create_topic(ECHOES, 4).await;
        let (world, group) = (World::on(Broker::new(), 0).await, format!("{}-downstream", first.group));
        let handlers = Handlers::new().handle_batch(On::<Step>::event("steps"), |steps, tx, _| {
            Box::pin(async move {
                let steps = Vec::from_iter(steps.into_iter().map(Event::into_payload));
                Ok(Step::insert_all::<sqlx::Postgres>(tx, "effects", &steps).await?)
            })
        });
        let kafka = first.broker.kafka().map_topic("steps", first.broker.on_broker(ECHOES));
        let service = Omnibox::builder(world.pool.clone(), kafka).consume(Group::new(&group), handlers, ());
        Self { world, group, _service: Running::start(service).await }
    }

    /// Once it has read all that the first, which is at rest, has sent.
    pub(super) async fn verdict(&self, first: &World) -> Verdict {
        self.world.expect(Step::all_in(&first.pool, "committed").await).await;
        self.world.verdict(None, true).await;
        let kafka = first.broker.kafka().map_topic("steps", first.broker.on_broker(ECHOES));
        eventually!(
            self.world
                .admin
                .lag(&self.group, kafka.clone())
                .await
                .unwrap()
                .iter()
                .all(|lag| lag.records == 0)
        );
        self.world.verdict(None, true).await
    }
}
