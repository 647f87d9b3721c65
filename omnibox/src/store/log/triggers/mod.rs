//! The triggers that turn a table's changes into events.

mod index;
mod postgres;
mod sqlite;

use sha2::{Digest as _, Sha256};

use crate::{
    Error, Result,
    store::{Capture, Operation, Tx, database::Dialect},
};

/// A capture, and what the database says of its table. The SQL is no template: users' names stay as they are.
struct Triggers<'a> {
    capture: &'a Capture,
    dialect: Dialect,
    /// What stands before our tables and functions.
    prefix: String,
    /// Empty in SQLite.
    table_schema: String,
    /// Empty if there is no such table.
    columns: Vec<String>,
    /// The same for the same table and topic, and short enough for PostgreSQL.
    name: String,
}

impl Tx<'_> {
    pub(crate) async fn capture_sql(&mut self, capture: &Capture) -> Result<String> {
        let triggers = self.triggers(capture).await?;
        let ours = self.store.schema().name();
        let mut mistakes = capture.mistakes(&triggers.columns);
        let (is_log, create) = match triggers.dialect {
            Dialect::Postgres => {
                (triggers.table_schema == ours && capture.table == "log", triggers.postgres())
            }
            Dialect::Sqlite => {
                let is_ours = ["log", "replaced"]
                    .iter()
                    .any(|name| capture.table == format!("{}{name}", triggers.prefix));
                let uniqueness = self.uniqueness(&capture.table, &triggers.columns).await?;
                (is_ours, triggers.sqlite(&uniqueness))
            }
        };
        if is_log {
            mistakes.push("the log cannot be captured: each event would cause another".into());
        }
        if mistakes.is_empty() { Ok(triggers.removal() + &create) } else { Err(Error::Setup(mistakes)) }
    }

    pub(crate) async fn install_capture(&mut self, capture: &Capture) -> Result<()> {
        self.lock_schema().await?;
        let sql = self.capture_sql(capture).await?;
        Ok(self.script(sql).await?)
    }

    pub(crate) async fn remove_capture(&mut self, capture: &Capture) -> Result<bool> {
        self.lock_schema().await?;
        let triggers = self.triggers(capture).await?;
        let find = match triggers.dialect {
            Dialect::Postgres => "SELECT 1 FROM pg_trigger WHERE tgname = '!' || $1",
            Dialect::Sqlite => "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND instr(name, $1) = 1",
        };
        let found = self.query(find).bind(&*triggers.name).count().await?;
        self.script(triggers.removal()).await?;
        Ok(found > 0)
    }

    async fn triggers<'a>(&mut self, capture: &'a Capture) -> Result<Triggers<'a>> {
        let (schema, dialect) = (self.store.schema(), self.store.0.dialect);
        let (table, given_schema) = (capture.table.as_str(), capture.table_schema.as_deref());
        if table.contains('\0') || given_schema.is_some_and(|name| name.contains('\0')) {
            return Err(Error::setup("the name of a table or a schema holds no NUL"));
        }
        let (table_schema, columns) = match dialect {
            Dialect::Postgres => self.postgres_table(given_schema, table).await?,
            Dialect::Sqlite if given_schema.is_some() => {
                return Err(Error::setup("`table_schema` is for PostgreSQL only"));
            }
            Dialect::Sqlite => {
                let columns = "SELECT field.name FROM sqlite_schema AS owner, pragma_table_xinfo($1) AS field
                               WHERE owner.type = 'table' AND owner.name = $1";
                (String::new(), self.query(columns).bind(table).values().await?)
            }
        };
        let digest = Sha256::digest([schema.name(), &table_schema, table, &capture.topic].join("\0"));
        let digest: String = digest[..12].iter().map(|byte| format!("{byte:02x}")).collect();
        let name = format!("omnibox_capture_{digest}");
        Ok(Triggers { capture, dialect, prefix: schema.prefix(dialect), table_schema, columns, name })
    }
}

impl Triggers<'_> {
    fn removal(&self) -> String {
        let Self { prefix, name, .. } = self;
        match self.dialect {
            Dialect::Postgres => format!("DROP FUNCTION IF EXISTS {prefix}{name}() CASCADE;\n"),
            Dialect::Sqlite => self.sqlite_removal(),
        }
    }

    fn operations(&self) -> impl Iterator<Item = Operation> {
        Operation::ALL.into_iter().filter(|operation| self.capture.operations.contains(operation))
    }

    fn literal(&self, text: &str) -> String {
        let text = text.replace('\'', "''");
        match self.dialect {
            // This form means the same under any `standard_conforming_strings`.
            Dialect::Postgres => format!("E'{}'", text.replace('\\', "\\\\")),
            Dialect::Sqlite => format!("'{text}'"),
        }
    }
}

fn keyword(operation: Operation) -> &'static str {
    match operation {
        Operation::Insert => "INSERT",
        Operation::Update => "UPDATE",
        Operation::Delete => "DELETE",
    }
}

/// The row that an operation's event shows.
fn row(operation: Operation) -> &'static str {
    if operation == Operation::Delete { "OLD" } else { "NEW" }
}

fn list(columns: &[String], separator: &str, each: impl Fn(&str) -> String) -> String {
    Vec::from_iter(columns.iter().map(|column| each(column))).join(separator)
}
