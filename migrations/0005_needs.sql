-- What some jobs of a batch wait for. Those that wait for the same share a gate.
CREATE TABLE gates (
    id      INTEGER PRIMARY KEY,
    batch   INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    verdict TEXT NOT NULL DEFAULT 'waiting',
    stale   INTEGER NOT NULL  -- 0, or since when (in ns) a change of state may have outdated the verdict
);
CREATE INDEX gates_by_batch ON gates (batch);
CREATE INDEX gates_stale ON gates (stale) WHERE stale;

CREATE TABLE needs (
    gate   INTEGER NOT NULL REFERENCES gates ON DELETE CASCADE,
    first  INTEGER NOT NULL,  -- job ids
    last   INTEGER NOT NULL,
    wanted TEXT NOT NULL,
    name   TEXT NOT NULL,
    lost   INTEGER            -- one of them that did not succeed, and has been pruned
);
CREATE INDEX needs_by_gate ON needs (gate);
-- Two, so that a long chain of single jobs does not have to be scanned.
CREATE INDEX needs_of_one ON needs (first) WHERE first = last;
CREATE INDEX needs_of_many ON needs (last, first) WHERE first < last;

ALTER TABLE jobs ADD COLUMN gate INTEGER;
ALTER TABLE jobs ADD COLUMN blocked INTEGER NOT NULL DEFAULT 0;  -- its gate is not open
ALTER TABLE jobs ADD COLUMN gang INTEGER;                        -- the first of the services that it gets room with
ALTER TABLE jobs ADD COLUMN extras TEXT;                         -- JSON
DROP INDEX jobs_ready;
CREATE INDEX jobs_ready ON jobs (lane, stage, priority DESC, batch, turn)
    WHERE state = 'queued' AND not_before IS NULL AND blocked = 0;
CREATE INDEX jobs_blocked ON jobs (lane) WHERE state = 'queued' AND blocked = 1;
CREATE INDEX jobs_by_gate ON jobs (gate, state) WHERE gate IS NOT NULL;
CREATE INDEX jobs_by_gang ON jobs (gang, state, lane, blocked) WHERE gang IS NOT NULL;

ALTER TABLE attempts ADD COLUMN ready INTEGER NOT NULL DEFAULT 0;  -- it is a service, and answers

ALTER TABLE batches ADD COLUMN first_job INTEGER;
UPDATE batches SET first_job = (SELECT min(id) FROM jobs WHERE batch = batches.id);
ALTER TABLE batches ADD COLUMN given TEXT NOT NULL DEFAULT '[]';  -- JSON: the names that --env set
