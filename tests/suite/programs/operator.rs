//! The subcommands that look into the tables and change them.

use omnibox::{Draft, ResultExt as _, admin::MessageState::*};
use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::{Postgres, Sqlite};

use super::process::{Ended, Process, omnibox};
use crate::support::{Raw, Running, TestDatabase, TestDriver, World, eventually, step};

impl<DB: TestDriver> World<DB> {
    async fn command(&self, arguments: &str) -> Ended {
        Process::run(&mut omnibox(&self.database.url, arguments)).await
    }

    async fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.command(&format!("{arguments} --json")).await.stdout).unwrap()
    }
}

async fn every_subcommand_answers_in_json<DB: TestDriver>() {
    let world = World::<DB>::mocked().await;
    let handlers = world.handlers(|step| if step.n == 1 { Err("no").permanent() } else { Ok(()) });
    let service = Running::start(world.builder().relay().consume(world.settings(), handlers, ())).await;
    world.publish(&[step("a", 1), step("a", 2), step("b", 2)]).await;
    eventually!(world.states().await == [Dead, Waiting] && world.status().await.relays[0].backlog.value == 0);
    let brokers = format!("--kafka-brokers {}", world.broker.servers);
    eventually!(world.json(&format!("status {brokers}")).await["groups"][0]["lag"] == 0);

    for (arguments, path, expected) in [
        ("status", "/groups/0/dead", json!({"value": 1, "estimated": false})),
        ("status", "/relays/0/name", json!("default")),
        ("list --state dead --group group", "/0/key", json!("a")),
        ("list --limit 1 --after 1", "/0/number", json!(2)),
        ("list --lost group", "", json!([])),
        ("show 1", "/history/0/error", json!("no")),
        ("show 1", "/value", json!(r#"{"key":"a","n":1}"#)),
        ("why steps a", "/holds/0/commands/1", json!("omnibox retry 1")),
        ("why steps 62 --hex", "/latest/whereabouts/1/state", json!("done")),
        ("events --topic steps --key a --since 1h --payload", "/1/value", json!(r#"{"key":"a","n":2}"#)),
        ("retry --group group --dry-run", "/messages", json!(1)),
        ("discard --topic steps --dry-run", "/messages", json!(1)),
        ("discard --topic steps --state dead,waiting --dry-run", "/messages", json!(2)),
        ("replay --from 2 --dry-run", "/events", json!(2)),
        ("erase steps a --dry-run", "/stored_messages", json!(2)),
        (&format!("rewind group --to-start --dry-run {brokers}"), "/marks", json!(3)),
        ("history", "", json!([])),
        ("pause relay default --as ops", "/still_running", json!([])),
        ("resume relay default", "/changed", json!(true)),
        ("history", "/0/actor", json!("ops")),
        ("retention --events 30d", "/events_seconds", json!(30 * 24 * 3600)),
        (&format!("doctor {brokers}"), "/topics_checked", json!(true)),
        ("migrate", "/applied", json!(0)),
        ("migrate --print", "/sql", json!("")),
    ] {
        assert_eq!(world.json(arguments).await.pointer(path), Some(&expected), "{arguments}");
    }
    service.stop().await;
    assert_eq!(world.json("retire relay default --dry-run").await["backlog"]["value"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_subcommand_answers_in_json_on_postgres() {
    every_subcommand_answers_in_json::<Postgres>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_subcommand_answers_in_json_on_sqlite() {
    every_subcommand_answers_in_json::<Sqlite>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_destroyed_unconfirmed_and_each_ending_has_its_code() {
    let world = World::<Sqlite>::mocked().await;
    world.produce([step("a", 1)]).await;
    let service = world.consume(world.handlers(|_| Err("no").permanent())).await;
    eventually!(world.states().await == [Dead]);
    assert_eq!(world.command("retire group group --yes").await.code, Some(6), "it is running");
    service.stop().await;

    let rewind = format!("rewind group --to-start --kafka-brokers {}", world.broker.servers);
    for (arguments, code, said) in [
        ("discard", 2, "required"),
        ("replay", 2, "required"),
        ("replay --cancel --all", 2, "cannot be used with"),
        ("replay --cancel", 5, "no relay"),
        ("list --state ded --json", 2, r#"{"code":2,"error":"invalid value 'ded'"#),
        ("rewind group group --to 2999-01-01", 2, "in the future"),
        ("erase stpes a --yes", 5, "check the spelling"),
        ("list --since 2027-01-31T12:00:00", 2, "with its zone"),
        ("discard 1", 6, "pass --yes"),
        ("erase steps a", 6, "1 stored message"),
        ("retire group group", 6, "pass --yes"),
        ("retention --events 1h", 6, "pass --yes"),
        (&format!("{rewind} --yes"), 6, "omnibox pause group group"),
        ("pause group group", 0, "omnibox resume group group"),
        (&rewind, 6, "pass --yes"),
        ("show 99", 5, "no message 99"),
        ("retry 99", 5, "no such message"),
        ("pause group grop", 5, "only group \"group\""),
        ("why steps nobody", 5, "Nothing holds this key"),
        ("why steps a", 7, "is dead after 1 attempt"),
        ("status --check", 7, "omnibox list --state dead"),
        ("status --schema other", 4, "omnibox migrate"),
        ("doctor --schema other", 7, "omnibox migrate"),
        ("show 99 --json", 5, r#"{"code":5,"error":"no message 99"#),
    ] {
        let ended = world.command(arguments).await;
        assert!(
            ended.code == Some(code) && (ended.stdout.contains(said) || ended.stderr.contains(said)),
            "{arguments}: {ended:#?}"
        );
    }
    assert_eq!(world.states().await, [Dead]);
    assert_eq!(world.command("discard 1 --yes").await.success().stdout, "discarded 1 message\n");
    assert!(world.command("history").await.stdout.contains("id a-1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_key_error_or_payload_drives_the_terminal() {
    const HOSTILE: &str = "\u{1b}[2J\u{9b}1m\u{7}\r\u{7f}\u{202e}";
    let world = World::<Postgres>::mocked().await;
    let raw = step(HOSTILE, 1)
        .raw()
        .value(format!("{HOSTILE}\n"))
        .header(HOSTILE, HOSTILE)
        // An id with an ASCII control in it is shown as hexadecimal.
        .header("event_id", HOSTILE.replace(|letter: char| letter.is_ascii_control(), ""));
    let binary = Raw { key: Some(vec![0x9b, 0xff]), ..step("b", 1).raw() }.header("event_type", HOSTILE);
    world.broker.produce("steps", [raw, binary, step("c", 1).raw()]).await;
    let _service = world.consume(world.handlers(|_| Err(format!("{HOSTILE}\nforged")).permanent())).await;
    eventually!(world.stored().await.len() == 3);
    world.admin.acting_as(HOSTILE).pause(&omnibox::admin::Queue::group("group")).await.unwrap();
    let mut follow = Process::start(&mut omnibox(&world.database.url, "follow --payload --count 1"));
    follow.logs("following the log").await;
    world.publish([Draft::json("steps", "step", 1, HOSTILE).unwrap().key(HOSTILE)]).await;

    let mut outputs = vec![follow.ended().await.success().stdout];
    let why =
        format!("why steps {} --hex", HOSTILE.bytes().map(|byte| format!("{byte:02x}")).collect::<String>());
    for arguments in
        ["list", "show 1", "show 2", "show 3", &why, "why steps c", "events --payload", "history"]
    {
        outputs.push(world.command(arguments).await.stdout);
        outputs.push(world.command(&format!("{arguments} --json")).await.stdout);
    }
    for output in outputs {
        let drives = |letter: char| letter != '\n' && (letter.is_control() || letter == '\u{202e}');
        assert!(
            output.contains("[2J") && !output.contains(drives) && !output.contains("\nforged"),
            "{output:?}"
        );
    }
    assert_eq!(world.json(&why).await["holds"][0]["message"]["key"], HOSTILE, "escaping loses nothing");
    assert_eq!(
        world.json("why steps 0x9bff --hex").await["holds"][0]["message"]["key"],
        json!({"hex": "9bff"})
    );
}

async fn printed_sql_makes_the_tables<DB: TestDriver>() {
    let database = TestDatabase::<DB>::new().await;
    let print = async |more| {
        Process::run(&mut omnibox(&database.url, &format!("migrate --schema shop --print {more}")))
            .await
            .success()
            .stdout
    };
    let sql = print("").await;
    assert_eq!(sql, print("--after 0").await);
    DB::execute(&mut database.pool.acquire().await.unwrap(), sql).await.unwrap();
    let admin = omnibox::Admin::in_schema(database.pool.clone(), "shop").unwrap();
    assert_eq!((print("").await, admin.migrate().await.unwrap()), (String::new(), 0));
    assert_eq!(admin.status().await.unwrap().delayed.value, 0);
}

#[tokio::test]
async fn printed_sql_makes_the_tables_of_either_database() {
    printed_sql_makes_the_tables::<Postgres>().await;
    printed_sql_makes_the_tables::<Sqlite>().await;
    let offline = Process::run(&mut omnibox("postgres://127.0.0.1:1", "migrate --print --after 0")).await;
    assert!(offline.success().stdout.contains("CREATE TABLE \"omnibox\".log"));
}

#[tokio::test]
async fn completions_are_a_script_that_the_shell_takes() {
    let script = Process::run(&mut omnibox("", "completions bash")).await.success().stdout;
    let complete = format!(
        "{script}\nCOMP_WORDS=(omnibox rew); COMP_CWORD=1; _omnibox omnibox rew omnibox; echo ${{COMPREPLY[*]}}"
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, complete).unwrap();
    assert_eq!(
        Process::run(std::process::Command::new("bash").arg(file.path())).await.success().stdout,
        "rewind\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_relay_serves_its_probes_and_metrics_through_a_broker_outage() {
    let world = World::<Postgres>::mocked().await;
    world.broker.mock().broker_down(1).unwrap();
    world.publish([&step("a", 1)]).await;
    let mut command = omnibox(
        &world.database.url,
        "relay --listen 127.0.0.1:0 -X reconnect.backoff.max.ms=200 --kafka-brokers",
    );
    let mut relay = Process::start(command.arg(&world.broker.servers).env("OMNIBOX_LEASE", "1s"));
    let server = super::http::Server::of(&mut relay, "/metrics on http://").await;
    eventually!(server.metric("omnibox_backlog_events", &[]).await == Some(1.0));
    assert_eq!([server.get("/livez").await.0, server.get("/readyz").await.0], [200; 2]);

    world.broker.mock().broker_up(1).unwrap();
    eventually!(server.metric("omnibox_relayed_total", &["name=\"default\""]).await == Some(1.0));
    relay.signal(Signal::TERM).await.success();
}
