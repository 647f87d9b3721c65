//! A draft as arguments for the SQL function.

use std::{fmt, time::Duration};

use chrono::{DateTime, SecondsFormat, Utc};

use super::Draft;
use crate::{Result, schema::header};

/// A valid event as arguments for PostgreSQL's `omnibox.publish`, for another driver or an ORM.
///
/// Every argument is text or NULL, and their number and order are the same for every event.
#[derive(Clone)]
pub struct SqlArguments {
    /// The name, SQL type and value of each.
    arguments: Vec<(&'static str, &'static str, Option<String>)>,
}

/// In hours and seconds: before version 15, PostgreSQL takes no more than 68 years in seconds.
fn interval(delay: Duration) -> String {
    let hours = delay.as_secs() / 3600;
    format!("PT{hours}H{:.6}S", (delay - Duration::from_hours(hours)).as_secs_f64())
}

impl Draft {
    /// Checks the event, and gives its arguments for the SQL function. It needs no feature of this crate.
    ///
    /// # Errors
    /// [`Error::InvalidEvent`](crate::Error::InvalidEvent) if the function would refuse it.
    pub fn into_sql(self) -> Result<SqlArguments> {
        let draft = self;
        #[cfg(feature = "runtime")]
        let draft = super::cause::inherit(draft);
        let id = Some(draft.id.to_string());
        // The function knows whether it runs in the handler's transaction, where an id comes from the cause.
        #[cfg(feature = "runtime")]
        let id = id.filter(|_| draft.has_own_id || !super::attempt::is_running());
        draft.check()?;
        let time = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Micros, true);
        let headers = (!draft.headers.is_empty()).then(|| serde_json::json!(draft.headers).to_string());
        let mut arguments = vec![
            ("topic", "text", Some(draft.topic.into())),
            ("event_type", "text", Some(draft.event_type.into())),
            ("tombstone", "boolean", Some(draft.payload.is_none().to_string())),
            ("payload", "json", draft.payload),
            ("key", "text", draft.key),
            ("version", "integer", Some(draft.version.to_string())),
            ("headers", "json", headers),
            ("event_id", "uuid", id),
            ("occurred_at", "timestamptz", draft.occurred_at.map(time)),
            ("idempotency_key", "text", draft.idempotency_key.clone().filter(|_| !draft.is_global)),
            ("deliver_at", "timestamptz", draft.deliver_at.map(time)),
            ("delay", "interval", draft.delay.map(interval)),
        ];
        arguments.extend(header::METADATA.map(|name| (name, "text", draft.metadata.get(name).cloned())));
        arguments.push(("global_idempotency_key", "text", draft.idempotency_key.filter(|_| draft.is_global)));
        Ok(SqlArguments { arguments })
    }
}

impl SqlArguments {
    /// The statement that takes [`values`](Self::values) as `$1`, `$2` and so on, and returns one row of
    /// `id uuid, repeated boolean`. The default schema is `omnibox`.
    pub fn statement(&self, schema: &str) -> String {
        let argument = |((name, sql_type, _), number): (&(_, _, _), u32)| {
            format!("{name} => CAST(CAST(${number} AS text) AS {sql_type})")
        };
        let arguments: Vec<_> = self.arguments.iter().zip(1..).map(argument).collect();
        let (schema, arguments) = (identifier(schema), arguments.join(", "));
        format!("SELECT id, {schema}.was_repeat() AS repeated FROM {schema}.publish({arguments}) AS id")
    }

    /// What to bind, each as nullable text.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Option<&str>> {
        self.named().map(|(_, value)| value)
    }

    /// The values beside the names of the function's parameters, for a statement of your own.
    pub fn named(&self) -> impl ExactSizeIterator<Item = (&'static str, Option<&str>)> {
        self.arguments.iter().map(|(name, _, value)| (*name, value.as_deref()))
    }
}

/// Leaves out the values.
impl fmt::Debug for SqlArguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlArguments").finish_non_exhaustive()
    }
}

/// A name, quoted for either database.
pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
