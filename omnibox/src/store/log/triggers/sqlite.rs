//! A capture on SQLite: a trigger for each operation.
//!
//! By default no trigger fires for a row that `OR REPLACE` deletes. So the rows that a change could replace are noted
//! before it, and those that are gone after it are published.

use super::{Triggers, index, keyword, list, row};
use crate::{
    draft::{
        limits::{MAX_KEY, MAX_PAYLOAD},
        sql::identifier,
    },
    store::{Operation, Tx},
};

const ROW_ID: &str = "_rowid_";

/// What tells a table's rows apart.
pub(super) struct Uniqueness {
    /// The columns that name a row.
    identity: Vec<String>,
    /// Holds for each row that has one of the unique keys of `NEW`.
    conflict: String,
}

impl Tx<'_> {
    pub(super) async fn uniqueness(&mut self, table: &str, columns: &[String]) -> sqlx::Result<Uniqueness> {
        let indexes: Vec<(String, Option<String>, bool)> = self
            .query(
                "SELECT list.name AS name, sql, origin = 'pk' AND (SELECT wr FROM pragma_table_list($1)) AS names_rows
                 FROM pragma_index_list($1) AS list LEFT JOIN sqlite_schema USING (name) WHERE \"unique\"",
            )
            .bind(table)
            .all(|row| Ok((row.get("name")?, row.get("sql")?, row.get("names_rows")?)))
            .await?;
        let new = list(columns, ", ", |column| format!("NEW.{0} AS {0}", identifier(column)));
        let (mut identity, mut conflicts) = (vec![ROW_ID.to_owned()], Vec::new());
        for (name, sql, names_rows) in indexes {
            let query = self.query("SELECT name, coll FROM pragma_index_xinfo($1) WHERE key ORDER BY seqno");
            let keys: Vec<(Option<String>, String)> =
                query.bind(name).all(|row| Ok((row.get("name")?, row.get("coll")?))).await?;
            let (terms, condition) = sql.as_deref().map_or_default(index::parts);
            let equal = keys.iter().enumerate().map(|(at, (column, collation))| {
                let (collation, term) = (identifier(collation), terms.get(at).map_or("NULL", String::as_str));
                match column.as_deref().map(identifier) {
                    Some(column) => format!("{column} = NEW.{column} COLLATE {collation}"),
                    None => format!("({term}) = (SELECT {term} FROM (SELECT {new})) COLLATE {collation}"),
                }
            });
            conflicts.push(Vec::from_iter(equal.chain(condition.map(|it| format!("({it})")))).join(" AND "));
            if names_rows {
                identity = keys.into_iter().filter_map(|(column, _)| column).collect();
            }
        }
        if identity == [ROW_ID] {
            // Before an insert, a row that has yet to get its id has -1.
            conflicts.push(format!("{ROW_ID} IN (NEW.{ROW_ID}, -1)"));
        }
        Ok(Uniqueness { identity, conflict: conflicts.join(" OR ") })
    }
}

