"""Queries that would grow without bound, and changes that fall between the index's steps."""

import itertools
import os
from contextlib import closing
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest

from factmesh.errors import BadRequest, NotAcceptable, TooLarge, Unavailable
from factmesh.formats import times
from factmesh.sparql.sql import SqlStatement, translate
from factmesh.store.index import runner, sparql
from factmesh.store.index.assertions import VisibleScope
from factmesh.store.index.engine import Engine
from factmesh.store.index.queries import SparqlQuery
from factmesh.store.index.snapshot import Snapshot
from factmesh.store.purges import erase
from tests.store.claims import OURS, THEIRS, claim, notice
from tests.store.index.local import local_index

OBJECTS = "SELECT ?o { ?s ?p ?o }"
XML = ("application/sparql-results+xml", "application/rdf+xml")


@pytest.fixture
def index(tmp_path):
    with local_index(tmp_path, "segments") as made:
        yield made


@pytest.mark.parametrize(
    "pattern",
    [
        "?s " + "(" * 14 + "<urn:p>" + "+)" * 14 + " ?o",
        "SELECT * {} ORDER BY (EXISTS {" * 5 + "?s ?p ?o" + "})" * 5,
    ],
    ids=["paths", "subqueries"],
)
def test_a_short_query_whose_sql_multiplies_at_each_level_is_refused(index, pattern):
    query, statement = sparql.parsed(SparqlQuery(f"ASK {{ {pattern} }}")), SqlStatement()
    with index.indexer.reading(), pytest.raises(BadRequest, match="too complex"):
        translate(query, Snapshot(index.indexer, VisibleScope(None, 0), statement), statement)


@pytest.mark.parametrize(
    "query",
    [
        "CONSTRUCT { <urn:s> rdf:about 1 } {}",
        "CONSTRUCT { <urn:s> <urn:d#2027> 1 } {}",
        r"CONSTRUCT { <urn:s> <urn:p> '\uFFFF' } {}",
        r"SELECT ('a\u0001' AS ?x) {}",
    ],
)
def test_a_result_that_xml_cannot_hold_is_refused(index, query):
    with pytest.raises(NotAcceptable, match="another format"):
        index.answer(SparqlQuery(query, accept=XML))


@pytest.mark.parametrize("form", ["SELECT ?x", "CONSTRUCT { <urn:s> <urn:p> ?x }"])
def test_a_row_too_long_to_write_is_not_blamed_on_a_setting(index, form):
    texts = f"VALUES ?n {{ {'1 ' * 1800} }} BIND ('{'a' * 10_000}' AS ?text)"
    with pytest.raises(TooLarge, match="over 16 MiB"):
        index.answer(f"{form} {{ SELECT (GROUP_CONCAT(?text) AS ?x) {{ {texts} }} }}")


@pytest.mark.parametrize("form", ["SELECT ?x", "CONSTRUCT { <urn:s> <urn:p> ?x }"])
def test_xml_keeps_a_carriage_return(index, form):
    _, body = index.answer(SparqlQuery(form + r"{ BIND ('a\r\nb' AS ?x) }", accept=XML))
    assert "a\r\nb" in ElementTree.fromstring(body).itertext()


@pytest.mark.parametrize(("memory", "threads"), [(64 << 20, 1), (512 << 20, 4), (1 << 40, 16)])
def test_each_thread_of_an_engine_has_enough_memory(tmp_path, monkeypatch, memory, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    with closing(Engine(tmp_path, memory, 0)) as engine:
        assert engine.rows(SqlStatement(), "SELECT current_setting('threads')") == [(threads,)]


def test_a_query_whose_engine_cannot_start_has_ended(index, monkeypatch):
    monkeypatch.setattr(runner, "Engine", Mock(side_effect=OSError("Too many open files")))
    index.runner.expect(0)
    with pytest.raises(Unavailable, match="open files"):
        index.answer(OBJECTS)
    index.runner.stop(0)


def test_a_notice_that_came_first_holds_when_an_old_query_is_first_after_a_restart(index):
    withdrawn = claim(1)
    index.add(notice(withdrawn))
    index.add(withdrawn, claim(2))
    assert index.values(OBJECTS) == {("2",): 1}
    index.open()
    index.indexer.catch_up(1)
    assert index.values(OBJECTS) == {("2",): 1}


@pytest.mark.parametrize("distrusted", [False, True])
def test_a_brief_change_of_trust_leaves_no_mark_on_what_was_indexed_meanwhile(index, distrusted):
    def set_distrusted(value):
        with index.db:
            index.log.visibility.set_distrusted(OURS.site, distrusted=value)

    set_distrusted(distrusted)
    assert not index.values(OBJECTS)
    set_distrusted(not distrusted)
    index.add(claim(1))
    index.indexer.catch_up(1)
    set_distrusted(distrusted)
    assert index.values(OBJECTS) == ({} if distrusted else {("1",): 1})


def test_the_check_of_many_entries_agrees_with_the_check_of_one(index):
    log, theirs, purged = index.log, claim(1, by=THEIRS), claim(2)
    derived = claim(3, domain="e", derived_from=(theirs.cid,), kind="inference")
    passing = [claim(4, transient=True, valid_until=end) for end in (1, 2 * times.now())]
    index.add(theirs, notice(theirs, THEIRS), purged, derived, *passing, claim(5))
    positions, seen = log.positions(), set()
    with index.db:
        log.derivations.record(derived)
        erase(index.db, [log.get(purged.cid)], aged=False)
        for distrusted, span in itertools.product([False, True], [None, 1, 2 * times.now()]):
            log.visibility.set_distrusted(THEIRS.site, distrusted=distrusted)
            log.visibility.set_age_limit(THEIRS.site, "d", span)
            hidden = sorted(log.hidden_among(positions))
            assert hidden == [at for at in positions if log.why_hidden(at)]
            seen.add(tuple(hidden))
    assert seen == {(3, 5), (1, 3, 4, 5), (1, 2, 3, 4, 5)}
