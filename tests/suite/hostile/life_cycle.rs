//! The life cycle of stored messages against a model, on the real store and dispatcher.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use omnibox::{
    HandlerError, HandlerPolicy, HandlerResult, Handlers, On,
    admin::MessageState::{self, *},
    testing::Kit,
};
use sqlx::Transaction;

use super::{Db, World};
use crate::{
    hostile::record,
    support::{Step, keyed, step},
};

const SEEDS: u64 = 6;
const ACTIONS: usize = 50;
const KEYS: usize = 3;
const ATTEMPTS: u32 = 3;
/// The last has no handler, and the one before it releases its key.
const TYPES: [&str; 6] = ["step", "step", "step", "batch", "loose", "stray"];

/// What a message's handler does, until the test changes that.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mood {
    Succeed,
    Skip,
    Transient,
    Fail,
    Permanent,
}

const MOODS: [Mood; 5] = [Mood::Succeed, Mood::Skip, Mood::Transient, Mood::Fail, Mood::Permanent];

/// Messages are known by their numbers, which count up from 0.
#[derive(Default)]
struct Model {
    messages: Vec<Message>,
    lanes: [VecDeque<usize>; KEYS],
    /// Stored, and in no lane.
    aside: BTreeSet<usize>,
    effects: Vec<Step>,
}

struct Message {
    key: usize,
    event_type: &'static str,
    mood: Mood,
    state: MessageState,
    attempts: u32,
}

impl Model {
    fn step(&self, n: usize) -> Step {
        step(self.messages[n].key, n as i64)
    }

    fn arrive(&mut self, n: usize) {
        if self.messages[n].event_type == "stray" {
            self.messages[n].state = Unhandled;
            self.aside.insert(n);
        } else {
            self.join(n);
        }
    }

    fn join(&mut self, n: usize) {
        let key = self.messages[n].key;
        self.lanes[key].push_back(n);
        if self.lanes[key].len() == 1 {
            self.run(key);
        }
    }

    /// Runs a lane until a message holds it.
    fn run(&mut self, key: usize) {
        while let Some(&n) = self.lanes[key].front() {
            let message = &mut self.messages[n];
            match message.mood {
                _ if message.state == Dead => return,
                _ if message.event_type == "stray" => message.state = Unhandled,
                Mood::Succeed => self.effects.push(step(key, n as i64)),
                Mood::Skip => {}
                Mood::Transient => return,
                Mood::Fail | Mood::Permanent => {
                    message.attempts += 1;
                    if message.mood == Mood::Permanent || message.attempts == ATTEMPTS {
                        message.state = Dead;
                    }
                    if message.state == Waiting || message.event_type != "loose" {
                        return;
                    }
                }
            }
            if message.state != Waiting {
                self.aside.insert(n);
            }
            self.lanes[key].pop_front();
        }
    }

    fn retry(&mut self, n: usize) {
        (self.messages[n].state, self.messages[n].attempts) = (Waiting, 0);
        let key = self.messages[n].key;
        if self.aside.remove(&n) {
            self.lanes[key].push_back(n);
        }
        self.run(key);
    }

    fn discard(&mut self, n: usize) {
        if !self.aside.remove(&n) {
            self.lanes[self.messages[n].key].pop_front();
            self.run(self.messages[n].key);
        }
    }

    fn stored(&self) -> BTreeMap<usize, (MessageState, u32)> {
        let stored = self.lanes.iter().flatten().chain(&self.aside);
        stored.map(|&n| (n, (self.messages[n].state, self.messages[n].attempts))).collect()
    }
}

type Shared = Arc<Mutex<Model>>;

async fn handle(steps: Vec<Step>, tx: &mut Transaction<'_, Db>, model: Shared) -> HandlerResult {
    for step in steps {
        step.apply(tx).await?;
        let mood = model.lock().unwrap().messages[step.n as usize].mood;
        match mood {
            Mood::Succeed => {}
            Mood::Skip => Err(HandlerError::skip("skip"))?,
            Mood::Transient => Err(HandlerError::transient("out"))?,
            Mood::Fail => Err("failed")?,
            Mood::Permanent => Err(HandlerError::permanent("never"))?,
        }
    }
    Ok(())
}

