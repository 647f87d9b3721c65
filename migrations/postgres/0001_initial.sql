CREATE FUNCTION omnibox.new_event_id() RETURNS uuid LANGUAGE sql VOLATILE AS $$
    -- A random UUID made version 7: milliseconds in its first six bytes, and two more version bits set.
    SELECT encode(
        set_bit(set_bit(
            overlay(uuid_send(gen_random_uuid())
                PLACING substring(int8send((date_part('epoch', clock_timestamp()) * 1000)::bigint) FROM 3)
                FROM 1),
        52, 1), 53, 1), 'hex')::uuid
$$;

CREATE SEQUENCE omnibox.log_position CACHE 1;

-- The outbox. Rows are appended and pruned, never updated.
CREATE TABLE omnibox.log (
    -- The writer owns a transaction id before it draws a position. A relay relies on that to prove
    -- that a missing position was rolled back.
    position bigint PRIMARY KEY
        DEFAULT CASE WHEN pg_current_xact_id() IS NOT NULL THEN nextval('omnibox.log_position') END,
    event_id uuid NOT NULL DEFAULT omnibox.new_event_id(),
    created_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    occurred_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    version integer NOT NULL DEFAULT 1,
    topic text NOT NULL,
    event_type text NOT NULL,
    key text,
    headers json,
    payload json
);
ALTER SEQUENCE omnibox.log_position OWNED BY omnibox.log.position;

-- Publishes an event in the caller's transaction, and returns its id. The limits are those of the Rust API.
CREATE FUNCTION omnibox.publish(
    topic text,
    event_type text,
    payload json,
    key text DEFAULT NULL,
    version integer DEFAULT 1
) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    id uuid := omnibox.new_event_id();
    problem text := CASE
        WHEN topic IS NULL OR octet_length(topic) NOT BETWEEN 1 AND 249 OR topic IN ('.', '..')
            THEN 'a topic has 1 to 249 characters, and is not `.` or `..`'
        WHEN topic COLLATE "C" ~ '[^A-Za-z0-9._-]'
            THEN 'a topic holds only ASCII letters, digits, `.`, `_` and `-`'
        WHEN event_type IS NULL OR octet_length(event_type) NOT BETWEEN 1 AND 255
            THEN 'an event type has 1 to 255 bytes'
        WHEN event_type COLLATE "C" ~ E'[\\x01-\\x1f\\x7f]'
            THEN 'an event type holds no control characters'
        WHEN version < 1 THEN 'a version is a number from 1 to 2147483647'
        WHEN payload IS NULL THEN 'the payload is NULL'
        WHEN octet_length(payload::text) > 983040 THEN 'a payload has at most 983040 bytes'
        WHEN octet_length(key) > 4096 THEN 'a key has at most 4096 bytes'
    END;
BEGIN
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid event: ' || problem;
    END IF;
    INSERT INTO omnibox.log (event_id, topic, event_type, version, key, payload)
    VALUES (id, topic, event_type, coalesce(version, 1), key, payload);
    RETURN id;
END
$$;

-- Every relay and every consumer group.
CREATE TABLE omnibox.queues (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    role text NOT NULL CHECK (role IN ('relay', 'group')),
    name text NOT NULL,
    UNIQUE (role, name)
);

-- A relay has passed every position up to `position`, except its gaps.
CREATE TABLE omnibox.relays (
    queue integer PRIMARY KEY,
    position bigint NOT NULL DEFAULT 0,
    -- Of the row at `position`. If that row is another, the log has been rewound.
    event_id uuid,
    holder uuid,
    lease_until timestamptz,
    -- Replaced by every save, so that neither a former leader nor a lost save goes unnoticed.
    epoch uuid,
    -- The highest position in use when the sequence was found below it. Only the repair clears this.
    stopped_at bigint
);

CREATE TABLE omnibox.gaps (
    queue integer NOT NULL,
    low bigint NOT NULL,
    high bigint NOT NULL,
    PRIMARY KEY (queue, low)
);

