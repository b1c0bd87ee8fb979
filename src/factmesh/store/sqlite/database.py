"""The SQLite file under the log, and the group commit through which every write goes."""

import logging
import shutil
import sqlite3
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, cast

import outcome
import trio

from factmesh.config.home import sync
from factmesh.errors import Unavailable
from factmesh.runtime.leases import Leases
from factmesh.runtime.tasks import Signal
from factmesh.store.sqlite.changes import ChangeTracker, Reaction, Watch
from factmesh.store.sqlite.free_space import FreeSpace
from factmesh.store.sqlite.migration import Format

_logger = logging.getLogger(__name__)

_FIRST_TABLES = sorted((resources.files("factmesh.store") / "schema").iterdir(), key=str)

LOG_FORMAT = Format.load(
    "".join(part.read_text() for part in _FIRST_TABLES), "factmesh.store.migrations"
)

_RESERVE_BYTES = 256 << 20
_RESERVE_SHARE = 20
_ERASE_PAGES = 2048
_READER_SECONDS = 2
_CURRENT_RETRY_SECONDS = 0.25
_LARGE_BYTES = 16 << 20
_GATHER_SECONDS = 0.02

Result = TypeVar("Result")


def schema() -> str:
    """The SQL that makes an empty log of the current format."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        LOG_FORMAT.migrate(db, Path(":memory:"))
        return "\n".join(db.iterdump())


def connect(path: Path) -> sqlite3.Connection:
    """A connection that reads what has been committed."""
    return sqlite3.connect(
        f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False
    )


def stored_version(path: Path) -> int:
    """The format version of a log, which is left as it is. A newer version is refused."""
    with closing(connect(path)) as db:
        return LOG_FORMAT.version_of(db, path)


class NotCurrent(Unavailable):
    """A cluster's member cannot show that it has every acknowledged write."""

    def __init__(self, cause: object = "`factmesh cluster status` says why.") -> None:
        super().__init__(
            "This member cannot show that it is current, so it gives no answers and takes no "
            f"writes. It has stored nothing of this request. {cause}"
        )


@dataclass
class Write:
    """A write function that waits for its commit, and then its outcome."""

    work: Callable[[sqlite3.Connection], Any]
    result: outcome.Outcome[Any] | None = None
    unannounced: int = 0
    """The log's last position after this write, if its commit was large."""
    ended: trio.Event = field(default_factory=trio.Event)


