"""SHACL validation and rules. pyshifty runs them, and pySHACL those that pyshifty cannot."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyoxigraph as ox

# The public wrapper builds an rdflib graph of every report, which costs more than validating.
from shifty._shifty import PreparedValidator

from factmesh.assertion import quads
from factmesh.assertion.quads import XSD, Quad
from factmesh.errors import Refused, excerpt
from factmesh.exchange.landmarks import NO_ID
from factmesh.exchange.paths import Leads, with_leads

SH = "http://www.w3.org/ns/shacl#"

_RUN: dict[str, Any] = {
    "data_format": "nt",
    "graph_mode": "data",
    "on_unsupported": "error",
}
_LABEL = re.compile(rb"_:([\w-]+)")
_BOUNDS = ("minInclusive", "minExclusive", "maxInclusive", "maxExclusive")

# pyshifty runs SPARQL on Oxigraph's store, which cannot compare long numbers, and which rewrites
# "01" as "1" and xsd:int as xsd:integer.
_TYPED = rf'"\^\^<{XSD}'
_TOO_LONG = re.compile(
    rf"[0-9]{{19}}(\.[0-9]*)?{_TYPED}(integer|decimal|\w+Integer|unsigned)".encode()
)
_REWRITTEN = re.compile(
    rf"{_TYPED}(int>|long|short|byte|unsigned|\w+Integer|decimal|double|float|dateTime)"
    rf'|"(\+|-?0)[0-9]+{_TYPED}integer|"[01]{_TYPED}boolean'.encode()
)
_SEES_SPELLING = re.compile(r"\b(datatype|str|sameTerm)\s*\(", re.IGNORECASE)
_MILD = (f"<{SH}Warning>", f"<{SH}Info>")

_Said = dict[str, list[tuple[Any, Any]]]
"""The subjects and values of each SHACL property."""


class Finding(NamedTuple):
    """One result of a validation. Terms are as in N-Triples, and "" if the result has none."""

    text: str
    focus: str
    path: str
    value: str
    component: str
    severity: str
    message: str
    lead: str
    """The path, or the first property of one that is put together from several."""

    @property
    def is_violation(self) -> bool:
        return self.severity not in _MILD


class Shapes:
    """A shapes graph, given as Turtle, that has passed `check_shapes`."""

    def __init__(self, turtle: bytes) -> None:
        turtle, self._leads = with_leads(turtle)
        self._turtle = turtle
        self._fast: PreparedValidator | None = None
        said: _Said = defaultdict(list)
        for quad in ox.parse(turtle, ox.RdfFormat.TURTLE):
            said[quad.predicate.value.removeprefix(SH)].append((quad.subject, quad.object))
        self._hard_literals = _hard_literals(said)
        if _misleads_pyshifty(said):
            return
        try:
            prepared = PreparedValidator(turtle, None, "turtle")
        except ValueError as error:
            raise Refused(f"The shapes are ill-formed: {error}") from None
        self._fast = None if prepared.diagnostics else prepared

    def validate(self, data: bytes) -> list[Finding]:
        """Check one graph, given as N-Triples."""
        if self.surely_pass(data):
            return []
        if fast := self._fast_for(data):
            with suppress(ValueError):
                report = fast.validate_w3c(data, run_infer=False, **_RUN)
                if not report.conforms and not report.diagnostics:
                    return _findings(report.report_turtle, self._leads)
        return validate_by_pyshacl(data, self._turtle, self._leads)

    def surely_pass(self, data: bytes) -> bool:
        """Whether there is nothing to report. This takes a third of the time of a report."""
        if fast := self._fast_for(data):
            with suppress(ValueError):
                verdict = fast.validate_algebra(data, run_infer=False, **_RUN)
                return bool(verdict.conforms and not verdict.diagnostics)
        return False

    def _fast_for(self, data: bytes) -> PreparedValidator | None:
        return None if any(form.search(data) for form in self._hard_literals) else self._fast

    def infer(self, data: bytes) -> list[Quad]:
        """What the rules add to one graph, whose blank nodes keep their labels."""
        if self._fast:
            with suppress(ValueError):
                result = self._fast.validate_algebra(data, keep_inferred=True, **_RUN)
                if not result.diagnostics:
                    return quads.split_rdf11(result._inferred_ntriples)
        return _infer_by_pyshacl(data, self._turtle)


def _misleads_pyshifty(said: _Said) -> bool:
    """Whether it would give a wrong verdict on these shapes, and not say that it cannot."""
    foreign = [one.value for _, one in said["pattern"] if not _rust_compiles(one.value)]
    for pattern in foreign:
        _check_python_compiles(pattern)
    return bool(
        # It takes a pattern that it cannot compile for one that matches nothing.
        foreign
        # It closes a property shape's focus node, and not its values.
        or {shape for shape, _ in said["closed"]} & {shape for shape, _ in said["path"]}
        # It has no order for booleans.
        or any(str(one).endswith(f"{XSD}boolean>") for name in _BOUNDS for _, one in said[name])
    )


def _hard_literals(said: _Said) -> list[re.Pattern[bytes]]:
    """What in a message would mislead the queries of these shapes."""
    queries = " ".join(one.value for _, one in said["select"] + said["ask"])
    if _SEES_SPELLING.search(queries):
        return [_TOO_LONG, _REWRITTEN]
    return [_TOO_LONG] if queries else []


# pySHACL and rdflib take half a second to import, and most workers never need them.


def _rdflib_graphs(data: bytes, shapes: bytes) -> tuple[Any, Any]:
    import rdflib.plugins.sparql  # noqa: PLC0415

    rdflib.plugins.sparql.SPARQL_LOAD_GRAPHS = False  # Else FROM would fetch its IRI.
    logging.getLogger("rdflib.term").disabled = True  # An ill-typed literal logs a traceback.
    rdflib.NORMALIZE_LITERALS = False
    labels = {name.decode(): rdflib.BNode(name.decode()) for name in _LABEL.findall(data)}
    graph = rdflib.Graph().parse(data=data, format="nt", bnode_context=labels)
    parser = ox.parse(shapes, ox.RdfFormat.TURTLE)
    triples = ox.serialize(parser, format=ox.RdfFormat.N_TRIPLES) or b""
    shapes_graph = rdflib.Graph().parse(data=triples, format="nt")
    # Queries take undeclared prefixes from the data graph, and messages from the shapes graph.
    for name, iri in parser.prefixes.items():
        graph.bind(name, iri, replace=True)
        shapes_graph.bind(name, iri, replace=True)
    return graph, shapes_graph


def validate_by_pyshacl(data: bytes, shapes: bytes, leads: Leads | None = None) -> list[Finding]:
    import pyshacl  # noqa: PLC0415

    graph, shapes_graph = _rdflib_graphs(data, shapes)
    # `advanced` is needed for sh:target and sh:expression, and would run the rules first.
    shapes_graph.remove((None, pyshacl.consts.SH.rule, None))
    with _as_refusal():
        _, report, _ = pyshacl.validate(
            graph, shacl_graph=shapes_graph, advanced=True, inplace=True, do_owl_imports=False
        )
        if isinstance(report, Exception):
            raise report
    return _findings(report.serialize(format="nt"), leads or {})


def _infer_by_pyshacl(data: bytes, rules: bytes) -> list[Quad]:
    """Each rule runs once, in order: one that makes blank nodes has no fixed point."""
    import pyshacl  # noqa: PLC0415

    graph, rules_graph = _rdflib_graphs(data, rules)
    given = set(graph)
    with _as_refusal():
        pyshacl.shacl_rules(graph, shacl_graph=rules_graph, inplace=True, do_owl_imports=False)
        graph -= given
        text = quads.convert(
            graph.serialize(format="nt"), ox.RdfFormat.N_QUADS, ox.RdfFormat.N_QUADS
        )
    return quads.split_rdf11(text.decode())


@contextmanager
def _as_refusal() -> Iterator[None]:
    """pySHACL lets through whatever rdflib and its query parser raise."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        raise Refused(f"The shapes or rules cannot be run: {excerpt(str(error), 300)}") from None


