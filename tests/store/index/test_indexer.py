"""The index against a model that is a few sets."""

import gc
import random
import weakref
from collections import Counter
from contextlib import closing

import pytest

from factmesh.assertion import Header, new_nonce, seal
from factmesh.exchange.core.notices import notice_for
from factmesh.formats import times
from factmesh.store.findings import Findings, original
from factmesh.store.index import indexer
from factmesh.store.index.manifest import purges_applied
from factmesh.store.purges import erase, purge_counts
from factmesh.store.restore_record import Restore
from tests.store.claims import OURS, THEIRS, claim, notice
from tests.store.index.local import PLACES, LocalIndex, local_index
from tests.support import files_in, identity

SCOPES = [None, {("", "a")}, {(THEIRS.site, "")}, {(OURS.site, "a"), (THEIRS.site, "b")}]


class World:
    def __init__(self, index):
        self.now, self.index = 1000, index
        self.triples, self.stored, self.withdrawn = {}, {}, set()
        self.purged, self.distrusted = set(), set()

    def claim(self, triples, by=OURS, domain="a", **terms):
        content = [(f"<urn:s{s}>", "<urn:p>", f'"{o}"', "") for s, o in triples]
        assertion = seal(by, Header(by.site, domain, new_nonce(), 0, **terms), content)
        self.triples[assertion.cid] = {(str(o), f"urn:s{s}") for s, o in triples}
        return assertion

    def add(self, *assertions):
        self.index.add(*assertions)
        for assertion in assertions:
            self.stored[assertion.cid] = assertion.header
            self.withdrawn.add((assertion.header.retracts, assertion.header.source))

    def purge(self, cid):
        with self.index.db:
            erase(self.index.db, [self.index.log.get(cid)], aged=False)
        self.purged.add(cid)

    def toggle_trust(self):
        self.distrusted ^= {THEIRS.site}
        with self.index.db:
            self.index.log.visibility.set_distrusted(THEIRS.site, distrusted=bool(self.distrusted))

    def check(self, scope=None):
        visible = {
            cid: header
            for cid, header in self.stored.items()
            if cid not in self.purged and header.source not in self.distrusted
            if not scope
            or scope & {(s, d) for s in ("", header.source) for d in ("", header.domain)}
        }
        current = {
            (f"ipfs://{cid}", *triple)
            for cid, header in visible.items()
            for triple in self.triples.get(cid, ())
            if (cid, header.source) not in self.withdrawn
            and (header.valid_from or 0) <= self.now < (header.valid_until or float("inf"))
        }
        expected = {
            "?o ?s { ?s ?p ?o }": {row[1:] for row in current},
            "?o { <urn:s1> ?p ?o }": {(o,) for _, o, s in current if s == "urn:s1"},
            "?g ?o ?s { GRAPH ?g { ?s <urn:p> ?o } }": current,
            "?s { GRAPH fm:provenance { ?s fm:domain ?d } }": {(f"ipfs://{c}",) for c in visible},
        }
        for query, rows in expected.items():
            assert self.index.values(f"SELECT {query}", scope and frozenset(scope)) == Counter(rows)


@pytest.fixture(params=[*PLACES, "both"])
def world(request, tmp_path, monkeypatch):
    monkeypatch.setattr(indexer, "_MERGED_AT_LEAST", 3)
    if request.param == "both":
        monkeypatch.setattr(indexer, "_TAIL_BYTES", 6000)
    with local_index(tmp_path, request.param) as index:
        world = World(index)
        monkeypatch.setattr(times, "now", lambda: world.now)
        yield world


@pytest.mark.parametrize("seed", range(3))
def test_the_index_agrees_with_the_model(world, seed):
    chance, made = random.Random(seed), []
    steps = {"add": 7, "keep back": 1, "notice": 3, "repeat": 2, "tick": 3, "check": 4}
    steps |= {"maintain": 2, "reopen": 0.5, "purge": 1, "trust": 0.5}
    for step in chance.choices(list(steps), list(steps.values()), k=120):
        by = chance.choice([OURS, OURS, THEIRS])
        if step in ("add", "keep back") or not made:
            start = world.now + chance.randint(-3, 4)
            period = {"valid_from": start, "valid_until": start + chance.randint(1, 5)}
            period = {name: at for name, at in period.items() if chance.random() < 0.3}
            triples = [(chance.randrange(chance.choice([3, 40])), n) for n in range(2)]
            made.append(world.claim(triples, by, chance.choice("ab"), **period))
            if step != "keep back":
                world.add(made[-1])
        elif step == "notice":
            made.append(notice(chance.choice(made), by))
            world.add(made[-1])
        elif step == "repeat":
            world.add(chance.choice(made))
        elif step == "tick":
            world.now += chance.choice([1, 1, 1, 2, 2, 2, -1, -5])
        elif step == "maintain":
            world.index.indexer.maintain()
        elif step == "reopen":
            world.index.open()
        elif step == "trust":
            world.toggle_trust()
        elif step == "purge" and (cids := sorted(world.triples.keys() & world.stored.keys())):
            world.purge(chance.choice(cids))
        else:
            world.check(chance.choice(SCOPES))
    world.add(*made)
    world.check()


