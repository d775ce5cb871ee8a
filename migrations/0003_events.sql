-- What has happened to jobs. Triggers write it, so it commits with the change itself.

-- Ids are consecutive, so a reader can tell that it has missed some. Nothing here is private.
CREATE TABLE events (
    id        INTEGER PRIMARY KEY,
    at        REAL NOT NULL DEFAULT ((julianday('now') - 2440587.5) * 86400),
    change    TEXT NOT NULL,  -- added, state, edited or pruned
    job       INTEGER,        -- for `added`, which stands for the whole batch, its first
    batch     INTEGER,
    user      TEXT,
    state     TEXT,           -- the state that it entered
    previous  TEXT,           -- the state that it left
    reason    TEXT,
    attempt   INTEGER,
    exit_code INTEGER
);

-- Ids go on from the clock's microseconds, so that one from another database is not taken for one of these.
INSERT INTO events (id, change) VALUES (CAST((julianday('now') - 2440587.5) * 86400e3 AS INTEGER) * 1000, 'origin');

CREATE INDEX events_added ON events (id) WHERE change = 'added';
CREATE INDEX attempts_by_end ON attempts (finished_at);

CREATE TRIGGER events_bounded AFTER INSERT ON events WHEN NEW.id % 1000 = 0 BEGIN
    DELETE FROM events WHERE id <= NEW.id - 200000;
END;

-- On the batch, because any trigger on adding a job makes a large batch four times slower to store.
CREATE TRIGGER batch_added AFTER INSERT ON batches BEGIN
    INSERT INTO events (change, job, batch, user)
    VALUES ('added', coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'jobs'), 0) + 1, NEW.id, NEW.user);
END;

-- A job becomes `running` before its attempt is counted, and ends after its attempt has.
CREATE TRIGGER job_moved AFTER UPDATE OF state ON jobs WHEN NEW.state != OLD.state BEGIN
    INSERT INTO events (change, job, batch, user, state, previous, reason, attempt, exit_code)
    VALUES ('state', NEW.id, NEW.batch, (SELECT user FROM batches WHERE id = NEW.batch),
            NEW.state, OLD.state, NEW.reason, NEW.attempts + (NEW.state = 'running'),
            CASE OLD.state WHEN 'running' THEN (SELECT exit_code FROM attempts
                WHERE job = NEW.id AND number = NEW.attempts AND +finished_at = NEW.finished_at) END);
END;

CREATE TRIGGER job_edited AFTER UPDATE OF lane, priority, name, cwd, environment ON jobs BEGIN
    INSERT INTO events (change, job, batch, user)
    VALUES ('edited', NEW.id, NEW.batch, (SELECT user FROM batches WHERE id = NEW.batch));
END;

CREATE TRIGGER job_pruned AFTER DELETE ON jobs BEGIN
    INSERT INTO events (change, job, batch, user, previous)
    VALUES ('pruned', OLD.id, OLD.batch, (SELECT user FROM batches WHERE id = OLD.batch), OLD.state);
END;
