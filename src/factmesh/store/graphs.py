"""The Oxigraph store that queries run on, kept in step with the log.

    default graph                    the set union of the content of current assertions
    GRAPH <ipfs://CID>               the content of one current assertion
    GRAPH <urn:factmesh:provenance>  every header, with <ipfs://CID> as its subject

Oxigraph does not sync its commits, so a checkpoint file names a cursor up to which the store was
flushed, and a restart replays the log from there. That is safe because each step makes the store
agree with what the log says now, whatever the store held before.
"""

import shutil
from pathlib import Path

import msgspec
import pyoxigraph as ox

from factmesh import times
from factmesh.assertion.header import KEY_HISTORY, NONCE, VERSION
from factmesh.home import write_private
from factmesh.store.log import Cursor, Entry, Log

PROVENANCE = "<urn:factmesh:provenance>"

_LAYOUT = 1  # Raise it when the graphs change, and every site rebuilds its index.
_UNINDEXED = {VERSION, NONCE, KEY_HISTORY}
_BATCH_BYTES = 12 << 20
# A bulk load costs a third as much for each quad as a transaction, and 20 ms to begin.
_BULK_QUADS = 2000

_HIDE = """
    DELETE {{ ?s ?p ?o }} WHERE {{
        GRAPH {graph} {{ ?s ?p ?o }}
        FILTER NOT EXISTS {{ GRAPH ?g {{ ?s ?p ?o }} FILTER (?g NOT IN ({graph}, {provenance})) }}
    }};
    DROP SILENT GRAPH {graph}
"""


class _Checkpoint(msgspec.Struct):
    layout: int
    cursor: tuple[int, bytes]
    instant: int


class Graphs:
    def __init__(self, folder: Path, log: Log) -> None:
        self._log = log
        self._checkpoint = folder / "checkpoint.json"
        self._rocks = folder / "oxigraph"
        try:
            self._resume()
        except (OSError, RuntimeError, ValueError):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            self.store = ox.Store(self._rocks)
            self.cursor, self._instant = Cursor(), times.now()
        self._saved = self.cursor

    def _resume(self) -> None:
        saved = msgspec.json.decode(self._checkpoint.read_bytes(), type=_Checkpoint)
        self.cursor, self._instant = Cursor(*saved.cursor), saved.instant
        if saved.layout != _LAYOUT or not self._log.has(self.cursor):
            raise ValueError("the index was built from another log")
        (self._rocks / "CURRENT").stat()  # Without it Oxigraph would start an empty store.
        self.store = ox.Store(self._rocks)

    def catch_up(self, position: int) -> None:
        """Take in the log up to at least `position`, and follow the clock."""
        self._follow_clock()
        while self.cursor.position < position:
            entries = self._log.after(self.cursor.position, _BATCH_BYTES)
            self._take_in(entries)
            self.cursor = entries[-1].cursor
            if self.cursor.position < position:
                self.save()  # A long rebuild must not start over when it is cut short.
            self._follow_clock()

    def save(self) -> None:
        if self._saved != self.cursor:
            self.store.flush()
            saved = _Checkpoint(_LAYOUT, self.cursor, self._instant)
            write_private(self._checkpoint, msgspec.json.encode(saved).decode())
            self._saved = self.cursor

    def _follow_clock(self) -> None:
        now = times.now()
        turning = self._log.turning(*sorted((self._instant, now)))
        self._instant = now
        lines: list[str] = []
        for position in turning:
            if position > self.cursor.position:
                continue
            entry = self._log.at(position)
            if entry.current_at(now):
                lines += _lines(entry, now)
            else:
                self._hide(entry)
            if len(lines) > 50 * _BULK_QUADS:
                self._load(lines)
                lines = []
        self._load(lines)

    def _take_in(self, entries: list[Entry]) -> None:
        lines: list[str] = []
        for entry in entries:
            lines += _lines(entry, self._instant)
            header = entry.assertion.header
            if header.retracts is not None:
                target = self._log.get(header.retracts)
                if target and target.notice:
                    self._hide(target)
            elif not entry.current_at(self._instant):
                self._hide(entry)  # On a replay the store may hold it already.
        self._load(lines)

    def _load(self, lines: list[str]) -> None:
        if lines:
            load = self.store.load if len(lines) < _BULK_QUADS else self.store.bulk_load
            load("".join(lines), ox.RdfFormat.N_QUADS, lenient=True)

    def _hide(self, entry: Entry) -> None:
        graph = ox.NamedNode(f"ipfs://{entry.assertion.cid}")
        if self.store.contains_named_graph(graph):
            self.store.update(_HIDE.format(graph=graph, provenance=PROVENANCE))


def _lines(entry: Entry, now: int) -> list[str]:
    name = f"<ipfs://{entry.assertion.cid}>"
    node = f"<{entry.assertion.header.node}>"
    current = entry.current_at(now)
    lines = []
    for s, p, o, g in entry.assertion.signed_quads():
        if not g:
            if p not in _UNINDEXED:
                lines.append(f"{name if s == node else s} {p} {o} {PROVENANCE} .\n")
        elif current:
            lines += (f"{s} {p} {o} .\n", f"{s} {p} {o} {name} .\n")
    return lines
