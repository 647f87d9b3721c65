//! A handler that misbehaves harms its own key only, and leaves nothing half done.

use std::{
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use omnibox::{Event, HandlerResult, Handlers, On, admin::MessageState::*};
use sqlx::{Acquire as _, Database as _, Transaction};

use super::{Db, World};
use crate::{
    hostile::record,
    support::{Fault, Findings, Step, TestDriver as _, Verdict, eventually, step},
};

const POSTGRES: bool = Db::NAME.len() == "PostgreSQL".len();

/// Each key is a script, which step 1 acts out after it has been applied.
async fn act(step: &Event<Step>, tx: &mut Transaction<'_, Db>, fault: &Fault) -> HandlerResult {
    step.apply(tx).await?;
    for line in step.key.split(", ").filter(|_| step.n == 1 && fault.check().is_err()) {
        match line {
            "panic" => std::panic::resume_unwind(Box::new("oh no")),
            "hang" => std::future::pending().await,
            "fail" => Err("no")?,
            "rant" => Err(format!("a\0b{}", "é".repeat(1 << 19)))?,
            "skip" => Err(omnibox::HandlerError::skip("not mine"))?,
            "nest" => tx.begin().await?.commit().await?,
            "innocent" => {}
            sql => _ = Db::execute(tx, sql.into()).await,
        }
    }
    Ok(())
}

fn acting(in_batches: bool, fault: &Fault) -> Handlers<(), Db> {
    let (on, fault) = (On::<Step>::event("steps"), fault.clone());
    if !in_batches {
        return Handlers::new().handle_in_transaction(on, move |step, tx, _| {
            let fault = fault.clone();
            Box::pin(async move { act(&step, tx, &fault).await })
        });
    }
    Handlers::new().handle_batch(on, move |steps, tx, _| {
        let fault = fault.clone();
        Box::pin(async move {
            for step in &steps {
                act(step, tx, &fault).await?;
            }
            Ok(())
        })
    })
}

/// Each script ends dead after so many attempts, with this in its reason: as it arrives, and again from the store.
async fn each_ends_dead(scripts: &[(&str, u32, &str)], in_batches: bool) {
    let (world, fault) = (World::new().await, Fault::default());
    world
        .execute(
            "CREATE TABLE late (id int PRIMARY KEY, up int REFERENCES late DEFERRABLE INITIALLY DEFERRED)",
        )
        .await;
    let keys = || scripts.iter().map(|(script, ..)| *script).chain(["innocent", "nest"]);
    let queue =
        world.queue((0..3).flat_map(|n| keys().map(move |key| step(key, n))), |s| record(s, "step")).await;
    let hangs = scripts.iter().any(|(script, ..)| script.contains("hang"));
    let group = world.settings().timeout(Duration::from_secs(if hangs { 1 } else { 30 }));
    let _service = world.consume_from(queue, group, acting(in_batches, &fault)).await;

    for mended in [false, true] {
        let dead =
            async || Vec::from_iter(world.stored().await.into_iter().filter(|each| each.state == Dead));
        eventually!(
            dead().await.len() == scripts.len() && world.count("effects").await >= 6 + scripts.len() as i64
        );
        let (dead, effects) = (dead().await, world.effects().await);
        for (script, attempts, reason) in scripts {
            let found = dead.iter().find(|each| each.record().key() == Some(script.as_bytes())).unwrap();
            let error = found.error.as_ref().unwrap();
            assert!(error.contains(reason) && error.len() < 5000, "{script}: {error}");
            assert_eq!((found.attempts, &effects[*script][..]), (*attempts, &[0][..]), "{script}");
        }
        if mended {
            fault.mend();
        }
        for each in dead {
            assert!(world.retry(each.number).await);
        }
    }
    world.check_effects().await;
}

const ENDED: &str = "ended its transaction by itself";

const FAILURES: &[(&str, u32, &str)] = &[
    ("panic", 3, "panicked: oh no"),
    ("rant", 3, "a\u{fffd}bé"),
    ("INSERT INTO late VALUES (1,2)", 3, "did not commit"),
    // An error that SQLite is not told to roll back on leaves its transaction sound.
    if POSTGRES {
        ("SELECT 1 / 0", 3, "returned Ok after")
    } else {
        ("INSERT OR ROLLBACK INTO late VALUES (1,1),(1,1)", 1, ENDED)
    },
];

#[tokio::test(flavor = "multi_thread")]
async fn panics_wild_errors_swallowed_errors_and_deferred_constraints_spend_attempts() {
    each_ends_dead(FAILURES, false).await;
    each_ends_dead(FAILURES, true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_commits_or_rolls_back_by_itself_is_dead_at_once_with_nothing_kept() {
    let scripts = [
        "ROLLBACK",
        "ROLLBACK;BEGIN",
        "COMMIT",
        "END;BEGIN",
        "COMMIT, fail",
        "COMMIT, skip",
        "COMMIT, panic",
    ];
    each_ends_dead(&scripts.map(|script| (script, 1, ENDED)), false).await;
}

/// PostgreSQL commits what is written after the transaction has ended, so running the batch again would double it.
#[tokio::test(flavor = "multi_thread")]
async fn no_effect_is_doubled_or_lost_by_a_batch_that_writes_after_ending_its_transaction() {
    for ending in ["ROLLBACK", "COMMIT"] {
        batch_that_writes_after(ending).await;
    }
}

async fn batch_that_writes_after(ending: &str) {
    let world = World::new().await;
    let steps = (0..3).flat_map(|n| [ending, "innocent"].map(|key| step(key, n)));
    let queue = world.queue(steps, |step| record(step, "step")).await;
    let _service = world.consume_from(queue.clone(), world.settings(), acting(true, &Fault::default())).await;
    eventually!(queue.acknowledged().len() == 6);
    let (dead, applied) = (world.stored().await, Step::all_in(&world.pool, "effects").await);
    let findings = Findings::of(&Step::all_in(&world.pool, "committed").await, &applied);
    assert!(findings.repeated.is_empty(), "{findings}");
    let is_stored =
        |step: &Step| dead.iter().any(|each| each.event_id() == format!("{}-{}", step.key, step.n));
    assert!(findings.lost.iter().all(is_stored) && is_stored(&step(ending, 1)), "{findings}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_hangs_blames_only_the_message_that_does() {
    each_ends_dead(&[("hang", 3, "timed out")], true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn other_keys_go_on_beside_a_handler_that_blocks_its_thread() {
    let world = World::new().await;
    let ((release, blocked), (sender, mut applied)) =
        (mpsc::channel::<()>(), tokio::sync::mpsc::unbounded_channel());
    let blocked = Arc::new(Mutex::new(blocked));
    let handlers = Handlers::new().handle(On::<Step>::event("steps"), move |event, _| {
        if *event == step(0, 0) {
            let _ = blocked.lock().unwrap().recv();
        }
        sender.send(event.into_payload()).unwrap();
        async { Ok(()) }
    });
    let steps = Vec::from_iter((0..100).map(|n| step(n % 10, n)));
    let queue = world.queue(steps.clone(), |step| record(step, "step")).await;
    let service = world.consume_from(queue, world.settings(), handlers).await;
    // If the blocked thread was the one that polled for I/O, Tokio has another do so only once it is given work.
    let (runtime, (_running, ended)) = (tokio::runtime::Handle::current(), mpsc::channel::<()>());
    std::thread::spawn(move || {
        while ended.recv_timeout(Duration::from_millis(20)) == Err(mpsc::RecvTimeoutError::Timeout) {
            runtime.spawn(async {});
        }
    });
    eventually!(service.stats.handled() == 90);
    drop(release);
    eventually!(service.stats.handled() == 100);
    let applied = Vec::from_iter(std::iter::from_fn(|| applied.try_recv().ok()));
    Verdict::of(&steps, None, Some(&applied)).sound();
}
