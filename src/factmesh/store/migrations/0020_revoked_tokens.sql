-- The digests of revoked tokens, so that a merge of diverged logs keeps each revocation.
CREATE TABLE revoked_tokens (digest BLOB PRIMARY KEY) WITHOUT ROWID;
