//! One term as a relay's leader: reading, sending and saving side by side.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
};

use tokio_util::sync::CancellationToken;

use super::{
    Replica,
    filter::{Checked, Sieve},
    layouts::{Changed, Topics},
    reader::{Reader, read_deferred},
    replay::{Purpose, Replays, Search},
    window::{Failed, LOAD_STEP, Page, Partitioner, Save, Window},
};
use crate::{
    Error, HandlerError, Result,
    dispatch::Dispatcher,
    message::Lane,
    observe::{Duty, spans::Sends},
    retry::Backoff,
    store::{Events, Lease, Positions, Progress, Stage, Tx, transact},
    transport::{Nature, Report, Reports, Sink},
};

const SAVE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a shutdown waits for acknowledgements. What has none by then is sent again by the next leader.
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);

pub(super) enum TermEnd {
    NotLeader,
    /// Another has the lease, or the database has gone back in time.
    Outdated,
    Stopped,
}

struct Leader<'a> {
    replica: &'a Replica,
    dispatcher: &'a Dispatcher,
    /// The service stops, or a layout must change.
    closing: CancellationToken,
    sink: Box<dyn Sink>,
    reports: Arc<Reports>,
    window: Mutex<Window>,
    replays: Replays,
    /// Rung when the window has room, or something to send, that the sender has not seen.
    changed: Notify,
    /// Rung when deferred events may be read, and when a save cannot wait.
    may_read: Notify,
    must_save: Notify,
    /// Sends that failed, until it is known whether the broker is out.
    failed: Mutex<Vec<(usize, HandlerError)>>,
    any_failed: Notify,
}

pub(super) async fn lead(replica: &Replica, lease: &mut Lease) -> Result<TermEnd> {
    let Replica { dispatcher, transport, broker, filter, doubts } = replica;
    let (store, has_layouts) = (&dispatcher.context.store, matches!(broker.0.nature(), Nature::Broker));
    replica.review_last_term(lease).await?;
    let Some(term) = store.begin_term(lease, has_layouts, filter.group, LOAD_STEP).await? else {
        return Ok(TermEnd::NotLeader);
    };
    tracing::info!("leading");

    let reports = Arc::<Reports>::default();
    let mut sink = transport.0.sink(reports.clone())?;
    if !filter.predicates.is_empty() {
        sink = Box::new(Checked { filter: filter.clone(), sink, reports: reports.clone() });
    }
    // A local group stores what is slow by itself.
    let partitioner = (!broker.is_local()).then(|| broker.clone());
    let partitioner =
        partitioner.map(|broker| Box::new(move |record: &_| broker.0.partition(record)) as Partitioner);
    let mut window = Window::new(term.scopes, partitioner, Instant::now());
    window.holds.load(&term.first_held);
    let leader = Leader {
        replica,
        dispatcher,
        closing: dispatcher.context.stop.child_token(),
        sink,
        reports,
        window: Mutex::new(window),
        replays: Replays(Mutex::new(term.replays)),
        changed: Notify::new(),
        may_read: Notify::new(),
        must_save: Notify::new(),
        failed: Mutex::default(),
        any_failed: Notify::new(),
    };
    let ((read, mut unprepared), (prepared, pages)) = (mpsc::channel(1), mpsc::channel(1));
    // A task of its own, so that decoding rows and sending them can use two cores.
    let mut reader = JoinSet::new();
    reader.spawn(Reader::new(store.clone(), term.cursor).run(read.clone()));

    let (topics, mut changed, mut saving) =
        (has_layouts.then(|| Topics::new(term.layouts)), Vec::new(), Save::new());
    let prepare = async {
        // The receiver stays, or the reader would end the term before what is in flight has been saved.
        changed = leader
            .prepare(Sieve::new(filter, &term.gained), topics.as_ref(), &mut unprepared, prepared)
            .await?;
        leader.closing.cancel();
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = leader.keep_saving(lease, term.next_row, &mut saving) => ended,
        Some(read) = reader.join_next() => read.map_err(Error::task).flatten().map(|()| TermEnd::Outdated),
        failed = prepare => failed,
        Err(error) = leader.catch_up(read) => Err(error),
        followed = leader.follow_gained(&term.gained), if !term.gained.is_empty() => followed.map(|()| TermEnd::Outdated),
        never = leader.send(pages) => never,
        never = leader.recover() => never,
    };
    let Leader { sink, window, .. } = leader;
    drop((sink, reader));
    if !broker.is_local() && !matches!(ended, Ok(TermEnd::Stopped)) {
        doubts.leave_unsaved(
            window.into_inner().unsaved().chain(saving.into_iter().flat_map(|(_, it)| it.positions)),
        );
    }
    for each in changed.iter().filter(|_| matches!(ended, Ok(TermEnd::Stopped))) {
        dispatcher.context.stop.run_until_cancelled(replica.change_layout(lease, each)).await.transpose()?;
    }
    ended
}

