//! Sends many records of one key at once, so that a busy key does not cost a round trip for each.
//!
//! A broker stores a record batch whole or not at all, so a run that travels in one batch has no gap. Three things
//! keep it in one:
//!
//! - Its partition is paused while it is queued, so librdkafka takes up all of it or none.
//! - All that is unacknowledged fits in one batch, so no batch ends inside a run.
//! - This producer has no timeout, which would expire records one by one. It is closed instead.
//!
//! A key's first record goes alone, and tells its partition. The broker then has state for this producer there, and
//! would refuse a batch after a missing one.
//!
//! Nothing waits for this producer: what it has no room for, or fails to send, goes one record at a time.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{TopicPartitionList, error::KafkaResult, producer::Producer as _};

use super::{
    Kafka, native,
    producer::{Client, Producer},
};
use crate::{
    HandlerError,
    message::Lane,
    transport::{Load, Reports, Run},
};

/// An idempotent producer can take half a second to start.
const WARM_UP: Duration = Duration::from_millis(600);
/// How long an acknowledgement vouches for a key's partition, and how long one is waited for.
const PATIENCE: Duration = Duration::from_secs(5);
const REST: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// More than a request and its batch, and than a record, take on the wire beside their contents.
const BATCH_OVERHEAD: usize = 1024;
const RECORD_OVERHEAD: Load = Load { records: 0, bytes: 64 };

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
    /// A run has failed. The producer is closed once the others have ended, or one is overdue.
    Closing,
}

struct Book {
    phase: Phase,
    /// By a number that is never used again, so that a late report finds nothing.
    flights: BTreeMap<usize, Flight>,
    begun: usize,
    /// What is left of one batch.
    room: Load,
    partitions: HashMap<Lane, (i32, Instant)>,
    reports: Arc<Reports>,
}

impl Book {
    fn begin(&mut self, lane: Lane, tickets: Vec<usize>, load: Load) -> usize {
        self.room = self.room - load;
        self.begun += 1;
        let flight = Flight { lane, unacknowledged: tickets.len(), tickets, load, since: Instant::now() };
        self.flights.insert(self.begun, flight);
        self.begun
    }

    /// Takes the result of one of a flight's records.
    fn note(&mut self, number: usize, result: Result<i32, HandlerError>) {
        let Some(flight) = self.flights.get_mut(&number) else { return };
        flight.unacknowledged -= 1;
        if result.is_ok() && flight.unacknowledged > 0 {
            return;
        }
        if let Some(flight) = self.flights.remove(&number) {
            self.end(flight, result);
        }
    }

    fn end(&mut self, Flight { lane, tickets, load, .. }: Flight, result: Result<i32, HandlerError>) {
        self.room = self.room + load;
        match result {
            Ok(partition) => {
                self.partitions.insert(lane, (partition, Instant::now()));
                tickets.into_iter().for_each(|ticket| self.reports.push(ticket, Ok(())));
            }
            Err(error) => {
                self.phase = Phase::Closing;
                self.reports.push(tickets[0], Err(error));
            }
        }
    }

    fn partition_of(&self, lane: Lane) -> Option<i32> {
        self.partitions.get(&lane).filter(|(_, at)| at.elapsed() < PATIENCE).map(|(partition, _)| *partition)
    }
}

pub(super) struct Runs {
    producer: Producer,
    book: Arc<Mutex<Book>>,
    /// Held while runs are queued. Closing the producer just then would purge a run's head, and let its tail leave.
    queuing: Mutex<()>,
}

impl Runs {
    pub(super) fn new(settings: Arc<Kafka>, reports: Arc<Reports>) -> KafkaResult<Arc<Self>> {
        let mut config = settings.producer();
        config.set("message.timeout.ms", "0").set("linger.ms", "0").set("enable.gapless.guarantee", "true");
        let native = config.create_native_config()?;
        let limit = |name| native.get(name).map(|value| value.parse::<usize>().unwrap_or(0));
        let overhead = BATCH_OVERHEAD + native.get("client.id")?.len();
        let room = Load {
            records: limit("batch.num.messages")?,
            bytes: limit("batch.size")?.min(limit("message.max.bytes")?).saturating_sub(overhead),
        };
        let (phase, flights, partitions) =
            (Phase::Closed { until: Instant::now() }, BTreeMap::new(), HashMap::new());
        let book = Arc::new(Mutex::new(Book { phase, flights, begun: 0, room, partitions, reports }));
        let noted = book.clone();
        let producer =
            Producer::new(settings, config, move |number, result| noted.lock().note(number, result));
        Ok(Arc::new(Self { producer, book, queuing: Mutex::default() }))
    }

