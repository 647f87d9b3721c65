//! What the database says of its own fitness.

use crate::store::Tx;

/// A setting or a right that is not as it should be.
pub(crate) struct Flaw {
    /// Whether it breaks a guarantee, or stops work.
    pub grave: bool,
    pub problem: String,
    pub cure: String,
}

/// For each: a condition, whether it is grave, what it means, and its cure.
type Checks = [(&'static str, bool, &'static str, &'static str)];

const POSTGRES: &Checks = &[
    ("pg_is_in_recovery()", true, "this server is a standby, and takes no writes", "connect to the primary"),
    (
        "current_setting('fsync') = 'off'",
        true,
        "fsync is off: a crash of the machine can corrupt the tables",
        "set fsync = on",
    ),
    (
        "current_setting('synchronous_commit') = 'off'",
        true,
        "synchronous_commit is off: a crash can undo a transaction whose event has already left",
        "set synchronous_commit = on, for the server, this database and this role",
    ),
    (
        "current_setting('full_page_writes') = 'off'",
        false,
        "full_page_writes is off: a crash can corrupt the tables, unless the storage writes pages whole",
        "set full_page_writes = on",
    ),
    (
        "current_setting('synchronous_standby_names') = '' AND EXISTS (SELECT FROM pg_stat_replication)",
        false,
        "replication is asynchronous: a failover can undo a transaction whose event has already left",
        "set synchronous_standby_names",
    ),
    (
        "current_setting('autovacuum') = 'off'",
        false,
        "autovacuum is off: pruning frees no space",
        "set autovacuum = on",
    ),
    (
        "EXISTS (SELECT FROM pg_class JOIN pg_namespace AS schema ON schema.oid = relnamespace
                 WHERE nspname = $1 AND relpersistence = 'u')",
        true,
        "a table is unlogged: a crash empties it",
        "run ALTER TABLE … SET LOGGED on each",
    ),
    (
        "EXISTS (SELECT FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '1 hour')",
        false,
        "a transaction has been writing for over an hour, which can keep the log from being pruned",
        "find it in pg_stat_activity, and end it",
    ),
];

const SQLITE: &Checks = &[
    (
        "(SELECT journal_mode IN ('off', 'memory') FROM pragma_journal_mode)",
        true,
        "the database has no journal on disk: a crash can corrupt it",
        "set journal_mode = WAL",
    ),
    (
        "(SELECT journal_mode IN ('delete', 'truncate', 'persist') FROM pragma_journal_mode)",
        false,
        "the database is not in WAL mode, so readers and writers wait for each other",
        "set journal_mode = WAL",
    ),
    (
        "(SELECT synchronous < 2 FROM pragma_synchronous)",
        true,
        "synchronous is below FULL on this connection: a power cut can undo a transaction whose event has already left",
        "set synchronous = FULL",
    ),
];

impl Tx<'_> {
    pub(crate) async fn flawed_settings(&mut self) -> sqlx::Result<Vec<Flaw>> {
        let (checks, schema) =
            (if self.store.is_postgres() { POSTGRES } else { SQLITE }, self.store.schema().name());
        let mut flaws = Vec::new();
        for &(condition, grave, problem, cure) in checks {
            if self.query(&format!("SELECT 1 WHERE $1 <> '' AND {condition}")).bind(schema).count().await? > 0
            {
                flaws.push(Flaw { grave, problem: problem.into(), cure: cure.into() });
            }
        }
        flaws.extend(self.prepared_transactions().await?);
        Ok(flaws)
    }

    /// One of any database keeps every later gap open. Those of a working coordinator last for milliseconds.
    async fn prepared_transactions(&mut self) -> sqlx::Result<Vec<Flaw>> {
        if !self.store.is_postgres() {
            return Ok(Vec::new());
        }
        self.query(
            "SELECT quote_literal(gid) AS name, database::text AS database FROM pg_prepared_xacts
             WHERE prepared < {now} - interval '1 second' ORDER BY prepared LIMIT 10",
        )
        .all(|row| {
            let (name, database): (&str, &str) = (row.get("name")?, row.get("database")?);
            Ok(Flaw {
                grave: false,
                problem: format!("the prepared transaction {name} is open, which can keep the log from being pruned"),
                cure: format!("unless its coordinator will end it, run COMMIT PREPARED {name} or ROLLBACK PREPARED {name} in database {database:?}"),
            })
        })
        .await
    }

    /// The rights that a service needs, and that this role, or else the present one, lacks.
    pub(crate) async fn missing_grants(&mut self, role: Option<&str>) -> sqlx::Result<Vec<Flaw>> {
        if !self.store.is_postgres() {
            return Ok(Vec::new());
        }
        let schema = self.store.schema().name();
        self.query(
            "WITH given AS (SELECT oid, coalesce($2, current_user) AS role FROM pg_namespace WHERE nspname = $1),
             lacking (rank, rights, name) AS (
                SELECT 0, 'USAGE ON SCHEMA', $1 FROM given WHERE NOT has_schema_privilege(role, oid, 'USAGE')
                UNION
                SELECT 1, 'SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA', relname
                FROM given JOIN pg_class ON relnamespace = given.oid, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS needed
                WHERE CASE WHEN relkind IN ('r', 'p', 'v') AND NOT relispartition
                      THEN NOT has_table_privilege(role, pg_class.oid, needed) END
                UNION
                SELECT 2, 'USAGE, SELECT ON ALL SEQUENCES IN SCHEMA', relname
                FROM given JOIN pg_class ON relnamespace = given.oid, unnest(ARRAY['USAGE', 'SELECT']) AS needed
                WHERE CASE WHEN relname = 'log_position' THEN NOT has_sequence_privilege(role, pg_class.oid, needed) END
             )
             SELECT quote_ident(role) AS role, rights, string_agg(name, ', ' ORDER BY name) AS names FROM lacking, given
             GROUP BY given.role, rank, rights ORDER BY rank",
        )
        .bind(schema)
        .bind(role)
        .all(|row| {
            let (role, rights, names): (&str, &str, &str) = (row.get("role")?, row.get("rights")?, row.get("names")?);
            let problem = format!("role {role} lacks rights on {names}");
            Ok(Flaw { grave: true, problem, cure: format!("GRANT {rights} \"{schema}\" TO {role}") })
        })
        .await
    }

    /// Whether the log is partitioned, and new events find no partition.
    pub(crate) async fn lacks_partition(&mut self) -> sqlx::Result<bool> {
        let Some(top) = self.partitioned_up_to().await? else { return Ok(false) };
        Ok(self.log_extent(&(top..=i64::MAX)).await?.is_some())
    }

    /// The topics of the log's latest events, and of the events that relays could not send.
    pub(crate) async fn recent_topics(&mut self) -> sqlx::Result<Vec<String>> {
        self.query(
            "SELECT topic FROM (SELECT topic FROM omnibox.log ORDER BY position DESC LIMIT 10000) AS latest
             UNION
             SELECT needs FROM omnibox.holds WHERE queue IN (SELECT queue FROM omnibox.relays) AND needs <> ''
                AND due_at IS NOT NULL",
        )
        .values()
        .await
    }
}
