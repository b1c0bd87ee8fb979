-- Named tokens for the API.
CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    held INTEGER NOT NULL DEFAULT 0   -- restored from a backup, and off until it is confirmed
);
