-- The sequences that would draw numbers that are in use, or out of order, each with the highest in use. A service needs
-- no rights on most of them.
CREATE FUNCTION omnibox.unsound_sequences() RETURNS TABLE (name regclass, highest bigint) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner regclass;
    drawn bigint;
BEGIN
    FOREACH owner IN ARRAY
        ARRAY['omnibox.log', 'omnibox.delayed', 'omnibox.queues', 'omnibox.actions', 'omnibox.streams', 'omnibox.messages']::regclass[]
    LOOP
        IF owner = 'omnibox.log'::regclass THEN
            name := 'omnibox.log_position';
            highest := greatest((SELECT max(position) FROM omnibox.log), (SELECT max(position) FROM omnibox.relays));
        ELSE
            name := pg_get_serial_sequence(owner::text, 'id');
            EXECUTE format('SELECT max(id) FROM %s', owner) INTO highest;
        END IF;
        EXECUTE format('SELECT last_value - (NOT is_called)::int FROM %s', name) INTO drawn;
        IF drawn < highest OR (SELECT seqcache <> 1 OR seqincrement < 1 FROM pg_sequence WHERE seqrelid = name) THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END
$$;

-- For sequences that stand below numbers in use, as after a logical upgrade, or that cache numbers. It mends each, and
-- moves the events that were published meanwhile to the end of the log.
CREATE OR REPLACE FUNCTION omnibox.repair_sequence() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    top bigint;
    last_old bigint;
    unsound record;
BEGIN
    LOCK TABLE omnibox.log IN EXCLUSIVE MODE;
    top := greatest((SELECT max(position) FROM omnibox.log), (SELECT max(position) FROM omnibox.relays));
    last_old := coalesce(
        (SELECT min(stopped_at) FROM omnibox.relays),
        (SELECT top FROM omnibox.log_position WHERE last_value - (NOT is_called)::int < top)
    );
    IF last_old IS NOT NULL THEN
        UPDATE omnibox.log SET position = position + top
        WHERE position > last_old OR created_at > ALL (SELECT created_at FROM omnibox.log WHERE position = last_old);
        PERFORM setval('omnibox.log_position', greatest(2 * top, last_value)) FROM omnibox.log_position;
        UPDATE omnibox.relays SET stopped_at = NULL;
    END IF;
    FOR unsound IN SELECT * FROM omnibox.unsound_sequences() LOOP
        IF (SELECT seqcache <> 1 OR seqincrement < 1 FROM pg_sequence WHERE seqrelid = unsound.name) THEN
            EXECUTE format('ALTER SEQUENCE %s CACHE 1 INCREMENT 1', unsound.name);
        END IF;
        EXECUTE format('SELECT setval($1, greatest($2, last_value)) FROM %s', unsound.name) USING unsound.name, unsound.highest;
    END LOOP;
END
$$;

-- A grant on all tables or functions covered only those that there were, so each new one gets the rights of an old one.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        WITH functions AS (
            SELECT name, proacl FROM pg_proc JOIN (VALUES
                ('omnibox.publish_1', 'omnibox.publish, omnibox.take_key, omnibox.follow_up_id'),
                ('omnibox.mark_ahead', 'omnibox.mark_next, omnibox.mark_all_new, omnibox.unmark, omnibox.has_witness, omnibox.unsound_sequences')
            ) AS pairs (model, name) ON oid = model::regproc
            WHERE proacl IS NOT NULL
        ), grants AS (
            SELECT 'FUNCTION ' || name AS objects, granted.* FROM functions, aclexplode(proacl) AS granted
            UNION ALL
            SELECT 'omnibox.topics, omnibox.checkpoints, omnibox.erasures, omnibox.layouts, omnibox.deferred, '
                'omnibox.replays, omnibox.replay_keys, omnibox.passed_over', granted.*
            FROM pg_class, aclexplode(relacl) AS granted WHERE oid = 'omnibox.streams'::regclass
        )
        SELECT format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', name), 1 FROM functions
        UNION ALL
        SELECT format('GRANT %s ON %s TO %s', privilege_type, objects, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')), 2
        FROM grants ORDER BY 2
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
DROP FUNCTION omnibox.publish_1;
