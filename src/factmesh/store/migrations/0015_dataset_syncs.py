"""Add the table of datasets' syncs, and fill it from the notices that partners have sent."""

import re
import sqlite3
from contextlib import suppress

from factmesh.errors import BadRequest
from factmesh.formats import times
from factmesh.store.packing import unpack

_TABLE = """CREATE TABLE dataset_syncs (
    dataset INTEGER NOT NULL,
    issued  INTEGER NOT NULL,
    parent  INTEGER,                  -- the time of the sync that it builds on, if known
    start   INTEGER,                  -- the time of the first sync of its branch, if known
    PRIMARY KEY (dataset, issued)
) WITHOUT ROWID"""
_SYNCS = """INSERT INTO dataset_syncs (dataset, issued)
    SELECT DISTINCT dataset, issued FROM dataset_entries"""
_NOTICES = """SELECT dataset, entry.issued, source, CAST(data AS BLOB) FROM dataset_entries AS entry
    CROSS JOIN log USING (position) WHERE role >= 2"""
_LINK = re.compile(rb'> <urn:factmesh:(parent|first)Sync> "([^"]*)"')
_PARENT = """UPDATE dataset_syncs SET parent = max(coalesce(parent, ?3), ?3)
    WHERE dataset = ?1 AND issued = ?2 AND ?3 < issued"""
_START = """INSERT INTO dataset_syncs (dataset, issued, start) VALUES (?1, ?2, ?3)
    ON CONFLICT DO UPDATE SET start = max(coalesce(start, ?3), ?3)"""


def migrate(db: sqlite3.Connection) -> None:
    db.execute(_TABLE)
    db.execute(_SYNCS)
    for dataset, issued, source, stored in db.execute(_NOTICES):
        for term, text in _LINK.findall(unpack(stored, source)):
            with suppress(ValueError, BadRequest):
                at = times.read(text.decode())
                if term == b"parent":
                    db.execute(_PARENT, (dataset, issued, at))
                elif at <= issued:
                    db.executemany(_START, [(dataset, issued, at), (dataset, at, at)])
