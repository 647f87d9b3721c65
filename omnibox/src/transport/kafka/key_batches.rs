//! Sends many records of one key at once, so that a busy key does not cost a round trip for each.
//!
//! A broker stores a record batch whole or not at all, so a key batch that travels in one batch has no gap. Three things
//! keep it in one:
//!
//! - Its partition is paused while it is queued, so librdkafka takes up all of it or none.
//! - All that is unacknowledged fits in one batch, so no batch ends inside a key batch.
//! - This producer has no timeout, which would expire records one by one. It is closed instead.
//!
//! A key's first record goes alone, and tells its partition. The broker then has state for this producer there, and
//! would refuse a batch after a missing one.
//!
//! Nothing waits for this producer: what it has no room for, or fails to send, goes one record at a time. It has a
//! thread of its own, because pausing a partition blocks.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{ClientConfig, TopicPartitionList, producer::Producer as _};

use super::{
    Kafka,
    batches::BatchSize,
    native,
    partitioner::Placed,
    producer::{Producer, Unsent},
};
use crate::{
    HandlerError,
    message::Lane,
    transport::{KeyBatch, Load, Report, Reports},
};

/// An idempotent producer can take half a second to start.
const WARM_UP: Duration = Duration::from_millis(600);
/// How long an acknowledgement vouches for a key's partition, and how long one is waited for.
const DEADLINE: Duration = Duration::from_secs(5);
const REST: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// librdkafka's default.
const BATCH_RECORDS: usize = 10_000;
/// More than a request and its batch, and than a record, take on the wire beside their contents.
const BATCH_OVERHEAD: usize = 1024;
const RECORD_OVERHEAD: usize = 64;

struct Flight {
    lane: Lane,
    tickets: Vec<usize>,
    unacknowledged: usize,
    load: Load,
    since: Instant,
}

#[derive(Clone, Copy)]
enum Phase {
    Closed {
        until: Instant,
    },
    Open {
        from: Instant,
    },
    /// A key batch has failed. The producer is closed once the others have ended, or one is overdue.
    Closing,
}

struct State {
    phase: Phase,
    /// How long the producer stays closed next time.
    rest: Duration,
    /// By a number that is never used again, so that a late report finds nothing.
    flights: BTreeMap<usize, Flight>,
    begun: usize,
    /// What is left of one batch.
    room: Load,
    partitions: HashMap<Lane, (i32, Instant)>,
    reports: Arc<Reports>,
}

impl State {
    fn begin(&mut self, lane: Lane, tickets: Vec<usize>, load: Load) -> usize {
        self.room -= load;
        self.begun += 1;
        let flight = Flight { lane, unacknowledged: tickets.len(), tickets, load, since: Instant::now() };
        self.flights.insert(self.begun, flight);
        self.begun
    }

    /// Takes the result of one of a flight's records.
    fn note(&mut self, number: usize, result: Result<i32, Unsent>) {
        let Some(flight) = self.flights.get_mut(&number) else { return };
        flight.unacknowledged -= 1;
        if result.is_ok() && flight.unacknowledged > 0 {
            return;
        }
        if let Some(flight) = self.flights.remove(&number) {
            self.end(flight, result);
        }
    }

    fn end(&mut self, Flight { lane, tickets, load, .. }: Flight, result: Result<i32, Unsent>) {
        self.room += load;
        match result {
            Ok(partition) => {
                self.partitions.insert(lane, (partition, Instant::now()));
                tickets.into_iter().for_each(|ticket| self.reports.push(ticket, Ok(())));
            }
            Err(Unsent { error, shrunk, doubtful }) => {
                self.phase = Phase::Closing;
                if shrunk {
                    // That topic has left for another producer, so the others have nothing to wait out.
                    self.rest = Duration::ZERO;
                }
                self.reports.add(Report { ticket: tickets[0], result: Err(error), resend: false, doubtful });
            }
        }
    }