class Database:
    """The log's file: transactions, reads, change signals and leases.

    All code above the log uses this one interface. In a cluster it is a `Replica`, which works a
    transaction out, offers it to the other members, and works it out again if another came first.
    So a write function, the `work` given to `write`, must keep these rules:

    1. It may run several times, and only its last run counts. It changes nothing but the database,
       unless the change is safe to repeat and to leave behind. Callers act on what it returns.
    2. It reads what it depends on from the connection that it is given. What was read before, or
       from `reader`, may be out of date. It can iterate its arguments more than once.
    3. It runs on another thread while all other writes wait. It does not call trio, wait for
       anything, commit or roll back. To undo its own changes it raises.
    4. Nothing notifies by hand after a write. Use `on_change`, as any member may make the change.
    5. A lease only saves duplicate work. A job must still be right if two members run it at once.
    """

    def __init__(
        self, path: Path, format_: Format = LOG_FORMAT, leases: Leases | None = None
    ) -> None:
        try:
            self._writer = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            prepare(self._writer, path, format_)
            self._changes = ChangeTracker(self._writer)
        except sqlite3.Error as error:
            raise Unavailable(f"{path} cannot be opened: {error}.") from None
        self.path = path
        self.reader = connect(path)
        self._free_space = FreeSpace(path)
        self.grown = Signal()
        """Notified after a commit that added to the log."""
        self.committed = Signal()
        """Notified after every commit."""
        self.leases = leases or Leases()
        self.prepare_queries: Callable[[int], Awaitable[None]] | None = None
        """Brings the index up to a position. Queries wait for all up to `head`, so a large commit
        is indexed before it is announced there, or acknowledged."""
        self._head = self._stored = head_of(self._writer)
        self._waiting: list[Write] = []
        self._gathering: list[Write] = []
        self._committing = trio.StrictFIFOLock()

    @property
    def head(self) -> int:
        """The position of the last assertion that is on disk and announced."""
        return self._head

    async def write(
        self, work: Callable[[sqlite3.Connection], Result], *, gather: bool = False
    ) -> Result:
        """Run `work` in a transaction, on another thread, and return once that is on disk.

        Writes that arrive during a commit share the next one. If `work` raises, only its own
        changes are undone. Once begun, a write cannot be cancelled. A write that is not urgent
        may `gather`: it waits a moment, to share its commit with others of that kind.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        waiting = self._gathering if gather else self._waiting
        return await self._write(work, waiting, self._commit_group)

    async def _write(
        self,
        work: Callable[[sqlite3.Connection], Result],
        waiting: list[Write],
        commit: Callable[[list[Write]], Awaitable[None]],
    ) -> Result:
        """Add a write to those that are `waiting`, and return its result once they commit."""
        waiting.append(write := Write(work))
        with trio.CancelScope(shield=True):
            if write is waiting[0]:
                if waiting is self._gathering:
                    await trio.sleep(_GATHER_SECONDS)
                async with self._committing:
                    group, waiting[:] = waiting[:], []
                    try:
                        await commit(group)
                    finally:
                        for other in group:
                            other.ended.set()
            else:
                await write.ended.wait()
            if write.unannounced and self.prepare_queries:
                await self.prepare_queries(write.unannounced)
                self._notify(max(self._head, write.unannounced), [])
        return cast("outcome.Outcome[Result]", write.result).unwrap()

    async def barrier(self, *, recent: bool = False) -> None:
        """Wait until all that the site has acknowledged can be read here. Only a replica waits.

        Whatever gives data out calls this first. It raises `NotCurrent` if a replica cannot show
        that in a bounded time. With `recent`, for the steps of a long transfer, it is enough to
        have what was acknowledged up to two seconds ago.
        """

    async def until_current(self) -> None:
        """Like `barrier(recent=True)`, but it waits however long that takes."""
        while True:
            with suppress(NotCurrent):
                return await self.barrier(recent=True)
            await trio.sleep(_CURRENT_RETRY_SECONDS)

    def on_change(self, tables: set[str], react: Reaction) -> None:
        """Call `react` after each commit, by any member, that writes to one of these tables.

        Reactions run in the order of their registration, before `write` returns and before any
        task is woken by `grown` or `committed`. They must be quick.
        """
        self._changes.watches.append(Watch(sorted(tables), (), react))

    def on_row_change(
        self, table: str, columns: Sequence[str], react: Callable[[Any], object]
    ) -> None:
        """Like `on_change`, but only for rows that are added, removed or differ in `columns`.

        `react` is called once for each value that such rows have in the first of the columns.
        """
        self._changes.watches.append(Watch([table], columns, react))

    async def _commit_group(self, group: list[Write]) -> None:
        head, reactions = await trio.to_thread.run_sync(self._commit, group)
        is_new, self._stored = head > self._stored, max(head, self._stored)
        self._notify(head if is_new and not group[0].unannounced else self._head, reactions)

    def _notify(self, head: int, reactions: list[Reaction]) -> None:
        has_grown, self._head = head != self._head, head
        for react in reactions + self._changes.missed():
            try:
                react()
            except Exception:  # The others must run: one of them revokes tokens.
                _logger.exception("A reaction to a change has failed.")
        if has_grown:
            self.grown.notify()
        self.committed.notify()

    def _commit(self, group: list[Write]) -> tuple[int, list[Reaction]]:
        try:
            with self._writing():
                self._begin()
                self._run(group)
                reactions = self._changes.take()
                is_large = (
                    self.prepare_queries and _bytes_after(self._writer, self._stored) > _LARGE_BYTES
                )
                head = self._end()
                for write in group if is_large else ():
                    write.unannounced = head
                return head, reactions
        except Unavailable as error:
            fail(group, error)
            return self._head, []

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, MemoryError) as error:  # SQLite raises the last one too.
            with suppress(sqlite3.Error):  # The next write would fail to begin, and try again.
                self._writer.rollback()
            raise _unwritable(error) from None

    def _begin(self) -> None:
        self._changes.install()
        self._writer.execute("BEGIN IMMEDIATE")

    def _run(self, group: list[Write]) -> None:
        db, is_low = self._writer, disk_is_low(self.path.parent)
        for write in group:
            # A savepoint keeps the old pages in memory, which for a large write is much.
            is_first = write is group[0]
            if not is_first:
                db.execute("SAVEPOINT work")
            work = partial(_rejecting_appends, write.work) if is_low else write.work
            write.result = outcome.capture(work, db)
            if isinstance(write.result, outcome.Error):
                if isinstance(write.result.error, sqlite3.OperationalError):
                    raise write.result.error
                for undo in ("ROLLBACK", "BEGIN IMMEDIATE") if is_first else ("ROLLBACK TO work",):
                    db.execute(undo)
            if not is_first:
                db.execute("RELEASE work")

    def _end(self) -> int:
        head = head_of(self._writer)
        self._writer.execute("COMMIT")
        return head

    async def erase_traces(self) -> None:
        """Leave no deleted byte in the file or its write-ahead log. It waits for readers."""
        await self._erase([])
        pages = await trio.to_thread.run_sync(self._free_space.dirty_pages)
        for start in range(0, len(pages), _ERASE_PAGES):
            await self._erase(pages[start : start + _ERASE_PAGES])

    async def empty_wal(self) -> None:
        """Give back the disk space of the write-ahead log, unless a reader is in the way."""
        async with self._committing:
            await trio.to_thread.run_sync(self._try_erase, [], 0)

    async def _erase(self, pages: list[int]) -> None:
        while True:
            async with self._committing:
                if await trio.to_thread.run_sync(self._try_erase, pages, 250):
                    return
            await trio.sleep(_READER_SECONDS)

    def _try_erase(self, pages: list[int], wait_ms: int) -> bool:
        try:
            self._writer.execute(f"PRAGMA busy_timeout = {wait_ms}")  # Writes wait meanwhile.
            return self._free_space.erase(self._writer, pages)
        except (sqlite3.Error, OSError) as error:
            raise _unwritable(error) from None
        finally:
            self._writer.execute("PRAGMA busy_timeout = 5000")

    def close(self) -> None:
        self.reader.close()
        self._writer.close()
        self._free_space.close()


def fail(group: list[Write], error: Unavailable) -> None:
    """Make every write of a group raise this error."""
    for write in group:
        write.result = outcome.Error(Unavailable(str(error)))


def disk_is_low(folder: Path) -> bool:
    """Whether only the reserve is left, which is for the index, retractions and purges."""
    disk = shutil.disk_usage(folder)
    return disk.free < min(_RESERVE_BYTES, disk.total // _RESERVE_SHARE)


def _rejecting_appends(
    work: Callable[[sqlite3.Connection], Result], db: sqlite3.Connection
) -> Result:
    """Run `work`, but let it append only notices. The last disk space is for those and purges."""
    head, result = head_of(db), work(db)
    query = """SELECT 1 FROM log
        WHERE position > ? AND position NOT IN (SELECT position FROM notices) LIMIT 1"""
    if db.execute(query, (head,)).fetchone():
        raise Unavailable(
            "The site's disk is nearly full, so it takes no more until there is room."
        )
    return result


def _unwritable(error: Exception) -> Unavailable:
    if isinstance(error, MemoryError):
        return Unavailable("The site cannot write to its log, as it is out of memory.")
    return Unavailable(f"The site cannot write to its log: {error}. Check its disk.")


def _bytes_after(db: sqlite3.Connection, position: int) -> float:
    query = "SELECT total(size) FROM log WHERE position > ?"
    return float(db.execute(query, (position,)).fetchone()[0])


def head_of(db: sqlite3.Connection) -> int:
    """The position of the last entry, in a log of any format version."""
    return db.execute("SELECT max(position) FROM log").fetchone()[0] or 0


def prepare(db: sqlite3.Connection, path: Path, format_: Format) -> None:
    """Make a connection's commits durable, and bring its file to the format's latest version."""
    format_.version_of(db, path)  # A newer file is refused before any pragma changes it.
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
    format_.migrate(db, path)
    # A killed daemon may have left a commit that is readable but was never synced. A checkpoint
    # would sync it too, but needs room, and a site must start on a full disk.
    with suppress(FileNotFoundError):
        sync(Path(f"{path}-wal"))
