//! The window against a model of a broker, and of the tables.

use parking_lot::Mutex;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::store::Place;

const KEYS: usize = 6;
/// The first events of the log begin in a replay, which has the keys below this.
const REPLAYED: usize = 2;

/// Each flight is stored whole or not at all.
#[derive(Default)]
struct Broker(Mutex<Vec<Vec<(usize, i64)>>>);

fn position_of(record: &Record) -> i64 {
    record.id().unwrap().parse().unwrap()
}

impl Sink for Broker {
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>) {
        self.0.lock().extend(records.map(|(ticket, record)| vec![(ticket, position_of(record))]));
    }

    fn room_for_key_batches(&self, _: &str) -> Load {
        Load { records: 5, bytes: usize::MAX }
    }

    fn send_key_batches(&self, key_batches: &[KeyBatch<'_>]) -> Vec<usize> {
        let flight = |batch: &KeyBatch<'_>| {
            batch.records.iter().map(|(ticket, record)| (*ticket, position_of(record))).collect()
        };
        self.0.lock().extend(key_batches.iter().map(flight));
        key_batches.iter().map(|batch| batch.records.len()).collect()
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// Each with its key, and whether it is large.
    Publish(Vec<(usize, bool)>),
    Acknowledge(usize),
    Fail {
        flight: usize,
        is_outage: bool,
    },
    SendStored(usize),
    ReadDeferred,
    Save {
        after_millis: u64,
    },
}

struct Model {
    window: Window,
    now: Instant,
    broker: Broker,
    log: Vec<(usize, bool)>,
    /// For each key: the positions that have yet to be delivered, and those that are stored.
    unsent: [Vec<i64>; KEYS],
    stored: [Vec<i64>; KEYS],
    /// With how many of them are done.
    deferred: BTreeMap<Scope, (Vec<i64>, usize)>,
}

