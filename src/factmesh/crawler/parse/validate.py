"""Validating a crawl's merged graph, and finding the document at fault. This runs in a worker."""

import gc
from collections import defaultdict
from importlib import resources
from typing import NamedTuple

from msgspec import Struct

from factmesh.assertion import Quad, quads
from factmesh.assertion.quads import TYPE
from factmesh.exchange.workers.parse import relabelled
from factmesh.exchange.workers.process import Worker
from factmesh.rdf.blank_node_hints import blank_node_hints
from factmesh.shacl import SH
from factmesh.validation.shapes import ShapeFinding, Shapes
from factmesh.validation.targets import Targets, seen_predicates, terms_of

_FIXES = {
    "MinCount": "Give the node a value for {path}.",
    "QualifiedMinCount": "Give the node a value for {path} that fits the shape.",
    "HasValue": "Give the node the value for {path} that the shape asks for.",
    "MaxCount": "Leave the node fewer values for {path}. Several documents may each give one.",
    "NodeKind": 'Write {value} as the kind of node that is asked for. An IRI is {{"@id": "…"}}.',
    "Datatype": "Write {value} with the datatype that is asked for.",
    "Class": "State the type of {value}, or cite the document that does.",
    "Closed": "Remove {path} from the node.",
}
_DEFAULT_FIX = "Change {value} so that it fits the shape."


class DocumentGraph(Struct, frozen=True, gc=False):
    """One document's N-Quads, as input to validation."""

    base: str
    text: str
    secondary: bool


class DocumentViolation(NamedTuple):
    """A validation result with a suggested fix. `part` is the index of the document at fault."""

    part: int
    focus: str
    path: str | None
    message: str
    value: str | None
    fix: str


class CrawlVerdict(NamedTuple):
    """The result of validating a crawl. `total` counts every violation, listed or not."""

    checked: int | None
    violations: list[DocumentViolation]
    warnings: list[DocumentViolation]
    total: int
    to_blame: set[int]
    """The indexes of the documents with any violation, listed or not."""


def check(
    worker: Worker, documents: list[DocumentGraph], custom_shapes: bytes | None, domain: str
) -> CrawlVerdict:
    gc.disable()  # The collector would scan millions of quads for cycles, repeatedly.
    try:
        return _check(worker, documents, custom_shapes, domain)
    finally:
        gc.enable()


def _check(
    worker: Worker, documents: list[DocumentGraph], custom_shapes: bytes | None, domain: str
) -> CrawlVerdict:
    """Validate the custody documents, then add the secondary ones, which so can hide no fault."""
    turtle = custom_shapes or (resources.files(__package__) / "fact-claims.ttl").read_bytes()
    shapes, model = Shapes(turtle), worker.model(worker.identity.site, domain)
    terms: dict[str, str] = {}
    graphs = [_graph(part.text, number, terms) for number, part in enumerate(documents)]
    seen = seen_predicates(terms_of(turtle))  # Leaving the others out saves memory.
    blamed: dict[tuple[str, ...], tuple[int, ShapeFinding]] = {}
    merged: list[Quad] = []
    for secondary in sorted({False, *(part.secondary for part in documents)}):
        numbers = [number for number, part in enumerate(documents) if part.secondary == secondary]
        merged += [quad for number in numbers for quad in graphs[number]]
        data = (quad for quad in merged if seen is None or quad[1] in seen)
        findings = shapes.validate(data) + model.examine(merged)[1]
        new = [finding for finding in findings if _key(finding) not in blamed]
        culprits = _blame(new, {number: graphs[number] for number in numbers}, documents)
        blamed |= {_key(pair[1]): pair for pair in zip(culprits, new, strict=True)}
    ordered, limit = sorted(blamed.values()), worker.limits.crawl_violations
    violations = [pair for pair in ordered if pair[1].is_violation]
    warnings = [pair for pair in ordered if not pair[1].is_violation][:limit]
    names = blank_node_hints(merged, {pair[1].focus for pair in violations[:limit] + warnings})
    return CrawlVerdict(
        Targets(turtle, []).count(merged),
        [_fault(*pair, names) for pair in violations[:limit]],
        [_fault(*pair, names) for pair in warnings],
        len(violations),
        {number for number, _ in violations},
    )


def _graph(text: str, number: int, terms: dict[str, str]) -> list[Quad]:
    """Split a document's N-Quads, interning each term to save memory."""
    graph, intern = quads.split(text), terms.setdefault
    graph = relabelled(graph, f"d{number}x") if "_:" in text else graph
    return [(intern(s, s), intern(p, p), intern(o, o), g) for s, p, o, g in graph]


def _key(finding: ShapeFinding) -> tuple[str, ...]:
    return finding.focus, finding.lead, finding.value, finding.component, finding.message


def _blame(
    findings: list[ShapeFinding], graphs: dict[int, list[Quad]], documents: list[DocumentGraph]
) -> list[int]:
    """For each finding, the document that states the faulty value, or else describes the node."""
    nodes = {finding.focus for finding in findings}
    stated: dict[tuple[str, str, str], int] = {}
    homes: dict[str, list[tuple[bool, bool, bool, int]]] = defaultdict(list)
    for number, graph in graphs.items() if nodes else ():
        for s, p, o, _ in graph:
            if s in nodes:
                stated.setdefault((s, p, o), number)
                away = s[1:-1].partition("#")[0] != documents[number].base
                homes[s].append((False, away, p != TYPE, number))
            if o in nodes:
                homes[o].append((True, True, True, number))
    home = {node: min(places)[-1] for node, places in homes.items()}
    first = next(iter(graphs), 0)
    return [
        stated.get((finding.focus, finding.lead, finding.value), home.get(finding.focus, first))
        for finding in findings
    ]


def _fault(part: int, finding: ShapeFinding, names: dict[str, str]) -> DocumentViolation:
    focus, path, value = (
        names.get(term, term[1:-1] if term[:1] == "<" else term)
        for term in (finding.focus, finding.lead, finding.value)
    )
    rule = finding.component[1:-1].removeprefix(SH).removesuffix("ConstraintComponent")
    shown = "a node with no id" if value.startswith("_:") else value
    fix = _FIXES.get(rule, _DEFAULT_FIX).format(path=path or "the path", value=shown or "the node")
    return DocumentViolation(part, focus, path or None, finding.message, shown or None, fix)
