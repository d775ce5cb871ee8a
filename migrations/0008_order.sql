-- The order that the reader of a list works out, and what became of it.

ALTER TABLE needs ADD COLUMN evidence TEXT NOT NULL DEFAULT '';  -- why the job has this need

-- Jobs of a batch with the same number are runs of one program. NULL if the job's order is not in doubt.
ALTER TABLE jobs ADD COLUMN program INTEGER;
-- It failed on a missing file before the jobs above it had ended, and was queued again behind them.
ALTER TABLE jobs ADD COLUMN ran_early INTEGER NOT NULL DEFAULT 0;

-- More of the few jobs that a summary remarks on.
CREATE INDEX jobs_ran_early ON jobs (batch) WHERE ran_early;
CREATE INDEX jobs_ended_script ON jobs (batch) WHERE state = 'succeeded' AND reason = 'guard';