def _rust_compiles(pattern: str) -> bool:
    return bool(
        ox.Store().query(
            f'ASK {{ BIND (REGEX("", {ox.Literal(pattern)}) AS ?m) FILTER BOUND(?m) }}'
        )
    )


def _check_python_compiles(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise Refused(
            f"sh:pattern {excerpt(pattern)!r} is no regular expression: {error}."
        ) from None


def _findings(report: str, leads: Leads) -> list[Finding]:
    nodes: dict[Any, dict[str, Any]] = defaultdict(dict)
    results = []
    for quad in ox.parse(report, ox.RdfFormat.TURTLE, lenient=True):
        name = quad.predicate.value.removeprefix(SH)
        if name == "result":
            results.append(quad.object)
        nodes[quad.subject][name] = quad.object
    return sorted({_finding(nodes[result], leads) for result in results})


def _finding(result: dict[str, Any], leads: Leads) -> Finding:
    focus, path, value = map(result.get, ("focusNode", "resultPath", "value"))
    rule = result["sourceConstraintComponent"].value.removeprefix(SH)
    place = [NO_ID if isinstance(focus, ox.BlankNode) else f"node {excerpt(str(focus))}"]
    if isinstance(path, ox.NamedNode):
        place.append(f"path {path}")
    if value is not None and value != focus and not isinstance(value, ox.BlankNode):
        place.append(f"value {excerpt(str(value))}")
    message = excerpt(result["resultMessage"].value, 300) if "resultMessage" in result else "fails"
    text = f"{', '.join(place)}: {message} ({rule.removesuffix('ConstraintComponent')})"
    terms = (focus, path, value, result["sourceConstraintComponent"], result["resultSeverity"])
    focus, path, value, component, severity = ("" if one is None else str(one) for one in terms)
    lead = leads.get(str(result.get("sourceShape")), "") if path.startswith("_") else path
    return Finding(text, focus, path, value, component, severity, message, lead)
