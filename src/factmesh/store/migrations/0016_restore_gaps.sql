-- The log's last position in the backup.
ALTER TABLE restored ADD COLUMN head INTEGER NOT NULL DEFAULT 0;
-- Whether the operator has confirmed that the restore has lost the way to no copy.
ALTER TABLE restored ADD COLUMN confirmed INTEGER NOT NULL DEFAULT 0;
-- The time of the last restore before the backup that was never confirmed, or 0.
ALTER TABLE restored ADD COLUMN earlier INTEGER NOT NULL DEFAULT 0;
-- Whether the log has every derived assertion of this site that the peer has had.
ALTER TABLE heard ADD COLUMN whole INTEGER NOT NULL DEFAULT 0;
