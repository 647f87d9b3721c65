-- The PostgreSQL migration of this name says how a tenant's key is kept.
ALTER TABLE omnibox_idempotency_keys ADD per_tenant INTEGER;

-- Lets one statement write an event and its idempotency key, so that neither can be left without the other.
CREATE VIEW omnibox_drafts (
    event_id, occurred_at, topic, event_type, version, key, headers, payload, due_at, idempotency_key, tenant, taken_by
) AS SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE false;

CREATE TRIGGER omnibox_take_draft INSTEAD OF INSERT ON omnibox_drafts
WHEN NOT EXISTS (
    SELECT 1 FROM omnibox_idempotency_keys
    WHERE topic IN (NEW.topic, NEW.topic || ' ' || NEW.tenant) AND key = NEW.idempotency_key
        AND (NEW.tenant IS NULL OR per_tenant IS NOT TRUE)
)
BEGIN
    INSERT INTO omnibox_idempotency_keys (topic, per_tenant, key, kept_from, event_id, taken_by)
    SELECT place.*, NEW.idempotency_key, max(strftime('%Y-%m-%dT%H:%M:%f+00:00'), coalesce(NEW.due_at, '')),
        NEW.event_id, NEW.taken_by
    FROM (SELECT NEW.topic AS topic, NEW.tenant IS NOT NULL UNION ALL SELECT NEW.topic || ' ' || NEW.tenant, false) AS place
    WHERE NEW.idempotency_key IS NOT NULL AND place.topic IS NOT NULL
    ON CONFLICT DO NOTHING;

    INSERT INTO omnibox_log (event_id, occurred_at, topic, event_type, version, key, headers, payload)
    SELECT NEW.event_id, NEW.occurred_at, NEW.topic, NEW.event_type, NEW.version, NEW.key, NEW.headers, NEW.payload
    WHERE NEW.due_at IS NULL;

    INSERT INTO omnibox_delayed (due_at, event_id, occurred_at, topic, event_type, version, key, headers, payload)
    SELECT NEW.due_at, NEW.event_id, NEW.occurred_at, NEW.topic, NEW.event_type, NEW.version, NEW.key, NEW.headers,
        NEW.payload
    WHERE NEW.due_at IS NOT NULL;
END;

-- The rows of a captured table that the statement in hand would replace, with the events of their deletion.
CREATE TABLE omnibox_replaced (
    capture TEXT NOT NULL,
    identity TEXT NOT NULL,
    key TEXT,
    payload TEXT
) STRICT;
