"""Add the slots that notices name, of which partners may have sent some, and their key's table."""

import re
import sqlite3

from factmesh.store.packing import unpack

_STEPS = (
    "ALTER TABLE notices ADD COLUMN slot TEXT",
    "CREATE INDEX notices_slot ON notices (slot) WHERE slot NOT NULL",
    # It is empty until the working key first changes. See `store.slots`.
    "CREATE TABLE slot_key (key BLOB NOT NULL)",
)
_NOTICES = """SELECT position, source, CAST(data AS BLOB) FROM log
    WHERE position IN (SELECT position FROM notices)"""
_SLOT = re.compile(rb'^<[^>#]*> <urn:factmesh:slot> "([0-9a-f]{16})" \.$', re.MULTILINE)


def migrate(db: sqlite3.Connection) -> None:
    for step in _STEPS:
        db.execute(step)
    for position, source, stored in db.execute(_NOTICES):
        if found := _SLOT.search(unpack(stored, source)):
            query = "UPDATE notices SET slot = ? WHERE position = ?"
            db.execute(query, (found[1].decode(), position))
