-- Format version 1 of log.sqlite. Times are microseconds since 1970.

CREATE TABLE log (
    position    INTEGER PRIMARY KEY,  -- arrival order, from 1
    cid         TEXT NOT NULL UNIQUE,
    history     BLOB NOT NULL,        -- a hash of the CIDs up to here
    source      TEXT NOT NULL,
    domain      TEXT NOT NULL,
    valid_from  INTEGER,
    valid_until INTEGER,
    header      BLOB NOT NULL,        -- MessagePack; saves parsing `data`
    data        BLOB NOT NULL         -- the assertion's file
);
CREATE INDEX log_domain ON log (domain, source);
CREATE INDEX log_valid_from ON log (valid_from) WHERE valid_from IS NOT NULL;
CREATE INDEX log_valid_until ON log (valid_until) WHERE valid_until IS NOT NULL;

-- One row for each notice. It counts only if `source` is its target's, which may come later.
CREATE TABLE notices (
    target   TEXT NOT NULL,
    source   TEXT NOT NULL,
    position INTEGER NOT NULL,
    issued   INTEGER NOT NULL,
    PRIMARY KEY (target, source, position)
) WITHOUT ROWID;

-- What was stored under an Idempotency-Key, one row for each commit of the request.
CREATE TABLE requests (
    key     TEXT NOT NULL,
    digest  BLOB NOT NULL,
    at      INTEGER NOT NULL,
    results BLOB NOT NULL             -- MessagePack: each line number and its CID
);
CREATE INDEX requests_key ON requests (key);
CREATE INDEX requests_at ON requests (at);

CREATE TABLE contexts (
    url      TEXT PRIMARY KEY,
    location TEXT NOT NULL,           -- where it was found, after redirects
    document BLOB NOT NULL
);

CREATE TABLE models (
    domain   TEXT NOT NULL,
    part     TEXT NOT NULL,
    document BLOB NOT NULL,
    PRIMARY KEY (domain, part)
);

CREATE TABLE contracts (
    id         TEXT PRIMARY KEY,
    partner    TEXT NOT NULL,
    offer      BLOB NOT NULL,         -- signed statements, as on the wire
    acceptance BLOB,
    position   INTEGER NOT NULL DEFAULT 0,  -- acknowledged up to here, in the publisher's log
    history    BLOB NOT NULL DEFAULT x'',
    delivered  INTEGER NOT NULL DEFAULT 0,
    refused    INTEGER NOT NULL DEFAULT 0,
    refusal    TEXT                   -- the reason for the latest
);
CREATE INDEX contracts_partner ON contracts (partner);

CREATE TABLE partners (
    site      TEXT PRIMARY KEY,
    history   BLOB,                   -- its key history, as first seen and extended since
    addresses BLOB NOT NULL           -- MessagePack: multiaddrs, the likeliest first
);
