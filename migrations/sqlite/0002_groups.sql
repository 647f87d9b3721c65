-- The PostgreSQL migration of this name says what the columns mean.
ALTER TABLE omnibox_marks ADD marked_at INTEGER;
ALTER TABLE omnibox_streams ADD upgraded_at INTEGER DEFAULT 0;
UPDATE omnibox_streams SET upgraded_at = unixepoch() * 1000;
ALTER TABLE omnibox_partitions ADD upgraded_offset INTEGER;
ALTER TABLE omnibox_partitions ADD began_at INTEGER;
ALTER TABLE omnibox_partitions ADD unnamed_until INTEGER;
ALTER TABLE omnibox_partitions ADD replaced_until INTEGER;
ALTER TABLE omnibox_partitions ADD mirrored INTEGER;
UPDATE omnibox_partitions SET upgraded_offset = next_offset;
ALTER TABLE omnibox_replicas ADD stamp INTEGER;
ALTER TABLE omnibox_queues ADD salt BLOB;
ALTER TABLE omnibox_queues ADD salted_at INTEGER;
ALTER TABLE omnibox_queues ADD own_rewinds INTEGER NOT NULL DEFAULT 0;
ALTER TABLE omnibox_queues ADD retirement INTEGER NOT NULL DEFAULT 0;
ALTER TABLE omnibox_relays ADD splits_keys INTEGER;
ALTER TABLE omnibox_messages ADD retries INTEGER NOT NULL DEFAULT 0;
ALTER TABLE omnibox_messages ADD salted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE omnibox_messages ADD event_id TEXT;

CREATE TABLE omnibox_checkpoints (
    stream INTEGER NOT NULL,
    at INTEGER NOT NULL,
    extent TEXT NOT NULL,
    PRIMARY KEY (stream, at)
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_erasures (
    stream INTEGER NOT NULL,
    number INTEGER NOT NULL,
    below INTEGER NOT NULL,
    lane BLOB NOT NULL,
    whose TEXT NOT NULL,
    PRIMARY KEY (stream, number, below, lane, whose)
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_layouts (
    queue INTEGER NOT NULL,
    topic TEXT NOT NULL,
    layout TEXT NOT NULL,
    PRIMARY KEY (queue, topic)
) STRICT, WITHOUT ROWID;

ALTER TABLE omnibox_replicas ADD slowdowns BLOB;
