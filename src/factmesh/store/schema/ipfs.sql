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
