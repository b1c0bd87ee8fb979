"""The statements that one query sees, as SQL. Every query reads the index through here.

default graph                    the content of current assertions, except secondary documents
GRAPH <ipfs://CID>               the content of one current assertion
GRAPH <urn:factmesh:provenance>  every header, with <ipfs://CID> as its subject
any other GRAPH                  what current assertions put in a graph of that name
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from factmesh.sparql.sql import SqlStatement
from factmesh.sparql.sql.patterns import Fixed, Names
from factmesh.store.index import segments
from factmesh.store.index.assertions import Array, VisibleScope
from factmesh.store.index.indexer import Indexer, intact_rows
from factmesh.store.index.statements import ASSERTION_IRI, PROVENANCE, Rows

_COLUMNS = "s, p, o, kind, number"
_NO_ROWS = """SELECT 0::BIGINT AS position, '' AS s, '' AS p, '' AS o, NULL::UTINYINT AS kind,
    NULL::DOUBLE AS number, '' AS g WHERE false"""
_MOST_LOOKED_UP = 64
_LOOKUP_BYTES = 256 << 10

Table = Literal["content", "headers"]
Positions = Array | slice
Filter = Callable[[Positions], Array]
"""Gives a mask of the assertions at some positions."""


class Snapshot:
    """The dataset of one scope. The indexer's lock must be held while it is asked for SQL."""

    def __init__(self, indexer: Indexer, scope: VisibleScope, statement: SqlStatement) -> None:
        self._indexer = indexer
        self._scope = scope
        self._statement = statement
        self._columns = indexer.assertions.columns
        self._all = slice(0, indexer.head + 1)
        self._looked_up: dict[int, Rows | None] = {}

    @cached_property
    def _all_visible(self) -> tuple[Array, Array]:
        return self._indexer.assertions.visible(self._scope, self._all)

    def _visible(self, table: Table, positions: Positions) -> Array:
        whole = isinstance(positions, slice)
        masks = (
            self._all_visible if whole else self._indexer.assertions.visible(self._scope, positions)
        )
        return masks[table == "content"]

    def triples(self, fixed: Fixed) -> str:
        def primary(positions: Positions) -> Array:
            return ~self._columns["secondary"][positions]

        return self._once(_COLUMNS, "shared", fixed, self._candidates(fixed[0]), primary)

    def quads(self, fixed: Fixed, names: Names) -> str:
        parts = []
        assertions = self._positions_of(names)
        chosen = _both(assertions, self._candidates(fixed[0]))
        if chosen is None or len(chosen):
            content = self._once(f"{_COLUMNS}, position", "has_graphs", fixed, chosen)
            named = f"FROM ({content}) JOIN ({self._iris(chosen)}) USING (position)"
            parts.append(f"SELECT {_COLUMNS}, g {named}")
        if names is None or PROVENANCE in names:
            provenance = self._statement.parameter(PROVENANCE)
            parts.append(f"SELECT {_COLUMNS}, {provenance} AS g FROM ({self._headers(fixed)})")
        if own := self._own_graphs(fixed, names):
            parts.append(_distinct(f"{_COLUMNS}, g", own))
        return " UNION ALL ".join(parts) or self._listed([])

    def graphs(self, names: Names) -> str:
        """The names of the graphs that have a statement."""
        iris = self._iris(self._positions_of(names), "content")
        parts = [f"SELECT g FROM ({iris})"]
        if names is None or PROVENANCE in names:
            provenance = self._statement.parameter(PROVENANCE)
            parts.append(f"(SELECT {provenance} FROM ({self._iris(None)}) LIMIT 1)")
        if own := self._own_graphs((None, None, None), names):
            parts.append(f"SELECT DISTINCT g FROM ({own})")
        return " UNION ALL ".join(parts)

    def points(self) -> tuple[str, bool]:
        """The rows of the table of points, and whether any is a copy's. They have `is_copy` too."""
        indexer, statement = self._indexer, self._statement
        mask = self._visible("content", self._all) & self._columns["has_points"][self._all]
        recent = [
            rows for rows in indexer.tail if rows.position <= indexer.head and mask[rows.position]
        ]
        parts = [self._stored("points", mask)]
        if recent or not parts[0]:
            parts.append(f"({segments.points_in_memory(statement, recent)})")
        points = " UNION ALL ".join(filter(None, parts))
        if not (copies := mask & self._columns["is_copy"][self._all]).any():
            return points, False
        return f"SELECT *, {segments.masked(statement, copies)} AS is_copy FROM ({points})", True

    def _headers(self, fixed: Fixed) -> str:
        s, p, o = fixed
        if s and ASSERTION_IRI.fullmatch(s):
            own = self._scan("headers", ("", p, o), self._positions_of((s,)))
            subject = self._statement.parameter(s)
            return f"SELECT {subject} AS s, p, o, kind, number FROM ({own}) WHERE p != ''"
        rows = f"FROM ({self._scan('headers', fixed, None)}) WHERE p != ''"
        if s:
            return rows
        return f"""SELECT if(s = '', iris.g, s) AS s, p, o, kind, number
            FROM ({rows}) JOIN ({self._iris(None)}) iris USING (position)"""

    def _iris(self, among: Array | None, visible_in: Table = "headers") -> str:
        """The `position` of assertions, with their IRI as `g`."""

        def has_content(positions: Positions) -> Array:
            return self._visible(visible_in, positions) & ~self._columns["is_notice"][positions]

        rows = self._scan(
            "headers", (None, "", None), among, has_content if visible_in == "content" else None
        )
        return f"SELECT position, o AS g FROM ({rows})"

    def _own_graphs(self, fixed: Fixed, names: Names) -> str | None:
        """The statements in graphs that documents name, if there can be any."""

        def has_graphs(positions: Positions) -> Array:
            return self._columns["has_graphs"][positions]

        if names is not None:
            names = tuple(n for n in names if n != PROVENANCE and not ASSERTION_IRI.fullmatch(n))
        if names == () or not has_graphs(self._all).any():
            return None
        named = (
            "g != ''"
            if names is None
            else f"g IN (SELECT unnest({self._statement.parameter([*names])}))"
        )
        rows = self._scan("content", fixed, self._candidates(fixed[0]), has_graphs)
        return f"FROM ({rows}) WHERE {named}"

    def _candidates(self, subject: str | None) -> Array | None:
        """The positions of the assertions that may have a subject, or None for all."""
        return None if subject is None else self._indexer.assertions.holders(subject)

    def _positions_of(self, names: Names) -> Array | None:
        """The positions of the assertions whose IRIs are among the names, or None for all."""
        if names is None:
            return None
        cids = (match[1] for match in map(ASSERTION_IRI.fullmatch, names) if match)
        return np.unique(
            np.fromiter(filter(None, map(self._indexer.log.position_of, cids)), np.int64)
        )

    def _once(
        self, columns: str, flag: str, fixed: Fixed, among: Array | None, also: Filter | None = None
    ) -> str:
        """Content with no repeated row. Only that of the assertions with the flag can repeat."""

        def part(flagged: bool) -> Filter:
            return lambda at: (self._columns[flag][at] == flagged) & (also(at) if also else True)

        unique, repeated = (self._sources("content", fixed, among, part(f)) for f in (False, True))
        parts = [f"SELECT {columns} FROM ({source})" for source in unique]
        parts += [_distinct(columns, " UNION ALL ".join(repeated))] if repeated else []
        return " UNION ALL ".join(parts) or f"SELECT {columns} FROM ({self._listed([])})"

    def _scan(
        self, table: Table, fixed: Fixed, among: Array | None, also: Filter | None = None
    ) -> str:
        return " UNION ALL ".join(self._sources(table, fixed, among, also)) or self._listed([])

    def _sources(
        self, table: Table, fixed: Fixed, among: Array | None, also: Filter | None
    ) -> list[str]:
        """SELECTs of the matching rows of the visible assertions. A few are read from the log."""
        indexer = self._indexer
        positions = self._all if among is None else among[among <= indexer.head]
        mask = self._visible(table, positions) & (also(positions) if also else True)
        sources = []
        if isinstance(positions, slice) or (batch := self._from_log(positions[mask])) is None:
            if not isinstance(positions, slice):
                mask, chosen = np.zeros(indexer.head + 1, np.bool_), positions[mask]
                mask[chosen] = True
            batch = [r for r in indexer.tail if r.position <= indexer.head and mask[r.position]]
            if stored := self._stored(table, mask):
                given = (
                    (column, term)
                    for column, term in zip("spo", fixed, strict=True)
                    if term is not None
                )
                conditions = "".join(
                    f" AND {c} = {self._statement.parameter(term)}" for c, term in given
                )
                sources.append(f"SELECT position, {_COLUMNS}, g {stored}{conditions}")
        rows = list(_matching(batch, table, fixed))
        return [*sources, self._listed(rows)] if rows else sources

    def _from_log(self, positions: Array) -> list[Rows] | None:
        """The rows of a few small assertions, which the log gives sooner than the segments."""
        log = self._indexer.log
        if len(positions) > _MOST_LOOKED_UP:
            return None
        if missing := [at for at in positions.tolist() if at not in self._looked_up]:
            if sum(row.size for row in map(log.row, missing) if row) > _LOOKUP_BYTES:
                return None
            self._looked_up |= zip(missing, map(intact_rows, log.each(missing)), strict=True)
        batch = [rows for at in positions.tolist() if (rows := self._looked_up[at])]
        return batch if len(batch) == len(positions) else None

    def _stored(self, table: str, mask: Array) -> str | None:
        """The FROM and WHERE of a table's rows in the segments, for the positions in the mask."""
        indexer = self._indexer
        listed = [s for s in indexer.manifest.segments if mask[s.first : s.last + 1].any()]
        if not (source := segments.read(self._statement, indexer.folder, table, listed)):
            return None
        mask = np.pad(mask, (0, max(0, listed[-1].last + 1 - len(mask))))
        if all(mask[s.first : s.last + 1].all() for s in listed):
            return f"{source} WHERE true"
        return f"{source} WHERE {segments.masked(self._statement, mask)}"

    def _listed(self, rows: list[tuple[int, str, str, str, str]]) -> str:
        """A SELECT of rows from memory. They have no numbers, so the evaluator compares them."""
        if not rows:
            return _NO_ROWS
        position, s, p, o, g = (
            self._statement.parameter([row[at] for row in rows]) for at in range(5)
        )
        return f"""SELECT unnest({position}::BIGINT[]) AS position, unnest({s}::VARCHAR[]) AS s,
            unnest({p}::VARCHAR[]) AS p, unnest({o}::VARCHAR[]) AS o,
            NULL::UTINYINT AS kind, NULL::DOUBLE AS number, unnest({g}::VARCHAR[]) AS g"""


def _matching(
    batch: Iterable[Rows], table: Table, fixed: Fixed
) -> Iterator[tuple[int, str, str, str, str]]:
    subject, predicate, value = fixed
    for rows in batch:
        for s, p, o, g in getattr(rows.statements, table):
            if predicate in (None, p) and subject in (None, s) and value in (None, o):
                yield rows.position, s, p, o, g


def _distinct(columns: str, source: str) -> str:
    typed = "any_value(kind) AS kind, any_value(number) AS number"
    return f"SELECT {columns.replace('kind, number', typed)} FROM ({source}) GROUP BY ALL"


def _both(first: Array | None, second: Array | None) -> Array | None:
    if first is None or second is None:
        return second if first is None else first
    return np.intersect1d(first, second)
