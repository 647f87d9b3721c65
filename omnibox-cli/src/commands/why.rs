//! `omnibox why`

use chrono::{DateTime, Utc};
use omnibox::admin::{
    Delayed, Explanation, Hold, LatestEvent, MessageState, Queue, Stopped, Wait, Whereabouts,
};
use serde_json::json;

use crate::{console::Console, failure::Failure, filters::KeyArguments, text};

#[derive(clap::Args)]
pub(crate) struct Why {
    #[command(flatten)]
    key: KeyArguments,
}

impl Why {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let found = console.admin().await?.why(&self.key.topic, self.key.key()?).await?;
        let (Explanation { holds, latest, delayed, .. }, mut json) = (&found, json!(found));
        for (index, hold) in holds.iter().enumerate() {
            json["holds"][index]["commands"] =
                cures(hold, console).into_iter().map(|(_, command)| command).collect();
        }
        console.answer(json, || lines(&found, console))?;
        if holds.iter().any(|hold| hold.waits_for == Wait::Operator) {
            return Err(Failure::NeedsAttention);
        }
        if holds.is_empty() && latest.is_none() && delayed.is_none() {
            Err(Failure::NothingKnown)
        } else {
            Ok(())
        }
    }
}

fn lines(
    Explanation { at, holds, latest, delayed, stopped, slowdowns, .. }: &Explanation,
    console: &Console,
) -> Vec<String> {
    let mut parts: Vec<_> = holds.iter().map(|hold| hold_lines(hold, *at, console)).collect();
    if !holds.iter().any(|hold| hold.message.holds_key) {
        let mut lines = vec!["Nothing holds this key.".to_owned()];
        match latest {
            Some(latest) => lines.extend(latest_lines(latest, *at)),
            None => lines.extend([
                "The log has no event of it. Its transaction has not committed, it has been pruned, it was"
                    .into(),
                "published on another database, or the topic or key is spelled otherwise.".into(),
            ]),
        }
        parts.push(lines);
    }
    if let Some(Delayed { events, first_due_at, .. }) = delayed {
        parts.push(vec![format!(
            "It has {}, the first due at {}.",
            text::count(*events, "delayed event"),
            text::time(*first_due_at)
        )]);
    }
    parts.push(Vec::from_iter(stopped.iter().map(|Stopped { queue, waits_for, .. }| match waits_for {
        Wait::Resume => {
            format!("The {queue} is paused: {}", console.command(["resume", queue.role(), queue.name()]))
        }
        _ => format!("No process is running {queue}: start its service."),
    })));
    parts.push(Vec::from_iter(slowdowns.iter().map(|(queue, slowdown)| format!("In {queue}, {slowdown}."))));
    parts.retain(|part| !part.is_empty());
    parts.join(&String::new())
}

fn hold_lines(
    hold @ Hold { message, waits_for, behind, .. }: &Hold,
    now: DateTime<Utc>,
    console: &Console,
) -> Vec<String> {
    let since =
        format!("since {} ({} ago)", text::time(message.stored_at), text::between(message.stored_at, now));
    let attempts = text::count(message.attempts.into(), "attempt");
    let state = match (message.state, waits_for) {
        (MessageState::Dead, _) => format!("is dead after {attempts}"),
        (MessageState::Unhandled, _) => {
            "is unhandled: no binary of the group has a handler for its type".into()
        }
        (_, Wait::Running) => format!("is running now, with {attempts} spent"),
        (_, Wait::Retry(due)) if *due > now => {
            format!(
                "will be tried again in {}, with {attempts} spent; an outage spends none",
                text::between(now, *due)
            )
        }
        (_, Wait::Handler) => {
            "waits for a binary that has a handler for it: deploy one, and it runs by itself".into()
        }
        (_, Wait::Resume | Wait::Replica) => format!("cannot run until the {} does", message.queue.role()),
        _ => format!("is due, and waits for a free worker, with {attempts} spent"),
    };
    let mut lines = vec![
        match message.holds_key {
            true => format!("The key is held in {} {since}.", message.queue),
            false => format!(
                "A message of the key is set aside in {} {since}. It holds back nothing.",
                message.queue
            ),
        },
        format!("  Message {} ({}, id {}) {state}.", message.number, message.event_type, message.event_id()),
    ];
    lines.extend(message.error.as_ref().map(|error| format!("  Error: {error}")));
    lines.push(match (behind.value, message.holds_key) {
        (0, _) => "  No other message is stored with it.".into(),
        (1, true) => "  1 more waits behind it.".into(),
        (_, true) => format!("  {behind} more wait behind it."),
        (_, false) => format!("  {behind} more like it."),
    });
    lines.extend(
        cures(hold, console).into_iter().map(|(purpose, command)| format!("  {purpose:26}{command}")),
    );
    lines
}

/// What each command is for, and the command.
fn cures(hold @ Hold { message, waits_for, .. }: &Hold, console: &Console) -> Vec<(&'static str, String)> {
    let number = message.number.to_string();
    let retry = if *waits_for == Wait::Operator { "Once the cause is fixed:" } else { "To try it at once:" };
    let retry = hold.can_be_retried().then_some((retry, "retry"));
    let cures = [Some(("To see it whole:", "show")), retry, Some(("To drop it for good:", "discard"))];
    cures
        .into_iter()
        .flatten()
        .map(|(purpose, command)| (purpose, console.command([command, &number])))
        .collect()
}

fn latest_lines(LatestEvent { event, whereabouts, .. }: &LatestEvent, now: DateTime<Utc>) -> Vec<String> {
    let (event_type, ago) =
        (event.record.event_type().unwrap_or_default(), text::between(event.published_at, now));
    let mut lines = vec![format!(
        "Its newest event ({event_type}, id {}) was published {ago} ago, at position {}.",
        event.id, event.position
    )];
    lines.extend(whereabouts.iter().map(|(queue, place)| {
        let place = match (queue, place) {
            (_, Whereabouts::Stored) => "has it stored",
            (Queue::Relay(_), Whereabouts::Done) => "has sent it, unless it was filtered out or discarded",
            (Queue::Group(_), Whereabouts::Done) => "has handled it, unless it was skipped or discarded",
            (Queue::Relay(_), _) => "has not sent it yet",
            (Queue::Group(_), _) => "has not handled it yet, or ignores it",
        };
        format!("  The {queue} {place}.")
    }));
    if !whereabouts.iter().any(|(queue, _)| matches!(queue, Queue::Group(_))) {
        lines.push("  No group on this database consumes the topic: ask the consumer's database too.".into());
    }
    lines
}
