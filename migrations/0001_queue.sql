-- Moments are seconds since the epoch, sizes are bytes, and GPUs are named by UUID.
-- AUTOINCREMENT keeps an id from being used again after `prune`.

CREATE TABLE batches (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    uid             INTEGER NOT NULL,
    user            TEXT NOT NULL,
    name            TEXT NOT NULL,
    cwd             TEXT NOT NULL,
    umask           INTEGER NOT NULL,
    ulimits         TEXT NOT NULL,  -- JSON
    max_workers     INTEGER,
    submitted_at    REAL NOT NULL,
    idempotency_key TEXT,
    request_digest  TEXT,
    -- How many of its first jobs have failed alike, and how. NULL once it can no longer be held for that.
    streak          INTEGER,
    streak_of       TEXT,
    -- JSON. Last, so that reading the other columns does not read it.
    environment     TEXT NOT NULL
);
CREATE INDEX batches_by_name ON batches (uid, name);
CREATE UNIQUE INDEX batches_by_key ON batches (uid, idempotency_key) WHERE idempotency_key IS NOT NULL;

CREATE TABLE setups (
    batch  INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    step   INTEGER NOT NULL,
    parent INTEGER,
    text   TEXT NOT NULL,
    PRIMARY KEY (batch, step)
);

-- Jobs that are interchangeable to the scheduler, which looks at only the first few of each lane.
CREATE TABLE lanes (
    id      INTEGER PRIMARY KEY,
    uid     INTEGER NOT NULL,
    batch   INTEGER NOT NULL,  -- 0 unless the batch has a limit or stages of its own
    request TEXT NOT NULL,     -- JSON
    UNIQUE (uid, batch, request)
);

CREATE TABLE jobs (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    batch         INTEGER NOT NULL REFERENCES batches,
    lane          INTEGER NOT NULL,
    state         TEXT NOT NULL,
    reason        TEXT,
    detail        TEXT,
    priority      INTEGER NOT NULL,
    turn          INTEGER NOT NULL,
    stage         INTEGER NOT NULL,
    needs_success INTEGER NOT NULL,
    not_before    REAL,
    attempts      INTEGER NOT NULL DEFAULT 0,
    failures      INTEGER NOT NULL DEFAULT 0,
    reruns        INTEGER NOT NULL DEFAULT 0,
    room          INTEGER,
    finished_at   REAL,
    identity      INTEGER,  -- what --skip-done compares
    line          INTEGER,
    setup         INTEGER,
    name          TEXT,     -- these three are NULL where the batch's apply
    cwd           TEXT,
    environment   TEXT,
    command       TEXT NOT NULL,
    expanded      TEXT
);
CREATE INDEX jobs_ready ON jobs (lane, stage, priority DESC, batch, turn)
    WHERE state = 'queued' AND not_before IS NULL;
CREATE INDEX jobs_delayed ON jobs (not_before) WHERE state = 'queued' AND not_before IS NOT NULL;
CREATE INDEX jobs_by_batch ON jobs (batch, state, stage);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_by_end ON jobs (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_done ON jobs (identity) WHERE state = 'succeeded';

CREATE TABLE attempts (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    job         INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    number      INTEGER NOT NULL,
    granted     TEXT NOT NULL,  -- JSON
    boot_id     TEXT NOT NULL,
    tag         INTEGER NOT NULL,
    started_at  REAL NOT NULL,
    usage       TEXT NOT NULL,  -- JSON
    stop        TEXT,
    reason      TEXT,
    finished_at REAL,
    exit_code   INTEGER,
    detail      TEXT,
    last_line   TEXT,
    UNIQUE (job, number)
);
CREATE INDEX attempts_stopping ON attempts (job) WHERE finished_at IS NULL AND stop IS NOT NULL;

-- Every GPU ever seen, as last seen.
CREATE TABLE gpus (
    uuid   TEXT PRIMARY KEY,
    number INTEGER NOT NULL,
    name   TEXT NOT NULL,
    vendor TEXT NOT NULL,
    memory INTEGER,
    present INTEGER NOT NULL
);

-- A GPU's UUID, or '*' for the whole queue.
CREATE TABLE pauses (
    target TEXT PRIMARY KEY
);

-- What `--gpu-mem auto` has learned. It outlasts the jobs that it came from.
CREATE TABLE footprints (
    id        INTEGER PRIMARY KEY,
    uid       INTEGER NOT NULL,
    program   TEXT NOT NULL,
    arguments TEXT NOT NULL,  -- JSON
    job       INTEGER NOT NULL,
    peak      INTEGER,
    seconds   REAL
);
CREATE INDEX footprints_by_program ON footprints (uid, program);
