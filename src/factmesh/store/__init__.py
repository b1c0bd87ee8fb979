"""What a site keeps: the log, which is the only truth, and the index that is built from it."""

from factmesh.store.database import Database, connect
from factmesh.store.index import Index, Query
from factmesh.store.log import Cursor, Entry, Log

__all__ = ["Cursor", "Database", "Entry", "Index", "Log", "Query", "connect"]
