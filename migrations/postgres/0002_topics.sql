-- The topic that a group's offsets belong to. NULL until a broker has told.
ALTER TABLE omnibox.streams ADD cluster_id text, ADD topic_id uuid;

-- Of the record before `next_offset`. By it the broker tells whether the partition has been truncated below there.
ALTER TABLE omnibox.partitions ADD leader_epoch integer;

-- The topics that services have declared. NULL leaves a setting to the broker.
CREATE TABLE omnibox.topics (
    name text PRIMARY KEY,
    partitions integer,
    replication integer,
    -- -1 is for ever.
    retention_ms bigint,
    compacted boolean NOT NULL
);

-- A grant on all tables covered only those that there were.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class, aclexplode(relacl) WHERE pg_class.oid = 'omnibox.streams'::regclass
    LOOP
        EXECUTE format('GRANT %s ON omnibox.topics TO %s', granted.privilege_type, granted.role);
    END LOOP;
END
$$;