    fn partition_of(&self, lane: Lane) -> Option<i32> {
        self.partitions.get(&lane).filter(|(_, at)| at.elapsed() < DEADLINE).map(|(partition, _)| *partition)
    }
}

/// A key batch on its way to the producer's thread.
struct Queued {
    number: usize,
    /// Its topic on the broker, and its partition. A record that goes alone needs neither.
    place: Option<(String, i32)>,
    records: Vec<Placed<'static>>,
}

pub(super) struct KeyBatches {
    worker: Arc<Worker>,
    /// Made with the thread, which most services never need.
    queue: OnceLock<Option<mpsc::Sender<Vec<Queued>>>>,
}

impl KeyBatches {
    pub(super) fn new(
        settings: &Arc<Kafka>,
        mut config: ClientConfig,
        size: BatchSize,
        reports: Arc<Reports>,
    ) -> Self {
        config.set("message.timeout.ms", "0").set("linger.ms", "0").set("enable.gapless.guarantee", "true");
        let records = config.get("batch.num.messages").map_or(Ok(BATCH_RECORDS), str::parse).unwrap_or(0);
        let overhead = BATCH_OVERHEAD + config.get("client.id").map_or(0, str::len);
        config.set("batch.num.messages", records.max(1).to_string());
        let state = Arc::new(Mutex::new(State {
            phase: Phase::Closed { until: Instant::now() },
            rest: REST,
            flights: BTreeMap::new(),
            begun: 0,
            room: Load { records, bytes: size.bytes.saturating_sub(overhead) },
            partitions: HashMap::new(),
            reports,
        }));
        let noted = state.clone();
        let note = move |number, result| noted.lock().note(number, result);
        let producer = Producer::new(settings.clone(), config, Some(size), note);
        Self { worker: Arc::new(Worker { producer, state }), queue: OnceLock::new() }
    }

    fn queue(&self) -> Option<&mpsc::Sender<Vec<Queued>>> {
        let start = || {
            let ((sender, queued), worker) = (mpsc::channel(), self.worker.clone());
            let started =
                thread::Builder::new().name("omnibox-keys".into()).spawn(move || worker.run(&queued));
            started.ok().map(|_| sender)
        };
        self.queue.get_or_init(start).as_ref()
    }

    /// A call opens the producer, if it is closed and has rested.
    pub(super) fn room(&self) -> Load {
        let (mut state, now) = (self.worker.state.lock(), Instant::now());
        match state.phase {
            Phase::Open { from } if from <= now => return state.room,
            Phase::Closed { until }
                if until <= now && self.queue().is_some_and(|queue| queue.send(Vec::new()).is_ok()) =>
            {
                state.phase = Phase::Open { from: now + WARM_UP };
            }
            _ => {}
        }
        Load::default()
    }

