-- `hold` came while the attempt ran, so its job is held if it would run again.
ALTER TABLE attempts ADD COLUMN then_hold INTEGER NOT NULL DEFAULT 0;

-- GPUs on which jobs kept failing. A uid of -1 stands for everybody.
CREATE TABLE set_aside (
    uuid   TEXT NOT NULL,
    uid    INTEGER NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (uuid, uid)
);