impl Model {
    /// Only topic `a` has partitions.
    fn topic(key: usize) -> &'static str {
        if key < 4 { "a" } else { "b" }
    }

    fn lane(key: usize) -> Lane {
        Lane::keyed(Self::topic(key), &[key as u8])
    }

    fn new(replayed: usize) -> Self {
        let (now, scope) = (Instant::now(), Scope { topic: "a".into(), stage: Stage::Replay });
        let partitioner: Partitioner = Box::new(|record| Some(i32::from(record.key()?[0] % 2)));
        let mut window = Window::new(vec![scope.clone()], Some(partitioner), now);
        window.holds.load(&[]);
        let (broker, log, unsent, stored, deferred) = Default::default();
        let mut model = Self { window, now, broker, log, unsent, stored, deferred };
        let positions = model.write((0..replayed).map(|at| (at % REPLAYED, false)));
        model.deferred.insert(scope, (positions, 0));
        model
    }

    fn write(&mut self, events: impl IntoIterator<Item = (usize, bool)>) -> Vec<i64> {
        let write = |event: (usize, bool)| {
            self.log.push(event);
            *self.unsent[event.0].push_mut(self.log.len() as i64 - 1)
        };
        events.into_iter().map(write).collect()
    }

    fn read(&self, positions: &[i64]) -> Vec<Logged> {
        let read = |&position: &i64| {
            let (key, is_large) = self.log[position as usize];
            let value = vec![0; if is_large { WINDOW_BYTES / 5 } else { 1 }];
            let mut record = Record::new(Self::topic(key), value).with_key([key as u8]).with_id(position);
            record.layout = (Self::topic(key) == "a").then(Arc::default);
            Logged { position, lane: Self::lane(key), record, is_replayed: key < REPLAYED }
        };
        positions.iter().map(read).collect()
    }

    fn deliver(&mut self, position: i64) {
        let unsent = &mut self.unsent[self.log[position as usize].0];
        assert_eq!(unsent.first(), Some(&position), "each is delivered once, in its key's order");
        unsent.remove(0);
    }

    fn take_flight(&self, number: usize) -> Vec<(usize, i64)> {
        let mut flights = self.broker.0.lock();
        number.checked_rem(flights.len()).map_or_default(|at| flights.remove(at))
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Publish(events) if self.window.has_room() => {
                let positions = self.write(events);
                self.window.admit(Page { events: self.read(&positions), ..Page::default() });
            }
            Step::Publish(_) => {}
            Step::Acknowledge(flight) => {
                for (ticket, position) in self.take_flight(flight) {
                    self.deliver(position);
                    self.window.acknowledged(ticket, self.now);
                }
            }
            Step::Fail { flight, is_outage } => match self.take_flight(flight).first() {
                Some(&(ticket, _)) if matches!(self.window.failed(ticket, false), Failed::Own) => {
                    match is_outage {
                        true => self.window.send_again(ticket),
                        false => self.window.store(ticket, &HandlerError::transient("no"), self.now),
                    }
                }
                _ => {}
            },
            Step::SendStored(key) => {
                std::mem::take(&mut self.stored[key]).into_iter().for_each(|each| self.deliver(each))
            }
            Step::ReadDeferred => self.read_deferred(),
            Step::Save { after_millis } => {
                self.now += Duration::from_millis(after_millis);
                self.save();
            }
        }
        self.window.send(&self.broker, self.now, |_| {});
    }

    fn read_deferred(&mut self) {
        let Some((scope, from, limit)) = self.window.next_deferred(self.now) else { return };
        let (all, done) = &self.deferred[&scope];
        let rest = &all[from.done.max(*done)..];
        let read = rest
            .chunk_by(|one, next| one < next)
            .next()
            .map_or_default(|rising| &rising[..limit.min(rising.len())]);
        let place = Some(Place { row: 0, done: all.len() - rest.len() + read.len() });
        let finished = Finished { place, covered: read.len(), ..Finished::default() };
        self.window.admit(Page {
            events: self.read(read),
            scope: Some(scope),
            has_more: read.len() < rest.len(),
            finished,
        });
    }

    fn save(&mut self) {
        let held = (0..KEYS).filter(|key| !self.stored[*key].is_empty()).map(Self::lane).collect();
        self.window.resolve(&self.window.unsure_keys(), &held);
        for ended in self.window.end_deferrals(self.now, false) {
            assert!(
                self.deferred.remove(&ended).is_none_or(|(all, done)| done == all.len()),
                "{ended:?} has more"
            );
        }
        self.window.defer_sick(self.now);
        let save = self.window.take_finished();
        for (source, finished) in &save {
            for position in finished.waiting.iter().map(|(message, _)| position_of(&message.record)) {
                self.stored[self.log[position as usize].0].push(position);
            }
            if let Some((scope, place)) = source.as_ref().zip(finished.place) {
                self.deferred.get_mut(scope).unwrap().1 = place.done;
            }
            for (scope, positions) in &finished.deferred {
                self.deferred.entry(scope.clone()).or_default().0.extend(positions);
            }
        }
        self.window.saved(&save);
    }

    /// Everything works.
    fn heal(&mut self) {
        (0..KEYS).for_each(|key| self.step(Step::SendStored(key)));
        self.step(Step::ReadDeferred);
        while !self.broker.0.lock().is_empty() {
            self.step(Step::Acknowledge(0));
        }
        self.step(Step::Save { after_millis: 100 });
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let event = (prop_oneof![Just(2), 0..KEYS], prop::bool::weighted(0.15));
    let step = prop_oneof![
        3 => prop::collection::vec(event, 0..20).prop_map(Step::Publish),
        5 => any::<usize>().prop_map(Step::Acknowledge),
        2 => any::<(usize, bool)>().prop_map(|(flight, is_outage)| Step::Fail { flight, is_outage }),
        1 => (0..KEYS).prop_map(Step::SendStored),
        4 => Just(Step::ReadDeferred),
        4 => prop_oneof![Just(100), 0..3000u64].prop_map(|after_millis| Step::Save { after_millis }),
    ];
    prop::collection::vec(step, 0..150)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_event_leaves_once_and_in_its_keys_order_whatever_is_stored_or_deferred(replayed in 0..20usize, steps in steps()) {
        let mut model = Model::new(replayed);
        steps.into_iter().for_each(|step| model.step(step));
        for _ in 0..1000 {
            if model.window.has_deferrals() || model.unsent.iter().any(|unsent| !unsent.is_empty()) {
                model.heal();
            }
        }
        model.heal();
        prop_assert_eq!(model.unsent.concat(), [0; 0]);
        let Window { events, last_of_key, loads, deferrals, pages, .. } = &model.window;
        prop_assert!(events.is_empty() && last_of_key.is_empty() && deferrals.is_empty() && pages.is_empty());
        prop_assert_eq!(loads.map(|load| (load.records, load.bytes)), [(0, 0); 2]);
    }
}

#[test]
fn a_stuck_partition_is_deferred_alone_and_ends_under_load() {
    let mut model = Model::new(0);
    model.heal();
    model.step(Step::Publish(vec![(3, false), (2, true), (2, true), (2, true)]));
    model.step(Step::Acknowledge(0));
    model.step(Step::Save { after_millis: 400 });
    assert!(model.deferred.is_empty());
    model.step(Step::Save { after_millis: 100 });
    assert!(model.deferred.keys().map(|scope| scope.stage).eq([Stage::Partition(Some(0))]));

    model.step(Step::Publish(vec![(2, false), (3, false)]));
    model.step(Step::Acknowledge(1));
    assert_eq!((model.unsent[2].len(), model.unsent[3].len()), (4, 0));
    let has_ended = |_| {
        model.step(Step::Publish(vec![(2, false)]));
        model.heal();
        !model.window.has_deferrals()
    };
    assert!((0..20).any(has_ended));
}

#[test]
fn a_busy_key_is_free_again_once_its_stored_events_have_been_sent() {
    let mut model = Model::new(0);
    model.step(Step::Publish(vec![(2, false)]));
    model.step(Step::Fail { flight: 0, is_outage: false });
    for stored in 1..=3 {
        model.step(Step::Save { after_millis: 100 });
        assert_eq!(model.stored[2].len(), stored);
        model.step(Step::Publish(vec![(2, false)]));
    }
    model.step(Step::SendStored(2));
    model.step(Step::Save { after_millis: 100 });
    assert_eq!((model.stored[2].len(), model.broker.0.lock().len()), (0, 1));
}
