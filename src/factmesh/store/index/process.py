"""The index process, which follows the log and answers the daemon's calls on several threads."""

import os
import sqlite3
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from factmesh.config.limits import Limits
from factmesh.errors import Unavailable
from factmesh.runtime.child import Parent
from factmesh.store.index.backoff import Backoff
from factmesh.store.index.queries import Damaged, Domains, Outdated, SeriesQuery, SparqlQuery
from factmesh.store.log import Log
from factmesh.store.sqlite.database import connect

# With no query waiting, new assertions gather while more keep coming, as large batches cost less.
_POLL_SECONDS = 0.25
_GATHER_SECONDS = 2
_GATHER_ENTRIES = 3000
_MAINTENANCE_SECONDS = 0.2


class OpenIndex:
    """What the daemon calls."""

    def __init__(self, log_path: Path, folder: Path, limits: Limits, only: frozenset[str]) -> None:
        # The daemon imports this module, and must not load NumPy.
        from factmesh.store.index.indexer import Indexer  # noqa: PLC0415
        from factmesh.store.index.runner import Runner  # noqa: PLC0415

        self.indexer = Indexer(log_path, folder, limits, only)
        self.runner = Runner(self.indexer, limits)

    def catch_up(self, position: int) -> int:
        self.indexer.catch_up(position)
        return self.indexer.head

    def answer(
        self, number: int, query: SparqlQuery | SeriesQuery, domains: Domains | None
    ) -> tuple[str, bytes]:
        return self.runner.answer(number, query, domains)

    def stop(self, number: int) -> None:
        self.runner.stop(number)


def _gathered(log: Log, index: OpenIndex) -> int:
    """Wait until a batch has gathered or the log stands still, and return the log's head."""
    heads = [log.head().position]
    for _ in range(round(_GATHER_SECONDS / _POLL_SECONDS)):
        time.sleep(_POLL_SECONDS)
        heads.append(log.head().position)
        if heads[-1] - index.indexer.head >= _GATHER_ENTRIES or heads[-3:-2] == heads[-1:]:
            break
    return heads[-1]


def main(
    daemon: Parent, log_path: Path, folder: Path, limits: Limits, only: frozenset[str]
) -> None:
    """Answer calls, and send the position that the index has reached whenever that changes."""
    try:
        index = OpenIndex(log_path, folder, limits, only)
    except (OSError, sqlite3.Error) as error:
        sys.exit(f"ERROR The index cannot be opened: {error}")

    def follow() -> None:
        log, reported = Log(connect(log_path)), None
        head = log.head().position
        while True:
            with suppress(Unavailable):  # The indexer has logged it.
                if (position := index.catch_up(head)) != reported:
                    daemon.send(reported := position)
            head = _gathered(log, index)

    def maintain() -> None:
        def merge_all() -> None:
            while index.indexer.maintain():
                pass

        backoff = Backoff("The index cannot rewrite a file")  # Queries go on meanwhile.
        while True:
            backoff.attempt(merge_all)
            time.sleep(_MAINTENANCE_SECONDS)

    def exit_on_error(done: Future[None]) -> None:
        """Exit if indexing failed. The next process resumes from the segments and the log."""
        if error := done.exception():
            if isinstance(error, Damaged):
                index.indexer.discard()
            if not isinstance(error, Outdated):
                reason = str(error) or type(error).__name__
                print(f"ERROR The index has failed: {reason}", file=sys.stderr, flush=True)
            os._exit(1)

    threading.stack_size(64 << 20)  # DuckDB recurses once for each level of a query.
    pool = ThreadPoolExecutor(4 * limits.running_queries + 4)
    for task in (follow, maintain):
        pool.submit(task).add_done_callback(exit_on_error)
    while call := daemon.receive():
        if call.method is OpenIndex.answer:
            index.runner.expect(call.arguments[0])
        pool.submit(daemon.answer, call, index).add_done_callback(exit_on_error)
    os._exit(0)
