CREATE TABLE crawls (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    terms    BLOB NOT NULL,           -- JSON: the order
    shapes   BLOB,
    schedule BLOB,                    -- a hash of the entry in node.toml that began it
    started  INTEGER NOT NULL,
    tries    INTEGER NOT NULL DEFAULT 0,
    state    TEXT,                    -- null until it is over
    passed   INTEGER,
    outcome  TEXT,
    read     INTEGER NOT NULL DEFAULT 0,
    known    INTEGER NOT NULL DEFAULT 0,
    report   BLOB                     -- JSON
);

-- Fetched web documents, for conditional requests and for a crawl that resumes.
CREATE TABLE pages (
    url      TEXT PRIMARY KEY,
    fetched  INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    location TEXT NOT NULL,           -- after redirects
    headers  BLOB NOT NULL,           -- JSON
    body     BLOB NOT NULL
);
CREATE INDEX pages_age ON pages (fetched, size);

-- The assertion that holds the latest version of each document that was merged into a domain.
CREATE TABLE findings (
    domain   TEXT NOT NULL,
    place    BLOB NOT NULL,           -- a hash of its URL, which a purge then need not remove
    digest   BLOB NOT NULL,           -- of its graph and of what restricts it
    grade    TEXT NOT NULL,
    cid      TEXT NOT NULL,
    original TEXT,                    -- for a signed assertion: its source, a space and its CID
    PRIMARY KEY (domain, place)
) WITHOUT ROWID;
CREATE INDEX findings_original ON findings (original) WHERE original IS NOT NULL;

-- The notices that crawls have met, so that a later one which misses them still knows.
CREATE TABLE met_notices (
    original    TEXT PRIMARY KEY,     -- as in findings
    notice      TEXT NOT NULL,
    replaced_by TEXT
) WITHOUT ROWID;
