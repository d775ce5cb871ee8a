-- The batches that run on Slurm, and how each one's submitter reached it.
CREATE TABLE slurm_batches (
    batch INTEGER PRIMARY KEY REFERENCES batches ON DELETE CASCADE,
    site  TEXT NOT NULL  -- JSON
);

-- One call of sbatch: from before it is made, until Slurm has nothing of it left to run.
CREATE TABLE consignments (
    token    TEXT PRIMARY KEY,
    batch    INTEGER NOT NULL,
    site     TEXT NOT NULL,  -- JSON; the batch may be pruned first
    slurm_id INTEGER,
    size     INTEGER NOT NULL,
    is_array INTEGER NOT NULL,
    at_once  INTEGER
);

-- A job's place in a consignment, while Slurm may start it or is running it.
CREATE TABLE tasks (
    job    INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    token  TEXT NOT NULL REFERENCES consignments ON DELETE CASCADE,
    number INTEGER NOT NULL,            -- its index in the array
    runs   INTEGER NOT NULL DEFAULT 0,  -- that have ended
    held   INTEGER NOT NULL DEFAULT 0,  -- these three are as Slurm last said
    state  TEXT,
    reason TEXT,
    UNIQUE (token, number)
);
