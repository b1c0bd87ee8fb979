-- The blocks of a large assertion or attached file, which is itself stored whole.
CREATE TABLE pieces (
    hash  BLOB NOT NULL,
    file  TEXT NOT NULL,
    start INTEGER NOT NULL,           -- where a leaf lies in the file,
    node  BLOB,                       -- or else the block itself
    PRIMARY KEY (hash, file)
);

-- Those whose blocks are yet to be worked out. These triggers need the tables of log.sql.
CREATE TABLE uncut (file TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER large_assertion AFTER INSERT ON log WHEN length(new.data) > 262144
    BEGIN INSERT OR IGNORE INTO uncut VALUES (new.cid); END;
CREATE TRIGGER large_object AFTER INSERT ON objects WHEN length(new.data) > 262144
    BEGIN INSERT OR IGNORE INTO uncut VALUES (new.cid); END;
