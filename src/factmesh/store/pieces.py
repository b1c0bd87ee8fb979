"""Where the IPFS blocks of a large assertion or attached file lie within its stored bytes."""

import sqlite3

from factmesh.ipfs.cid import CHUNK_BYTES
from factmesh.store.sqlite.tables import own_tables

Piece = tuple[bytes, str, int, bytes | None]
"""A block's multihash, its file's CID, and a leaf's offset or else the block itself."""

_FILE_IS_GONE = """NOT EXISTS (SELECT 1 FROM objects WHERE cid = file)
    AND NOT EXISTS (SELECT 1 FROM log WHERE cid = file AND length(data))"""


def note_if_large(db: sqlite3.Connection, cid: str, size: int) -> None:
    """Mark a file of several IPFS blocks, to be cut into them when one is first asked for."""
    if size > CHUNK_BYTES:
        db.execute("INSERT OR IGNORE INTO uncut (file) VALUES (?)", (cid,))


def store_pieces(file: str, pieces: list[Piece], db: sqlite3.Connection) -> None:
    """Store the pieces of a file, unless it has been cut or purged meanwhile."""
    if db.execute("DELETE FROM uncut WHERE file = ?", (file,)).rowcount:
        query = "INSERT OR IGNORE INTO pieces (hash, file, start, node) VALUES (?, ?, ?, ?)"
        db.executemany(query, pieces)


def drop_stray_pieces(db: sqlite3.Connection) -> None:
    db.execute(f"DELETE FROM pieces WHERE {_FILE_IS_GONE}")
    db.execute(f"DELETE FROM uncut WHERE {_FILE_IS_GONE}")


own_tables(__name__, "pieces", "uncut", on_purge=lambda db, _: drop_stray_pieces(db))
