-- What a queue with several users needs.

ALTER TABLE batches ADD COLUMN hard_ulimits TEXT NOT NULL DEFAULT '{}';  -- JSON
-- An administrator gave its priority, which therefore counts between users too.
ALTER TABLE jobs ADD COLUMN overrides INTEGER NOT NULL DEFAULT 1;
-- Since when it could have run; NULL where that is since it was added.
ALTER TABLE jobs ADD COLUMN ready_at REAL;

-- One row for each attempt that has ended. It outlasts its job, so that `prune` erases no accounts.
CREATE TABLE ledger (
    uid         INTEGER NOT NULL,
    user        TEXT NOT NULL,
    batch       INTEGER NOT NULL,
    name        TEXT NOT NULL,
    job         INTEGER NOT NULL,
    gpus        REAL NOT NULL,  -- weighted by its share of each
    held        INTEGER,        -- GPU memory, in all
    used        INTEGER,
    waited      REAL NOT NULL,
    started_at  REAL NOT NULL,
    finished_at REAL NOT NULL
);
CREATE INDEX ledger_by_end ON ledger (finished_at);

-- Each user's GPU-seconds, decayed up to that moment.
CREATE TABLE consumption (
    uid     INTEGER PRIMARY KEY,
    seconds REAL NOT NULL,
    at      REAL NOT NULL
);

CREATE TABLE tokens (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    digest       TEXT NOT NULL UNIQUE,  -- SHA-256; the token itself is kept nowhere
    uid          INTEGER NOT NULL,
    user         TEXT NOT NULL,
    name         TEXT,
    read_only    INTEGER NOT NULL,
    hard_ulimits TEXT NOT NULL,         -- JSON
    created_at   REAL NOT NULL,
    expires_at   REAL
);
