//! One term as a relay's leader: reading, sending and saving side by side.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
};

use tokio_util::sync::CancellationToken;

use super::{
    Replica,
    filter::Checked,
    reader::{Page, Reader},
    strays::Doubts,
    window::Window,
};
use crate::{
    Error, HandlerError, Result,
    dispatch::Dispatcher,
    observe::{Duty, spans::Sends},
    retry::Patience,
    store::{Lease, transact},
    transport::{Nature, Report, Reports, Sink},
};

const SAVE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a shutdown waits for acknowledgements. What has none by then is sent again by the next leader.
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);

pub(super) enum Ended {
    NotLeader,
    /// Another has the lease, or the database has gone back in time.
    Outdated,
    Stopped,
}

struct Leader<'a> {
    dispatcher: &'a Dispatcher,
    doubts: &'a Doubts,
    /// Its events count as sent once a group has marked them in the same database.
    is_local: bool,
    /// The service stops, or a layout must change.
    closing: CancellationToken,
    sink: Box<dyn Sink>,
    reports: Arc<Reports>,
    window: Mutex<Window>,
    /// Rung when the window has room, or something to send, that the sender has not seen.
    changed: Notify,
    /// Sends that failed, until it is known whether the broker is out.
    failed: Mutex<Vec<(usize, HandlerError)>>,
    any_failed: Notify,
}

pub(super) async fn lead(replica: &Replica, lease: &mut Lease) -> Result<Ended> {
    let Replica { dispatcher, transport, broker, filter, doubts } = replica;
    let store = &dispatcher.context.store;
    replica.review_last_term(lease).await?;
    let acquired = transact!(store, Write, |tx| match tx.acquire(lease).await? {
        Some(cursor) => {
            tx.ensure_whole(false).await?;
            Some((cursor, tx.held_lanes(dispatcher.queue).await?))
        }
        None => None,
    })?;
    let Some((cursor, held)) = acquired else { return Ok(Ended::NotLeader) };
    tracing::info!("leading");

    let reports = Arc::<Reports>::default();
    let mut sink = transport.0.sink(reports.clone())?;
    if !filter.predicates.is_empty() {
        sink = Box::new(Checked { filter: filter.clone(), sink, reports: reports.clone() });
    }
    let leader = Leader {
        dispatcher,
        doubts,
        is_local: broker.is_local(),
        closing: dispatcher.context.stop.child_token(),
        sink,
        reports,
        window: Mutex::default(),
        changed: Notify::new(),
        failed: Mutex::default(),
        any_failed: Notify::new(),
    };
    leader.window.lock().set_held(held);
    let (sender, mut pages) = mpsc::channel(1);
    // A task of its own, so that decoding rows and sending them can use two cores.
    let mut reader = JoinSet::new();
    reader.spawn(Reader::new(store.clone(), cursor).run(sender));
    if !filter.takes_all() {
        let (sender, kept) = mpsc::channel(1);
        reader.spawn(filter.clone().run(store.clone(), std::mem::replace(&mut pages, kept), sender));
    }

    let (laid, with_layouts) = mpsc::channel(1);
    let mut read =
        matches!(broker.0.nature(), Nature::Broker).then(|| std::mem::replace(&mut pages, with_layouts));
    let mut changed = Vec::new();
    let lay_out = async {
        // The receiver stays, or the reader would end the term before what is in flight has been saved.
        if let Some(read) = &mut read {
            changed = replica.lay_out(read, laid).await?;
            leader.closing.cancel();
        }
        std::future::pending().await
    };

    let ended = tokio::select! {
        ended = leader.save(lease) => ended,
        Some(read) = reader.join_next() => read.map_err(Error::task).flatten().map(|()| Ended::Outdated),
        failed = lay_out => failed,
        never = leader.send(pages) => never,
        never = leader.recover() => never,
    };
    let Leader { sink, window, is_local, .. } = leader;
    drop((sink, reader));
    if !is_local && !matches!(ended, Ok(Ended::Stopped)) {
        doubts.leave_unsaved(window.into_inner().unsaved());
    }
    for each in changed.iter().filter(|_| matches!(ended, Ok(Ended::Stopped))) {
        dispatcher.context.stop.run_until_cancelled(replica.change_layout(lease, each)).await.transpose()?;
    }
    ended
}