    /// Says beside each key batch how many of its records it has taken.
    pub(super) fn send(&self, key_batches: Vec<(&KeyBatch<'_>, &mut usize)>) {
        let take = |(batch, taken): (&KeyBatch<'_>, &mut usize)| {
            let queued = self.take(batch)?;
            *taken = queued.records.len();
            Some(queued)
        };
        let queued = Vec::from_iter(key_batches.into_iter().filter_map(take));
        if let Some(queue) = self.queue() {
            let _lasts_as_long_as_the_sender = queue.send(queued);
        }
    }

    fn take(&self, KeyBatch { lane, records }: &KeyBatch<'_>) -> Option<Queued> {
        let Worker { producer, state } = &*self.worker;
        // Only this thread takes room away.
        let (mut room, partition) = {
            let state = state.lock();
            (state.room, state.partition_of(*lane))
        };
        let (mut left, mut is_first) = (room, true);
        let written = records.iter().map(|(_, record)| producer.place(record)).take_while(|placed| {
            let goes = std::mem::take(&mut is_first)
                || partition.is_some_and(|known| placed.partition.is_none_or(|own| own == known));
            goes && left.take(Load { records: 1, bytes: placed.record.size() + RECORD_OVERHEAD })
        });
        let written = Vec::from_iter(written.map(Placed::into_owned));
        let topic = producer.settings.on_broker(&written.first()?.record.topic).into_owned();
        let (mut state, tickets) =
            (state.lock(), records[..written.len()].iter().map(|each| each.0).collect());
        room -= left;
        // After a failure, the producer may hold records that have been written off.
        let number = matches!(state.phase, Phase::Open { .. }).then(|| state.begin(*lane, tickets, room))?;
        Some(Queued { number, place: partition.map(|partition| (topic, partition)), records: written })
    }
}

impl Drop for KeyBatches {
    /// A relay that has lost its lease must not go on sending. The thread closes the producer.
    fn drop(&mut self) {
        self.worker.state.lock().phase = Phase::Closing;
    }
}

/// Only its thread queues key batches and closes the producer. Closing it in the middle of a key batch would purge the key batch's head,
/// and let its tail leave.
struct Worker {
    producer: Producer,
    state: Arc<Mutex<State>>,
}

impl Worker {
    fn run(&self, queued: &mpsc::Receiver<Vec<Queued>>) {
        let mut tended = Instant::now();
        loop {
            match queued.recv_timeout(WATCH_INTERVAL) {
                Ok(key_batches) => self.enqueue(&key_batches),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.producer.close(),
            }
            if tended.elapsed() >= WATCH_INTERVAL {
                self.tend();
                tended = Instant::now();
            }
        }
    }

    /// With no key batches, it only starts the producer.
    fn enqueue(&self, key_batches: &[Queued]) {
        let fail =
            |batch: &Queued, error: HandlerError| self.state.lock().note(batch.number, Err(error.into()));
        let open = matches!(self.state.lock().phase, Phase::Open { .. });
        let Some(client) =
            open.then(|| self.producer.running().or_else(|| self.producer.client().ok())).flatten()
        else {
            return key_batches
                .iter()
                .for_each(|batch| fail(batch, HandlerError::transient("the producer is closed")));
        };
        let mut places = TopicPartitionList::new();
        for (topic, partition) in key_batches.iter().flat_map(|batch| &batch.place) {
            if places.find_partition(topic, *partition).is_none() {
                places.add_partition(topic, *partition);
            }
        }
        native::while_paused(client.client(), &mut places, |paused| {
            for batch in key_batches {
                // It may have been written off, and sent another way, while it waited for this thread.
                if !self.state.lock().flights.contains_key(&batch.number) {
                    continue;
                }
                let place = batch
                    .place
                    .as_ref()
                    .and_then(|(topic, partition)| paused.find_partition(topic, *partition));
                let paused = place.map_or(Ok(()), |place| place.error()).map_err(HandlerError::transient);
                let send = |record| self.producer.enqueue(&client, batch.number, record);
                if let Err(error) = paused.and_then(|()| batch.records.iter().try_for_each(send)) {
                    fail(batch, error);
                }
            }
        });
    }

    /// Closes the producer once it has failed or is overdue.
    fn tend(&self) {
        let mut state = self.state.lock();
        state.partitions.retain(|_, (_, at)| at.elapsed() < DEADLINE);
        let closes = match state.flights.first_key_value() {
            Some((_, oldest)) => oldest.since.elapsed() > DEADLINE,
            None => matches!(state.phase, Phase::Closing),
        };
        if !closes {
            return;
        }
        state.phase = Phase::Closing;
        let overdue = std::mem::take(&mut state.flights);
        drop(state);
        // Before they are reported, or it could go on retrying a key batch that its key has left behind.
        self.producer.close();
        let mut state = self.state.lock();
        for flight in overdue.into_values() {
            state.end(flight, Err(Unsent::unanswered("the broker did not answer in time")));
        }
        // The next producer has no state on the broker yet.
        state.partitions.clear();
        state.phase = Phase::Closed { until: Instant::now() + std::mem::replace(&mut state.rest, REST) };
    }
}
