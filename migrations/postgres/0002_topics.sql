-- The topic that a group's offsets belong to. NULL until a broker has told.
ALTER TABLE omnibox.streams ADD cluster_id text, ADD topic_name text, ADD topic_id uuid;

-- The epoch of the record before `epoch_offset`, by which the broker tells whether the partition has been truncated below
-- there. It counts only while that is `next_offset`, which a rewind or a binary of format 1 moves alone.
ALTER TABLE omnibox.partitions ADD leader_epoch integer, ADD epoch_offset bigint;

-- The topics that services have declared. NULL leaves a setting to the broker.
CREATE TABLE omnibox.topics (
    name text PRIMARY KEY,
    partitions integer,
    replication integer,
    -- -1 is for ever.
    retention_ms bigint,
    compacted boolean NOT NULL
);
