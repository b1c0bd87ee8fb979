"""Property paths as SQL. Each becomes a SELECT of its two ends, `s` and `o`."""

import math
from collections.abc import Callable

from factmesh.sparql.algebra import Path
from factmesh.sparql.sql.statement import SqlStatement

Triples = Callable[[str | None], str]
"""Gives a SELECT of `s`, `p` and `o`: the triples of the active graph with a predicate, or all."""


def empty_matches(path: Path | str) -> int:
    """In how many ways a path matches with length zero."""
    if isinstance(path, str) or path.operator == "!":
        return 0
    if path.operator in "*?":
        return 1
    counts = map(empty_matches, path.parts)
    if path.operator == "+":
        return min(1, *counts)
    return sum(counts) if path.operator == "|" else math.prod(counts)


class PathTranslator:
    """Turns the paths of one active graph into SQL."""

    def __init__(self, statement: SqlStatement, triples: Triples) -> None:
        self._statement = statement
        self._triples = triples

    def ends(self, path: Path | str, starts: str | None, *, inverse: bool = False) -> str:
        """The pairs that a path links, from the distinct nodes `s` of `starts` or from any node.

        A path of length zero leads from each given start, whether or not the graph has it.
        """
        if isinstance(path, str):
            return self._step(self._triples(path), starts, inverse)
        if path.operator == "!":
            barred = self._statement.parameter(list(path.parts))
            others = f"FROM ({self._triples(None)}) WHERE NOT list_contains({barred}::VARCHAR[], p)"
            return self._step(others, starts, inverse)
        if path.operator == "^":
            return self.ends(path.parts[0], starts, inverse=not inverse)
        if path.operator == "|":
            return " UNION ALL ".join(
                f"({self.ends(p, starts, inverse=inverse)})" for p in path.parts
            )
        if path.operator == "/":
            first, *rest = path.parts[:: -1 if inverse else 1]
            pairs = self.ends(first, starts, inverse=inverse)
            for step in rest:
                name = self._statement.name("path")
                following = self.ends(step, f"SELECT DISTINCT o AS s FROM {name}", inverse=inverse)
                pairs = f"""WITH {name} AS ({pairs})
                    SELECT {name}.s, next.o FROM {name}
                    JOIN ({following}) next ON next.s = {name}.o"""
            return pairs
        return self._repeated(path, starts, inverse)

    def between_variables(self, path: Path, starts: str | None, given: list[str]) -> str:
        """The pairs of `ends`, where length zero needs a node of the graph or a `given` term.

        `given` is SQL for the values that an EXISTS puts in place of the variables, or NULL.
        """
        if not (count := empty_matches(path)) or not (starts or given):
            return self.ends(path, starts)
        in_graph = f"s IN ({self._nodes()})"
        if starts:
            allowed = " OR ".join([in_graph, *(f"s = {term}" for term in given)])
            return self.ends(path, f"FROM ({starts}) WHERE {allowed}")
        others = " UNION ".join(f"SELECT {term} AS s" for term in given)
        return f"""({self.ends(path, None)}) UNION ALL (SELECT s, s AS o
            FROM ({others}), range({count}) WHERE s IS NOT NULL AND NOT {in_graph})"""

    def _nodes(self) -> str:
        return f"SELECT DISTINCT unnest([s, o]) AS s FROM ({self._triples(None)})"

    def _step(self, triples: str, starts: str | None, inverse: bool) -> str:
        pairs = f"SELECT {'o AS s, s AS o' if inverse else 's, o'} FROM ({triples})"
        return f"FROM ({pairs}) WHERE s IN ({starts})" if starts else pairs

    def _repeated(self, path: Path, starts: str | None, inverse: bool) -> str:
        part = path.parts[0]
        if path.operator == "+":
            first = self.ends(part, starts, inverse=inverse)
        else:
            first = f"SELECT s, s AS o FROM ({starts or self._nodes()})"
        if path.operator == "?":
            return f"({first}) UNION ({self.ends(part, starts, inverse=inverse)})"
        steps, reached = self._statement.name("path"), self._statement.name("path")
        step = self.ends(part, None, inverse=inverse)
        return f"""WITH RECURSIVE {steps} AS MATERIALIZED ({step}), {reached} AS (({first}) UNION
            SELECT {reached}.s, {steps}.o FROM {reached} JOIN {steps} ON {steps}.s = {reached}.o)
            FROM {reached}"""
