//! The checks that every transport must pass, through the public interface alone.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sqlx::Pool;
use tokio::sync::watch;

use super::or_fail;
use crate::{Admin, Database, Draft, Event, Handlers, Omnibox, On, Outbox, Transport};

const EVENTS: u32 = 120;
const KEYS: u32 = 4;
/// The first service crashes while it has this one, once the other keys have gone past it.
const STOPS_AT: u32 = 41;
const DEADLINE: Duration = Duration::from_secs(60);
const TEXT: &str = "Zoë \"€\" 漢\n";

#[derive(Serialize, Deserialize)]
struct Numbered {
    number: u32,
    text: String,
}

/// The number of each call, and what was wrong with its event.
type Calls = watch::Sender<Vec<Result<u32, String>>>;

/// Runs a relay on `sending` and a group on `receiving`, and checks what the guarantees need of them:
///
/// - Each event arrives with its id, key, headers and payload unchanged, and in its key's order.
/// - One that was not acknowledged comes again after a crash, although later ones were.
///
/// Give it a database of its own, and a topic that is empty. It creates omnibox's tables, and runs the group `group`.
///
/// # Panics
/// With what has gone wrong, at the latest after a minute without the expected events.
pub async fn check_transport<DB: Database>(
    pool: Pool<DB>,
    topic: &str,
    group: &str,
    sending: Transport,
    receiving: Transport,
) {
    let calls = Calls::default();
    or_fail(Admin::new(pool.clone()).migrate().await);
    for number in 0..EVENTS {
        let draft =
            or_fail(Draft::json(topic.to_owned(), "numbered", 1, &Numbered { number, text: TEXT.into() }));
        let draft = draft.key(key_of(number)).id(id_of(number)).header("note", TEXT);
        or_fail(Outbox::new().publish_standalone(&pool, draft).await);
    }
    for (crashes, awaited) in [(true, EVENTS - (EVENTS - STOPS_AT).div_ceil(KEYS)), (false, EVENTS)] {
        let builder = Omnibox::builder(pool.clone(), sending.clone()).lease(Duration::from_secs(3)).relay();
        let handlers = handlers(topic, calls.clone(), crashes);
        let service = or_fail(builder.consume_from(receiving.clone(), group, handlers, ()).build().await);
        let has_all = |calls: &Vec<_>| {
            calls.iter().any(Result::is_err) || HashSet::<_>::from_iter(calls).len() >= awaited as usize
        };
        let mut seen = calls.subscribe();
        let until_all = tokio::time::timeout(DEADLINE, async { seen.wait_for(has_all).await.map(drop) });
        tokio::select! {
            ended = Box::pin(service.run_until(std::future::pending::<()>())) => or_fail(ended),
            all = until_all => assert!(
                all.is_ok(),
                "events are missing{}",
                if crashes { "" } else { " after a crash: only what has been acknowledged may be left out, one by one" }
            ),
        }
    }
    let mut last = BTreeMap::new();
    for call in calls.borrow().iter() {
        let number = *call.as_ref().unwrap_or_else(|wrong| panic!("{wrong}"));
        let next = last.entry(number % KEYS).or_insert(number % KEYS);
        assert!(number <= *next, "event {number} has come before event {next} of its key");
        *next = (*next).max(number + KEYS);
    }
}

fn key_of(number: u32) -> String {
    format!("key {}", number % KEYS)
}

fn id_of(number: u32) -> uuid::Uuid {
    uuid::Uuid::from_u128(u128::from(number) + 1)
}

fn handlers<DB: Database>(topic: &str, calls: Calls, hangs: bool) -> Handlers<(), DB> {
    Handlers::new().handle(On::any_version(topic.to_owned(), "numbered"), move |event: Event<Numbered>, _| {
        let (number, text) = (event.number, &event.text);
        let is_intact = (text, event.headers().get("note"), event.key(), event.id())
            == (&TEXT.into(), Some(TEXT), Some(&*key_of(number)), &*id_of(number).to_string());
        let call = if is_intact {
            Ok(number)
        } else {
            Err(format!("event {number} has lost its id, key, header or text"))
        };
        let hangs = hangs && number == STOPS_AT;
        if !hangs {
            calls.send_modify(|calls| calls.push(call));
        }
        async move { if hangs { std::future::pending().await } else { Ok(()) } }
    })
}
