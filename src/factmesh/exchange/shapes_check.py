"""Whether a shapes graph says what its author meant. An engine skips what it does not know."""

import difflib
from functools import cache
from importlib import resources

import pyoxigraph as ox

from factmesh.assertion import quads
from factmesh.assertion.quads import TYPE, Quad
from factmesh.errors import Refused
from factmesh.exchange.shapes import SH, Shapes, validate_by_pyshacl
from factmesh.store.sparql import refuse_service

_QUERIES = {f"<{SH}{name}>" for name in ("select", "ask", "construct")}
_TARGETS = {f"<{SH}target{kind}>" for kind in ("", "Class", "Node", "SubjectsOf", "ObjectsOf")}
_CLASS = "<http://www.w3.org/2000/01/rdf-schema#Class>"


def check_shapes(graph: list[Quad], prefixes: dict[str, str]) -> bytes:
    """Returns the shapes as Turtle. The prefixes stay, as queries in shapes often rely on them."""
    _check_terms(graph)
    if not any(p in _TARGETS or (p, o) == (TYPE, _CLASS) for _, p, o, _ in graph):
        raise Refused(
            "No shape has a target, so nothing would be checked. Add sh:targetClass or its kin, "
            f"and see that sh: stands for <{SH}>."
        )
    data = quads.triples(graph)
    if findings := validate_by_pyshacl(data, _asset("shacl-shacl.ttl")):
        raise Refused("\n  ".join(["The shapes are ill-formed:", *(f.text for f in findings[:20])]))
    _check_queries(graph, prefixes)
    turtle = "".join(f"@prefix {name}: <{iri}> .\n" for name, iri in prefixes.items()).encode()
    Shapes(turtle + data).validate([])
    return turtle + data


def _asset(name: str) -> bytes:
    return (resources.files("pyshacl") / "assets" / name).read_bytes()


@cache
def _vocabulary() -> frozenset[str]:
    described = {str(quad.subject) for quad in ox.parse(_asset("shacl.ttl"), ox.RdfFormat.TURTLE)}
    return frozenset(term for term in described if not term.lower().startswith(f"<{SH}js"))


def _check_terms(graph: list[Quad]) -> None:
    used = {term for quad in graph for term in quad[1:3] if term.startswith(f"<{SH}")}
    if unknown := sorted(used - _vocabulary()):
        known = [term[len(SH) + 1 : -1] for term in _vocabulary() if term.startswith(f"<{SH}")]
        complaints = []
        for name in (term[len(SH) + 1 : -1] for term in unknown):
            near = difflib.get_close_matches(name, known, 1)
            complaints.append(f"sh:{name}" + (f" (did you mean sh:{near[0]}?)" if near else ""))
        raise Refused(f"The shapes use terms that would check nothing: {', '.join(complaints)}.")


def _check_queries(graph: list[Quad], prefixes: dict[str, str]) -> None:
    values = {(s, p): quads.literal_parts(o)[0] for s, p, o, _ in graph if o[0] == '"'}
    declared = {
        name: values.get((s, f"<{SH}namespace>"), "")
        for (s, p), name in values.items()
        if p == f"<{SH}prefix>"
    }
    preamble = "".join(f"PREFIX {name}: <{iri}> " for name, iri in (prefixes | declared).items())
    for _, predicate, value, _ in graph:
        if predicate in _QUERIES and value[0] == '"':
            refuse_service(preamble + quads.literal_parts(value)[0])
