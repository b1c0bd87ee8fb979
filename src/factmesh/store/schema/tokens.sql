-- Named tokens for the API.
CREATE TABLE tokens (
    name    TEXT PRIMARY KEY,
    held    INTEGER NOT NULL DEFAULT 0,  -- restored from a backup, and off until it is confirmed
    digest  BLOB UNIQUE,                 -- SHA-256 of the secret, which is not kept
    rights  TEXT NOT NULL DEFAULT '[]',  -- JSON: any of "read", "publish" and "monitor"
    domains TEXT NOT NULL DEFAULT 'null',  -- JSON: each source and name, or null for all
    created INTEGER NOT NULL DEFAULT 0
);
