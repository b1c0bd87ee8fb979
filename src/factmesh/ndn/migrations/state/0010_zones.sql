-- The zones that a stream's payloads have given for their times, as a JSON array.
ALTER TABLE streams ADD COLUMN zones TEXT NOT NULL DEFAULT '[]';
