-- The newest record that has been seen of each IPNS key.
CREATE TABLE ipns_records (
    key TEXT PRIMARY KEY,
    -- Eight bytes, big-endian, as SQLite's integers are signed.
    sequence BLOB NOT NULL,
    expires INTEGER NOT NULL,
    record BLOB NOT NULL,
    stored INTEGER NOT NULL
);
CREATE INDEX ipns_records_stored ON ipns_records (stored);
