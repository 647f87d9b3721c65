//! A capture on PostgreSQL: one function, which its triggers share.

use super::{Triggers, keyword, list, row};
use crate::{
    Result,
    draft::sql::identifier,
    store::{Operation, Tx},
};

/// All that decides how a value is written, so that no event depends on its writer's session.
const SETTINGS: &str = "SET timezone = 'UTC' SET bytea_output = hex SET extra_float_digits = 1 \
    SET IntervalStyle = postgres SET DateStyle = ISO SET lc_monetary FROM CURRENT \
    SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off";

impl Tx<'_> {
    /// The table's schema and columns. One that is gone or renamed is taken to have been in the current schema.
    pub(super) async fn postgres_table(
        &mut self,
        schema: Option<&str>,
        table: &str,
    ) -> Result<(String, Vec<String>)> {
        let schema: String = self
            .query(
                "SELECT coalesce($1, (
                    SELECT nspname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                    WHERE relname = $2 AND pg_table_is_visible(pg_class.oid)
                 ), current_schema()::text, '')",
            )
            .bind(schema)
            .bind(table)
            .value()
            .await?;
        let columns = self
            .query(
                "SELECT attname::text FROM pg_attribute
                 JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
                 WHERE nspname = $1 AND relname = $2 AND relkind IN ('r', 'p') AND attnum > 0 AND NOT attisdropped",
            )
            .bind(&*schema)
            .bind(table)
            .values()
            .await?;
        Ok((schema, columns))
    }
}

impl Triggers<'_> {
    pub(super) fn postgres(&self) -> String {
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
        let publish = |operation, row: &str| {
            let [topic, event_type] =
                [&capture.topic, &capture.event_type(operation)].map(|text| self.literal(text));
            format!(
                "PERFORM {prefix}publish({topic}, {event_type}, {}, {}, {})",
                payload(row),
                key(row),
                capture.version
            )
        };
        // Compared as text, because not every type has equality.
        let both = |row: &str| format!("({}::text, {})", payload(row), key(row));
        let mut body = String::from("\nDECLARE\n    gone record;\nBEGIN\n");
        for operation in self.operations() {
            let changed = match operation {
                Operation::Update => format!("{} IS DISTINCT FROM {}", both("OLD"), both("NEW")),
                _ => "true".into(),
            };
            body += &format!(
                "    IF TG_OP = '{}' THEN\n        {}\n        WHERE {changed};\n    END IF;\n",
                keyword(operation),
                publish(operation, row(operation)),
            );
        }
        let table = format!("{}.{}", identifier(&self.table_schema), identifier(&capture.table));
        // Triggers fire by name, and ours must come before any that changes the row again.
        let mut triggers = format!(
            "CREATE TRIGGER \"!{name}\" AFTER {} ON {table} FOR EACH ROW EXECUTE FUNCTION {prefix}{name}();\n",
            Vec::from_iter(self.operations().map(keyword)).join(" OR "),
        );
        if capture.operations.contains(&Operation::Delete) {
            // The rows of a table that inherits from it are not its own. Those of its partitions are.
            body += &format!(
                "    IF TG_OP = 'TRUNCATE' THEN\n        FOR gone IN SELECT * FROM {table} AS each\n            \
                 WHERE each.tableoid IN (SELECT relid FROM pg_partition_tree(TG_RELID) UNION SELECT TG_RELID)\n        \
                 LOOP\n            {};\n        END LOOP;\n    END IF;\n",
                publish(Operation::Delete, "gone"),
            );
            triggers += &format!(
                "CREATE TRIGGER \"!{name}_all\" BEFORE TRUNCATE ON {table} EXECUTE FUNCTION {prefix}{name}();\n"
            );
        }
        body += "    RETURN NULL;\nEND\n";
        // A column's name may hold any one tag.
        let mut tag = String::from("$body$");
        while body.contains(&tag) {
            tag.insert(1, '_');
        }
        format!(
            "CREATE FUNCTION {prefix}{name}() RETURNS trigger LANGUAGE plpgsql {SETTINGS} AS {tag}{body}{tag};\n{triggers}"
        )
    }
}
