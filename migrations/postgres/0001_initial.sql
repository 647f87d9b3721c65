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

-- Events that are not in the log yet. They move there in the order of `due_at`, then `id`.
CREATE TABLE omnibox.delayed (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    due_at timestamptz NOT NULL,
    event_id uuid NOT NULL,
    occurred_at timestamptz NOT NULL,
    version integer NOT NULL,
    topic text NOT NULL,
    event_type text NOT NULL,
    key text,
    headers json,
    payload json
);
CREATE INDEX delayed_by_due ON omnibox.delayed (due_at, id);
CREATE INDEX delayed_by_event ON omnibox.delayed (event_id);

CREATE TABLE omnibox.idempotency_keys (
    -- When the event was published, or falls due if that is later. A key's age counts from here.
    kept_from timestamptz NOT NULL,
    event_id uuid NOT NULL,
    -- Tells the library's call that took the key from a repeat that has the same event id.
    taken_by uuid,
    topic text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    PRIMARY KEY (topic, key)
);
CREATE INDEX idempotency_keys_by_age ON omnibox.idempotency_keys (kept_from);

-- What is wrong with an event's headers and metadata, if anything.
CREATE FUNCTION omnibox.header_problem(headers jsonb, metadata jsonb) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF jsonb_typeof(headers) <> 'object' THEN
        RETURN 'headers are a JSON object of strings';
    END IF;
    RETURN coalesce(
        (SELECT CASE
            WHEN bool_or(jsonb_typeof(headers -> key) <> 'string') THEN 'headers are a JSON object of strings'
            WHEN count(*) > 100 THEN 'an event has at most 100 headers'
            WHEN sum(octet_length(key) + octet_length(value)) > 8192 THEN 'headers have at most 8192 bytes'
         END FROM jsonb_each_text(headers)),
        (SELECT format('a header cannot be named "%s"', min(name)) FROM jsonb_object_keys(headers) AS name
         WHERE metadata ? name OR name IN ('', 'message_id', 'event_id', 'event_type', 'schema_version', 'occurred_at')
         HAVING count(*) > 0),
        (SELECT format('`%s` has 1 to 255 bytes, and no control characters', min(key)) FROM jsonb_each_text(metadata)
         WHERE octet_length(value) NOT BETWEEN 1 AND 255 OR value COLLATE "C" ~ E'[\\x01-\\x1f\\x7f]'
         HAVING count(*) > 0)
    );
END
$$;

-- Publishes an event in the caller's transaction, and returns its id. The options and limits are those of the
-- Rust API. It returns no row, as `(f()).*` calls `f` once per column; and no set, which would run the other
-- functions of its select list twice.
CREATE FUNCTION omnibox.publish(
    topic text,
    event_type text DEFAULT NULL,
    payload json DEFAULT NULL,
    key text DEFAULT NULL,
    version integer DEFAULT 1,
    headers json DEFAULT NULL,
    event_id uuid DEFAULT NULL,
    occurred_at timestamptz DEFAULT NULL,
    idempotency_key text DEFAULT NULL,
    deliver_at timestamptz DEFAULT NULL,
    delay interval DEFAULT NULL,
    tombstone boolean DEFAULT false,
    source text DEFAULT NULL,
    aggregate_type text DEFAULT NULL,
    aggregate_id text DEFAULT NULL,
    tenant_id text DEFAULT NULL,
    correlation_id text DEFAULT NULL,
    causation_id text DEFAULT NULL,
    traceparent text DEFAULT NULL
) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    id uuid := coalesce(event_id, omnibox.new_event_id());
    first_id uuid;
    repeated text := set_config('omnibox_publish.repeated', 'false', true);
    metadata jsonb;
    due timestamptz;
    problem text := CASE
        WHEN topic IS NULL OR octet_length(topic) NOT BETWEEN 1 AND 249 OR topic IN ('.', '..')
            THEN 'a topic has 1 to 249 characters, and is not `.` or `..`'
        WHEN topic COLLATE "C" ~ '[^A-Za-z0-9._-]'
            THEN 'a topic holds only ASCII letters, digits, `.`, `_` and `-`'
        WHEN event_type IS NULL AND tombstone IS NOT TRUE OR octet_length(event_type) NOT BETWEEN 1 AND 255
            THEN 'an event type has 1 to 255 bytes'
        WHEN event_type COLLATE "C" ~ E'[\\x01-\\x1f\\x7f]'
            THEN 'an event type holds no control characters'
        WHEN version < 1 THEN 'a version is a number from 1 to 2147483647'
        WHEN payload IS NULL AND tombstone IS NOT TRUE THEN 'the payload is NULL'
        WHEN tombstone AND (payload IS NOT NULL OR key IS NULL) THEN 'a tombstone has a key, and no payload'
        WHEN octet_length(payload::text) > 983040 THEN 'a payload has at most 983040 bytes'
        WHEN octet_length(key) > 4096 THEN 'a key has at most 4096 bytes'
    END;
