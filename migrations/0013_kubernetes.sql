-- Where the jobs of one `add --kubernetes` run.
CREATE TABLE kubernetes_sites (
    first_job INTEGER PRIMARY KEY,  -- of a batch, or of an addition to it
    batch     INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    site      TEXT NOT NULL,        -- JSON
    has_hami  INTEGER NOT NULL,     -- as it seemed then
    working_tree TEXT               -- of which its snapshot is a copy
);
CREATE INDEX kubernetes_sites_by_batch ON kubernetes_sites (batch);

-- One Job or Pod: from before it is created, until nothing of it is left in the cluster.
CREATE TABLE kubernetes_submissions (
    token       TEXT PRIMARY KEY,
    batch       INTEGER NOT NULL,
    site        TEXT NOT NULL,  -- JSON; the batch may be pruned first
    kind        TEXT NOT NULL,
    name        TEXT NOT NULL,
    is_indexed  INTEGER NOT NULL,
    size        INTEGER NOT NULL,
    parallelism INTEGER NOT NULL,
    uid         TEXT,           -- the one that Kubernetes gave it
    is_launched INTEGER NOT NULL
);

-- A job's place in a submission, while the cluster may start it or is running it.
CREATE TABLE kubernetes_tasks (
    job       INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    token     TEXT NOT NULL REFERENCES kubernetes_submissions ON DELETE CASCADE,
    number    INTEGER NOT NULL,  -- its index
    withdrawn INTEGER NOT NULL DEFAULT 0,
    UNIQUE (token, number)
);