-- For a sequence that stands below positions already used, as after a logical upgrade: moves the events
-- that were published since then to the end of the log, and the sequence past them.
CREATE FUNCTION omnibox.repair_sequence() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    top bigint;
    last_old bigint;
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
        PERFORM setval('omnibox.log_position', 2 * top);
        UPDATE omnibox.relays SET stopped_at = NULL;
    END IF;
END
$$;

-- A topic as one group consumes it.
CREATE TABLE omnibox.streams (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    queue integer NOT NULL,
    topic text NOT NULL,
    UNIQUE (queue, topic)
);

-- What any binary of a group has had a handler for.
CREATE TABLE omnibox.routes (
    stream integer NOT NULL,
    kind text NOT NULL CHECK (kind IN ('type', 'any type', 'tombstones')),
    event_type text NOT NULL,
    PRIMARY KEY (stream, kind, event_type)
);

CREATE TABLE omnibox.partitions (
    stream integer NOT NULL,
    number integer NOT NULL,
    -- Cleared when the reader leaves in good order.
    reader uuid,
    next_offset bigint,
    PRIMARY KEY (stream, number)
);

-- Offsets that the broker dropped before the group read them.
CREATE TABLE omnibox.losses (
    stream integer NOT NULL,
    number integer NOT NULL,
    low bigint NOT NULL,
    high bigint NOT NULL,
    found_at timestamptz NOT NULL,
    PRIMARY KEY (stream, number, low, high)
);

-- A message that was handled, or is in `messages`.
CREATE TABLE omnibox.marks (
    -- The record's timestamp, in milliseconds since 1970.
    sent_at bigint NOT NULL,
    stream integer NOT NULL,
    id uuid NOT NULL,
    PRIMARY KEY (stream, id)
);

-- Records that a relay could not send, or a group could not handle, byte for byte.
CREATE TABLE omnibox.messages (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    queue integer NOT NULL,
    -- A digest of topic and key. NULL while the message is unhandled.
    lane uuid,
    state text NOT NULL CHECK (state IN ('waiting', 'dead', 'unhandled')),
    attempts integer NOT NULL,
    -- Transient ones included.
    failures integer NOT NULL,
    -- Runs that began with nothing else running, and that the process did not survive.
    solo_runs integer NOT NULL DEFAULT 0,
    error text,
    stored_at timestamptz NOT NULL,
    topic text NOT NULL,
    key bytea,
    value bytea,
    headers bytea NOT NULL,
    source_partition integer NOT NULL,
    source_offset bigint NOT NULL,
    sent_at bigint
);
CREATE INDEX messages_by_lane ON omnibox.messages (queue, lane, id);

-- One row for each lane that has messages. Whoever adds to a lane or finishes its head locks it.
CREATE TABLE omnibox.holds (
    queue integer NOT NULL,
    lane uuid NOT NULL,
    -- The route that a binary must know to run the head; empty if any may try.
    needs text NOT NULL,
    -- When the head may run, or its claim lapses. NULL while the head is dead.
    due_at timestamptz,
    claim uuid,
    PRIMARY KEY (queue, lane)
);
CREATE INDEX holds_by_due ON omnibox.holds (queue, needs, due_at) WHERE due_at IS NOT NULL;

-- The table is usually empty, and a plan cached then would scan it once an outage has filled it.
CREATE FUNCTION omnibox.is_held(integer, uuid) RETURNS boolean LANGUAGE plpgsql STABLE
SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM omnibox.holds WHERE queue = $1 AND lane = $2);
END
$$;

-- COMMIT reports no error for a transaction that has failed or ended, so this runs just before it.
CREATE FUNCTION omnibox.assert_transaction(xid8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_current_xact_id_if_assigned() IS DISTINCT FROM $1 THEN
        RAISE invalid_transaction_termination USING MESSAGE = 'the handler ended its transaction by itself';
    END IF;
END
$$;
