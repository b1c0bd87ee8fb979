"""Joining small graphs, so that one run of the validator can clear them all, in half the time.

In general, graphs that are joined can hide each other's violations. They cannot if the shapes only
follow links forwards from a node, and no graph describes a node that another one names: each node
then leads to the same triples as in its own graph.
"""

import pyoxigraph as ox

from factmesh.assertion.quads import TYPE, Quad
from factmesh.exchange.shapes import SH
from factmesh.exchange.targets import SUBCLASS

_SEE_FURTHER = {
    f"<{SH}{name}>"
    for name in ("inversePath", "targetNode", "target", "select", "ask", "expression")
}
_MOST_QUADS = 5000


class Joiner:
    def __init__(self, shapes: bytes, ontology_nodes: set[str]) -> None:
        parsed = ox.parse(shapes, ox.RdfFormat.TURTLE)
        terms = {str(term) for quad in parsed for term in (quad.predicate, quad.object)}
        self._possible = terms.isdisjoint(_SEE_FURTHER)
        self._closed = f"<{SH}closed>" in terms
        self._read = terms | {TYPE, SUBCLASS}
        self._ontology_nodes = ontology_nodes

    def join(self, graphs: list[list[Quad]]) -> bytes | None:
        """N-Triples that conform just if each of the graphs does, or None."""
        if not self._possible or len(graphs) < 2 or sum(map(len, graphs)) > _MOST_QUADS:
            return None
        lines: list[str] = []
        described: set[str] = set()
        named: set[str] = set()
        for number, graph in enumerate(graphs):
            own = f"x{number}"
            triples = [
                (s + own if s[0] == "_" else s, p, o + own if o[0] == "_" else o)
                for s, p, o, _ in graph
                if p in self._read or self._closed
            ]
            subjects, objects = {s for s, _, _ in triples}, {o for _, _, o in triples}
            if not (subjects.isdisjoint(named) and objects.isdisjoint(described)):
                return None
            described |= subjects
            named |= subjects | objects
            lines += [f"{s} {p} {o} .\n" for s, p, o in triples]
        return "".join(lines).encode() if described.isdisjoint(self._ontology_nodes) else None
