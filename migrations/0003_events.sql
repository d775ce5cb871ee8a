-- What has happened to jobs, and how many there are. Triggers write both, so they commit with the change itself.

-- Ids are consecutive, so a reader can tell that it has missed some. Nothing here is private.
CREATE TABLE events (
    id        INTEGER PRIMARY KEY,
    at        REAL NOT NULL DEFAULT ((julianday('now') - 2440587.5) * 86400),
    change    TEXT NOT NULL,  -- added, state, edited or pruned
    job       INTEGER,        -- for `added`, which stands for the whole batch, its first
    batch     INTEGER,
    name      TEXT,
    user      TEXT,
    state     TEXT,
    previous  TEXT,
    reason    TEXT,
    attempt   INTEGER,
    exit_code INTEGER
);
CREATE INDEX events_added ON events (id) WHERE change = 'added';

-- Ids go on from the clock's microseconds, so that one from another database is not taken for one of these.
INSERT INTO events (id, change) VALUES (CAST((julianday('now') - 2440587.5) * 86400e3 AS INTEGER) * 1000, 'origin');

CREATE TRIGGER events_bounded AFTER INSERT ON events WHEN NEW.id % 1000 = 0 BEGIN
    DELETE FROM events WHERE id <= NEW.id - 200000;
END;

CREATE TABLE census (
    user  TEXT NOT NULL,
    state TEXT NOT NULL,
    jobs  INTEGER NOT NULL,
    PRIMARY KEY (user, state)
) WITHOUT ROWID;
INSERT INTO census SELECT b.user, j.state, count(*) FROM jobs j JOIN batches b ON b.id = j.batch GROUP BY 1, 2;

CREATE TRIGGER batch_added AFTER INSERT ON batches BEGIN
    INSERT INTO events (change, job, batch, name, user)
    VALUES ('added', coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'jobs'), 0) + 1, NEW.id, NEW.name, NEW.user);
END;

CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    INSERT INTO census VALUES ((SELECT user FROM batches WHERE id = NEW.batch), NEW.state, 1)
    ON CONFLICT (user, state) DO UPDATE SET jobs = jobs + 1;
END;

-- A job becomes `running` before its attempt is counted, and ends after its attempt has.
CREATE TRIGGER job_moved AFTER UPDATE OF state ON jobs WHEN NEW.state != OLD.state BEGIN
    INSERT INTO events (change, job, batch, name, user, state, previous, reason, attempt, exit_code)
    SELECT 'state', NEW.id, b.id, coalesce(NEW.name, b.name), b.user, NEW.state, OLD.state, NEW.reason,
           NEW.attempts + (NEW.state = 'running'),
           (SELECT exit_code FROM attempts WHERE job = NEW.id AND number = NEW.attempts AND finished_at = NEW.finished_at)
    FROM batches b WHERE b.id = NEW.batch;
    UPDATE census SET jobs = jobs - 1 WHERE user = (SELECT user FROM batches WHERE id = OLD.batch) AND state = OLD.state;
    INSERT INTO census VALUES ((SELECT user FROM batches WHERE id = NEW.batch), NEW.state, 1)
    ON CONFLICT (user, state) DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER job_edited AFTER UPDATE OF lane, priority, name, cwd, environment ON jobs BEGIN
    INSERT INTO events (change, job, batch, name, user)
    SELECT 'edited', NEW.id, id, coalesce(NEW.name, name), user FROM batches WHERE id = NEW.batch;
END;

CREATE TRIGGER job_pruned AFTER DELETE ON jobs BEGIN
    INSERT INTO events (change, job, batch, name, user)
    SELECT 'pruned', OLD.id, id, coalesce(OLD.name, name), user FROM batches WHERE id = OLD.batch;
    UPDATE census SET jobs = jobs - 1 WHERE user = (SELECT user FROM batches WHERE id = OLD.batch) AND state = OLD.state;
END;
