CREATE TABLE IF NOT EXISTS episodes (
    reach TEXT, until INTEGER, since INTEGER, kind TEXT, value TEXT, user TEXT, owner TEXT,
    PRIMARY KEY (reach, until, since, kind, value, user, owner)) WITHOUT ROWID;
ALTER TABLE episodes ADD COLUMN source TEXT NOT NULL DEFAULT '[]';
ALTER TABLE episodes ADD COLUMN is_open INTEGER NOT NULL DEFAULT 0;
ALTER TABLE episodes ADD COLUMN upload BLOB NOT NULL DEFAULT x'';
CREATE INDEX episodes_by_user ON episodes (reach, user, since);
-- The times at which episodes have changed, until the rows in them are labelled again.
CREATE TABLE stale_spans (reach TEXT PRIMARY KEY, since INTEGER NOT NULL, until INTEGER NOT NULL);
