
-- The partitions of the log, if it has any: `log_<low>` holds the positions from `low` to below `high`.
CREATE TABLE omnibox.log_partitions (
    low bigint PRIMARY KEY,
    high bigint NOT NULL
);

-- Makes a partition of whatever the default partition has taken, which is read once, and adds an empty one.
CREATE FUNCTION omnibox.add_partition(size bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    first bigint;
    top bigint;
BEGIN
    -- With no writer inside the log, no position beyond the sequence can be on its way to the default partition.
    LOCK TABLE ONLY omnibox.log IN ACCESS EXCLUSIVE MODE;
    first := (SELECT max(high) FROM omnibox.log_partitions);
    top := 1 + greatest((SELECT last_value FROM omnibox.log_position), (SELECT max(position) FROM omnibox.log_default));
    IF top > first THEN
        ALTER TABLE omnibox.log DETACH PARTITION omnibox.log_default;
        EXECUTE format('ALTER TABLE omnibox.log_default RENAME TO log_%s', first);
        EXECUTE format('ALTER TABLE omnibox.log ATTACH PARTITION omnibox.log_%s FOR VALUES FROM (%1$s) TO (%s)', first, top);
        INSERT INTO omnibox.log_partitions VALUES (first, top);
        CREATE TABLE omnibox.log_default PARTITION OF omnibox.log DEFAULT;
        first := top;
    END IF;
    EXECUTE format(
        'CREATE TABLE omnibox.log_%s PARTITION OF omnibox.log FOR VALUES FROM (%1$s) TO (%s)', first, first + size
    );
    INSERT INTO omnibox.log_partitions VALUES (first, first + size);
END
$$;

-- Turns the log into a partitioned table, unless it is one, and adds two partitions of this size. The events that had
-- none become a partition, and publishers wait while that is read once.
CREATE FUNCTION omnibox.partition_log(size bigint) RETURNS boolean LANGUAGE plpgsql
-- Publishers queue behind this while it waits.
SET lock_timeout = '2s' AS $$
DECLARE
    top bigint;
    owner regrole;
    statement text;
    plain boolean;
BEGIN
    IF size NOT BETWEEN 1000 AND 1000000000000 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a partition holds from a thousand to a trillion events';
    END IF;
    LOCK TABLE omnibox.log IN ACCESS EXCLUSIVE MODE;
    plain := NOT EXISTS (SELECT FROM omnibox.log_partitions);
    owner := (SELECT relowner FROM pg_class WHERE oid = 'omnibox.log'::regclass);
    IF plain THEN
        top := 1 + greatest((SELECT last_value FROM omnibox.log_position), (SELECT max(position) FROM omnibox.log));
        ALTER TABLE omnibox.log RENAME TO log_0;
        CREATE TABLE omnibox.log (LIKE omnibox.log_0 INCLUDING ALL) PARTITION BY RANGE (position);
        EXECUTE format('ALTER TABLE omnibox.log ATTACH PARTITION omnibox.log_0 FOR VALUES FROM (MINVALUE) TO (%s)', top);
        INSERT INTO omnibox.log_partitions VALUES (0, top);
        -- Takes whatever has no partition, so that a publish never fails for want of one.
        CREATE TABLE omnibox.log_default PARTITION OF omnibox.log DEFAULT;
    ELSIF (SELECT high - low = size AND low > (SELECT last_value FROM omnibox.log_position)
           FROM omnibox.log_partitions ORDER BY low DESC LIMIT 1) THEN
        RETURN false;
    END IF;
    PERFORM omnibox.add_partition(size) FROM generate_series(1, 2);

    -- A superuser may be doing this for the tables' owner.
    FOR statement IN
        SELECT format('ALTER TABLE %s OWNER TO %s', relid, owner) FROM pg_partition_tree('omnibox.log')
        UNION ALL
        SELECT format('GRANT %s ON omnibox.log TO %s', privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass('omnibox.log_0') AND plain
    LOOP
        EXECUTE statement;
    END LOOP;
    ALTER SEQUENCE omnibox.log_position OWNED BY omnibox.log.position;
    RETURN true;
END
$$;

-- Adds a partition if fewer than two lie ahead, or else drops the oldest if every relay has passed it and its last
-- event is past its age. Says whether it did either. It runs as the tables' owner, so a service needs no right to create.
CREATE FUNCTION omnibox.tend_partitions() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
-- Publishers queue behind this while it waits, so it gives way at once. The default partition covers for it.
SET lock_timeout = '100ms' AS $$
DECLARE
    drawn bigint := (SELECT last_value FROM omnibox.log_position);
    oldest omnibox.log_partitions := (SELECT each FROM omnibox.log_partitions AS each ORDER BY low LIMIT 1);
    age interval := coalesce((SELECT seconds * interval '1 second' FROM omnibox.retention WHERE name = 'events'), '7 days');
BEGIN
    IF oldest IS NULL THEN
        RETURN false;
    END IF;
    IF (SELECT count(*) FROM omnibox.log_partitions WHERE low > drawn) < 2
        -- To read more than this would keep publishers waiting, which is for an operator to choose.
        AND pg_relation_size('omnibox.log_default') < 64 * 1024 * 1024
    THEN
        PERFORM omnibox.add_partition((SELECT high - low FROM omnibox.log_partitions ORDER BY low DESC LIMIT 1));
        RETURN true;
    END IF;
    -- Judged once more under the lock, since a relay may have registered meanwhile.
    FOR locked IN 0..1 LOOP
        IF (oldest.high <= (SELECT position FROM omnibox.passed)) IS NOT TRUE
            OR EXISTS (SELECT FROM omnibox.relays WHERE stopped_at IS NOT NULL OR position > drawn)
            OR (SELECT created_at FROM omnibox.log WHERE position < oldest.high ORDER BY position DESC LIMIT 1)
                >= statement_timestamp() - age
        THEN
            RETURN false;
        END IF;
        LOCK TABLE ONLY omnibox.log IN ACCESS EXCLUSIVE MODE;
    END LOOP;
    EXECUTE format('DROP TABLE omnibox.log_%s', oldest.low);
    DELETE FROM omnibox.log_partitions WHERE low = oldest.low;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;