BEGIN
    -- Apart, so that an event without options does not pay for their checks.
    IF problem IS NULL AND num_nonnulls(
        headers, occurred_at, idempotency_key, deliver_at, delay,
        source, aggregate_type, aggregate_id, tenant_id, correlation_id, causation_id, traceparent
    ) > 0 THEN
        metadata := jsonb_build_object(
            'source', source, 'aggregate_type', aggregate_type, 'aggregate_id', aggregate_id, 'tenant_id', tenant_id,
            'correlation_id', correlation_id, 'causation_id', causation_id, 'traceparent', traceparent
        );
        problem := CASE
            WHEN octet_length(idempotency_key) NOT BETWEEN 1 AND 2048 THEN 'an idempotency key has 1 to 2048 bytes'
            WHEN least(occurred_at, deliver_at) < '0001-01-01 00:00+00'
                OR greatest(occurred_at, deliver_at) >= '10000-01-01 00:00+00' THEN 'a time is in the years 1 to 9999'
            WHEN delay NOT BETWEEN '0' AND '36500 days' THEN 'a delay is from 0 to 36500 days'
            WHEN deliver_at IS NOT NULL AND delay IS NOT NULL THEN 'give `deliver_at` or `delay`, not both'
            ELSE omnibox.header_problem(headers::jsonb, metadata)
        END;
        IF problem IS NULL THEN
            headers := nullif(coalesce(headers::jsonb, '{}') || jsonb_strip_nulls(metadata), '{}')::json;
            due := coalesce(deliver_at, statement_timestamp() + delay);
        END IF;
    END IF;
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid event: ' || problem;
    END IF;

    -- Set for a handler that a quiet rewind runs a second time.
    IF current_setting('omnibox_publish.quiet', true) = 'on' THEN
        RETURN id;
    END IF;

    -- It goes round again only if the key is pruned between the two statements.
    WHILE idempotency_key IS NOT NULL LOOP
        INSERT INTO omnibox.idempotency_keys (kept_from, event_id, topic, key)
        VALUES (greatest(statement_timestamp(), due), id, topic, idempotency_key)
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT taken.event_id INTO first_id FROM omnibox.idempotency_keys AS taken
        WHERE taken.topic = publish.topic COLLATE "C" AND taken.key = idempotency_key COLLATE "C";
        IF FOUND THEN
            repeated := set_config('omnibox_publish.repeated', 'true', true);
            RETURN first_id;
        END IF;
    END LOOP;

    IF due IS NULL THEN
        INSERT INTO omnibox.log (event_id, occurred_at, topic, event_type, version, key, headers, payload)
        VALUES (id, coalesce(occurred_at, statement_timestamp()), topic, coalesce(event_type, 'tombstone'),
            coalesce(version, 1), key, headers, payload);
    ELSE
        INSERT INTO omnibox.delayed (due_at, event_id, occurred_at, topic, event_type, version, key, headers, payload)
        VALUES (due, id, coalesce(occurred_at, statement_timestamp()), topic, coalesce(event_type, 'tombstone'),
            coalesce(version, 1), key, headers, payload);
    END IF;
    RETURN id;
END
$$;

-- Whether this transaction's last call of `publish` was a repeat.
CREATE FUNCTION omnibox.was_repeat() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    repeated boolean := nullif(current_setting('omnibox_publish.repeated', true), '');
BEGIN
    IF repeated IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this transaction has not called `publish`';
    END IF;
    RETURN repeated;
END
$$;

-- Cancels a delayed event in the caller's transaction, and says whether it was still waiting.
CREATE FUNCTION omnibox.cancel(event_id uuid) RETURNS boolean LANGUAGE plpgsql
-- The table can fill after a plan has been cached.
SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM omnibox.delayed
    WHERE delayed.event_id = cancel.event_id AND current_setting('omnibox_publish.quiet', true) IS DISTINCT FROM 'on';
    RETURN FOUND;
END
$$;

-- Every relay and every consumer group.
CREATE TABLE omnibox.queues (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    role text NOT NULL CHECK (role IN ('relay', 'group')),
    name text NOT NULL,
    paused_at timestamptz,
    -- What a process has read under a lower count, it may no longer mark or save.
    rewinds integer NOT NULL DEFAULT 0,
    -- Times are in milliseconds since 1970. While this is set a rewind has not ended, and the group cannot be resumed.
    rewinding_to bigint,
    -- A message that was sent before this, and handled before a rewind, is handled again without publishing.
    quiet_before bigint,
    -- As the group was last started: with no broker.
    reads_log boolean NOT NULL DEFAULT false,
    UNIQUE (role, name)
);

