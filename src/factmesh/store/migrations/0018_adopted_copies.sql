-- The log position up to which a domain's crawled copies from before a restore are in `findings`.
CREATE TABLE adopted_copies (domain TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;
