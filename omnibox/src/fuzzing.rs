//! What must hold of each parser, whatever its input. `fuzz/run` searches for input that breaks it.
//!
//! An input's first byte chooses the parser, and [`APART`] divides the rest into its arguments.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    EventSchema, Headers, Record, Settings,
    message::{Envelope, Hooks, Message, Origin},
    outcome::storable,
    schema::{check_lock_file, decode_json},
};

const APART: u8 = b'~';
/// Stands for data in the seeds. No text that is meant for a log may have it.
const SECRET: &str = "s3cr3t";

type Check = fn(&[&[u8]]);

const PARSERS: [(Check, &[&str]); 8] = [
    (record, RECORDS),
    (hooked, &["id~order~source~\u{2}\0\0\0~{}"]),
    (packed, &["\0\0\0\u{2}id\0\0\0\u{1}7\0\0\0\0\0\0\0\0"]),
    (log_row, &[r#"order~{"tenant_id":"a","n":1,"event_id":"b"}~{"schema_version":"2","payload":1}"#]),
    (payload, PAYLOADS),
    (error_text, &[r#"k~{"a":["x\n s3cr3t"],"n":12}~no "x\n s3cr3t" in 12é"#, "s3cr3t~?~a\0s3cr3t"]),
    (variables, VARIABLES),
    (|parts| check_lock_file(&text(&parts.join(&APART))), LOCK_FILES),
];

const RECORDS: &[&str] = &[
    r#"k~{"n":1}~event_id~0198c0de-0000-7000-8000-000000000001~event_type~order~schema_version~v2.1.0~occurred_at~2025-01-02T03:04:05.6+01:00"#,
    "k~\u{feff}{\"schema_version\":\"1.0.0\",\"payload\":{}}~message_id~7~source_service~shop",
    r#"k~{"payload":1,"schema_version":null,"event_type":"t","aggregate_type":"a","aggregate_id":1,"timestamp":"2025-01-02T03:04:05Z","trace_id":"t"}"#,
    r#"k~{"payload":[],"event_id":"e","aggregate_type":"a","aggregate_id":"1","occurred_at":"x","tenant_id":null}"#,
    r#"k~{"id":"1","source":"s","type":"t","data":{},"data_base64":"e30=","schemaversion":2}~Content-Type~application/cloudevents+json; charset=utf-8"#,
    "k~~ce_id~1~ce_source~s~ce_type~t~ce_time~2025-01-02T03:04:05Z",
    r#"k~{"schema":{"type":"string"},"payload":"{\"n\":1}"}~id~"7"~eventType~order"#,
];

const PAYLOADS: &[&str] = &[
    r#"{"id":"s3cr3t","lines":[[1,"x"]],"notes":{"s3cr3t":{"Card":{"digits":1}}},"parent":{"id":"s3cr3t"}}"#,
    r#"{"id":"a","notes":{"s3cr3t":"s3cr3t"},"s3cr3t":1e999}"#,
    r#"{"number":"s3cr3t`, expected u8"}"#,
];

const VARIABLES: &[&str] = &[
    "SCHEMA~shop~LEASE~1h 30m~CONCURRENCY~8~HANDLER_TIMEOUT~1.5s~SHUTDOWN_TIMEOUT~s3cr3t",
    "RETRY_ATTEMPTS~3~RETRY_DELAYS~500ms..584542046090years~KAFKA_PASSWORD~s3cr3t",
];

const LOCK_FILES: &[&str] = &[r#"format 1
a%20b v1 topic = "t"
a%20b v1 sample full.json key = null
a%20b v1 $#1 = object
a%20b v1 $#1.next reads = absent | null | again #1
a%20b v1 $#1.next writes = again #1
a%20b v1 $#1.map.*%5Ea = closed-object
a%20b v1 $#1.list = array {"maxItems":2}
a%20b v1 $#1.list[]<Card>[0] = const 1.0 | integer {"format":"int64"} | any
a%20b v2 $ = never | opaque {"not":{"a":"\u007c"}}
a%20b v3 $ = opaque {"x-\u007c\u007f":1}"#];

/// Inputs that reach every parser.
pub fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let parsers = (0..).zip(PARSERS);
    parsers
        .flat_map(|(choice, (_, seeds))| seeds.iter().map(move |seed| [&[choice], seed.as_bytes()].concat()))
}

/// Panics if a parser does, or breaks its promise.
pub fn check(input: &[u8]) {
    if let Some((choice, rest)) = input.split_first() {
        PARSERS[usize::from(*choice) % PARSERS.len()].0(&Vec::from_iter(rest.split(|byte| *byte == APART)));
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Any record has an identity, and is kept as it came.
fn record(parts: &[&[u8]]) {
    let [key, value, headers @ ..] = parts else { return };
    let headers = Vec::from_iter(headers.chunks(2).map(|header| (header[0], header.get(1).copied())));
    let sent = Record::new("topic", *value).with_key(*key).with_headers(headers.iter().copied().collect());
    let origin =
        Origin { partition: 0, offset: 0, timestamp: key.first_chunk().copied().map(i64::from_be_bytes) };
    let message = Message::read(sent, origin);
    assert!(message.record.headers().iter().eq(headers) && message.record.value() == Some(value));
    assert!(!message.id.is_empty() && !message.event_type.is_empty());
    assert!(message.version.is_none_or(|version| (1..=i32::MAX as u32).contains(&version)));
    let message = message.read_leniently().unwrap_or(message);
    let _ =
        (message.occurred_at(), decode_json::<serde_json::Value>("type", message.version, message.payload()));
}

/// A hook can make a message dead, but neither changes its record nor takes it from its key.
fn hooked(parts: &[&[u8]]) {
    let &[id, event_type, source, version, payload] = parts else { return };
    let version = version.first_chunk().copied().map_or(1, u32::from_le_bytes);
    let (mut hooks, given) = (Hooks::default(), [id, event_type, source, payload].map(Vec::from));
    hooks.push(Arc::new(move |incoming| {
        incoming.set_id(&given[0]);
        incoming.set_event_type(text(&given[1]));
        incoming.set_source(text(&given[2]));
        incoming.set_payload(&*given[3]);
        incoming.set_version(version);
        Ok(())
    }));
    let mut message = Message::read(Record::new("topic", "value").with_key("key"), Origin::default());
    let lane = message.lane;
    hooks.apply(&mut message);
    assert!(message.lane == lane && message.record.value() == Some(b"value") && !message.id.is_empty());
    assert!(message.fault().is_none_or(|fault| !fault.reason.contains("panicked")));
    assert!(message.fault().is_some() || (version > 0 && !message.event_type.contains('\0')));
}

/// Damaged headers read as those before the damage.
fn packed(parts: &[&[u8]]) {
    let stored = Headers::from_packed(parts.join(&APART));
    assert!(stored.packed().starts_with(Headers::from_iter(stored.iter()).packed()));
}

/// Whatever plain SQL has put in the log arrives under the row's own identity, with its payload as it is.
fn log_row(parts: &[&[u8]]) {
    let &[event_type, headers, payload] = parts else { return };
    let [event_type, headers, payload] = [event_type, headers, payload].map(text);
    let row = Envelope {
        id: uuid::Uuid::max(),
        topic: "topic",
        event_type: &event_type,
        version: 3,
        key: None,
        payload: Some(&payload),
        headers: Some(&headers),
        occurred_at: chrono::DateTime::UNIX_EPOCH,
        published_at: chrono::DateTime::UNIX_EPOCH,
    };
    let message = Message::read(row.to_record(), Origin::default());
    assert_eq!((message.mark, message.version, message.occurred_at()), (row.id, Some(3), row.occurred_at));
    assert_eq!(message.payload(), payload.trim_prefix('\u{feff}').as_bytes());
}

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order", version = 1)]
struct OrderV1 {
    number: String,
}

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order", version = 2, migrates_from = OrderV1)]
#[serde(deny_unknown_fields)]
struct Order {
    id: String,
    lines: Option<Vec<(u8, char)>>,
    notes: Option<BTreeMap<String, Payment>>,
    parent: Option<Box<Order>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum Payment {
    Cash,
    Card { digits: u16 },
}

impl TryFrom<OrderV1> for Order {
    type Error = String;

    fn try_from(old: OrderV1) -> Result<Self, String> {
        Err(old.number)
    }
}

/// A failure to decode quotes nothing.
fn payload(parts: &[&[u8]]) {
    let json = parts.join(&APART);
    let results = [Order::decode(1, &json), Order::decode(2, &json), decode_json("order", None, &json)];
    for error in results.into_iter().filter_map(Result::err) {
        assert!(!format!("{error} {error:?} {:?}", error.path()).contains(SECRET), "{}", error.detail());
    }
}

/// Any error can be stored, and is logged without the words of the key.
fn error_text(parts: &[&[u8]]) {
    let &[key, value, error] = parts else { return };
    let stored = storable(&text(error));
    let logged = Record::new("topic", value).with_key(key).redact(&stored);
    assert!(!stored.contains('\0') && stored.len() < 16 << 10 && logged.len() <= stored.len());
    let has_secret =
        |text: &str| text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == SECRET);
    assert!(!(has_secret(&text(key)) && has_secret(&logged)), "{logged}");
}

/// A mistake names its variable, and quotes no value.
fn variables(parts: &[&[u8]]) {
    let pairs =
        parts.as_chunks().0.iter().map(|[name, value]| (format!("OMNIBOX_{}", text(name)), text(value)));
    if let Err(error) = Settings::from_vars(pairs.filter(|(name, _)| !name.contains(SECRET))) {
        let error = error.to_string();
        assert!(error.contains("OMNIBOX_") && !error.contains(SECRET), "{error}");
    }
}

#[test]
fn the_seeds_and_seeded_mutations_of_them_pass() {
    let (mut random, seeds) = (fastrand::Rng::with_seed(1), Vec::from_iter(seeds()));
    for seed in &seeds {
        for _ in 0..30 {
            let mut input = seed.clone();
            for _ in 0..8 {
                check(&input);
                let (at, other) = (random.usize(1..=input.len()), random.choice(&seeds).unwrap());
                let graft = other.iter().copied().skip(random.usize(..other.len())).take(random.usize(..12));
                let graft = graft.chain(random.bool().then(|| random.u8(..)));
                input.splice(at..input.len().min(at + random.usize(..4)), graft);
            }
        }
    }
}
