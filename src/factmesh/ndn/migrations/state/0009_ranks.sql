-- Episodes are kept as they were sent. Where they overlap, those of the highest rank count.
ALTER TABLE episodes ADD COLUMN rank INTEGER NOT NULL DEFAULT 0;
ALTER TABLE episodes ADD COLUMN kept_from INTEGER NOT NULL DEFAULT 0;
ALTER TABLE episodes ADD COLUMN listed_in TEXT NOT NULL DEFAULT '';
CREATE INDEX episodes_by_length ON episodes (reach, user, length(until - since), since);
CREATE INDEX episodes_by_rank ON episodes (reach, rank);
