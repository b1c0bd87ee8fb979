"""The SQLite file under the log, and the group commit through which every write goes."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, cast

import outcome
import trio

from factmesh.errors import Refused, Unavailable
from factmesh.waiting import Bell

FORMAT_VERSION = 1

Result = TypeVar("Result")


def schema() -> str:
    parts = sorted((resources.files(__package__) / "schema").iterdir(), key=str)
    return "".join(part.read_text() for part in parts)


def connect(path: Path) -> sqlite3.Connection:
    """A connection that reads what has been committed."""
    return sqlite3.connect(
        f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False
    )


@dataclass
class _Write:
    work: Callable[[sqlite3.Connection], Any]
    result: outcome.Outcome[Any] | None = None


class Database:
    def __init__(self, path: Path) -> None:
        try:
            self._writer = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            _prepare(self._writer, path)
        except sqlite3.Error as error:
            raise Unavailable(f"{path} cannot be opened: {error}.") from None
        self.path = path
        self.reader = connect(path)
        self.grown = Bell()
        """Rings after a commit that added to the log."""
        self.committed = Bell()
        """Rings after every commit."""
        self._head = _head(self._writer)
        self._waiting: list[_Write] = []
        self._committing = trio.StrictFIFOLock()

    @property
    def head(self) -> int:
        """The position of the last assertion that is on disk."""
        return self._head

    async def write(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Run `work` in a transaction, on another thread, and return once that is on disk.

        Writes that arrive during a commit share the next one. If `work` raises, only its own
        changes are undone. Once begun, a write cannot be cancelled.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        write = _Write(work)
        self._waiting.append(write)
        with trio.CancelScope(shield=True):
            async with self._committing:
                if write.result is None:
                    group, self._waiting = self._waiting, []
                    head = await trio.to_thread.run_sync(self._commit, group)
                    if head != self._head:
                        self._head = head
                        self.grown.ring()
                    self.committed.ring()
        return cast("outcome.Outcome[Result]", write.result).unwrap()

    def _commit(self, group: list[_Write]) -> int:
        db = self._writer
        try:
            db.execute("BEGIN IMMEDIATE")
            for write in group:
                db.execute("SAVEPOINT work")
                write.result = outcome.capture(write.work, db)
                if isinstance(write.result, outcome.Error):
                    if isinstance(write.result.error, sqlite3.OperationalError):
                        raise write.result.error
                    db.execute("ROLLBACK TO work")
                db.execute("RELEASE work")
            head = _head(db)
            db.execute("COMMIT")
        except sqlite3.Error as error:
            for write in group:
                write.result = outcome.Error(
                    Unavailable(f"The site cannot write to its log: {error}. Check its disk.")
                )
            db.rollback()
            return self._head
        return head

    def close(self) -> None:
        self.reader.close()
        self._writer.close()


def _head(db: sqlite3.Connection) -> int:
    return db.execute("SELECT max(position) FROM log").fetchone()[0] or 0


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise Refused(f"{path} has format version {version}, which needs a newer factmesh.")
    db.executescript(
        """
        PRAGMA page_size = 16384;
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;
        PRAGMA secure_delete = ON;
        PRAGMA temp_store = MEMORY;
        PRAGMA cache_size = -65536;
        PRAGMA journal_size_limit = 67108864;
        """
    )
    if version == 0:
        db.executescript(f"BEGIN; {schema()} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
    # A killed daemon may have left a commit that is readable but was never synced.
    db.execute("PRAGMA wal_checkpoint(FULL)")
