-- Events that a relay's cursor has passed, and that it has yet to send. Each topic and stage is a queue, in the order of `id`.
CREATE TABLE omnibox.deferred (
    queue integer NOT NULL,
    topic text NOT NULL,
    -- A partition; -1 for events without a key, -2 for the whole topic, and -3 for a replay and what waits behind it.
    stage integer NOT NULL,
    id bigint NOT NULL,
    -- JSON: each position less the one before it.
    positions text NOT NULL,
    low bigint NOT NULL,
    high bigint NOT NULL,
    events integer NOT NULL,
    -- How many of the first have been sent.
    done integer NOT NULL DEFAULT 0,
    -- Set where an operator may cancel them.
    replay uuid,
    PRIMARY KEY (queue, topic, stage, id)
);

CREATE OR REPLACE VIEW omnibox.passed AS
SELECT least(
    min(coalesce((SELECT min(low) FROM omnibox.gaps WHERE queue = relay.queue), relay.position)),
    (SELECT min(low) FROM omnibox.deferred)
) AS position
FROM omnibox.relays AS relay;

-- A binary of format 1 would send new events ahead of deferred ones, so it gets no lease while there are any.
ALTER TABLE omnibox.relays ADD format_2_holder uuid;
CREATE FUNCTION omnibox.refuse_format_1() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN NOT EXISTS (SELECT FROM omnibox.deferred WHERE queue = NEW.queue) THEN NEW END;
END
$$;
CREATE TRIGGER refuse_format_1 BEFORE UPDATE OF holder ON omnibox.relays FOR EACH ROW
WHEN (NEW.holder IS NOT NULL AND NEW.holder IS DISTINCT FROM NEW.format_2_holder) EXECUTE FUNCTION omnibox.refuse_format_1();

CREATE TABLE omnibox.replays (
    id uuid PRIMARY KEY,
    queue integer NOT NULL,
    -- JSON: their names.
    topics text NOT NULL,
    -- It lasts until its topics have no deferred events, and the relay has passed this position.
    lasts_to bigint NOT NULL,
    -- NULL while it runs.
    prunable_at timestamptz
);

CREATE TABLE omnibox.replay_keys (
    replay uuid NOT NULL,
    lane uuid NOT NULL,
    -- The positions of the key's first event in the replay, and of its latest in the log.
    first bigint NOT NULL,
    latest bigint NOT NULL,
    -- The ids of its latest events, newest first.
    ids text NOT NULL,
    PRIMARY KEY (replay, lane)
);

-- A group that reads the log has gained this topic, and has yet to be given its earlier events.
ALTER TABLE omnibox.streams ADD gained boolean NOT NULL DEFAULT false;

-- The latest event of each type that a relay has left out for its topic or its type.
CREATE TABLE omnibox.passed_over (
    queue integer NOT NULL,
    topic text NOT NULL,
    event_type text NOT NULL,
    position bigint NOT NULL,
    PRIMARY KEY (queue, topic, event_type)
);
