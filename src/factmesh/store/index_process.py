"""The program that owns the Oxigraph store. `Index` starts it and says what the messages mean."""

import os
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from factmesh.child import Parent
from factmesh.errors import FactmeshError
from factmesh.limits import Limits
from factmesh.store.database import connect
from factmesh.store.indexer import Indexer
from factmesh.store.log import Log
from factmesh.store.past import store_as_of
from factmesh.store.series import SeriesQuery, answer_series
from factmesh.store.sparql import Query, answer, is_damage

# With no query waiting, new assertions are left to gather, as large batches cost far less each.
_GATHER_SECONDS = 0.5
_SAVE_SECONDS = 30


class _Server:
    def __init__(
        self, parent: Parent, log_path: Path, folder: Path, limits: Limits, suspect: bool
    ) -> None:
        self._parent = parent
        self._limits = limits
        self._log = Log(connect(log_path))
        self._indexer = Indexer(folder, self._log, suspect=suspect)
        self._writing = threading.Lock()
        self._log_path = log_path
        self._scratch = folder / "scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()

    def serve(self) -> None:
        threading.stack_size(64 << 20)  # Oxigraph recurses once for each pattern of a query.
        pool = ThreadPoolExecutor(self._limits.running_queries + 1)
        pool.submit(self._follow).add_done_callback(self._die_on_error)
        while request := self._parent.receive():
            running = pool.submit(self._answer, *request)
            running.add_done_callback(self._die_on_error)
        with self._writing:
            self._indexer.save()
            os._exit(0)

    def _follow(self) -> None:
        saved = time.monotonic()
        while True:
            with self._writing:
                self._indexer.catch_up(self._log.head().position)
                if time.monotonic() - saved > _SAVE_SECONDS:
                    self._indexer.save()
                    saved = time.monotonic()
            time.sleep(_GATHER_SECONDS)

    def _answer(self, number: int, position: int, query: Query | SeriesQuery) -> None:
        with self._writing:
            self._indexer.catch_up(position)
        self._parent.send((number, None))
        try:
            self._parent.send((number, self._result(query)))
        except FactmeshError as error:
            self._parent.send((number, error))

    def _result(self, query: Query | SeriesQuery) -> tuple[str, bytes]:
        if isinstance(query, SeriesQuery):
            return answer_series(self._indexer.series_path, query, self._limits)
        if query.as_of is None:
            return answer(self._indexer.store, query, self._limits)
        with (
            tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder,
            closing(connect(self._log_path)) as db,
        ):
            past = Path(folder, "oxigraph")
            return answer(store_as_of(Log(db), query.as_of, past, self._copy), query, self._limits)

    def _copy(self, folder: Path) -> tuple[int, int]:
        with self._writing:
            self._indexer.store.backup(folder)
            return self._indexer.cursor.position, self._indexer.instant

    def _die_on_error(self, done: Future[None]) -> None:
        """After a failed write the store's state is unknown, so start again from the checkpoint."""
        if error := done.exception():
            if is_damage(error):
                self._indexer.condemn()
            print(f"ERROR The index has failed: {error!r}", file=sys.stderr, flush=True)
            os._exit(1)


def main(daemon: Parent) -> None:
    if setup := daemon.receive():
        _Server(daemon, *setup).serve()