    /// The first call starts the producer, which most services never need.
    pub(super) fn room(self: &Arc<Self>) -> Load {
        let (mut book, now) = (self.book.lock(), Instant::now());
        match book.phase {
            Phase::Open { from } if from <= now => return book.room,
            Phase::Closed { until } if until <= now => {
                book.phase = match self.producer.client() {
                    Ok(_) => Phase::Open { from: now + WARM_UP },
                    Err(_) => Phase::Closing,
                };
                tokio::spawn(watch(Arc::downgrade(self)));
            }
            _ => {}
        }
        Load::default()
    }

    /// Returns how many records of each run it has taken.
    pub(super) fn send(&self, runs: &[Run<'_>]) -> Vec<usize> {
        let _queuing = self.queuing.lock();
        let Some(client) = self.producer.running() else { return Vec::new() };
        let (mut known, book) = (TopicPartitionList::new(), self.book.lock());
        let place = |run: &Run<'_>| {
            Some((
                self.producer.settings.on_broker(&run.records[0].1.topic).into_owned(),
                book.partition_of(run.lane)?,
            ))
        };
        let places: Vec<_> = runs.iter().map(place).collect();
        drop(book);
        for (topic, partition) in places.iter().flatten() {
            if known.find_partition(topic, *partition).is_none() {
                known.add_partition(topic, *partition);
            }
        }
        native::while_paused(client.client(), &mut known, |paused| {
            let send = |(run, place): (&Run<'_>, Option<(String, i32)>)| {
                let place = place.and_then(|(topic, partition)| paused.find_partition(&topic, partition));
                let most = if place.is_some_and(|place| place.error().is_ok()) { usize::MAX } else { 1 };
                self.send_run(&client, run, most)
            };
            runs.iter().zip(places).map(send).collect()
        })
    }

    fn send_run(&self, client: &Client, Run { lane, records }: &Run<'_>, most: usize) -> usize {
        // Only this thread takes room away.
        let room = self.book.lock().room;
        let (mut left, format) = (room, &self.producer.settings.format);
        let written = records.iter().take(most).map(|(_, record)| format.write(record));
        let written: Vec<_> =
            written.take_while(|record| left.take(Load::of(record) + RECORD_OVERHEAD)).collect();
        let mut book = self.book.lock();
        // After a failure, the producer may hold records that the book has written off.
        if written.is_empty() || !matches!(book.phase, Phase::Open { .. }) {
            return 0;
        }
        let number =
            book.begin(*lane, records[..written.len()].iter().map(|each| each.0).collect(), room - left);
        drop(book);
        if let Err(error) =
            written.iter().try_for_each(|record| self.producer.enqueue(client, number, record))
        {
            self.book.lock().note(number, Err(error));
        }
        written.len()
    }

    /// Closes the producer once it has failed or is overdue. Returns whether it is still open.
    fn tend(&self) -> bool {
        let Some(_none_queuing) = self.queuing.try_lock() else { return true };
        let mut book = self.book.lock();
        book.partitions.retain(|_, (_, at)| at.elapsed() < PATIENCE);
        let closes = match book.flights.first_key_value() {
            Some((_, oldest)) => oldest.since.elapsed() > PATIENCE,
            None => matches!(book.phase, Phase::Closing),
        };
        if !closes {
            return true;
        }
        let overdue = std::mem::take(&mut book.flights);
        drop(book);
        // Before they are reported, or it could go on retrying a run that its key has left behind.
        self.producer.close();
        let mut book = self.book.lock();
        for flight in overdue.into_values() {
            book.end(flight, Err(HandlerError::transient("the broker did not answer in time")));
        }
        book.phase = Phase::Closed { until: Instant::now() + REST };
        false
    }
}

async fn watch(runs: Weak<Runs>) {
    while runs.upgrade().is_some_and(|runs| runs.tend()) {
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}
