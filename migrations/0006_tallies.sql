-- What keeps a summary quick, however many jobs it covers.

-- A batch's jobs, by state. Its row is added with its jobs, and the triggers keep it true from then on.
CREATE TABLE tallies (
    batch     INTEGER PRIMARY KEY REFERENCES batches ON DELETE CASCADE,
    queued    INTEGER NOT NULL,
    held      INTEGER NOT NULL,
    running   INTEGER NOT NULL DEFAULT 0,
    succeeded INTEGER NOT NULL DEFAULT 0,
    failed    INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    first_end REAL,  -- none of its jobs ended before the one or after the other
    last_end  REAL
);
CREATE INDEX tallies_unfinished ON tallies (batch) WHERE queued + held + running > 0;
CREATE INDEX tallies_by_end ON tallies (last_end) WHERE last_end IS NOT NULL;

CREATE TRIGGER tally_moved AFTER UPDATE OF state ON jobs BEGIN
    UPDATE tallies SET
        queued = queued + (NEW.state = 'queued') - (OLD.state = 'queued'),
        held = held + (NEW.state = 'held') - (OLD.state = 'held'),
        running = running + (NEW.state = 'running') - (OLD.state = 'running'),
        succeeded = succeeded + (NEW.state = 'succeeded') - (OLD.state = 'succeeded'),
        failed = failed + (NEW.state = 'failed') - (OLD.state = 'failed'),
        cancelled = cancelled + (NEW.state = 'cancelled') - (OLD.state = 'cancelled'),
        first_end = coalesce(min(first_end, NEW.finished_at), first_end, NEW.finished_at),
        last_end = coalesce(max(last_end, NEW.finished_at), last_end, NEW.finished_at)
    WHERE batch = NEW.batch;
END;

CREATE TRIGGER tally_pruned AFTER DELETE ON jobs BEGIN
    UPDATE tallies SET
        succeeded = succeeded - (OLD.state = 'succeeded'),
        failed = failed - (OLD.state = 'failed'),
        cancelled = cancelled - (OLD.state = 'cancelled')
    WHERE batch = OLD.batch;
END;

-- The tallies of each user, summed.
CREATE TABLE census (
    uid       INTEGER NOT NULL,
    user      TEXT NOT NULL,
    queued    INTEGER NOT NULL,
    held      INTEGER NOT NULL,
    running   INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed    INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    PRIMARY KEY (uid, user)
) WITHOUT ROWID;

CREATE TRIGGER census_added AFTER INSERT ON tallies BEGIN
    INSERT INTO census
    SELECT uid, user, NEW.queued, NEW.held, NEW.running, NEW.succeeded, NEW.failed, NEW.cancelled
    FROM batches WHERE id = NEW.batch
    ON CONFLICT (uid, user) DO UPDATE SET
        queued = queued + NEW.queued,
        held = held + NEW.held,
        running = running + NEW.running,
        succeeded = succeeded + NEW.succeeded,
        failed = failed + NEW.failed,
        cancelled = cancelled + NEW.cancelled;
END;

CREATE TRIGGER census_changed AFTER UPDATE ON tallies BEGIN
    UPDATE census SET
        queued = queued + NEW.queued - OLD.queued,
        held = held + NEW.held - OLD.held,
        running = running + NEW.running - OLD.running,
        succeeded = succeeded + NEW.succeeded - OLD.succeeded,
        failed = failed + NEW.failed - OLD.failed,
        cancelled = cancelled + NEW.cancelled - OLD.cancelled
    WHERE (uid, user) = (SELECT uid, user FROM batches WHERE id = NEW.batch);
END;

INSERT INTO tallies
SELECT batch, sum(state = 'queued'), sum(state = 'held'), sum(state = 'running'), sum(state = 'succeeded'),
       sum(state = 'failed'), sum(state = 'cancelled'), min(finished_at), max(finished_at)
FROM jobs GROUP BY batch;

DROP INDEX jobs_by_end;
CREATE INDEX jobs_by_end ON jobs (state, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_by_batch_end ON jobs (batch, state, finished_at) WHERE finished_at IS NOT NULL;

-- The few jobs that a summary remarks on.
CREATE INDEX jobs_unneeded ON jobs (batch) WHERE state = 'cancelled' AND reason != 'cancelled';
CREATE INDEX jobs_rerun ON jobs (batch) WHERE reruns > 0;
CREATE INDEX jobs_untidy ON jobs (batch) WHERE state = 'succeeded' AND reason = 'exit' AND detail IS NOT NULL;
CREATE INDEX jobs_held_for_cause ON jobs (batch) WHERE state = 'held' AND detail IS NOT NULL;
CREATE INDEX attempts_outgrown ON attempts (job) WHERE json_extract(usage, '$.outgrew');
