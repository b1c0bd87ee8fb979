-- The first release's episodes get their source and user from the ledger when the producer starts.
UPDATE episodes SET source = '[]' WHERE upload = x'' AND value != '';