impl Leader<'_> {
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
            window.send_runs(&*self.sink, |each| spans.begin(context.system, &policy.name, each));
            let mut sendable =
                window.take_sendable().inspect(|each| spans.begin(context.system, &policy.name, *each));
            if sendable.len() > 0 {
                self.sink.send(&mut sendable);
            }
        }
    }

    fn take_reports(&self, reports: Vec<Report>, spans: &mut Sends) {
        let (mut window, mut acknowledged) = (self.window.lock(), 0);
        for Report { ticket, result, resend, doubtful } in reports {
            spans.end(ticket, &result);
            if result.is_ok() {
                window.acknowledged(ticket);
                acknowledged += 1;
                continue;
            }
            if doubtful {
                window.doubt(ticket);
            }
            let run = window.break_up_run(ticket);
            run.iter().for_each(|ticket| spans.end(*ticket, &result));
            let Err(error) = result else { continue };
            if resend {
                window.send_again(ticket);
            } else if run.is_empty() {
                self.failed.lock().push((ticket, error));
                self.any_failed.notify_one();
            } else {
                tracing::info!(%error, "a busy key's events could not be sent together, and go one by one");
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
            let (mut outage, mut patience) = (false, Patience::new());
            while !self.sink.is_reachable(&topic).await {
                tracing::warn!("the broker does not answer; events wait in the log");
                outage = true;
                if !patience.pause(stop).await {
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
                let blameless = failed.iter().filter(|(_, error)| error.is_transient());
                for topic in window.give_up_on_topics(blameless.map(|(ticket, _)| *ticket)) {
                    tracing::warn!(
                        topic = &*topic,
                        "a topic takes nothing; its events are stored until a retry gets through"
                    );
                }
            }
            for (ticket, error) in failed {
                if outage { window.send_again(ticket) } else { window.hold(ticket, error.to_string()) }
            }
            self.changed.notify_one();
        }
    }

    async fn save(&self, lease: &mut Lease) -> Result<Ended> {
        let Dispatcher { context, queue, .. } = self.dispatcher;
        let (mut renewed, mut holds_read, mut stopped) = (Instant::now(), Instant::now(), None);
        let duty =
            context.health.duty(format!("the leader of relay {:?}", self.dispatcher.policy.name), Duty::LOOP);
        loop {
            tokio::time::sleep(SAVE_INTERVAL).await;
            duty.renew();
            let (finished, held_keys, idle) = {
                let mut window = self.window.lock();
                (window.take_finished(), window.held_keys(), window.is_idle())
            };
            // Many holds are read less often, so that reading them takes a steady share of the time.
            let read_holds = held_keys > 0
                && holds_read.elapsed() > SAVE_INTERVAL + Duration::from_micros(100 * held_keys as u64);
            if read_holds || !finished.progress.is_empty() || renewed.elapsed() > lease.length / 3 {
                renewed = Instant::now();
                let waiting: Vec<_> =
                    finished.waiting.iter().map(|(message, standing)| (&**message, standing)).collect();
                let saved = transact!(context.store, Write, |tx| 'save: {
                    if !tx.save(lease, &finished.progress).await?
                        || self.is_local && !tx.has_witnesses(&context.witnesses).await?
                    {
                        break 'save None;
                    }
                    tx.enqueue(*queue, &waiting).await?;
                    Some(if read_holds { Some(tx.held_lanes(*queue).await?) } else { None })
                })?;
                let Some(held) = saved else { return Ok(Ended::Outdated) };
                let mut window = self.window.lock();
                window.saved(&finished);
                self.doubts.add(finished.doubtful, None);
                if let Some(held) = held {
                    window.set_held(held);
                    holds_read = Instant::now();
                }
                if !waiting.is_empty() {
                    self.changed.notify_one();
                    self.dispatcher.wake();
                }
            }
            if self.closing.is_cancelled()
                && (idle
                    || self.sink.is_flushed().unwrap_or_else(|| {
                        stopped.get_or_insert_with(Instant::now).elapsed() > FLUSH_DEADLINE
                    }))
            {
                return Ok(Ended::Stopped);
            }
        }
    }
}
