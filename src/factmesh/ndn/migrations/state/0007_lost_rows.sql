-- The serial numbers that a stream may have given out between a backup and its restore.
CREATE TABLE lost_rows (
    stream INTEGER NOT NULL,
    first INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    restored INTEGER NOT NULL,
    purged_before INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (stream, stop)
) WITHOUT ROWID;

-- Whether the rows that were last removed from a stream named other users than its name does.
ALTER TABLE streams ADD COLUMN shared INTEGER NOT NULL DEFAULT 1;
