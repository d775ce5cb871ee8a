-- A batch's --notify, and what it has been told.
CREATE TABLE notifiers (
    batch    INTEGER PRIMARY KEY REFERENCES batches ON DELETE CASCADE,
    uid      INTEGER NOT NULL,
    command  TEXT NOT NULL,
    armed    INTEGER NOT NULL DEFAULT 1,  -- it has not been told that the batch is over
    failures INTEGER NOT NULL DEFAULT 0,  -- of which it has been told
    told_at  REAL NOT NULL DEFAULT 0,
    sent     INTEGER NOT NULL DEFAULT 0,
    pending  TEXT,                        -- JSON: the variables of a run that has not been seen to end
    trouble  TEXT                         -- how its last run failed
);
CREATE INDEX notifiers_armed ON notifiers (batch) WHERE armed OR pending IS NOT NULL;
