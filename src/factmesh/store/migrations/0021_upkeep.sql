ALTER TABLE upkeep DROP COLUMN detached;
