-- The slot of the result or copy that the operator has withdrawn. See `store.slots`.
ALTER TABLE notices ADD COLUMN slot TEXT;
CREATE INDEX notices_slot ON notices (slot) WHERE slot NOT NULL;

-- The members of a cluster migrate at the same transaction, whose id is random. So they agree.
CREATE TABLE slot_key (key BLOB NOT NULL);
INSERT INTO slot_key SELECT coalesce((SELECT id FROM replica), randomblob(16));
