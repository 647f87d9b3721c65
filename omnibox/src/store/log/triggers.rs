//! The triggers that turn a table's changes into events.

use sha2::{Digest as _, Sha256};

use crate::{
    Error, Result,
    draft::{
        limits::{MAX_KEY, MAX_PAYLOAD},
        sql::identifier,
    },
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
            Dialect::Sqlite => (capture.table == format!("{}log", triggers.prefix), triggers.sqlite()),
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
                (String::new(), self.query(columns).bind(table).all(|row| row.get(0)).await?)
            }
        };
        let digest = Sha256::digest([schema.name(), &table_schema, table, &capture.topic].join("\0"));
        let digest: String = digest[..12].iter().map(|byte| format!("{byte:02x}")).collect();
        let name = format!("omnibox_capture_{digest}");
        Ok(Triggers { capture, dialect, prefix: schema.prefix(dialect), table_schema, columns, name })
    }

    /// The table's schema and columns. One that is gone or renamed is taken to have been in the current schema.
    async fn postgres_table(&mut self, schema: Option<&str>, table: &str) -> Result<(String, Vec<String>)> {
        let schema: String = self
            .query(
                "SELECT coalesce($1, (
                    SELECT nspname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                    WHERE relname = $2 AND pg_table_is_visible(pg_class.oid)
                 ), current_schema()::text, '')",
            )
            .bind(schema)
            .bind(table)
            .one(|row| row.get(0))
            .await?;
        let columns = self
            .query(
                "SELECT attname::text FROM pg_attribute
                 JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
                 WHERE nspname = $1 AND relname = $2 AND relkind IN ('r', 'p') AND attnum > 0 AND NOT attisdropped",
            )
            .bind(&*schema)
            .bind(table)
            .all(|row| row.get(0))
            .await?;
        Ok((schema, columns))
    }
}

impl Triggers<'_> {
    fn removal(&self) -> String {
        let Self { prefix, name, .. } = self;
        let drop_trigger = |operation| format!("DROP TRIGGER IF EXISTS {name}_{};\n", keyword(operation));
        match self.dialect {
            Dialect::Postgres => format!("DROP FUNCTION IF EXISTS {prefix}{name}() CASCADE;\n"),
            Dialect::Sqlite => Operation::ALL.map(drop_trigger).concat(),
        }
    }

    fn operations(&self) -> impl Iterator<Item = Operation> {
        Operation::ALL.into_iter().filter(|operation| self.capture.operations.contains(operation))
    }

    fn postgres(&self) -> String {
        let Self { capture, prefix, name, .. } = self;
        let field = |row: &str, column: &str| format!("{row}.{}", identifier(column));
        let payload = |row: &str| {
            let fields =
                list(&capture.columns, ", ", |it| format!("{} AS {}", field(row, it), identifier(it)));
            format!("(SELECT to_json(chosen.*) FROM (SELECT {fields}) AS chosen)")
        };
        let key = |row: &str| match &capture.key[..] {
            [column] => format!("(to_json({}) #>> '{{}}')", field(row, column)),
            columns => format!("json_build_array({})::text", list(columns, ", ", |it| field(row, it))),
        };
        // Compared as text, because not every type has equality.
        let both = |row: &str| format!("({}::text, {})", payload(row), key(row));
        let mut body = String::from("\nBEGIN\n");
        for operation in self.operations() {
            let changed = match operation {
                Operation::Update => format!("{} IS DISTINCT FROM {}", both("OLD"), both("NEW")),
                _ => "true".into(),
            };
            body += &format!(
                "    IF TG_OP = '{}' THEN\n        PERFORM {prefix}publish({}, {}, {}, {}, {})\n        \
                 WHERE {changed};\n    END IF;\n",
                keyword(operation),
                self.literal(&capture.topic),
                self.literal(&capture.event_type(operation)),
                payload(row(operation)),
                key(row(operation)),
                capture.version,
            );
        }
        body += "    RETURN NULL;\nEND\n";
        // A column's name may hold any one tag.
        let mut tag = String::from("$body$");
        while body.contains(&tag) {
            tag.insert(1, '_');
        }
        // The time zone is fixed so that a key does not depend on the writer's session. Triggers fire by name,
        // and this one must come before any that changes the row again.
        format!(
            "CREATE FUNCTION {prefix}{name}() RETURNS trigger LANGUAGE plpgsql SET timezone = 'UTC' \
             AS {tag}{body}{tag};\n\
             CREATE TRIGGER \"!{name}\" AFTER {} ON {}.{} FOR EACH ROW EXECUTE FUNCTION {prefix}{name}();\n",
            Vec::from_iter(self.operations().map(keyword)).join(" OR "),
            identifier(&self.table_schema),
            identifier(&capture.table),
        )
    }

    fn sqlite(&self) -> String {
        self.operations().map(|operation| self.sqlite_trigger(operation)).collect()
    }

    fn sqlite_trigger(&self, operation: Operation) -> String {
        let Self { capture, prefix, name, .. } = self;
        // JSON holds neither bytes nor infinity. Text that a JSON function has just made would be embedded.
        let value = |column: &str| {
            let it = format!("{}.{}", row(operation), identifier(column));
            format!(
                "CASE typeof({it}) WHEN 'blob' THEN lower(hex({it})) WHEN 'text' THEN {it} || '' \
                 ELSE CASE {it} WHEN 9e999 THEN 'Infinity' WHEN -9e999 THEN '-Infinity' ELSE {it} END END"
            )
        };
        let fields =
            list(&capture.columns, ", ", |column| format!("{}, {}", self.literal(column), value(column)));
        let key = match &capture.key[..] {
            [column] => format!("CAST({} AS TEXT)", value(column)),
            columns => format!("json_array({})", list(columns, ", ", value)),
        };
        let differs = |column: &str| format!("OLD.{0} IS NOT NEW.{0} COLLATE BINARY", identifier(column));
        let changed = match operation {
            Operation::Update => list(&[&capture.columns[..], &capture.key].concat(), " OR ", differs),
            _ => "1".into(),
        };
        let limited = |what: &str, limit: usize| {
            format!(
                "CASE WHEN length(CAST({what} AS BLOB)) > {limit} \
                 THEN RAISE(ABORT, 'invalid event: a {what} has at most {limit} bytes') ELSE {what} END"
            )
        };
        format!(
            "CREATE TRIGGER {name}_{keyword} AFTER {keyword} ON {} WHEN {changed} BEGIN\n    \
             INSERT INTO {prefix}log (topic, event_type, version, key, payload)\n    \
             SELECT {}, {}, {}, {}, {}\n    \
             FROM (SELECT {key} AS key, json_object({fields}) AS payload);\nEND;\n",
            identifier(&capture.table),
            self.literal(&capture.topic),
            self.literal(&capture.event_type(operation)),
            capture.version,
            limited("key", MAX_KEY),
            limited("payload", MAX_PAYLOAD),
            keyword = keyword(operation),
        )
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
