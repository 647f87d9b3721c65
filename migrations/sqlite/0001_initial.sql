-- The tables of migrations/postgres, which explains them. Times are RFC 3339 text in UTC.
CREATE TABLE omnibox_log (
    -- Without AUTOINCREMENT, SQLite would draw a deleted position again.
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    event_id BLOB NOT NULL DEFAULT (randomblob(16)) CHECK (length(event_id) = 16),
    created_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%f+00:00')),
    occurred_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%f+00:00')),
    version INTEGER NOT NULL DEFAULT 1,
    topic TEXT NOT NULL,
    event_type TEXT NOT NULL,
    key TEXT,
    headers TEXT,
    payload TEXT
) STRICT;

CREATE TABLE omnibox_delayed (
    id INTEGER PRIMARY KEY,
    due_at TEXT NOT NULL,
    event_id BLOB NOT NULL,
    occurred_at TEXT NOT NULL,
    version INTEGER NOT NULL,
    topic TEXT NOT NULL,
    event_type TEXT NOT NULL,
    key TEXT,
    headers TEXT,
    payload TEXT
) STRICT;
CREATE INDEX omnibox_delayed_by_due ON omnibox_delayed (due_at, id);
CREATE INDEX omnibox_delayed_by_event ON omnibox_delayed (event_id);

CREATE TABLE omnibox_idempotency_keys (
    topic TEXT NOT NULL,
    key TEXT NOT NULL,
    kept_from TEXT NOT NULL,
    event_id BLOB NOT NULL,
    taken_by BLOB,
    PRIMARY KEY (topic, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX omnibox_idempotency_keys_by_age ON omnibox_idempotency_keys (kept_from);

-- Lets one statement write an event and its idempotency key, so that neither can be left without the other.
CREATE VIEW omnibox_intake (
    event_id, occurred_at, topic, event_type, version, key, headers, payload, due_at, idempotency_key, taken_by
) AS SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE false;

CREATE TRIGGER omnibox_take_in INSTEAD OF INSERT ON omnibox_intake
WHEN NOT EXISTS (SELECT 1 FROM omnibox_idempotency_keys WHERE topic = NEW.topic AND key = NEW.idempotency_key)
BEGIN
    INSERT INTO omnibox_idempotency_keys (topic, key, kept_from, event_id, taken_by)
    SELECT NEW.topic, NEW.idempotency_key, max(strftime('%Y-%m-%dT%H:%M:%f+00:00'), coalesce(NEW.due_at, '')),
        NEW.event_id, NEW.taken_by
    WHERE NEW.idempotency_key IS NOT NULL;

    INSERT INTO omnibox_log (event_id, occurred_at, topic, event_type, version, key, headers, payload)
    SELECT NEW.event_id, NEW.occurred_at, NEW.topic, NEW.event_type, NEW.version, NEW.key, NEW.headers, NEW.payload
    WHERE NEW.due_at IS NULL;

    INSERT INTO omnibox_delayed (due_at, event_id, occurred_at, topic, event_type, version, key, headers, payload)
    SELECT NEW.due_at, NEW.event_id, NEW.occurred_at, NEW.topic, NEW.event_type, NEW.version, NEW.key, NEW.headers,
        NEW.payload
    WHERE NEW.due_at IS NOT NULL;
END;

CREATE TABLE omnibox_queues (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    role TEXT NOT NULL CHECK (role IN ('relay', 'group')),
    name TEXT NOT NULL,
    paused_at TEXT,
    rewinds INTEGER NOT NULL DEFAULT 0,
    rewinding_to INTEGER,
    quiet_before INTEGER,
    reads_log INTEGER NOT NULL DEFAULT false,
    UNIQUE (role, name)
) STRICT;

CREATE TABLE omnibox_replicas (
    id BLOB NOT NULL,
    queue INTEGER NOT NULL,
    name TEXT NOT NULL,
    alive_until TEXT NOT NULL,
    working INTEGER NOT NULL,
    PRIMARY KEY (id, queue)
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_actions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    affected INTEGER NOT NULL
) STRICT;

CREATE TABLE omnibox_retention (
    name TEXT PRIMARY KEY,
    seconds REAL NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_chores (
    name TEXT PRIMARY KEY,
    due_at TEXT NOT NULL,
    wanted_at TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_relays (
    queue INTEGER PRIMARY KEY,
    position INTEGER NOT NULL DEFAULT 0,
    event_id BLOB,
    holder BLOB,
    lease_until TEXT,
    epoch BLOB
) STRICT;

CREATE TABLE omnibox_gaps (
    queue INTEGER NOT NULL,
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    PRIMARY KEY (queue, low)
) STRICT, WITHOUT ROWID;

CREATE VIEW omnibox_passed AS
SELECT min(coalesce((SELECT min(low) FROM omnibox_gaps WHERE queue = relay.queue), relay.position)) AS position
FROM omnibox_relays AS relay;

CREATE TABLE omnibox_streams (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    queue INTEGER NOT NULL,
    topic TEXT NOT NULL,
    UNIQUE (queue, topic)
) STRICT;

CREATE TABLE omnibox_routes (
    stream INTEGER NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('type', 'any type', 'tombstones')),
    event_type TEXT NOT NULL,
    PRIMARY KEY (stream, kind, event_type)
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_partitions (
    stream INTEGER NOT NULL,
    number INTEGER NOT NULL,
    reader BLOB,
    next_offset INTEGER,
    PRIMARY KEY (stream, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_losses (
    stream INTEGER NOT NULL,
    number INTEGER NOT NULL,
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    found_at TEXT NOT NULL,
    PRIMARY KEY (stream, number, low, high)
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_marks (
    stream INTEGER NOT NULL,
    id BLOB NOT NULL,
    sent_at INTEGER NOT NULL,
    PRIMARY KEY (stream, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    queue INTEGER NOT NULL,
    lane BLOB NOT NULL,
    mark BLOB NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('waiting', 'dying', 'dead', 'released', 'unhandled')),
    attempts INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    solo_runs INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    history TEXT,
    quiet INTEGER NOT NULL,
    stored_at TEXT NOT NULL,
    topic TEXT NOT NULL,
    event_type TEXT NOT NULL,
    key BLOB,
    value BLOB,
    headers BLOB NOT NULL,
    source_partition INTEGER NOT NULL,
    source_offset INTEGER NOT NULL,
    sent_at INTEGER
) STRICT;
CREATE INDEX omnibox_messages_by_lane ON omnibox_messages (queue, lane, id);
CREATE INDEX omnibox_messages_by_state ON omnibox_messages (queue, state, id);

CREATE TABLE omnibox_holds (
    queue INTEGER NOT NULL,
    lane BLOB NOT NULL,
    needs TEXT NOT NULL,
    due_at TEXT,
    claim BLOB,
    PRIMARY KEY (queue, lane)
) STRICT, WITHOUT ROWID;
CREATE INDEX omnibox_holds_by_due ON omnibox_holds (queue, needs, due_at) WHERE due_at IS NOT NULL;