fn handlers() -> Handlers<Shared, Db> {
    let on = |event_type| On::<Step>::any_version("steps", event_type);
    let batches = Handlers::<Shared, Db>::new().handle_batch(on("batch"), |steps, tx, context| {
        Box::pin(handle(steps.into_iter().map(|step| step.into_payload()).collect(), tx, context.state))
    });
    [on("step"), on("loose").policy(HandlerPolicy::new().release_key())].into_iter().fold(
        batches,
        |all, on| {
            all.handle_in_transaction(on, |step, tx, context| {
                Box::pin(handle(vec![step.into_payload()], tx, context.state))
            })
        },
    )
}

/// The rows' ids, states and attempts, by the messages' numbers.
async fn stored(world: &World) -> BTreeMap<usize, (i64, (MessageState, u32))> {
    let rows = world.stored().await.into_iter().map(|row| {
        let step: Step = serde_json::from_slice(row.record().value().unwrap()).unwrap();
        (step.n as usize, (row.number, (row.state, row.attempts)))
    });
    rows.collect()
}

/// Does one thing to the model and to the service, and names it.
async fn act(random: &mut Rng, model: &Shared, world: &World, kit: &mut Kit<Db>) -> &'static str {
    let model = || model.lock().unwrap();
    let run_all = || (0..KEYS).for_each(|key| model().run(key));
    let stuck = {
        let model = model();
        random.choice(Vec::from_iter(
            model.lanes.iter().filter_map(VecDeque::front).chain(&model.aside).copied(),
        ))
    };
    match (random.usize(..12), stuck) {
        (0, _) => {
            // It undoes the next call, which is then made again, so the model has nothing to do.
            kit.crash_before_commit();
            "crash"
        }
        (1 | 2, Some(_)) => {
            run_all();
            kit.advance(Duration::from_hours(1)).await;
            "time passes"
        }
        (3, Some(_)) => {
            run_all();
            let lapse =
                "claim = lane, needs = '', due_at = '2000-01-01T00:00:00+00:00' WHERE due_at IS NOT NULL";
            world.execute(format!("UPDATE omnibox.holds SET {lapse}")).await;
            "claims lapse"
        }
        (4 | 5, Some(n)) => {
            model().messages[n].mood = MOODS[random.usize(..8).saturating_sub(3)];
            "a handler changes"
        }
        (6 | 7, Some(n)) if model().messages[n].state != Waiting => {
            model().retry(n);
            assert!(world.retry(stored(world).await[&n].0).await);
            "retry"
        }
        (8, Some(n)) => {
            model().discard(n);
            assert!(world.discard(stored(world).await[&n].0).await);
            "discard"
        }
        _ => {
            let records = Vec::from_iter((0..random.usize(1..6)).map(|_| {
                let mut model = model();
                let new = model.messages.len();
                let n = if random.usize(..4) == 0 { random.usize(..=new) } else { new };
                if n == new {
                    let (key, event_type) = (random.usize(..KEYS), TYPES[random.usize(..TYPES.len())]);
                    let mood = MOODS[random.usize(..12).saturating_sub(7)];
                    model.messages.push(Message { key, event_type, mood, state: Waiting, attempts: 0 });
                    model.arrive(n);
                }
                record(&model.step(n), model.messages[n].event_type)
            }));
            kit.deliver_all(records).await;
            "arrivals and duplicates"
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_follows_the_model_through_any_history() {
    let (world, mut seen) = (World::new().await, BTreeSet::new());
    for seed in 0..SEEDS {
        for table in ["effects", "omnibox.marks", "omnibox.messages", "omnibox.holds"] {
            world.execute(format!("DELETE FROM {table}")).await;
        }
        let (mut random, model, mut history) = (Rng::with_seed(seed), Shared::default(), Vec::new());
        let group = world.settings().retry(omnibox::Retry::attempts(ATTEMPTS));
        let mut kit = Kit::from_builder(world.builder().consume(group, handlers(), model.clone())).await;
        for _ in 0..ACTIONS {
            history.push(act(&mut random, &model, &world, &mut kit).await);
            kit.run_until_idle().await;
            let rows = stored(&world).await.into_iter().map(|(n, (_, standing))| (n, standing));
            let real = (world.effects().await, rows.collect(), world.held_keys().await);
            let model = model.lock().unwrap();
            let held = model.lanes.iter().filter(|lane| !lane.is_empty()).count() as i64;
            assert_eq!(
                real,
                (keyed(model.effects.clone()), model.stored(), held),
                "seed {seed}: {history:?}"
            );
        }
        seen.extend(history);
    }
    assert_eq!(seen.len(), 7, "{seen:?}");
}