impl Leader<'_> {
    /// Passes pages on as they are to be sent, until there is a topic whose layout must change.
    async fn prepare(
        &self,
        mut sieve: Sieve<'_>,
        topics: Option<&Topics>,
        read: &mut mpsc::Receiver<Page>,
        prepared: mpsc::Sender<Page>,
    ) -> Result<Vec<Changed>> {
        let pass_on = async {
            while let Some(mut page) = read.recv().await {
                sieve.sift(&self.dispatcher.context.store, &mut page).await?;
                self.replays.annotate(&self.dispatcher.context.store, &mut page).await?;
                if let Some(topics) = topics
                    && let changed = self.replica.lay_out(topics, &mut page).await?
                    && !changed.is_empty()
                {
                    return Ok(changed);
                }
                let _the_sender_lasts_the_term = prepared.send(page).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            changed = pass_on => changed,
            Some(changed) = OptionFuture::from(topics.map(|topics| self.replica.watch(topics))) => changed,
        }
    }

    /// Reads deferred events as the window asks for them.
    async fn catch_up(&self, pages: mpsc::Sender<Page>) -> Result<()> {
        loop {
            let wanted = self.window.lock().next_deferred(Instant::now());
            match wanted {
                Some(wanted) => {
                    _ = pages
                        .send(
                            read_deferred(&self.dispatcher.context.store, self.dispatcher.queue, wanted)
                                .await?,
                        )
                        .await
                }
                None => self.may_read.notified().await,
            }
        }
    }

    /// Has a local group given the earlier events of the topics that it has gained.
    async fn follow_gained(&self, topics: &[String]) -> Result<()> {
        let Dispatcher { context, queue, .. } = self.dispatcher;
        let (Some(group), Some(topic)) = (self.replica.filter.group, topics.first()) else { return Ok(()) };
        tracing::info!(topic, "the group has gained a topic, and is given what the log has of it");
        let mut search =
            Search::of(&context.store, *queue, Events::all().topic(topic), Purpose::Repair).await?;
        search.run(&context.store).await?;
        transact!(context.store, Operator, |tx| {
            search.begin(&mut tx).await?;
            tx.follow_gained(group, *queue, topic).await?
        })
    }

    async fn send(&self, mut pages: mpsc::Receiver<Page>) -> ! {
        let (Dispatcher { context, policy, .. }, mut spans) = (self.dispatcher, Sends::default());
        loop {
            let admitting = self.window.lock().has_room() && !self.closing.is_cancelled();
            tokio::select! {
                reports = self.reports.take() => self.take_reports(reports, &mut spans),
                Some(page) = pages.recv(), if admitting => self.window.lock().admit(page),
                () = self.changed.notified() => {}
            }
            let mut window = self.window.lock();
            window.send(&*self.sink, Instant::now(), |each| spans.begin(context.system, &policy.name, each));
            if window.has_deferrals() {
                self.may_read.notify_one();
            }
            if window.needs_save() {
                self.must_save.notify_one();
            }
        }
    }

    fn take_reports(&self, reports: Vec<Report>, spans: &mut Sends) {
        let (mut window, mut acknowledged, now) = (self.window.lock(), 0, Instant::now());
        for Report { ticket, result, resend, doubtful } in reports {
            spans.end(ticket, &result);
            if result.is_ok() {
                window.acknowledged(ticket, now);
                acknowledged += 1;
                continue;
            }
            match window.failed(ticket, doubtful) {
                Failed::Deferred(position) => self.replica.doubts.add(doubtful.then_some(position), None),
                Failed::Batch(batch) => {
                    batch.iter().for_each(|ticket| spans.end(*ticket, &result));
                    let error = result.err().map(|error| error.to_string());
                    tracing::info!(
                        error,
                        "a busy key's events could not be sent together, and go one by one"
                    );
                }
                Failed::Own if resend => window.send_again(ticket),
                Failed::Own => {
                    self.failed.lock().extend(result.err().map(|error| (ticket, error)));
                    self.any_failed.notify_one();
                }
            }
        }
        self.dispatcher.context.stats.counts().relayed.add(acknowledged);
    }

    /// While the broker is out, failed events stay where they are. If it answers, the fault is a topic's or a
    /// record's, and they are stored as waiting so that they cannot pin the cursor.
    async fn recover(&self) -> ! {
        let stop = &self.dispatcher.context.stop;
        loop {
            self.any_failed.notified().await;
            let Some(ticket) = self.failed.lock().first().map(|(ticket, _)| *ticket) else { continue };
            let topic = self.window.lock().record(ticket).topic.clone();
            let (mut outage, mut backoff) = (false, Backoff::new());
            while !self.sink.is_reachable(&topic).await {
                tracing::warn!("the broker does not answer; events wait in the log");
                outage = true;
                if !backoff.pause(stop).await {
                    std::future::pending::<()>().await;
                }
            }
            let (failed, mut window) = (std::mem::take(&mut *self.failed.lock()), self.window.lock());
            if let Some((ticket, error)) = failed.first().filter(|_| !outage) {
                let error = window.record(*ticket).redact(&error.to_string());
                tracing::warn!(
                    events = failed.len(),
                    topic = &*topic,
                    error,
                    "events could not be sent, and are stored as waiting"
                );
            }
            for (ticket, error) in failed {
                if outage { window.send_again(ticket) } else { window.store(ticket, &error, Instant::now()) }
            }
            self.changed.notify_one();
        }
    }

    /// `saving` has the pages that are being written.
    async fn keep_saving(&self, lease: &mut Lease, mut next_row: i64, saving: &mut Save) -> Result<TermEnd> {
        let Dispatcher { context, policy, .. } = self.dispatcher;
        let (mut renewed, mut stopped) = (Instant::now(), None);
        let duty = context.health.duty(format!("the leader of relay {:?}", policy.name), Duty::LOOP);
        loop {
            let _ = tokio::time::timeout(SAVE_INTERVAL, self.must_save.notified()).await;
            duty.renew();
            self.look_up_holds().await?;
            let (ended_replays, is_idle) = {
                let mut window = self.window.lock();
                self.tend(&mut window);
                *saving = window.take_finished();
                (self.replays.take_ended(&window, lease.saved), window.is_idle())
            };
            self.changed.notify_one();
            if !saving.is_empty() || !ended_replays.is_empty() || renewed.elapsed() > lease.length / 3 {
                renewed = Instant::now();
                let is_saved = transact!(context.store, Write, |tx| {
                    let is_saved = self.save(&mut tx, lease, &mut next_row, saving).await?;
                    for replay in ended_replays.into_iter().filter(|_| is_saved) {
                        tx.end_replay(replay).await?;
                    }
                    is_saved
                })?;
                if !is_saved {
                    return Ok(TermEnd::Outdated);
                }
                self.window.lock().saved(saving);
                for (_, finished) in saving.drain(..) {
                    self.replica.doubts.add(finished.doubtful, None);
                    if !finished.waiting.is_empty() {
                        self.dispatcher.wake();
                    }
                }
                self.changed.notify_one();
            }
            let is_overdue = || stopped.get_or_insert_with(Instant::now).elapsed() > FLUSH_DEADLINE;
            if self.closing.is_cancelled() && (is_idle || self.sink.is_flushed().unwrap_or_else(is_overdue)) {
                return Ok(TermEnd::Stopped);
            }
        }
    }

    /// Learns which of the keys that may be held are, and loads more of them.
    async fn look_up_holds(&self) -> Result<()> {
        let Dispatcher { context, queue, .. } = self.dispatcher;
        let (asked, loads_after) = {
            let window = self.window.lock();
            (window.unsure_keys(), window.holds.loads_after())
        };
        if !asked.is_empty() {
            let held =
                transact!(context.store, Read, |tx| tx.held_among(*queue, asked.iter().copied()).await?)?;
            self.window.lock().resolve(&asked, &held);
        }
        if let Some(last) = loads_after {
            let held: Vec<Lane> =
                transact!(context.store, Read, |tx| tx.held_after(*queue, last, LOAD_STEP).await?)?;
            self.window.lock().holds.load(&held);
        }
        Ok(())
    }

    /// Begins and ends deferrals.
    fn tend(&self, window: &mut Window) {
        let now = Instant::now();
        for scope in window.end_deferrals(now, self.closing.is_cancelled()) {
            tracing::info!(topic = &*scope.topic, stage = ?scope.stage, "deferred events have caught up");
        }
        for scope in window.defer_sick(now) {
            let partition = if let Stage::Partition(partition) = scope.stage { partition } else { None };
            tracing::warn!(
                topic = &*scope.topic,
                partition,
                "a topic is slow or takes nothing; its events wait in the log"
            );
        }
        window.awaited_topics().for_each(|topic| self.sink.report_failures(topic));
    }

    /// Returns whether the term goes on.
    async fn save(
        &self,
        tx: &mut Tx<'_>,
        lease: &mut Lease,
        next_row: &mut i64,
        save: &Save,
    ) -> sqlx::Result<bool> {
        let (Dispatcher { context, queue, .. }, none) = (self.dispatcher, Progress::default());
        let progress =
            save.iter().find(|(scope, _)| scope.is_none()).map_or(&none, |(_, finished)| &finished.progress);
        // A local group's events count as sent once it has marked them in the same database.
        if self.replica.broker.is_local() && !tx.has_witnesses(&context.witnesses).await?
            || !tx.save(lease, progress).await?
        {
            return Ok(false);
        }
        for (source, finished) in save {
            tx.enqueue(
                *queue,
                &Vec::from_iter(finished.waiting.iter().map(|(message, outcome)| (&**message, outcome))),
            )
            .await?;
            tx.pass_over(*queue, &finished.passed_over).await?;
            if let Some((scope, place)) = source.as_ref().zip(finished.place) {
                tx.catch_up(*queue, scope, place).await?;
            }
            for (scope, deferred) in &finished.deferred {
                let mut positions = Positions::default();
                positions.extend(deferred.iter().copied());
                tx.defer(*queue, (scope, next_row), &positions, None).await?;
            }
        }
        Ok(true)
    }
}
