"""RDF as canonical N-Quads text.

A term is the string that stands for it in a canonical line: `<iri>`, `_:label`, `"text"`,
`"text"@tag` or `"text"^^<iri>`. The default graph is the empty string. Sorting, hashing and
comparing then need no objects, and a literal is never normalised on its way through.
"""

import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import pyoxigraph as ox

from factmesh.errors import Refused, excerpt

Quad = tuple[str, str, str, str]

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
XSD = "http://www.w3.org/2001/XMLSchema#"
PROV = "http://www.w3.org/ns/prov#"
TYPE = f"<{RDF}type>"

_LINE = re.compile(  # The first form of a literal only saves backtracking.
    r'^([^ ]++) ([^ ]++) ("[^"]*+(?<!\\)"[^ ]*+|".*"[^ ]*+|[^ ]++)(?: ([<_][^ ]*+))? \.$',
    re.MULTILINE,
)
_PART_CHARACTERS = 1 << 20
_FEW_QUADS = 1000
_PATH = "[a-zA-Z0-9_.~!$&'()*+,;=:@/?-]*+"
_PLAIN_IRI = f"<[a-z]++:(?://[a-zA-Z0-9.-]++(?=[/#>])|(?!//)){_PATH}(?:#{_PATH})?>"
_IMPLIED = "|".join(map(re.escape, (f"{XSD}string", f"{RDF}langString", f"{RDF}dirLangString")))
_PLAIN_LITERAL = rf'"(?:[ !#-\[\]-~]++|\\["\\])*+"(?:\^\^(?!<(?:{_IMPLIED})>){_PLAIN_IRI})?'
_PLAIN_OBJECT = f"{_PLAIN_IRI}|{_PLAIN_LITERAL}"
# One match is a line of the default graph, or all adjacent lines with one subject and named graph.
# From the first line in another form on, the rest is one match with no terms.
_PLAIN_LINES = re.compile(
    rf"({_PLAIN_IRI}) ({_PLAIN_IRI}) ({_PLAIN_OBJECT}) "
    rf"(?:\.\n|({_PLAIN_IRI}) \.\n(?:\1 {_PLAIN_IRI} (?:{_PLAIN_OBJECT}) \4 \.\n)*)|.+",
    re.DOTALL,
)


def _find_all(line: re.Pattern[str], text: str) -> list[Quad]:
    """Match a long text in parts, as other threads wait during each search."""
    quads: list[Quad] = []
    start = 0
    while end := text.find("\n", start + _PART_CHARACTERS) + 1:
        quads += line.findall(text, start, end)
        start = end
    return quads + line.findall(text, start)


def split(text: str) -> list[Quad]:
    """Split lines that are known to be canonical."""
    return _find_all(_LINE, text)


def in_parts(data: bytes) -> Iterator[bytes]:
    """Cut a long text between lines, so that only one part at a time needs copies."""
    start = 0
    while end := data.find(b"\n", start + _PART_CHARACTERS, -1) + 1:
        yield data[start:end]
        start = end
    yield data[start:]


def split_large(data: bytes, read: Callable[[str], list[Quad]] = split) -> list[Quad]:
    """Split any number of lines by `read`. The quads of one part share their repeated terms."""
    if len(data) <= _PART_CHARACTERS:
        return read(data.decode())
    quads: list[Quad] = []
    for part in in_parts(data):
        one = dict[str, str]().setdefault
        quads += [(one(s, s), one(p, p), o, one(g, g)) for s, p, o, g in read(part.decode())]
    return quads


def skim_plain(data: bytes) -> list[Quad] | None:
    """The default graph's quads, and at least one quad of each named graph.

    It reads only the commonest ASCII forms, which are canonical. None if any line is in another.
    """
    quads = _find_all(_PLAIN_LINES, data.decode()) if data.isascii() else []
    return quads if quads and ("", "", "", "") not in quads else None


def split_rdf11(text: str) -> list[Quad]:
    """Split what Oxigraph wrote, which is canonical but may use RDF 1.2."""
    quads = split(text)
    if len(quads) < text.count("\n"):
        line = next(line for line in text.split("\n") if not _LINE.match(line))
        raise Refused(f"{excerpt(line)} holds a triple term. RDF 1.2 terms cannot be signed.")
    for subject, predicate, value, _ in quads:
        if value[-1] in "rl" and value[0] == '"' and value.endswith(("--ltr", "--rtl")):
            raise Refused(
                f"{subject} {predicate} {excerpt(value)} has a base direction. "
                "RDF 1.2 terms cannot be signed."
            )
    return quads


def lines(quads: Iterable[Quad]) -> list[str]:
    return [f"{s} {p} {o} {g} .\n" if g else f"{s} {p} {o} .\n" for s, p, o, g in quads]


def canonical(quads: Iterable[Quad]) -> bytes:
    """Sorted N-Quads without duplicates, which is RDFC-1.0 for quads with no blank nodes."""
    return "".join(sorted(set(lines(quads)))).encode()


def canonical_buffer(quads: list[Quad]) -> io.BytesIO:
    """What `canonical` gives, with no copy of a large graph's text. It may reorder `quads`."""
    output = io.BytesIO()
    if len(quads) <= _FEW_QUADS:
        output.write(canonical(quads))
        return output
    quads.sort()  # Lines sort alike, as a space sorts before all that could lengthen a term.
    distinct = (quad for quad, _ in itertools.groupby(quads))
    while part := lines(itertools.islice(distinct, _FEW_QUADS)):
        output.write("".join(part).encode())
    return output


def triples(quads: Iterable[Quad]) -> bytes:
    """All graphs merged into one, as N-Triples."""
    return "".join([f"{s} {p} {o} .\n" for s, p, o, _ in quads]).encode()


def convert(data: bytes | str, source: ox.RdfFormat, target: ox.RdfFormat, **style: Any) -> bytes:
    """Convert RDF to another syntax. Oxigraph's parsers, unlike its store, keep every literal."""
    return cast(bytes, ox.serialize(ox.parse(data, source), format=target, **style))


def iri(value: str) -> str:
    """The term for an IRI. Raises ValueError unless `value` is an absolute IRI."""
    return str(ox.NamedNode(value))


def literal(text: str, suffix: str = "") -> str:
    """A literal term. `suffix` is "", "@tag" or "^^<iri>". Lone surrogates raise ValueError."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"{suffix}'
    text.encode()
    return f"{ox.Literal(text)}{suffix}"


def literal_parts(term: str) -> tuple[str, str]:
    """Split a literal term into its text and suffix. Canonical escapes are valid JSON too."""
    text, _, suffix = term.rpartition('"')
    return json.loads(f'{text}"') if "\\" in text else text[1:], suffix
