//! The scheduler against a model that knows only each key's order.

use proptest::{prelude::*, test_runner::RngSeed};
use uuid::Uuid;

use super::*;
use crate::retry::OUTAGE_KEYS;

const WORKERS: usize = 4;
/// The batch size of each route.
const ROUTES: [usize; 2] = [1, 8];

#[derive(Clone, Debug)]
struct Item {
    key: Key,
    number: usize,
    downstream: Downstream,
    weight: usize,
    must_store: bool,
}

fn lane(key: usize) -> Lane {
    Lane(Uuid::from_u128(key as u128))
}

fn item(key: usize, route: usize) -> Item {
    let downstream = Downstream { route, part: None };
    Item { key: Key::Live(lane(key)), number: 0, downstream, weight: LEAST_WEIGHT, must_store: false }
}

fn of_tenant(key: usize, tenant: &str) -> Item {
    Item { downstream: Downstream { route: 0, part: Some(tenant.into()) }, ..item(key, 0) }
}

impl Schedulable for Item {
    fn key(&self) -> Key {
        self.key
    }

    fn weight(&self) -> usize {
        self.weight
    }

    fn downstream(&self) -> Option<&Downstream> {
        Some(&self.downstream)
    }

    fn batch_size(&self) -> usize {
        ROUTES[self.downstream.route]
    }

    fn batches_with(&self, other: &Self) -> bool {
        self.downstream.route == other.downstream.route
    }

    fn must_store(&self) -> bool {
        self.must_store
    }

    fn is_withdrawn(&self) -> bool {
        false
    }
}

struct Bench {
    scheduler: Scheduler<Item>,
    now: Instant,
}

impl Bench {
    fn with(items: impl IntoIterator<Item = Item>) -> Self {
        let mut scheduler = Scheduler::new(WORKERS, ROUTES.len());
        scheduler.add(items);
        Self { scheduler, now: Instant::now() }
    }

    fn next(&mut self) -> Option<Unit<Item>> {
        let mut unit = self.scheduler.next(self.now)?;
        self.scheduler.fill(&mut unit, self.now);
        Some(unit)
    }

    /// Completes it after this long, and says what it was.
    fn complete(&mut self, mut unit: Unit<Item>, took: Duration) -> (Action, usize) {
        let was = (unit.action, unit.jobs.drain(..).len());
        self.now += took;
        self.scheduler.finish(unit, self.now);
        was
    }

    fn step(&mut self, took: Duration) -> Option<(Action, usize)> {
        self.next().map(|unit| self.complete(unit, took))
    }

    /// Returns how many failures it took.
    fn put_out(&mut self, downstream: impl Fn(usize) -> Downstream) -> usize {
        (1..).find(|&n| self.scheduler.failed_transiently(&downstream(n), lane(n))).unwrap()
    }
}

const AT_ONCE: Duration = Duration::ZERO;

#[derive(Clone, Debug)]
enum Event {
    Add { key: usize, route: usize, is_stored: bool, is_heavy: bool, must_store: bool },
    Take { is_single: bool },
    Fill(usize),
    Finish(usize, Ending),
    Outage(usize),
    Recovery(usize),
    Wait(u64),
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Done,
    Again,
    Split,
    Held,
    Half,
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let endings = [Ending::Done, Ending::Done, Ending::Again, Ending::Split, Ending::Held, Ending::Half];
    let add =
        (0..6usize, 0..2usize, 0..5, 0..8, 0..10).prop_map(|(key, route, stored, heavy, must)| Event::Add {
            key,
            route,
            is_stored: stored == 0,
            is_heavy: heavy == 0,
            must_store: must == 0 && stored != 0,
        });
    let event = prop_oneof![
        10 => add,
        8 => any::<bool>().prop_map(|is_single| Event::Take { is_single }),
        4 => (0..WORKERS).prop_map(Event::Fill),
        6 => (0..WORKERS, prop::sample::select(endings.to_vec())).prop_map(|(at, how)| Event::Finish(at, how)),
        1 => (0..2usize).prop_map(Event::Outage),
        1 => (0..2usize).prop_map(Event::Recovery),
        2 => (0..1500u64).prop_map(Event::Wait),
    ];
    prop::collection::vec(event, 0..200)
}

