"""An assertion as the rows of the index's three tables: content, headers and points."""

import re
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

import msgspec

from factmesh.assertion import Assertion, Quad
from factmesh.assertion.header import KEY_HISTORY, NONCE, RECORD, VERSION
from factmesh.errors import Refused
from factmesh.ipfs import FILE_CID
from factmesh.store import annotations
from factmesh.store.index.points import points_in

PROVENANCE = "<urn:factmesh:provenance>"
ASSERTION_IRI = re.compile(f"<ipfs://({FILE_CID.pattern})>")
UNINDEXED = frozenset({VERSION, NONCE, KEY_HISTORY, RECORD, annotations.JSON})

_LONGEST_NAME = 256


class Statements(NamedTuple):
    """An assertion's statements. Every cell is text with no tab or line break."""

    content: list[Quad]
    """The graph is "" unless the document names it. It cannot be one of the site's own graphs."""
    headers: list[Quad]
    """The subject is "" for the assertion itself. The row with no predicate gives its IRI."""
    has_graphs: bool


class Subjects(NamedTuple):
    """Each subject in the content of some assertions, once for each assertion that has it."""

    positions: list[int]
    terms: list[str]
    with_graphs: list[int]
    """The positions of the assertions whose documents name graphs."""


class Rows:
    """What the index keeps of one assertion."""

    def __init__(self, position: int, assertion: Assertion) -> None:
        self.position, self.assertion, self.header = position, assertion, assertion.header
        self.size, self.is_copy = len(assertion.data), False
        self.points: list[tuple[str, ...]] = []
        """The series, time and value, and the origin and number that tell a copy's point."""
        if self.header.kind == "measurement":
            self.points = _points_of(assertion, origin := assertion.origin)
            self.size += sum(len(point[0]) for point in self.points)
            self.is_copy = origin != self.header.node

    @cached_property
    def statements(self) -> Statements:
        """For the few assertions that queries read from memory. `staging` splits a whole batch."""
        node = self.header.node
        subject, default = f"<{node}>", f"<{node}#content>"
        content, headers, has_graphs = [], [("", "", f"<ipfs://{self.assertion.cid}>", "")], False
        for s, p, o, g in self.assertion.signed_quads():
            if g == default:
                content.append((s, p, o, ""))
            elif g:
                has_graphs = True
                is_reserved = g == PROVENANCE or ASSERTION_IRI.fullmatch(g)
                content.append((s, p, o, "" if is_reserved else g))
            elif p not in UNINDEXED:
                headers.append(("" if s == subject else s, p, o, ""))
        return Statements(content, headers, has_graphs)


def subjects_of(batch: list[Rows]) -> Subjects:
    pairs = [(rows.position, s) for rows in batch for s in {q[0] for q in rows.statements.content}]
    with_graphs = [rows.position for rows in batch if rows.statements.has_graphs]
    return Subjects([at for at, _ in pairs], [term for _, term in pairs], with_graphs)


def _points_of(assertion: Assertion, origin: str) -> list[tuple[str, ...]]:
    """The rows for a measurement's time-series points. Unreadable JSON gives no rows."""
    points = []
    with suppress(Refused, ValueError, RecursionError):
        points = points_in(msgspec.json.decode(annotations.json_of(assertion) or "null"))
    name = min(annotations.texts(assertion, annotations.NAME), default="")[:_LONGEST_NAME]
    # Two origins with one hash would only be confused in points that are equal anyway.
    hashed = str(int.from_bytes(sha256(origin.encode()).digest()[:6]))
    labels = {
        (field, tags): msgspec.json.encode((name, field, tags)).decode()
        for field, tags in {point[:2] for point in points}
    }
    source = assertion.header.source
    return [
        (labels[field, tags], source, str(time), repr(value), hashed, str(number))
        for number, (field, tags, time, value) in enumerate(points)
    ]
