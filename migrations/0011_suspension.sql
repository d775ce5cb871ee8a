-- JSON: whether the attempt is suspended, and for how long it has been. NULL if it never was.
ALTER TABLE attempts ADD COLUMN suspension TEXT;

-- How often the job has been queued again at its time limit.
ALTER TABLE jobs ADD COLUMN resumed INTEGER NOT NULL DEFAULT 0;

-- A job of the batch has gone quiet, and --notify has not been told.
ALTER TABLE notifiers ADD COLUMN quiet INTEGER;