def test_a_purge_rewrites_only_its_segment_and_waits_for_no_query_but_the_running_ones(tmp_path):
    with local_index(tmp_path, "segments") as index:
        world = World(index)
        for text in ("kept", "unwanted"):
            world.add(last := world.claim([(1, text), (text, 2)]))
            world.check()
        first, _ = index.indexer.manifest.segments
        world.purge(last.cid)
        with index.indexer.reading() as locked:
            locked.close()
            index.indexer.maintain()
            world.check()
            assert purges_applied(index.folder) == 0
        index.indexer.maintain()
        assert purges_applied(index.folder) == purge_counts(index.db).purges == 1
        assert first in index.indexer.manifest.segments
        assert [name for name, data in files_in(index.folder) if b"unwanted" in data] == []
        index.open()
        world.check()


def test_an_index_of_another_log_is_rebuilt(tmp_path):
    folder = tmp_path / "a [home] *"
    folder.mkdir()
    with local_index(folder, "segments") as index:
        index.add(claim(1))
        assert index.values("SELECT ?o { ?s ?p ?o }") == {("1",): 1}
    for path in folder.glob("log.*"):
        path.unlink()
    with closing(LocalIndex(folder, index.limits)) as index:
        index.add(claim(2), claim(3))
        assert index.values("SELECT ?o { ?s ?p ?o }") == {("2",): 1, ("3",): 1}


def test_the_hashed_subject_of_a_row_is_stored_once_for_all_its_columns(tmp_path):
    cells = [("_:row", f"<urn:column{number}>", '"1"', "") for number in range(40)]
    with local_index(tmp_path, "segments") as index:
        index.add(*(seal(OURS, Header(OURS.site, "d", new_nonce(), 0), cells) for _ in range(1500)))
        assert index.values("SELECT (COUNT(*) AS ?n) { ?s <urn:column7> ?o }") == {("1500",): 1}
        (segment,) = index.indexer.manifest.segments
        assert segment.files["content.parquet"][0] < 1500 * 50


def test_the_largest_batches_are_still_merged(tmp_path, monkeypatch):
    scale = indexer._BATCH_BYTES // (12 * len(claim(100).data))
    for name in ("_BATCH_BYTES", "_SEGMENT_BYTES"):
        monkeypatch.setattr(indexer, name, getattr(indexer, name) // scale)
    with local_index(tmp_path, "segments") as index:
        for _ in range(8):  # Each commit is a batch and a third.
            index.add(*(claim(100) for _ in range(16)))
            index.indexer.catch_up(index.log.head().position)
        assert index.indexer.maintain()


def test_an_idle_writer_is_closed_and_the_next_batch_opens_another(tmp_path, monkeypatch):
    with local_index(tmp_path, "segments") as index:
        world = World(index)
        for number, (seconds, is_closed) in enumerate([(3600, False), (0, True), (0, True)]):
            monkeypatch.setattr(indexer, "_WRITER_IDLE_SECONDS", seconds)
            world.add(world.claim([(number, number)]))
            world.check()
            index.indexer.maintain()
            assert (index.indexer._writer is None) == is_closed


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * { ?s ?p ?o }",
        "SELECT (COUNT(*) AS ?n) { GRAPH ?g { ?s ?p ?o } FILTER(REGEX(STR(?o), 'b')) } GROUP BY ?p",
        "SELECT * { ?s <urn:p>+ ?o OPTIONAL { ?o ?p ?x } FILTER NOT EXISTS { ?s <urn:q> ?o } }",
        "CONSTRUCT { ?s ?p ?o } { ?s ?p ?o MINUS { ?s <urn:q> ?o } } ORDER BY ?o",
        "DESCRIBE <urn:a>",
    ],
)
def test_a_query_leaves_no_array_to_the_garbage_collector(tmp_path, query):
    with local_index(tmp_path, "segments") as index:
        index.publish("<urn:a> <urn:p> <urn:b> .")
        gc.disable()
        try:
            index.answer(query)
            old = weakref.ref(index.indexer.assertions.columns["hidden"])
            index.indexer.assertions.reserve(100)
            assert old() is None
        finally:
            gc.enable()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("is_genuine", [True, False])
def test_a_lost_input_that_returns_shows_whether_its_source_purged_it(tmp_path, place, is_genuine):
    lost, query = claim(1, by=THEIRS), "ASK { <urn:a> <urn:p> <urn:b> }"
    with local_index(tmp_path, place) as index:
        result = index.publish("<urn:a> <urn:p> <urn:b> .", derived_from=(lost.cid,))
        with index.db:
            Restore(0, 0, "").save(index.db)
            index.log.derivations.record(result)
        assert index.rows(query)
        index.add(notice_for(THEIRS if is_genuine else identity(5), lost, 0, purged=True))
        assert not index.rows(query)
        index.add(lost)
        assert (index.log.get(result.cid).hidden, index.rows(query)) == (is_genuine, not is_genuine)


def test_another_sources_notice_hides_no_crawled_copy_after_a_restore(tmp_path):
    crawled = claim(1, by=THEIRS)
    with local_index(tmp_path, next(iter(PLACES))) as index:
        copy = index.publish("<urn:a> <urn:p> <urn:b> .")
        with index.db:
            Restore(0, 0, "").save(index.db)
            index.log.derivations.record(copy, (crawled.cid,))
            row = "a", b"place", b"digest", "signed", copy.cid, original(THEIRS.site, crawled.cid)
            Findings(index.db).put([row])
        index.add(notice_for(identity(5), crawled, 0, purged=True))
        assert not index.log.get(copy.cid).hidden
        assert index.rows("ASK { <urn:a> <urn:p> <urn:b> }")
