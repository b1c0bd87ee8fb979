"""Assertions as the graphs that queries see.

default graph                    the set union of the content of current assertions
GRAPH <ipfs://CID>               the content of one current assertion
GRAPH <urn:factmesh:provenance>  every header, with <ipfs://CID> as its subject
"""

import enum
from collections.abc import Iterable

import pyoxigraph as ox

from factmesh.assertion import Assertion
from factmesh.assertion.header import KEY_HISTORY, NONCE, VERSION
from factmesh.store import remarks

PROVENANCE = "<urn:factmesh:provenance>"

_UNINDEXED = {VERSION, NONCE, KEY_HISTORY, remarks.JSON}
# A bulk load costs a third as much for each quad as a transaction, and 20 ms to begin.
_BULK_QUADS = 2000
_LOAD_QUADS = 200_000

_HIDE = """
    DELETE {{ ?s ?p ?o }} WHERE {{
        GRAPH {graph} {{ ?s ?p ?o }}
        FILTER NOT EXISTS {{ GRAPH ?g {{ ?s ?p ?o }} FILTER (?g NOT IN ({graph}, {provenance})) }}
    }};
    DROP SILENT GRAPH {graph}
"""


class Shown(enum.Enum):
    NOTHING = enum.auto()
    HEADER = enum.auto()
    ALL = enum.auto()


def show(store: ox.Store, changes: Iterable[tuple[Assertion, Shown]]) -> None:
    """Make the store hold just so much of each assertion, whatever it held before."""
    lines: list[str] = []
    for assertion, shown in changes:
        if shown is not Shown.ALL:
            graph = ox.NamedNode(f"ipfs://{assertion.cid}")
            if store.contains_named_graph(graph):
                store.update(_HIDE.format(graph=graph, provenance=PROVENANCE))
        if shown is not Shown.NOTHING:
            lines += _lines(assertion, content=shown is Shown.ALL)
        elif not assertion.header.transient:
            for quad in ox.parse("".join(_lines(assertion, content=False)), ox.RdfFormat.N_QUADS):
                store.remove(quad)
        if len(lines) >= _LOAD_QUADS:
            _load(store, lines)
            lines = []
    _load(store, lines)


def _load(store: ox.Store, lines: list[str]) -> None:
    if lines:
        load = store.load if len(lines) < _BULK_QUADS else store.bulk_load
        load("".join(lines), ox.RdfFormat.N_QUADS, lenient=True)


def _lines(assertion: Assertion, *, content: bool) -> list[str]:
    name = f"<ipfs://{assertion.cid}>"
    node = f"<{assertion.header.node}>"
    lines = []
    for s, p, o, g in assertion.signed_quads():
        if not g:
            if p not in _UNINDEXED:
                lines.append(f"{name if s == node else s} {p} {o} {PROVENANCE} .\n")
        elif content:
            lines += (f"{s} {p} {o} .\n", f"{s} {p} {o} {name} .\n")
    return lines
