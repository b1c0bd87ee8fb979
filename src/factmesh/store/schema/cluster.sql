-- For a member of a cluster: the last transaction of the stream that this log has taken.
CREATE TABLE replica (cluster TEXT PRIMARY KEY, sequence INTEGER NOT NULL, id BLOB NOT NULL);

-- The message before which the stream was last cut off.
CREATE TABLE trimmed (sequence INTEGER NOT NULL);
INSERT INTO trimmed VALUES (0);

-- The site's working key, by which the other members follow a rotation.
CREATE TABLE shared_key (
    cluster TEXT PRIMARY KEY,
    history BLOB NOT NULL,
    seed    BLOB NOT NULL             -- sealed with the cluster's secret
);
