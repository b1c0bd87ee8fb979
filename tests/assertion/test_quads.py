"""The shortcuts in reading canonical N-Quads agree with Oxigraph."""

import random

import pyoxigraph as ox
import pytest

from factmesh.assertion import quads
from factmesh.assertion.quads import RDF, XSD

IRIS = ["<urn:x:y#z>", "<https://a.example/b?c=d#e>", "<http://h>", "<a:>", "<a:/b@c>"]
LITERALS = [
    *('""', '"a b"', r'"\" <a:b> ."', r'"a\\"', r'"\\\""', f'"1"^^<{XSD}integer>', '"a"@en'),
    *(f'"a"^^<{name}>' for name in (f"{XSD}string", f"{RDF}langString", f"{RDF}dirLangString")),
]
PIECES = [
    *map(chr, range(128)),
    *'/:#?@%"\\<> ' * 6,
    "//",
    "%41",
    "é",
    "_:b",
    "\\u0041",
    "^^",
    " .\n",
]


def by_oxigraph(text):
    """The quads of the text if it is canonical, or else None."""
    try:
        parsed = list(ox.parse(text, ox.RdfFormat.N_QUADS))
    except SyntaxError:
        return None
    if ox.serialize(parsed, format=ox.RdfFormat.N_QUADS).decode() != text:
        return None
    return [
        (*map(str, q.triple), "" if q.graph_name == ox.DefaultGraph() else str(q.graph_name))
        for q in parsed
    ]


def mutated_line(chance, subjects, graphs):
    terms = [chance.choice(subjects), chance.choice(IRIS), chance.choice(IRIS + LITERALS)]
    line = " ".join([*terms, *chance.choices(graphs, k=chance.choice([0, 1, 1])), ".\n"])
    for _ in range(chance.randrange(3)):
        at = chance.randrange(len(line) + 1)
        line = line[:at] + chance.choice(PIECES) + line[at + chance.randrange(2) :]
    return line


@pytest.mark.parametrize("part", [1, 1 << 20])
def test_what_passes_as_plain_is_canonical_and_has_no_blank_node(part, monkeypatch):
    monkeypatch.setattr(quads, "_PART_CHARACTERS", part)
    chance, plain = random.Random(part), 0
    for _ in range(8000):
        subjects, graphs = (chance.choices(IRIS, k=chance.randint(1, 2)) for _ in range(2))
        text = "".join(mutated_line(chance, subjects, graphs) for _ in range(chance.randint(1, 3)))
        expected = by_oxigraph(text)
        if expected is not None:
            assert quads.split(text) == expected, text
        if (found := quads.skim_plain(text.encode())) is not None:
            assert [q for q in found if not q[3]] == [q for q in expected if not q[3]], text
            assert set(found) <= set(expected), text
            assert {q[3] for q in found} == {q[3] for q in expected}, text
            assert not any(term.startswith("_") for quad in expected for term in quad)
            plain += 1
    assert plain > 500
