"""Joining small graphs, so that one run of the validator can clear them all, in half the time.

In general, graphs that are joined can hide each other's violations. They cannot if the shapes only
follow links forwards from a node, and no graph describes a node that another one names: each node
then leads to the same triples as in its own graph.
"""

from factmesh.assertion.quads import Quad
from factmesh.exchange.shapes import SH
from factmesh.exchange.targets import OPEN_ENDED, seen_predicates, terms_of

_SEE_FURTHER = {*OPEN_ENDED, f"<{SH}inversePath>", f"<{SH}targetNode>"}
_MOST_QUADS = 5000


class Joiner:
    def __init__(self, shapes: bytes, ontology_nodes: set[str]) -> None:
        terms = terms_of(shapes)
        self._possible = terms.isdisjoint(_SEE_FURTHER)
        self._seen = seen_predicates(terms)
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
                if self._seen is None or p in self._seen
            ]
            subjects, objects = {s for s, _, _ in triples}, {o for _, _, o in triples}
            if not (subjects.isdisjoint(named) and objects.isdisjoint(described)):
                return None
            described |= subjects
            named |= subjects | objects
            lines += [f"{s} {p} {o} .\n" for s, p, o in triples]
        return "".join(lines).encode() if described.isdisjoint(self._ontology_nodes) else None
