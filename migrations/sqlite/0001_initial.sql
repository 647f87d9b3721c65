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

CREATE TABLE omnibox_queues (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    role TEXT NOT NULL CHECK (role IN ('relay', 'group')),
    name TEXT NOT NULL,
    UNIQUE (role, name)
) STRICT;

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
    lane BLOB,
    state TEXT NOT NULL CHECK (state IN ('waiting', 'dead', 'unhandled')),
    attempts INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    solo_runs INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    stored_at TEXT NOT NULL,
    topic TEXT NOT NULL,
    key BLOB,
    value BLOB,
    headers BLOB NOT NULL,
    source_partition INTEGER NOT NULL,
    source_offset INTEGER NOT NULL,
    sent_at INTEGER
) STRICT;
CREATE INDEX omnibox_messages_by_lane ON omnibox_messages (queue, lane, id);

CREATE TABLE omnibox_holds (
    queue INTEGER NOT NULL,
    lane BLOB NOT NULL,
    needs TEXT NOT NULL,
    due_at TEXT,
    claim BLOB,
    PRIMARY KEY (queue, lane)
) STRICT, WITHOUT ROWID;
CREATE INDEX omnibox_holds_by_due ON omnibox_holds (queue, needs, due_at) WHERE due_at IS NOT NULL;
