"""The property to name for a SHACL path that is put together from several.

pyshifty's report does not spell such a path out. It names the shape, which is of use only if that
has an IRI.
"""

import pyoxigraph as ox

from factmesh.assertion import quads
from factmesh.assertion.quads import RDF

Leads = dict[str, str]
"""For each shape with such a path, the first property in it."""

_PATH = "<http://www.w3.org/ns/shacl#path>"


def with_leads(turtle: bytes) -> tuple[bytes, Leads]:
    """The same shapes, with an IRI for each that has such a path."""
    parser = ox.parse(turtle, ox.RdfFormat.TURTLE)
    graph = [(str(one.subject), str(one.predicate), str(one.object), "") for one in parser]
    paths = {s: o for s, p, o, _ in graph if p == _PATH and o[0] == "_"}
    if not paths:
        return turtle, {}
    names = {s: f"<urn:factmesh:shape:{n}>" for n, s in enumerate(paths) if s[0] == "_"}
    steps = {s: o for s, p, o, _ in graph if s[0] == "_" and p not in (f"<{RDF}rest>", quads.TYPE)}
    leads = {}
    for shape, path in paths.items():
        lead = path
        for _ in steps:  # Not a while loop: a path may be a cycle.
            if (lead := steps.get(lead, lead))[0] != "_":
                leads[names.get(shape, shape)] = lead
                break
    named = [(names.get(s, s), p, names.get(o, o), "") for s, p, o, _ in graph]
    return prefix_lines(parser.prefixes) + quads.triples(named), leads


def prefix_lines(prefixes: dict[str, str]) -> bytes:
    return "".join(f"@prefix {name}: <{iri}> .\n" for name, iri in prefixes.items()).encode()
