//! The metrics that are read from the tables and the broker. Each process gives them for every queue of its schema,
//! so that one that nothing runs is seen too.

use std::{collections::HashMap, time::Duration};

use metrics::Gauge;

use super::{component::Component, instance::Instance};
use crate::{
    Admin,
    admin::{STALL, Status},
    observe::{Labels, Metric},
    outcome::describe,
    store::Queue,
};

/// How often the broker is asked, on a connection of its own, in leases.
const LAG_EVERY: u32 = 3;

impl Instance {
    pub(super) async fn measure(&self) -> ! {
        let (admin, every) =
            (Admin::of(self.shared.store.clone()), self.shared.process.lease.min(Duration::from_mins(1)));
        tokio::join!(self.measure_tables(&admin, every), self.measure_lag(&admin, every * LAG_EVERY)).0
    }

    async fn measure_tables(&self, admin: &Admin, every: Duration) -> ! {
        let mut known = HashMap::new();
        loop {
            tokio::time::sleep(every).await;
            match admin.status().await {
                Ok(status) => {
                    let before = std::mem::replace(&mut known, self.export(&status));
                    // The facade cannot remove the gauges of a queue that has been retired. No alert fires on this.
                    let retired = before.iter().filter(|(queue, _)| !known.contains_key(*queue));
                    retired.flat_map(|(_, gauges)| gauges).for_each(|gauge| gauge.set(f64::NAN));
                    warn_of_stalls(&status, every);
                }
                Err(error) => tracing::warn!(error = describe(&error), "could not measure the backlog"),
            }
        }
    }

    fn export(&self, status: &Status) -> HashMap<Queue, Vec<Gauge>> {
        let (schema, mut gauges) = (self.shared.store.schema(), HashMap::<_, Vec<_>>::new());
        let age = |time: Option<_>| time.map_or(0.0, |time| status.age_of(time).as_secs_f64());
        Metric::DELAYED.gauge(&Labels::of(schema)).set(status.delayed.value as f64);
        Metric::PRUNING_OVERDUE.gauge(&Labels::of(schema)).set(age(status.pruning_due_at));

        let mut set = |queue: &Queue, metric: Metric, state: Option<&str>, value: f64| {
            let labels = Labels::of_queue(schema, queue.role(), queue.name());
            let gauge = metric.gauge(&state.map_or(labels.clone(), |state| labels.and("state", state)));
            gauge.set(value);
            gauges.entry(queue.clone()).or_default().push(gauge);
        };
        for each in status.queues() {
            for (state, count) in
                [("waiting", each.waiting), ("dead", each.dead), ("unhandled", each.unhandled)]
            {
                set(&each.queue, Metric::STORED, Some(state), count.value as f64);
            }
            set(&each.queue, Metric::WAITING_AGE, None, age(each.oldest_waiting_at));
            set(&each.queue, Metric::HELD_KEYS, None, each.held_keys.value as f64);
            set(&each.queue, Metric::PAUSED, None, u8::from(each.paused_at.is_some()).into());
            set(&each.queue, Metric::REPLICAS, None, each.replicas.len() as f64);
        }
        for group in &status.groups {
            set(&group.queue, Metric::LOST, None, group.lost_records as f64);
        }
        for relay in &status.relays {
            set(&relay.common.queue, Metric::BACKLOG, None, relay.backlog.value as f64);
            set(&relay.common.queue, Metric::BACKLOG_AGE, None, age(relay.oldest_event_at));
        }
        gauges
    }

    async fn measure_lag(&self, admin: &Admin, every: Duration) -> ! {
        loop {
            tokio::time::sleep(every).await;
            for (component, _) in &self.components {
                let Component::Group(group, transport, None) = &**component else { continue };
                let name = &*group.settings.policy.name;
                match admin.lag(name, transport.clone()).await {
                    Ok(lags) if lags.is_empty() => {}
                    Ok(lags) => Metric::LAG
                        .gauge(&Labels::of_queue(
                            self.shared.store.schema(),
                            group.settings.policy.role.as_str(),
                            name,
                        ))
                        .set(lags.iter().map(|lag| lag.records as f64).sum::<f64>()),
                    // The consumer says what is wrong with a broker that is out.
                    Err(error) => {
                        tracing::debug!(error = describe(&error), group = name, "could not measure the lag")
                    }
                }
            }
        }
    }
}

/// Says so each time that a stall has lasted another five minutes.
fn warn_of_stalls(status: &Status, every: Duration) {
    for relay in &status.relays {
        let age = relay.oldest_event_at.map(|oldest| status.age_of(oldest)).unwrap_or_default();
        if age > STALL && age.as_secs() % STALL.as_secs() <= every.as_secs() {
            let (name, seconds) = (relay.common.queue.name(), age.as_secs());
            tracing::warn!(
                name,
                seconds,
                backlog = relay.backlog.value,
                "a relay has stalled; see `omnibox doctor`"
            );
        }
    }
}
