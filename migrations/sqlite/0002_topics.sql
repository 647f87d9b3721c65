-- The PostgreSQL migration of this name says what the columns mean.
ALTER TABLE omnibox_streams ADD cluster_id TEXT;
ALTER TABLE omnibox_streams ADD topic_name TEXT;
ALTER TABLE omnibox_streams ADD topic_id BLOB;
ALTER TABLE omnibox_partitions ADD leader_epoch INTEGER;
ALTER TABLE omnibox_partitions ADD epoch_offset INTEGER;

CREATE TABLE omnibox_topics (
    name TEXT PRIMARY KEY,
    partitions INTEGER,
    replication INTEGER,
    retention_ms INTEGER,
    compacted INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
