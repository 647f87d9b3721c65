//! The arguments that choose a queue, a key, stored messages or events.

use std::{ffi::OsString, time::Duration};

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use clap::ValueEnum;
use omnibox::admin::{Events, MessageState, Messages, Queue};
use uuid::Uuid;

use crate::failure::Failure;

/// `group NAME` or `relay NAME`.
#[derive(clap::Args)]
pub(crate) struct QueueArguments {
    role: Role,
    /// A service's own relay is named `default`
    name: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Relay,
    Group,
}

impl QueueArguments {
    pub(crate) fn queue(&self) -> Queue {
        match self.role {
            Role::Relay => Queue::relay(&self.name),
            Role::Group => Queue::group(&self.name),
        }
    }
}

/// `TOPIC KEY`
#[derive(clap::Args)]
pub(crate) struct KeyArguments {
    /// As the code names it, without the broker's prefix
    pub topic: String,
    /// Put `--` before one that begins with `-`
    key: OsString,
    /// The key is given in hexadecimal, as a binary one is shown
    #[arg(long)]
    hex: bool,
}

impl KeyArguments {
    pub(crate) fn key(&self) -> Result<Vec<u8>, Failure> {
        key_bytes(&self.key, self.hex)
    }
}

fn key_bytes(key: &OsString, is_hex: bool) -> Result<Vec<u8>, Failure> {
    match key.as_encoded_bytes() {
        key if is_hex => hex::decode(key.strip_prefix(b"0x").unwrap_or(key))
            .or(Err(Failure::Usage("the key is not hexadecimal"))),
        key => Ok(key.into()),
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum State {
    Waiting,
    Dead,
    Unhandled,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filter")]
#[group(id = "filter")]
pub(crate) struct MessageFilter {
    /// Stored by this group
    #[arg(long, conflicts_with = "relay")]
    group: Option<String>,
    /// Stored by this relay
    #[arg(long)]
    relay: Option<String>,
    /// In one of these states
    #[arg(long, value_delimiter = ',')]
    pub state: Vec<State>,
    /// Of this topic, as the code names it
    #[arg(long)]
    topic: Option<String>,
    /// Of this key
    #[arg(long, requires = "topic")]
    key: Option<OsString>,
    /// The key is given in hexadecimal
    #[arg(long, requires = "key")]
    hex: bool,
    /// Of this event type
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Option<String>,
    /// With this event id
    #[arg(long, value_name = "ID")]
    event_id: Option<String>,
    /// Whose latest error has this in it, in the same case
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Stored at this time or later: 2027-01-31T12:00:00Z, a day in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<DateTime<Utc>>,
    /// Stored before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<DateTime<Utc>>,
}

impl MessageFilter {
    pub(crate) fn messages(self) -> Result<Messages, Failure> {
        let queue = self.group.map(Queue::Group).or(self.relay.map(Queue::Relay));
        let mut which = queue.map_or_else(Messages::all, Messages::of);
        for state in self.state {
            which = which.state(match state {
                State::Waiting => MessageState::Waiting,
                State::Dead => MessageState::Dead,
                State::Unhandled => MessageState::Unhandled,
            });
        }
        which = match (self.topic, self.key) {
            (Some(topic), Some(key)) => which.key(topic, key_bytes(&key, self.hex)?),
            (topic, _) => topic.into_iter().fold(which, Messages::topic),
        };
        which = self.event_type.into_iter().fold(which, Messages::event_type);
        which = self.event_id.into_iter().fold(which, Messages::event_id);
        which = self.error.into_iter().fold(which, Messages::error_contains);
        which = self.since.into_iter().fold(which, Messages::since);
        Ok(self.until.into_iter().fold(which, Messages::until))
    }
}

/// What an event is.
#[derive(clap::Args)]
#[command(next_help_heading = "Filter")]
pub(crate) struct EventFilter {
    /// Of this topic, as the code names it
    #[arg(long)]
    topic: Option<String>,
    /// Of this key
    #[arg(long, requires = "topic")]
    key: Option<String>,
    /// Of this event type
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Option<String>,
}

impl EventFilter {
    pub(crate) fn events(self) -> Events {
        let which = match (self.topic, self.key) {
            (Some(topic), Some(key)) => Events::all().key(topic, key),
            (topic, _) => topic.into_iter().fold(Events::all(), Events::topic),
        };
        self.event_type.into_iter().fold(which, Events::event_type)
    }
}

/// What an event is, and where in the log.
#[derive(clap::Args)]
#[command(next_help_heading = "Filter")]
pub(crate) struct LogFilter {
    #[command(flatten)]
    kind: EventFilter,
    /// With this id
    #[arg(long, value_name = "ID")]
    event_id: Option<Uuid>,
    /// From this position in the log
    #[arg(long, value_name = "POSITION")]
    from: Option<i64>,
    /// Up to this position, inclusive
    #[arg(long, value_name = "POSITION")]
    to: Option<i64>,
    /// Published at this time or later: 2027-01-31T12:00:00Z, a day in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<DateTime<Utc>>,
    /// Published before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<DateTime<Utc>>,
}

impl LogFilter {
    pub(crate) fn events(self) -> Events {
        let which = self.kind.events().positions(self.from.unwrap_or(0)..=self.to.unwrap_or(i64::MAX));
        let which = self.event_id.into_iter().fold(which, Events::id);
        let which = self.since.into_iter().fold(which, Events::since);
        self.until.into_iter().fold(which, Events::until)
    }
}

/// A time of day needs its zone, which is never guessed.
pub(crate) fn time(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc());
    let ago = || Utc::now().checked_sub_signed(chrono::TimeDelta::from_std(age(text).ok()?).ok()?);
    let time = text.parse().ok().or_else(day).or_else(ago);
    time.filter(|time| (0..253_402_300_800).contains(&time.timestamp()))
        .ok_or("expected a time with its zone such as 2027-01-31T12:00:00Z, a day such as 2027-01-31, or an age such as 2h")
}

pub(crate) fn age(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).or(Err("expected a length of time such as 90s, 12h or 30d"))
}
