//! The name that the tables live under, and the templates that mention them.

use std::sync::Arc;

use super::database::Dialect;
use crate::{Error, Result};

/// A PostgreSQL schema, or the prefix of the tables in SQLite. Safe to put in SQL as it is.
#[derive(Clone, Debug)]
pub(crate) struct Schema(Arc<str>);

impl Default for Schema {
    fn default() -> Self {
        Self("omnibox".into())
    }
}

impl Schema {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if plain && name.len() <= 63 && name.starts_with(|first: char| !first.is_ascii_digit()) {
            return Ok(Self(name.into()));
        }
        Err(Error::setup(format!(
            "{name:?} cannot name a schema: use 1 to 63 lower-case letters, digits and `_`, and no digit first"
        )))
    }

    pub(crate) fn is_default(&self) -> bool {
        self.0 == Self::default().0
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// For the error of a statement that names no tables but ours.
    pub(crate) fn explain(&self, error: sqlx::Error) -> Error {
        let missing = error.as_database_error().is_some_and(|error| {
            error.code().is_some_and(|code| code == "42P01") || error.message().starts_with("no such table")
        });
        if missing { Error::NotMigrated { schema: self.name().into() } } else { error.into() }
    }

    /// What stands before a table's name.
    pub(super) fn prefix(&self, dialect: Dialect) -> String {
        match dialect {
            Dialect::Postgres => format!("\"{}\".", self.0),
            Dialect::Sqlite => format!("{}_", self.0),
        }
    }

    /// Puts this schema for each `omnibox.`, and the dialect's words for these:
    ///
    /// - `{now}`, and `{now+ $1}` with a number of seconds: the database's clock
    /// - `{for update}` and `{skip locked}`: nothing in SQLite, whose writers take turns
    /// - `{rows a=$1 b=$2}`: a table `given(a, b)` of the query's [columns](super::query::Query::column)
    /// - `{among $1}`: is one of this column, in a form that an index always answers
    /// - `{json $1}`: text as JSON
    /// - `{started}`: when PostgreSQL started, as a number
    /// - `{generation}`: of a row of `queues`, its [generation](super::QueueId)
    /// - `{whole}`: whether our tables have their primary keys, which a restore adds once all rows are in
    /// - `{current $1 $2}`: whether they have, and this queue is still in this generation. A restore can bring back a claim before it
    ///   has set the sequences.
    /// - `{stands}`: whether the [`Basis`](super::Basis) in `$1` to `$5` does
    /// - `{witnessed $1 $2 $3 $4}`: whether the tables have this queue's witness, by its stream, id and stamp
    /// - `{millis}`: the database's clock, in milliseconds since 1970
    /// - `{cause $1}`: has this transaction's SQL make the ids of events from this
    /// - `{uuid 00ff…}`: this UUID, for a statement without arguments
    /// - `{contains a $2}`: whether this text contains that one
    /// - `{held $1, $2}`: whether this queue holds this lane
    pub(super) fn render(&self, dialect: Dialect, template: &str) -> String {
        let mut sql = String::with_capacity(template.len() + 128);
        let mut rest = template;
        while let Some((before, tail)) = rest.split_once('{')
            && let Some((token, after)) = tail.split_once('}')
        {
            sql += before;
            sql += &expand(dialect, token);
            rest = after;
        }
        sql += rest;
        sql.replace("omnibox.", &self.prefix(dialect))
    }
}

fn expand(dialect: Dialect, token: &str) -> String {
    use Dialect::{Postgres, Sqlite};
    const SQLITE_NOW: &str = "strftime('%Y-%m-%dT%H:%M:%f+00:00', 'now'";

    let (word, operand) = token.split_once(' ').unwrap_or((token, ""));
    let columns = || operand.split(' ').filter_map(|column| column.split_once('='));
    let pair = || operand.split_once(' ').unwrap_or_default();
    match (word, dialect) {
        ("now", Postgres) => "statement_timestamp()".into(),
        ("now", Sqlite) => format!("{SQLITE_NOW})"),
        ("now+", Postgres) => format!("(statement_timestamp() + {operand} * interval '1 second')"),
        ("now+", Sqlite) => format!("{SQLITE_NOW}, {operand} || ' seconds')"),
        ("for" | "skip", Postgres) => token.to_uppercase(),
        ("for" | "skip", Sqlite) => String::new(),
        ("rows", Postgres) => {
            let (names, values): (Vec<_>, Vec<_>) = columns().unzip();
            format!("unnest({}) AS given ({})", values.join(", "), names.join(", "))
        }
        ("rows", Sqlite) => {
            let columns: Vec<_> = columns().map(|(name, value)| format!("{value} AS {name}")).collect();
            format!("(SELECT {}) AS given", columns.join(", "))
        }
        ("among", Postgres) => format!("= ANY ({operand})"),
        ("among", Sqlite) => format!("= {operand}"),
        ("json", Postgres) => format!("{operand}::json"),
        ("json", Sqlite) => operand.into(),
        ("started", _) => "(date_part('epoch', pg_postmaster_start_time()) * 1e6::float8)::bigint".into(),
        ("generation", Postgres) => format!("(rewinds + {})", expand(dialect, "started")),
        ("generation", Sqlite) => "rewinds".into(),
        ("whole", Postgres) => {
            "EXISTS (SELECT FROM pg_index WHERE indrelid = 'omnibox.messages'::regclass AND indisprimary)"
                .into()
        }
        ("whole", Sqlite) => "true".into(),
        ("current", _) => {
            let ((queue, then), now, whole) =
                (pair(), expand(dialect, "generation"), expand(dialect, "whole"));
            format!(
                "EXISTS (SELECT 1 FROM omnibox.queues AS own WHERE own.id = {queue} AND {now} = {then} AND {whole})"
            )
        }
        ("stands", _) => {
            format!("({} AND {})", expand(dialect, "current $1 $2"), expand(dialect, "witnessed $1 $3 $4 $5"))
        }
        ("witnessed", Postgres) => format!("(SELECT omnibox.has_witness({}))", operand.replace(' ', ", ")),
        ("witnessed", Sqlite) => {
            let [queue, stream, id, stamp] =
                std::array::from_fn(|at| operand.split(' ').nth(at).unwrap_or_default());
            format!(
                "({id} IS NULL OR EXISTS (SELECT 1 FROM omnibox.marks AS mark WHERE mark.stream = {stream} AND mark.id = {id})
                  OR EXISTS (SELECT 1 FROM omnibox.replicas AS own WHERE own.id = {id} AND own.queue = {queue} AND own.stamp >= {stamp}))"
            )
        }
        ("millis", Postgres) => "(SELECT (date_part('epoch', statement_timestamp()) * 1000)::bigint)".into(),
        ("millis", Sqlite) => "CAST(unixepoch('subsec') * 1000 AS INTEGER)".into(),
        ("cause", Postgres) => format!("set_config('omnibox_publish.cause', {operand}::text, true)"),
        ("cause", Sqlite) => operand.into(),
        ("uuid", Postgres) => format!("'{operand}'"),
        ("uuid", Sqlite) => format!("x'{operand}'"),
        ("contains", Postgres) => format!("strpos({}, {}) > 0", pair().0, pair().1),
        ("contains", Sqlite) => format!("instr({}, {}) > 0", pair().0, pair().1),
        ("held", Postgres) => format!("omnibox.is_held({operand})"),
        ("held", Sqlite) => format!("EXISTS (SELECT 1 FROM omnibox.holds WHERE (queue, lane) = ({operand}))"),
        _ => unreachable!("templates are constants, and none has `{token}`"),
    }
}
