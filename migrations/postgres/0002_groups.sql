-- Times that are numbers are in milliseconds since 1970.

-- When it was made, by the database's clock. NULL is a mark of format 1, or an imported one.
ALTER TABLE omnibox.marks ADD marked_at bigint;

-- NULL for a stream that has no marks of format 1, and 0 for one that a binary of that format adds later.
ALTER TABLE omnibox.streams ADD upgraded_at bigint DEFAULT 0;
UPDATE omnibox.streams SET upgraded_at = date_part('epoch', now()) * 1000;

ALTER TABLE omnibox.partitions
    -- The records below this were read in format 1.
    ADD upgraded_offset bigint,
    -- Where the group first read. Its commits on the broker repeat this.
    ADD began_at bigint,
    -- The latest timestamp among the records with no id that the group has finished.
    ADD unnamed_until bigint,
    -- The same for a topic that this one has replaced, and whether this may be a mirror of that.
    ADD replaced_until bigint,
    ADD mirrored boolean;
UPDATE omnibox.partitions SET upgraded_offset = next_offset;

-- Goes up with what the process writes, which tells it of a database that has gone back. NULL for a binary of format 1.
ALTER TABLE omnibox.replicas ADD stamp bigint;
-- JSON: the downstreams that the process only probes.
ALTER TABLE omnibox.replicas ADD slowdowns bytea;

ALTER TABLE omnibox.queues
    -- Drawn at each rewind that publishes again. It goes into the ids of what is published for a message that the rewind
    -- brought back: one whose earlier mark is no newer than `salted_at`.
    ADD salt uuid,
    ADD salted_at bigint,
    -- Those of its `rewinds` that were not made by a binary of format 1, which draws no salt.
    ADD own_rewinds integer NOT NULL DEFAULT 0,
    -- The action that retired the last queue of its name, if there was one.
    ADD retirement bigint NOT NULL DEFAULT 0;

-- Whether its leader's filter may take some events of a key and not others.
ALTER TABLE omnibox.relays ADD splits_keys boolean;

ALTER TABLE omnibox.messages
    -- How often an operator has retried it.
    ADD retries integer NOT NULL DEFAULT 0,
    -- A rewind that publishes again has brought it back.
    ADD salted boolean NOT NULL DEFAULT false,
    -- Only where the mark is not made from the id alone.
    ADD event_id text;

-- Where a topic's partitions ended at a time. Once the broker has dropped all before that, older marks are not needed.
CREATE TABLE omnibox.checkpoints (
    stream integer NOT NULL,
    at bigint NOT NULL,
    -- JSON: the topic's ids, and each partition's end.
    extent text NOT NULL,
    PRIMARY KEY (stream, at)
);

-- An erased key, whose records below this offset are skipped if the group reads them again.
CREATE TABLE omnibox.erasures (
    stream integer NOT NULL,
    number integer NOT NULL,
    below bigint NOT NULL,
    lane uuid NOT NULL,
    -- 'all', 'no tenant', or 'tenant ' and its id.
    whose text NOT NULL,
    PRIMARY KEY (stream, number, below, lane, whose)
);

-- How a relay spreads a topic's keys over its partitions, and has done before, as JSON.
CREATE TABLE omnibox.layouts (
    queue integer NOT NULL,
    topic text NOT NULL,
    layout text NOT NULL,
    PRIMARY KEY (queue, topic)
);

-- Whether the tables still have a write of a process: this mark, or else its stamp. NULL asks for none.
CREATE FUNCTION omnibox.has_witness(queue integer, stream integer, id uuid, stamp bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN $3 IS NULL
        OR EXISTS (SELECT FROM omnibox.marks AS mark WHERE mark.stream = $2 AND mark.id = $3)
        OR EXISTS (SELECT FROM omnibox.replicas AS own WHERE own.id = $3 AND own.queue = $1 AND own.stamp >= $4);
END
$$;

-- Marks a message in the round trip that commits the one before it, which must not wait long for another replica.
-- Returns whether its lane is held, or NULL if it has been marked before. It fails in an era that has ended, and without
-- the witness, which is an earlier mark.
CREATE FUNCTION omnibox.mark_next(
    in_stream integer, mark uuid, sent bigint, in_queue integer, in_lane uuid, era bigint,
    witness_stream integer, witness uuid, cause text, statement_ms text, idle_ms text
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '100ms' AS $$
DECLARE
    held boolean;
BEGIN
    -- Setting the transaction's timeouts here saves two statements.
    cause := set_config('omnibox_publish.cause', cause, true) || set_config('statement_timeout', statement_ms, true)
        || set_config('idle_in_transaction_session_timeout', idle_ms, true);
    INSERT INTO omnibox.marks (stream, id, marked_at, sent_at)
    VALUES (in_stream, mark, (date_part('epoch', statement_timestamp()) * 1000)::bigint, (
        SELECT sent FROM omnibox.queues
        WHERE id = in_queue AND rewinds + (date_part('epoch', pg_postmaster_start_time()) * 1e6::float8)::bigint = era
            AND EXISTS (SELECT FROM omnibox.marks AS old WHERE old.stream = witness_stream AND old.id = witness)
    ))
    ON CONFLICT (stream, id) DO NOTHING
    RETURNING EXISTS (SELECT FROM omnibox.holds WHERE queue = in_queue AND lane = in_lane) INTO held;
    RETURN held;
END
$$;

-- Marks all of these messages, or none if one has been marked before. That takes half the time of ON CONFLICT.
CREATE FUNCTION omnibox.mark_all_new(integer[], uuid[], bigint[], marked bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO omnibox.marks (stream, id, sent_at, marked_at) SELECT unnest($1), unnest($2), unnest($3), marked ORDER BY 2;
    RETURN true;
EXCEPTION WHEN unique_violation THEN
    RETURN false;
END
$$;

-- Takes back marks of this transaction. It runs in a handler's, whose plans may scan.
CREATE FUNCTION omnibox.unmark(integer[], uuid[]) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM omnibox.marks WHERE stream = ANY ($1) AND id = ANY ($2) AND (stream, id) IN (SELECT unnest($1), unnest($2));
END
$$;
