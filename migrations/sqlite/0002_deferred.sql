-- The PostgreSQL migration of this name says what the columns mean.
CREATE TABLE omnibox_deferred (
    queue INTEGER NOT NULL,
    topic TEXT NOT NULL,
    stage INTEGER NOT NULL,
    id INTEGER NOT NULL,
    positions TEXT NOT NULL,
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    events INTEGER NOT NULL,
    done INTEGER NOT NULL DEFAULT 0,
    replay BLOB,
    PRIMARY KEY (queue, topic, stage, id)
) STRICT;

DROP VIEW omnibox_passed;
CREATE VIEW omnibox_passed AS
SELECT min(position) AS position FROM (
    SELECT coalesce((SELECT min(low) FROM omnibox_gaps WHERE queue = relay.queue), relay.position) AS position
    FROM omnibox_relays AS relay
    UNION ALL
    SELECT low FROM omnibox_deferred
);

ALTER TABLE omnibox_relays ADD format_2_holder BLOB;
CREATE TRIGGER omnibox_refuse_format_1 BEFORE UPDATE OF holder ON omnibox_relays
WHEN NEW.holder IS NOT NULL AND NEW.holder IS NOT NEW.format_2_holder
    AND EXISTS (SELECT 1 FROM omnibox_deferred WHERE queue = NEW.queue)
BEGIN
    SELECT RAISE(IGNORE);
END;

CREATE TABLE omnibox_replays (
    id BLOB PRIMARY KEY,
    queue INTEGER NOT NULL,
    topics TEXT NOT NULL,
    lasts_to INTEGER NOT NULL,
    prunable_at TEXT
) STRICT, WITHOUT ROWID;

CREATE TABLE omnibox_replay_keys (
    replay BLOB NOT NULL,
    lane BLOB NOT NULL,
    first INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    ids TEXT NOT NULL,
    PRIMARY KEY (replay, lane)
) STRICT, WITHOUT ROWID;

ALTER TABLE omnibox_streams ADD gained INTEGER NOT NULL DEFAULT false;

CREATE TABLE omnibox_passed_over (
    queue INTEGER NOT NULL,
    topic TEXT NOT NULL,
    event_type TEXT NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (queue, topic, event_type)
) STRICT, WITHOUT ROWID;