/// Each key's messages that are not completed, in order.
#[derive(Default)]
struct Model(HashMap<Key, VecDeque<usize>>);

impl Model {
    /// A unit has the first messages of keys that no other has, and is all of one kind.
    fn check(&self, running: &[Unit<Item>]) {
        let mut busy = HashSet::new();
        for unit in running {
            for of_key in unit.jobs.chunk_by(|one, next| one.key == next.key) {
                assert!(busy.insert(of_key[0].key), "a key runs twice");
                assert!(
                    self.0[&of_key[0].key]
                        .iter()
                        .take(of_key.len())
                        .eq(of_key.iter().map(|each| &each.number))
                );
            }
            let first = &unit.jobs[0];
            if unit.action == Action::Run {
                assert!(unit.jobs.len() <= first.batch_size());
                assert!(unit.jobs.iter().all(|each| each.batches_with(first) && !each.must_store));
            }
            assert!(match first.key {
                Key::Stored(_) => unit.action == Action::Run && unit.keys.len() == 1,
                Key::Live(_) => unit.jobs.iter().all(|each| matches!(each.key, Key::Live(_))),
            });
        }
    }

    fn complete(&mut self, unit: &mut Unit<Item>) {
        unit.jobs.drain(..).for_each(|each| _ = self.0.get_mut(&each.key).unwrap().pop_front());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1024, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_message_runs_once_in_its_keys_order_and_none_is_left_behind(events in events()) {
        let (mut bench, mut model, mut running) = (Bench::with([]), Model::default(), Vec::<Unit<Item>>::new());
        for (number, event) in events.into_iter().enumerate() {
            let Bench { scheduler, now } = &mut bench;
            match event {
                Event::Add { key, route, is_stored, is_heavy, must_store } => {
                    let weight = if is_stored { 0 } else if is_heavy { CROWDED / 3 } else { LEAST_WEIGHT };
                    let live = item(key, route);
                    let key = if is_stored { Key::Stored(key as u64) } else { live.key };
                    model.0.entry(key).or_default().push_back(number);
                    scheduler.add([Item { key, number, weight, must_store, ..live }]);
                }
                Event::Take { is_single: true } if running.len() < WORKERS => {
                    let unit = scheduler.next_single(*now, |next| next.number % 4 > 0);
                    prop_assert!(unit.iter().all(|it| it.action == Action::Run && it.limit == 1 && it.jobs[0].number % 4 > 0));
                    running.extend(unit);
                }
                Event::Take { .. } if running.len() < WORKERS => {
                    let needed_worker = scheduler.needs_worker();
                    let unit = scheduler.next(*now);
                    prop_assert!(needed_worker || unit.is_none());
                    prop_assert!(unit.is_some() || scheduler.needs_worker() == scheduler.wakes_at().is_some());
                    running.extend(unit);
                }
                Event::Fill(at) if at < running.len() => scheduler.fill(&mut running[at], *now),
                Event::Finish(at, ending) if at < running.len() => {
                    let mut unit = running.remove(at);
                    match (ending, unit.action, unit.jobs[0].key) {
                        (Ending::Again, ..) => {}
                        (Ending::Split, Action::Run, _) => unit.split(),
                        (Ending::Held, Action::Run, Key::Live(_)) => unit.held = std::mem::take(&mut unit.jobs),
                        (Ending::Half, Action::Run, Key::Stored(_)) => {
                            unit.put_back_after(unit.jobs.len().div_ceil(2));
                            model.complete(&mut unit);
                        }
                        _ => model.complete(&mut unit),
                    }
                    scheduler.finish(unit, *now);
                }
                Event::Outage(route) => {
                    (0..OUTAGE_KEYS).for_each(|key| _ = scheduler.failed_transiently(&item(0, route).downstream, lane(key)));
                }
                Event::Recovery(route) => scheduler.succeeded([&item(0, route).downstream].into_iter()),
                Event::Wait(millis) => *now += Duration::from_millis(millis),
                _ => {}
            }
            model.check(&running);
        }
        // Probes alone must bring all to an end.
        loop {
            running.extend(bench.next());
            model.check(&running);
            match (running.pop(), bench.scheduler.wakes_at()) {
                (Some(mut unit), _) => {
                    model.complete(&mut unit);
                    bench.scheduler.finish(unit, bench.now);
                }
                (None, Some(later)) => bench.now = later,
                (None, None) => break,
            }
        }
        prop_assert!(model.0.values().all(VecDeque::is_empty));
        let Scheduler { lines, weight, batches_running, is_filling, slow, .. } = &bench.scheduler;
        prop_assert_eq!((lines.len(), *weight, *batches_running, *is_filling, slow.len()), (0, 0, 0, false, 0));
    }
}

#[test]
fn the_buffer_holds_ten_thousand_small_records_or_one_of_any_size() {
    assert_eq!([0, 1 << 20, usize::MAX].map(|size| BUFFER_BYTES / weight(size)), [10_001, 32, 1]);
}

#[test]
fn stored_messages_get_a_quarter_of_the_turns() {
    let stored = (0..100).map(|key| Item { key: Key::Stored(key), weight: 0, ..item(0, 0) });
    let mut bench = Bench::with(stored.chain((0..100).map(|key| item(key, 0))));
    let is_stored = |_: &_| matches!(bench.next().unwrap().jobs[0].key, Key::Stored(_));
    assert_eq!((0..40).filter(is_stored).count(), 10);
}

#[test]
fn a_batch_waits_to_fill_only_while_another_runs() {
    let mut bench = Bench::with((0..3).map(|key| item(key, 1)));
    let mut first = bench.scheduler.next(bench.now).unwrap();
    assert!(bench.next().is_none() && !bench.scheduler.needs_worker(), "one fills at a time");
    bench.scheduler.fill(&mut first, bench.now);
    assert_eq!(first.jobs.len(), 3);

    bench.scheduler.add([item(3, 1), item(4, 1)]);
    assert!(bench.next().is_none());
    assert_eq!(bench.scheduler.wakes_at(), Some(bench.now + LINGER));
    bench.now += LINGER;
    assert_eq!(bench.step(AT_ONCE), Some((Action::Run, 2)));
    bench.scheduler.add((5..14).map(|key| item(key, 1)));
    assert_eq!([bench.step(AT_ONCE), bench.step(AT_ONCE)], [Some((Action::Run, 8)), None]);
}

#[test]
fn a_failing_batch_is_halved_until_its_message_stands_alone() {
    let (mut bench, mut sizes) =
        (Bench::with((0..8).map(|number| Item { number, ..item(0, 1) })), Vec::new());
    while let Some(mut unit) = bench.next() {
        sizes.push(unit.jobs.len());
        if unit.jobs.len() > 1 && unit.jobs.iter().any(|each| each.number == 5) {
            unit.split();
        } else {
            unit.jobs.clear();
        }
        bench.scheduler.finish(unit, bench.now);
    }
    assert_eq!(sizes, [8, 4, 4, 2, 1, 1, 2]);
}

#[test]
fn a_held_key_is_stored_with_all_behind_it_and_then_rests() {
    let mut bench = Bench::with(vec![item(0, 0); 5]);
    let mut unit = bench.next().unwrap();
    unit.held = std::mem::take(&mut unit.jobs);
    bench.scheduler.finish(unit, bench.now);
    bench.scheduler.add([item(0, 0)]);
    assert_eq!([bench.step(AT_ONCE), bench.step(AT_ONCE)], [Some((Action::Store, 5)), None]);
    bench.now += REST;
    assert_eq!(bench.step(AT_ONCE), Some((Action::Run, 1)));
}

#[test]
fn stored_messages_behind_one_that_has_failed_are_dropped() {
    let mut bench = Bench::with(vec![Item { key: Key::Stored(1), weight: 0, ..item(0, 0) }; 3]);
    let unit = Unit { drops_rest: true, ..bench.next().unwrap() };
    bench.complete(unit, AT_ONCE);
    assert!(bench.next().is_none());
}

#[test]
fn a_handler_that_is_out_gets_a_probe_a_second_from_either_end() {
    let mut bench = Bench::with((0..5).map(|key| item(key, 0)));
    assert_eq!(bench.put_out(|_| item(0, 0).downstream), OUTAGE_KEYS);
    for key in [4, 0, 3] {
        assert!(bench.next().is_none());
        assert_eq!(bench.scheduler.wakes_at(), Some(bench.now + PROBE_INTERVAL));
        bench.now += PROBE_INTERVAL;
        assert_eq!(bench.next().unwrap().jobs[0].key, item(key, 0).key);
    }
    bench.scheduler.succeeded([&item(0, 0).downstream].into_iter());
    assert_eq!(std::iter::from_fn(|| bench.next()).count(), 2);
}

#[test]
fn a_success_between_failures_is_no_outage() {
    let (mut bench, downstream) = (Bench::with([]), item(0, 0).downstream);
    (100..99 + OUTAGE_KEYS)
        .for_each(|key| assert!(!bench.scheduler.failed_transiently(&downstream, lane(key))));
    bench.scheduler.succeeded([&downstream].into_iter());
    assert_eq!(bench.put_out(|_| downstream.clone()), OUTAGE_KEYS);
}

#[test]
fn a_tenant_is_out_by_itself_and_many_are_the_whole() {
    let mut bench = Bench::with([of_tenant(0, "north"), of_tenant(1, "south")]);
    bench.put_out(|_| of_tenant(0, "north").downstream);
    let south = bench.next().unwrap();
    assert!(south.jobs[0].key == item(1, 0).key && bench.next().is_none());
    bench.scheduler.succeeded(south.jobs.iter().map(|each| &each.downstream));
    assert_eq!(bench.scheduler.outages().all(), [of_tenant(0, "north").downstream]);

    assert_eq!(bench.put_out(|n| of_tenant(0, &n.to_string()).downstream), OUTAGE_KEYS);
    bench.scheduler.add([of_tenant(2, "south")]);
    assert!(bench.next().is_none());
}

#[test]
fn an_outage_that_fills_the_buffer_is_stored_unless_nothing_else_could_run() {
    let stored = |routes: usize, count: usize| {
        let mut bench = Bench::with((0..count).map(|key| Item { weight: CROWDED / 4, ..item(key, 0) }));
        (0..routes).for_each(|route| _ = bench.put_out(|_| item(0, route).downstream));
        bench.step(AT_ONCE)
    };
    assert_eq!([stored(1, 3), stored(1, 4), stored(2, 4)], [None, Some((Action::Store, 4)), None]);
}

#[test]
fn a_slow_key_is_stored_once_it_fills_the_buffer_while_workers_are_idle() {
    let second = |route, count, others, took| {
        let mut bench = Bench::with(vec![Item { weight: CROWDED / 100, ..item(0, route) }; count]);
        let first = bench.next().unwrap();
        bench.scheduler.add((1..=others).map(|key| item(key, 0)));
        bench.complete(first, Duration::from_millis(took));
        std::iter::from_fn(|| bench.next()).find(|unit| unit.jobs[0].key == item(0, 0).key).unwrap().action
    };
    assert_eq!([second(0, 120, 0, 100), second(1, 120, 0, 300)], [Action::Store; 2]);
    let healthy =
        [second(0, 90, 0, 100), second(0, 120, WORKERS, 100), second(0, 120, 0, 30), second(1, 120, 0, 200)];
    assert_eq!(healthy, [Action::Run; 4]);
}

#[test]
fn a_key_that_makes_a_batch_slow_gets_its_own_until_it_is_quick() {
    let (mut bench, mut keys) = (Bench::with([]), Vec::new());
    for took in [SLOW_BATCH, SLOW_BATCH, AT_ONCE, AT_ONCE] {
        bench.scheduler.add([item(0, 1), item(0, 1), item(0, 1), item(0, 1), item(1, 1)]);
        let mut units = Vec::new();
        while let Some(unit) = bench.next().or_else(|| {
            bench.scheduler.wakes_at().and_then(|_| {
                bench.now += LINGER;
                bench.next()
            })
        }) {
            units.push(unit);
        }
        keys.extend(
            units
                .iter()
                .find(|unit| unit.keys.iter().any(|(key, _)| *key == item(0, 1).key))
                .map(|it| it.keys.len()),
        );
        // So that its line stays.
        bench.scheduler.add([item(0, 1)]);
        units.into_iter().for_each(|unit| _ = bench.complete(unit, took));
    }
    assert_eq!(keys, [2, 1, 1, 2]);
}
