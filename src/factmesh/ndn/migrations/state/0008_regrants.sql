-- The serial of the last regrant that a stream has followed, if a domain feeds it.
ALTER TABLE streams ADD COLUMN regrant INTEGER NOT NULL DEFAULT 0;