impl Triggers<'_> {
    pub(super) fn sqlite_removal(&self) -> String {
        let Self { prefix, name, .. } = self;
        let drop = |word| {
            format!("DROP TRIGGER IF EXISTS {name}_{word};\nDROP TRIGGER IF EXISTS {name}_BEFORE_{word};\n")
        };
        Operation::ALL.map(keyword).map(drop).concat()
            + &format!("DELETE FROM {prefix}replaced WHERE capture = '{name}';\n")
    }

    pub(super) fn sqlite(&self, uniqueness: &Uniqueness) -> String {
        Operation::ALL.into_iter().map(|operation| self.sqlite_triggers(operation, uniqueness)).collect()
    }

    fn sqlite_triggers(
        &self,
        operation: Operation,
        Uniqueness { identity, conflict }: &Uniqueness,
    ) -> String {
        let Self { capture, prefix, name, .. } = self;
        let (table, word) = (identifier(&capture.table), keyword(operation));
        let identity = |row: &str| {
            list(identity, " || ',' || ", |column| format!("quote({row}.{})", identifier(column)))
        };
        let noted = format!("FROM {prefix}replaced WHERE capture = '{name}'");
        let (mut before, mut after) = (String::new(), String::new());
        match operation {
            _ if !capture.operations.contains(&Operation::Delete) => {}
            Operation::Delete => after = format!("    DELETE {noted} AND identity = {};\n", identity("OLD")),
            _ => {
                let others = |than: &str| {
                    format!("FROM {table} WHERE ({conflict}) AND {} IS NOT {than}", identity(&table))
                };
                let itself = if operation == Operation::Update { identity("OLD") } else { "NULL".into() };
                before = format!(
                    "    DELETE {noted};\n    INSERT INTO {prefix}replaced SELECT '{name}', {}, {}\n    {};\n",
                    identity(&table),
                    self.key_and_payload(&table),
                    others(&itself),
                );
                let left = format!("SELECT {} {}", identity(&table), others(&identity("NEW")));
                after = self.publish(Operation::Delete, &format!("{noted} AND identity NOT IN ({left})"))
                    + &format!("    DELETE {noted};\n");
            }
        }
        if capture.operations.contains(&operation) {
            let differs = |column: &str| format!("OLD.{0} IS NOT NEW.{0} COLLATE BINARY", identifier(column));
            let changed = match operation {
                Operation::Update => list(&[&capture.columns[..], &capture.key].concat(), " OR ", differs),
                _ => "1".into(),
            };
            let rows = format!("FROM (SELECT {} WHERE {changed})", self.key_and_payload(row(operation)));
            after += &self.publish(operation, &rows);
        }
        let create = |(trigger, when, body): (String, &str, String)| {
            (!body.is_empty())
                .then(|| format!("CREATE TRIGGER {trigger} {when} {word} ON {table} BEGIN\n{body}END;\n"))
        };
        let both =
            [(format!("{name}_BEFORE_{word}"), "BEFORE", before), (format!("{name}_{word}"), "AFTER", after)];
        both.into_iter().filter_map(create).collect()
    }

    fn key_and_payload(&self, row: &str) -> String {
        // JSON holds neither bytes nor infinity. Text that a JSON function has just made would be embedded.
        let value = |column: &str| {
            let it = format!("{row}.{}", identifier(column));
            format!(
                "CASE typeof({it}) WHEN 'blob' THEN lower(hex({it})) WHEN 'text' THEN {it} || '' \
                 ELSE CASE {it} WHEN 9e999 THEN 'Infinity' WHEN -9e999 THEN '-Infinity' ELSE {it} END END"
            )
        };
        let fields = list(&self.capture.columns, ", ", |column| {
            format!("{}, {}", self.literal(column), value(column))
        });
        let key = match &self.capture.key[..] {
            [column] => format!("CAST({} AS TEXT)", value(column)),
            columns => format!("json_array({})", list(columns, ", ", value)),
        };
        format!("{key} AS key, json_object({fields}) AS payload")
    }

    /// A statement that publishes the `key` and `payload` of these rows.
    fn publish(&self, operation: Operation, from: &str) -> String {
        let limited = |what: &str, limit: usize| {
            format!(
                "CASE WHEN length(CAST({what} AS BLOB)) > {limit} \
                 THEN RAISE(ABORT, 'invalid event: a {what} has at most {limit} bytes') ELSE {what} END"
            )
        };
        format!(
            "    INSERT INTO {}log (topic, event_type, version, key, payload)\n    SELECT {}, {}, {}, {}, {}\n    {from};\n",
            self.prefix,
            self.literal(&self.capture.topic),
            self.literal(&self.capture.event_type(operation)),
            self.capture.version,
            limited("key", MAX_KEY),
            limited("payload", MAX_PAYLOAD),
        )
    }
}
