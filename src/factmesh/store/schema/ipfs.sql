-- IPFS blocks, by multihash: those that the operator has added, and a cache of fetched ones.
CREATE TABLE blocks (
    hash    BLOB PRIMARY KEY,
    added   INTEGER NOT NULL,
    fetched INTEGER NOT NULL,         -- whether a source outside this site has given it
    size    INTEGER NOT NULL,
    data    BLOB NOT NULL
);
CREATE INDEX blocks_age ON blocks (fetched, added, size);

-- The blocks of added files, by the assertion that records the adding and so governs them.
CREATE TABLE holdings (
    hash     BLOB NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (hash, position)
) WITHOUT ROWID;
CREATE INDEX holdings_position ON holdings (position);

-- The blocks of a large assertion or attached file, which is itself stored whole.
CREATE TABLE pieces (
    hash  BLOB NOT NULL,
    file  TEXT NOT NULL,
    start INTEGER NOT NULL,           -- where a leaf lies in the file,
    node  BLOB,                       -- or else the block itself
    PRIMARY KEY (hash, file)
);

-- Those whose blocks are yet to be worked out.
CREATE TABLE uncut (file TEXT PRIMARY KEY) WITHOUT ROWID;
