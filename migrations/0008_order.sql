-- The order that the reader of a list works out, and what became of it.

ALTER TABLE needs ADD COLUMN evidence TEXT NOT NULL DEFAULT '';  -- why the job has this need

-- Jobs of a batch with the same number are runs of one program. NULL if the job's order is not in doubt.
ALTER TABLE jobs ADD COLUMN program INTEGER;
-- It failed on a missing file before the jobs above it had ended, and was queued again behind them.
ALTER TABLE jobs ADD COLUMN ran_early INTEGER NOT NULL DEFAULT 0;

-- More of the few jobs that a summary remarks on.
CREATE INDEX jobs_ran_early ON jobs (batch) WHERE ran_early;
CREATE INDEX jobs_ended_script ON jobs (batch) WHERE state = 'succeeded' AND reason = 'guard';

-- A stage is now a need: of all the jobs in the lower stages of its batch. `jobs.stage` stays for the warnings.
ALTER TABLE needs ADD COLUMN staged INTEGER NOT NULL DEFAULT 0;
DROP INDEX needs_of_one;
DROP INDEX needs_of_many;
CREATE INDEX needs_of_one ON needs (first) WHERE first = last AND NOT staged;
CREATE INDEX needs_of_many ON needs (last, first) WHERE first < last AND NOT staged;
CREATE INDEX needs_staged ON needs (last, first) WHERE staged;
DROP INDEX jobs_ready;
CREATE INDEX jobs_ready ON jobs (lane, priority DESC, batch, turn)
    WHERE state = 'queued' AND not_before IS NULL AND blocked = 0;

-- Each group of staged jobs that may still run gets a new gate, with the needs of its old one.
CREATE TEMP TABLE staged AS
SELECT (SELECT coalesce(max(id), 0) FROM gates) + row_number() OVER () AS gate,
       batch, stage, needs_success, gate AS old_gate, max(finished_at IS NULL) AS unfinished
FROM jobs WHERE stage > 0 AND state != 'succeeded' GROUP BY batch, stage, needs_success, jobs.gate;
CREATE INDEX temp.staged_by_stage ON staged (batch, stage, needs_success, old_gate);

INSERT INTO gates (id, batch, verdict, stale) SELECT gate, batch, 'waiting', 2 - unfinished FROM staged;
INSERT INTO needs (gate, first, last, wanted, name, lost)
SELECT s.gate, first, last, wanted, name, lost FROM staged s CROSS JOIN needs n ON n.gate = s.old_gate;

-- A range of lower stages begins at a job whose neighbour above is not in one, and it ends likewise.
CREATE TEMP TABLE neighbours AS
SELECT batch, id, stage, lag(stage, 1, 9e18) OVER list AS above, lead(stage, 1, 9e18) OVER list AS below
FROM jobs WHERE batch IN (SELECT batch FROM staged) WINDOW list AS (PARTITION BY batch ORDER BY id);

INSERT INTO needs (gate, first, last, wanted, name, staged)
SELECT gate, min(id), max(id), CASE WHEN needs_success THEN 'success' ELSE 'any' END, '', 1 FROM (
    SELECT s.gate, s.needs_success, j.id, row_number() OVER (PARTITION BY s.gate ORDER BY j.id) AS place
    FROM neighbours j CROSS JOIN staged s ON s.batch = j.batch AND s.stage > j.stage AND s.stage <= j.above
    UNION ALL
    SELECT s.gate, s.needs_success, j.id, row_number() OVER (PARTITION BY s.gate ORDER BY j.id)
    FROM neighbours j CROSS JOIN staged s ON s.batch = j.batch AND s.stage > j.stage AND s.stage <= j.below)
GROUP BY gate, place;

UPDATE jobs SET blocked = 1, gate = (
    SELECT s.gate FROM staged s
    WHERE (s.batch, s.stage, s.needs_success) = (jobs.batch, jobs.stage, jobs.needs_success) AND s.old_gate IS jobs.gate)
WHERE stage > 0 AND state != 'succeeded';

DROP TABLE staged;
DROP TABLE neighbours;
