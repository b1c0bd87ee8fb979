"""DuckDB splits a batch into the same rows as Python splits one assertion."""

from collections import Counter
from contextlib import closing

import pytest

from factmesh.assertion import Assertion, Header, new_nonce, quads, seal, verify
from factmesh.assertion.proof import Proof
from factmesh.assertion.quads import XSD
from factmesh.sparql.sql import SqlStatement
from factmesh.sparql.sql.typed_values import constant
from factmesh.store import annotations
from factmesh.store.index import indexer, staging
from factmesh.store.index.engine import Engine
from factmesh.store.index.statements import PROVENANCE, Rows, subjects_of
from tests.store.claims import OURS, claim, notice
from tests.store.index.local import local_index

TEXTS = ["", " ", "a b", "  .", "a <urn:g>", '" <urn:g> .', "\\", "\t\n\0", "é 🙂 e\u0301\u2028"]
TEXTS += ["x" * 1100, 'é " <urn:g> .\0\r' * 100]
SUFFIXES = ["", "@en", "^^<urn:té>", f"^^<{XSD}integer>"]
TYPED = {"07": "integer", "1.50": "decimal", "-1e3": "double", "2027-01-02": "date"}
TYPED |= {"2027-01-02T03:04:05.5+01:30": "dateTime", '1"': "integer", "1 ": "integer"}


def awkward() -> Assertion:
    """Every kind of object, about every kind of subject, in every kind of graph and the header."""
    header = Header(OURS.site, "d", new_nonce(), 0)
    own, default = f"<{header.node}>", f"<{header.node}#content>"
    objects = [quads.literal(text, suffix) for text in TEXTS for suffix in SUFFIXES]
    objects += [quads.literal(text, f"^^<{XSD}{name}>") for text, name in TYPED.items()]
    objects += ["<urn:o>", own, default, f'"a {default}"', f'"a {default} ."']
    graphs = [default, "<urn:gé>", own, PROVENANCE, f"<ipfs://{claim().cid}>"]
    inner = [own, f"<{header.node}#part>"]
    places = [(s, g) for s in ("<urn:s🙂>", *inner) for g in graphs] + [(s, "") for s in inner]
    dataset = seal(OURS, header, [("<urn:s>", "<urn:p>", "<urn:o>", "")]).signed_quads()
    predicates = ("<urn:pé>", annotations.JSON)
    dataset += [(s, p, o, g) for s, g in places for p in predicates for o in objects]
    signed = quads.canonical(dataset)
    return verify(signed + Proof.make(OURS.key, signed).lines())


@pytest.mark.parametrize("piece_bytes", [1, 1000, 1 << 20])
def test_a_staged_batch_has_the_rows_of_each_assertion(tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr(staging, "_PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(staging, "_SCAN_BYTES", 100_000)
    assertions = [claim(1, 2), awkward(), notice(claim()), claim(3)]
    batch = [Rows(position, assertion) for position, assertion in enumerate(assertions, 5)]
    with (
        closing(Engine(tmp_path, 1 << 28, 0, writes=True)) as engine,
        staging.staged(engine, batch) as subjects,
    ):
        for table, sql in (("content", staging.CONTENT), ("headers", staging.HEADERS)):
            assert Counter(engine.rows(SqlStatement(), sql)) == Counter(
                (rows.position, *quad, *((quad[2][0] == '"' and constant(quad[2])) or (None, None)))
                for rows in batch
                for quad in getattr(rows.statements, table)
            )
    expected = subjects_of(batch)
    assert sorted(zip(*subjects[:2], strict=True)) == sorted(zip(*expected[:2], strict=True))
    assert set(subjects.with_graphs) == set(expected.with_graphs) == {6}


def test_a_literal_of_many_words_takes_little_memory(tmp_path):
    value = quads.literal(" " * 4_000_000)
    header = Header(OURS.site, "d", new_nonce(), 0)
    batch = [Rows(1, seal(OURS, header, [("<urn:s>", "<urn:p>", value, "")]))]
    with (
        closing(Engine(tmp_path, 60 << 20, 0, writes=True)) as engine,
        staging.staged(engine, batch),
    ):
        assert engine.rows(SqlStatement(), f"SELECT o FROM ({staging.CONTENT})") == [(value,)]


def test_a_subject_counts_once_when_its_assertion_moves_from_memory_to_a_segment(
    tmp_path, monkeypatch
):
    with local_index(tmp_path) as index:
        for number in (1, 2):
            assertion = index.publish(f"<urn:s{number}> <urn:p> 1 .")
            assert index.rows(f"ASK {{ <urn:s{number}> ?p ?o }}")
            monkeypatch.setattr(indexer, "_TAIL_BYTES", len(assertion.data))
        assert (index.indexer.tail, len(index.indexer.manifest.segments)) == ([], 1)
        assert not index.indexer.assertions.columns["shared"].any()


AWKWARD_DOCUMENT = r"""
    _:a <urn:p> _:b, "tab\t, quote \" and backslash \\", "grün 🙂"@de-AT, "line\nbreak"@en, "" .
    _:b <urn:p> ( 1 2.50 "a b"^^<urn:t> ), "\u0000\u007f\u0085\u2028", "_:proof <urn:g> ." .
    <urn:g> { _:a <urn:p> "in a graph", <urn:é> . <urn:s> <urn:p> "%s" }
    _:g { <urn:s> <urn:p> _:a, "in a blank graph"@en }
    <urn:s> <urn:long> "%s"@en, "%s" .
"""


def test_awkward_content_gives_the_same_answers_from_memory_and_from_a_segment(
    tmp_path, monkeypatch
):
    huge = "word é " * 100_000, r"\"\n" * 50_000, "x" * 1_000_000
    queries = [
        "SELECT * { ?s ?p ?o }",
        "SELECT * { GRAPH ?g { ?s ?p ?o } }",
        "SELECT * { GRAPH <urn:g> { <urn:s> ?p ?o } }",
        "SELECT * { ?s ?p ?o FILTER (?o > 2 || LANG(?o) = 'en') }",
    ]

    def answers():
        return [Counter(frozenset(row.items()) for row in index.rows(q)) for q in queries]

    monkeypatch.setattr(indexer, "_TAIL_BYTES", 1 << 30)
    with local_index(tmp_path) as index:
        index.publish(AWKWARD_DOCUMENT % huge)
        from_memory = answers()
        assert index.indexer.manifest.segments == []
        assert [from_memory[at].total() for at in (0, 2, 3)] == [21, 1, 4]
        monkeypatch.setattr(indexer, "_TAIL_BYTES", 0)
        index.open()
        assert answers() == from_memory
        assert index.indexer.tail == []
