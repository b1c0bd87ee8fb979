"""SHACL validation. pyshifty does it, and pySHACL stands in for shapes that pyshifty cannot run."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import pyoxigraph as ox

# The public wrapper builds an rdflib graph of every report, which costs more than validating.
from shifty._shifty import PreparedValidator

from factmesh.assertion import quads
from factmesh.assertion.quads import Quad
from factmesh.errors import Refused, excerpt

SH = "http://www.w3.org/ns/shacl#"

_RUN: dict[str, Any] = {
    "data_format": "nt",
    "graph_mode": "data",
    "run_infer": False,
    "on_unsupported": "error",
}
_MILD = (f"{SH}Warning", f"{SH}Info")


class Finding(NamedTuple):
    """One result of a validation."""

    is_violation: bool
    text: str


class Shapes:
    """A shapes graph, given as Turtle, that has passed `check_shapes`."""

    def __init__(self, turtle: bytes) -> None:
        self._turtle = turtle
        self._fast: PreparedValidator | None = None
        patterns = [
            quad.object.value
            for quad in ox.parse(turtle, ox.RdfFormat.TURTLE)
            if quad.predicate.value == f"{SH}pattern" and isinstance(quad.object, ox.Literal)
        ]
        # pyshifty takes a pattern that it cannot compile for one that matches nothing.
        if foreign := [pattern for pattern in patterns if not _rust_compiles(pattern)]:
            for pattern in foreign:
                _check_python_compiles(pattern)
            return
        try:
            prepared = PreparedValidator(turtle, None, "turtle")
        except ValueError as error:
            raise Refused(f"The shapes are ill-formed: {error}") from None
        self._fast = None if prepared.diagnostics else prepared

    def validate(self, content: Iterable[Quad]) -> list[Finding]:
        """Check one message alone, with all its graphs merged."""
        data = quads.triples(content)
        if self._fast:
            with suppress(ValueError):
                # This takes a third of the time, but only the other gives a standard report.
                verdict = self._fast.validate_algebra(data, **_RUN)
                if verdict.conforms and not verdict.diagnostics:
                    return []
                report = self._fast.validate_w3c(data, **_RUN)
                if not report.conforms and not report.diagnostics:
                    return _findings(report.report_turtle)
        return validate_by_pyshacl(data, self._turtle)


def validate_by_pyshacl(data: bytes, shapes: bytes) -> list[Finding]:
    # These take half a second to import, and most workers never need them.
    import pyshacl  # noqa: PLC0415
    import rdflib  # noqa: PLC0415

    rdflib.NORMALIZE_LITERALS = False
    graphs = [rdflib.Graph().parse(data=turtle, format="turtle") for turtle in (data, shapes)]
    try:
        _, report, _ = pyshacl.validate(graphs[0], shacl_graph=graphs[1], do_owl_imports=False)
    except (RuntimeError, re.error) as error:
        report = error
    if not isinstance(report, rdflib.Graph):
        raise Refused(f"The shapes cannot be run: {excerpt(str(report), 300)}")
    return _findings(report.serialize(format="nt"))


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


def _findings(report: str) -> list[Finding]:
    nodes: dict[Any, dict[str, Any]] = defaultdict(dict)
    results = []
    for quad in ox.parse(report, ox.RdfFormat.TURTLE, lenient=True):
        name = quad.predicate.value.removeprefix(SH)
        if name == "result":
            results.append(quad.object)
        nodes[quad.subject][name] = quad.object
    return sorted({_finding(nodes[result]) for result in results})


def _finding(result: dict[str, Any]) -> Finding:
    focus, path, value = map(result.get, ("focusNode", "resultPath", "value"))
    rule = result["sourceConstraintComponent"].value.removeprefix(SH)
    place = [
        "a node with no id" if isinstance(focus, ox.BlankNode) else f"node {excerpt(str(focus))}"
    ]
    if isinstance(path, ox.NamedNode):
        place.append(f"path {path}")
    if value is not None and value != focus and not isinstance(value, ox.BlankNode):
        place.append(f"value {excerpt(str(value))}")
    message = excerpt(result["resultMessage"].value, 300) if "resultMessage" in result else "fails"
    text = f"{', '.join(place)}: {message} ({rule.removesuffix('ConstraintComponent')})"
    return Finding(result["resultSeverity"].value not in _MILD, text)
