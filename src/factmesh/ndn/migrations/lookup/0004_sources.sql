-- Ranks count across reaches, as an episode moves to another reach when it gains its user.
DROP INDEX episodes_by_rank;
CREATE INDEX episodes_by_rank ON episodes (rank);
CREATE INDEX episodes_by_source ON episodes (source, user);
