//! The layout that each relay has for each of its topics.

use std::collections::HashMap;

use crate::{
    message::Layout,
    store::{QueueId, Tx},
};

impl Tx<'_> {
    pub(crate) async fn layouts(&mut self, relay: QueueId) -> sqlx::Result<HashMap<String, Layout>> {
        let query = self.query("SELECT topic, layout FROM omnibox.layouts WHERE queue = $1").bind(relay.0);
        Ok(query.all(|row| Ok((row.get("topic")?, row.json("layout")?))).await?.into_iter().collect())
    }

    /// The layout for a relay that has none for this topic. Keys have moved whichever relay sent them, even a retired one.
    pub(crate) async fn first_layout(&mut self, topic: &str, found: &Layout) -> sqlx::Result<Layout> {
        let query = self.query("SELECT layout FROM omnibox.layouts WHERE topic = $1").bind(topic);
        Ok(found.or_inherited(query.all(|row| row.json("layout")).await?))
    }

    /// Saves a topic's first layout, or with `replace` any. Returns the one that stands.
    pub(crate) async fn save_layout(
        &mut self,
        relay: QueueId,
        topic: &str,
        layout: &Layout,
        replace: bool,
    ) -> sqlx::Result<Layout> {
        let query = self.query(
            "INSERT INTO omnibox.layouts AS own (queue, topic, layout) VALUES ($1, $2, $3)
             ON CONFLICT (queue, topic) DO UPDATE SET layout = CASE WHEN $4 THEN excluded.layout ELSE own.layout END
             RETURNING layout",
        );
        query.bind(relay.0).bind(topic).bind_json(layout).bind(replace).one(|row| row.json("layout")).await
    }

    /// Whether any replica may be sending stored events of this topic, which is the route that they need, or events are deferred
    /// by its partitions.
    pub(crate) async fn is_resending(&mut self, relay: QueueId, topic: &str) -> sqlx::Result<bool> {
        let query = self.query("SELECT 1 WHERE EXISTS (SELECT 1 FROM omnibox.holds WHERE queue = $1 AND needs IN ($2, '') AND due_at IS NOT NULL)
             OR EXISTS (SELECT 1 FROM omnibox.deferred WHERE queue = $1 AND topic = $2 AND stage > -2)");
        Ok(query.bind(relay.0).bind(topic).count().await? > 0)
    }
}
