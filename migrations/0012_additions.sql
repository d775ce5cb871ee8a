-- Jobs that joined a batch with --to. They take these values from here, and not from their batch.
CREATE TABLE additions (
    first_job       INTEGER PRIMARY KEY,
    last_job        INTEGER NOT NULL,
    batch           INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    uid             INTEGER NOT NULL,
    cwd             TEXT NOT NULL,
    umask           INTEGER NOT NULL,
    ulimits         TEXT NOT NULL,  -- JSON, like the next two
    hard_ulimits    TEXT NOT NULL,
    given           TEXT NOT NULL,
    submitted_at    REAL NOT NULL,
    idempotency_key TEXT,
    request_digest  TEXT,
    snapshot        TEXT,
    environment     TEXT NOT NULL   -- JSON. Last, so that reading the other columns does not read it.
);
CREATE INDEX additions_by_batch ON additions (batch);
CREATE UNIQUE INDEX additions_by_key ON additions (uid, idempotency_key) WHERE idempotency_key IS NOT NULL;

CREATE TRIGGER addition_made AFTER INSERT ON additions BEGIN
    INSERT INTO events (change, job, batch, user)
    VALUES ('added', NEW.first_job, NEW.batch, (SELECT user FROM batches WHERE id = NEW.batch));
END;

-- The `first_job` of its addition. NULL for a job that came with its batch.
ALTER TABLE jobs ADD COLUMN addition INTEGER;

-- JSON: the values that it is run with, where its command does not show them.
ALTER TABLE jobs ADD COLUMN arguments TEXT;

-- JSON: the copy of the code that its jobs run in.
ALTER TABLE batches ADD COLUMN snapshot TEXT;
