"""Running queries on the index, each on an engine of its own that can be interrupted."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from factmesh.config.limits import Limits
from factmesh.errors import Unavailable
from factmesh.formats import media_types, times
from factmesh.formats.buffers import BoundedBuffer
from factmesh.formats.xml_output import well_formed
from factmesh.sparql.sql import SqlStatement, translate
from factmesh.store.index import sparql
from factmesh.store.index.assertions import VisibleScope
from factmesh.store.index.engine import Engine
from factmesh.store.index.indexer import Indexer
from factmesh.store.index.queries import Domains, SeriesQuery, SparqlQuery, covers
from factmesh.store.index.series import write_series
from factmesh.store.index.snapshot import Snapshot

_HEAVY_SECONDS = 0.5
"""An engine that has worked this long is closed, which gives its memory back."""
_INTERRUPT_SECONDS = 0.02


class Runner:
    """Answers queries. Each has a number, by which another thread can stop it."""

    def __init__(self, indexer: Indexer, limits: Limits) -> None:
        self._indexer = indexer
        self._limits = limits
        self._idle: list[Engine] = []
        self._running: dict[int, Engine | None] = {}
        self._changed = threading.Condition()

    def expect(self, number: int) -> None:
        """Note a query before its thread starts, so that `stop` cannot miss it."""
        with self._changed:
            self._running[number] = None

    def stop(self, number: int) -> None:
        """Interrupt a query, and return when it has ended."""
        with self._changed:
            while number in self._running:
                if engine := self._running[number]:
                    engine.interrupt()
                self._changed.wait(_INTERRUPT_SECONDS)

    def answer(
        self, number: int, query: SparqlQuery | SeriesQuery, domains: Domains | None
    ) -> tuple[str, bytes]:
        """The media type and the bytes of the result."""
        limits, statement, indexer = self._limits, SqlStatement(), self._indexer
        refusal = limits.exceeded("query_result_bytes", "The query's result")
        output = BoundedBuffer(limits.query_result_bytes, refusal)
        with self._engine(number) as engine:
            if isinstance(query, SeriesQuery):
                with indexer.reading() as locked:
                    scope = VisibleScope(self._domains_of(query, domains), times.now())
                    points, has_copies = Snapshot(indexer, scope, statement).points()
                    locked.close()
                    write_series(engine, statement, points, query, output, has_copies=has_copies)
                return media_types.JSON, output.getvalue()
            parsed = sparql.parsed(query)
            media_type = sparql.media_type_for(parsed, query.accept)
            with indexer.reading() as locked:
                scope = VisibleScope(domains, times.now(), query.as_of)
                sql = translate(parsed, Snapshot(indexer, scope, statement), statement)
                locked.close()
                sparql.write_result(parsed, engine.batches(statement, sql), media_type, output)
            body = output.getvalue()
            return media_type, well_formed(body) if media_type.endswith("+xml") else body

    def _domains_of(self, query: SeriesQuery, domains: Domains | None) -> Domains:
        return frozenset(
            (source, name)
            for source, name in self._indexer.assertions.domains
            if name == query.domain
            and query.source in (None, source)
            and covers(domains, source, name)
        )

    @contextmanager
    def _engine(self, number: int) -> Iterator[Engine]:
        limits, began = self._limits, time.monotonic()
        engine, is_clean = None, False
        try:
            self._running[number] = engine = self._idle_or_new_engine()
            yield engine
            is_clean = True
        except MemoryError as error:
            name = (
                "query_disk_bytes" if "max_temp_directory" in str(error) else "query_memory_bytes"
            )
            raise limits.exceeded(name, "What the query has to keep while it runs") from None
        except OSError as error:
            raise Unavailable(f"The query cannot be run: {error}. Check the site's disk.") from None
        finally:
            with self._changed:
                self._running.pop(number, None)
                self._changed.notify_all()
            is_light = is_clean and time.monotonic() - began < _HEAVY_SECONDS
            if engine and is_light and engine.is_reusable:
                self._idle.append(engine)
            elif engine:
                engine.close()

    def _idle_or_new_engine(self) -> Engine:
        try:
            return self._idle.pop()
        except IndexError:
            limits = self._limits
            return Engine(self._indexer.folder, limits.query_memory_bytes, limits.query_disk_bytes)
