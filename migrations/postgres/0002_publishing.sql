-- A tenant's key has two rows. One is under the topic, a space and the tenant. The other is under the topic alone and has
-- this set: it keeps an event with no tenant from taking the key, and lets other tenants pass.
ALTER TABLE omnibox.idempotency_keys ADD per_tenant boolean;

-- Takes an idempotency key for an event. Returns NULL, or else the id of the event that has it.
CREATE FUNCTION omnibox.take_key(topic text, key text, tenant text, id uuid, kept_from timestamptz) RETURNS uuid
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    first_id uuid;
    per_tenant boolean := true;
BEGIN
    -- It goes round again only if the key is pruned between the two statements.
    LOOP
        INSERT INTO omnibox.idempotency_keys (kept_from, event_id, topic, key, per_tenant)
        VALUES (kept_from, id, topic, key, tenant IS NOT NULL)
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT taken.event_id, taken.per_tenant INTO first_id, per_tenant FROM omnibox.idempotency_keys AS taken
        WHERE taken.topic = take_key.topic COLLATE "C" AND taken.key = take_key.key COLLATE "C";
        EXIT WHEN FOUND;
    END LOOP;
    IF tenant IS NOT NULL AND (first_id IS NULL OR per_tenant) THEN
        RETURN omnibox.take_key(topic || ' ' || tenant, key, NULL, id, kept_from);
    END IF;
    RETURN first_id;
END
$$;

-- The id of an event that SQL publishes in a handler's transaction, which is the same if the handler runs again after a
-- restore. Counting the earlier ones takes time, so from the thousandth on it is NULL.
CREATE FUNCTION omnibox.follow_up_id(topic text, event_type text, key text) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    cause bytea := uuid_send(current_setting('omnibox_publish.cause')::uuid);
    kind text := left(encode(sha256(convert_to(json_build_array(topic, event_type, key)::text, 'UTF8')), 'hex'), 16) || ' ';
    earlier text := coalesce(current_setting('omnibox_publish.follow_ups', true), '');
    ordinal integer := (octet_length(earlier) - octet_length(replace(earlier, kind, ''))) / 17;
BEGIN
    IF octet_length(earlier) >= 17 * 1000 THEN
        RETURN NULL;
    END IF;
    earlier := set_config('omnibox_publish.follow_ups', earlier || kind, true);
    RETURN encode(substring(cause FOR 9) || substring(sha256(cause || convert_to(kind || ordinal, 'UTF8')) FOR 7), 'hex');
END
$$;

-- It gains a parameter, so it cannot be replaced in place.
ALTER FUNCTION omnibox.publish RENAME TO publish_1;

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
    traceparent text DEFAULT NULL,
    global_idempotency_key text DEFAULT NULL
) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    id uuid := coalesce(
        event_id,
        CASE WHEN current_setting('omnibox_publish.cause', true) <> '' THEN omnibox.follow_up_id(topic, event_type, key) END,
        omnibox.new_event_id()
    );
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
        headers, occurred_at, idempotency_key, global_idempotency_key, deliver_at, delay,
        source, aggregate_type, aggregate_id, tenant_id, correlation_id, causation_id, traceparent
    ) > 0 THEN
        metadata := jsonb_build_object(
            'source', source, 'aggregate_type', aggregate_type, 'aggregate_id', aggregate_id, 'tenant_id', tenant_id,
            'correlation_id', correlation_id, 'causation_id', causation_id, 'traceparent', traceparent
        );
        problem := CASE
            WHEN idempotency_key IS NOT NULL AND global_idempotency_key IS NOT NULL
                THEN 'give `idempotency_key` or `global_idempotency_key`, not both'
            WHEN octet_length(coalesce(idempotency_key, global_idempotency_key)) NOT BETWEEN 1 AND 2048
                THEN 'an idempotency key has 1 to 2048 bytes'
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

    IF idempotency_key IS NOT NULL OR global_idempotency_key IS NOT NULL THEN
        first_id := omnibox.take_key(
            topic, coalesce(idempotency_key, global_idempotency_key),
            CASE WHEN idempotency_key IS NOT NULL THEN tenant_id END, id, greatest(statement_timestamp(), due)
        );
        IF first_id IS NOT NULL THEN
            repeated := set_config('omnibox_publish.repeated', 'true', true);
            RETURN first_id;
        END IF;
    END IF;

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

DO $$
DECLARE
    capture regprocedure;
BEGIN
    FOR capture IN
        SELECT oid FROM pg_proc WHERE starts_with(proname, 'omnibox_capture_')
            AND pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'omnibox.log'::regclass)
    LOOP
        -- As a new capture has them.
        EXECUTE format(
            'ALTER FUNCTION %s SET bytea_output = hex SET extra_float_digits = 1 SET IntervalStyle = postgres '
            'SET DateStyle = ISO SET lc_monetary FROM CURRENT SET search_path = pg_catalog, pg_temp '
            'SET quote_all_identifiers = off', capture
        );
    END LOOP;
END
$$;