-- The processes that run a queue.
CREATE TABLE omnibox.replicas (
    id uuid NOT NULL,
    queue integer NOT NULL,
    name text NOT NULL,
    alive_until timestamptz NOT NULL,
    -- Else it waits for the queue to be resumed.
    working boolean NOT NULL,
    PRIMARY KEY (id, queue)
);

-- What operators have done.
CREATE TABLE omnibox.actions (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    affected bigint NOT NULL
);

-- Ages that are not the default. They are kept here so that every process prunes alike.
CREATE TABLE omnibox.retention (
    name text PRIMARY KEY,
    seconds double precision NOT NULL
);

-- Work that one replica at a time does now and then.
CREATE TABLE omnibox.chores (
    name text PRIMARY KEY,
    -- When it is next to run, or the claim of the replica that runs it lapses.
    due_at timestamptz NOT NULL,
    -- When it is next to run, however often that is claimed and fails.
    wanted_at timestamptz NOT NULL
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

-- Every relay has passed every position below this one. NULL while there is no relay.
CREATE VIEW omnibox.passed AS
SELECT min(coalesce((SELECT min(low) FROM omnibox.gaps WHERE queue = relay.queue), relay.position)) AS position
FROM omnibox.relays AS relay;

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
    -- -1 is the beginning, wherever that is.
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
    -- Negated for a message that was handled before a rewind.
    stream integer NOT NULL,
    id uuid NOT NULL,
    PRIMARY KEY (stream, id)
);

-- Records that a relay could not send, or a group could not handle, byte for byte.
CREATE TABLE omnibox.messages (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    queue integer NOT NULL,
    -- A digest of topic and key, with every bit inverted while the message holds no key.
    lane uuid NOT NULL,
    mark uuid NOT NULL,
    -- A dying message is dead once a dead-letter sink has it. A released one is dead, and holds no key.
    state text NOT NULL CHECK (state IN ('waiting', 'dying', 'dead', 'released', 'unhandled')),
    attempts integer NOT NULL,
    -- Transient ones included.
    failures integer NOT NULL,
    -- Runs that began with nothing else running, and that the process did not survive.
    solo_runs integer NOT NULL DEFAULT 0,
    error text,
    -- Its errors as a JSON array, once there has been more than the one that it was stored with.
    history text,
    -- Its handler publishes nothing.
    quiet boolean NOT NULL,
    stored_at timestamptz NOT NULL,
    topic text NOT NULL,
    event_type text NOT NULL,
    key bytea,
    value bytea,
    headers bytea NOT NULL,
    source_partition integer NOT NULL,
    source_offset bigint NOT NULL,
    sent_at bigint
);
CREATE INDEX messages_by_lane ON omnibox.messages (queue, lane, id);
CREATE INDEX messages_by_state ON omnibox.messages (queue, state, id);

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

-- Likewise for a batch. A join, or `= ANY`, may be planned as a walk through all of the queue's holds.
CREATE FUNCTION omnibox.held_among(integer, uuid[]) RETURNS uuid[] LANGUAGE plpgsql STABLE
SET enable_seqscan = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT wanted FROM unnest($2) AS wanted
        WHERE EXISTS (SELECT FROM omnibox.holds WHERE queue = $1)
            AND (SELECT true FROM omnibox.holds WHERE queue = $1 AND lane = wanted)
    );
END
$$;

-- Marks a message in the round trip that commits the one before it, which must not wait long for another replica.
-- Returns whether its lane is held, or NULL if it has been marked before. A mark of an era that has ended fails.
CREATE FUNCTION omnibox.mark_ahead(integer, uuid, bigint, integer, uuid, bigint) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET lock_timeout = '100ms' AS $$
DECLARE
    held boolean;
BEGIN
    INSERT INTO omnibox.marks (stream, id, sent_at)
    VALUES ($1, $2, (
        SELECT $3 FROM omnibox.queues
        WHERE id = $4 AND rewinds + (date_part('epoch', pg_postmaster_start_time()) * 1e6::float8)::bigint = $6
    ))
    ON CONFLICT DO NOTHING
    RETURNING EXISTS (SELECT FROM omnibox.holds WHERE queue = $4 AND lane = $5) INTO held;
    RETURN held;
END
$$;

-- Marks all of these messages, or none if one has been marked before. That takes half the time of ON CONFLICT.
CREATE FUNCTION omnibox.mark_if_new(integer[], uuid[], bigint[]) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO omnibox.marks (stream, id, sent_at) SELECT unnest($1), unnest($2), unnest($3) ORDER BY 2;
    RETURN true;
EXCEPTION WHEN unique_violation THEN
    RETURN false;
END
$$;

-- A handler's transaction has a cursor WITH HOLD over this, which would be run to its end at a COMMIT.
CREATE FUNCTION omnibox.refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE = 'a handler must not commit its transaction';
END
$$;
