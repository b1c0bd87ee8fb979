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
