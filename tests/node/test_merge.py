"""Merging two members' logs that have diverged, in memory. `tests/cluster` runs the command."""

import msgspec
import pytest

from factmesh.assertion.dataset import NOTHING
from factmesh.datasets.view_definitions import DatasetName, ViewDefinition, ViewDefinitions
from factmesh.exchange.core import notices
from factmesh.exchange.retention.purge import purge
from factmesh.federation.checkpoints.runs import Runs
from factmesh.federation.checkpoints.statements import Checkpoint
from factmesh.federation.directory.profiles import Profile, Profiles
from factmesh.federation.erasure.holders import Holders
from factmesh.federation.erasure.report import Erasure, SignedReport, SiteHolding
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.keys import Statement
from factmesh.ndn.consumer.progress import Progress, read_progress
from factmesh.node.cluster import merge
from factmesh.node.ndn.followed_rows import FollowedRows
from factmesh.store import Log
from tests.simulator.scenes import about, contract, sites
from tests.simulator.sites import Site, connect, flow

GRANT = file_cid(b"a grant")
MERGED_BY_CODE = """log notices purged objects attachments blocks holdings derivations arrivals
    contracts partners histories public_domains chains receipts tokens distrusted upload_parts
    revoked_tokens column_types suspended erasure_requests erasure_reports
    profiles follows followed_rows"""
DERIVED_AGAIN = """datasets dataset_entries dataset_syncs pieces uncut settled windows window_inputs
    regrants stamps restricted upkeep notice_key erasure_progress restored heard forks returned
    adopted_copies"""
ASKED_FOR_AGAIN = "runs run_chunks refusals listings pages ipns_records"
KEPT_BY_EACH_LOG = "replica trimmed shared_key json_domains events crawls sqlite_sequence"


def twin_of(site):
    (twin := Site(site.name)).restore(site.backup())
    return twin


def merged(ours, theirs):
    """Merges twice, as a recovery that was cut short does."""
    for _ in range(2):
        ours.write(lambda db: merge.merge_logs(ours.identity, [theirs.db], db))
    return ours


@pytest.fixture(params=[1, -1], ids=["into the first", "into the second"])
def union(request):
    return lambda *members: merged(*members[:: request.param])


def test_a_new_table_is_given_its_place_in_a_merge():
    site, query = Site("A"), "SELECT name FROM sqlite_schema WHERE type = 'table'"
    named = f"{MERGED_BY_CODE} {DERIVED_AGAIN} {ASKED_FOR_AGAIN} {KEPT_BY_EACH_LOG}".split()
    assert {name for (name,) in site.db.execute(query)} == {
        *named,
        *merge._ADDED_TO,
        *merge._SETTINGS,
    }


def follow(site, contract, manifest, *serials, domain="pulse"):
    """Stores rows as a follower does that has read up to a manifest, and returns their CIDs."""
    rows, cids = FollowedRows(site.db), []
    rows.put(contract, domain, "tcp://127.0.0.1:1", contract.encode())
    record = rows.follows()[contract]
    progress = read_progress(record.progress) if record.progress else Progress(scope="s")
    for serial in serials:
        cids.append(site.publish(domain, about(), derived_from=(GRANT,)).cid)
        rows.add(Log(site.db).head().position, record.id, "/s", serial)
        progress.add("/s", serial)
    progress.positions["/s"] = manifest
    rows.advance(record.id, msgspec.json.encode(progress), 0, None)
    return cids


def followed(site, contract):
    """The follow's progress, and how many current assertions each serial number has."""
    log, rows = Log(site.db), FollowedRows(site.db)
    record = rows.follows()[contract]
    assert record.seed == contract.encode()
    found = (rows.positions(record.id, "/s", range(n, n + 1), -1) for n in range(6))
    counts = [sum(entry.is_live for entry in log.each(sorted(one))) for one in found]
    return read_progress(record.progress), counts


def test_followed_rows_are_current_once_and_stay_within_their_producers_reach(union):
    a = Site("A")
    (purged,) = follow(a, "shared", 1, 0)
    b = twin_of(a)
    _, retracted, _ = follow(a, "shared", 7, 1, 2, 5)
    a.do(notices.retract, retracted)
    a.do(purge, [purged])
    follow(a, "only a", 2, 0, domain="taken")
    follow(b, "only b", 3, 1, domain="taken")
    follow(b, "shared", 4, 1, 2, 3)
    site = union(a, b)
    progress, counts = followed(site, "shared")
    assert counts == [0, 1, 0, 1, 0, 1]
    assert (progress.positions, progress.delivered) == ({"/s": 4}, {"/s": [0, 4, 5, 6]})
    assert followed(site, "only a")[0].positions == {"/s": 2}
    assert [followed(site, name)[1][:2] for name in ("only a", "only b")] == [[1, 0], [0, 1]]
    rows, log = FollowedRows(site.db), Log(site.db)
    listed = sum(rows.count(one.id) for one in rows.follows().values())
    assert listed == len(log.positions(notices=False, purged=False))


def sync_view(site, name, *columns):
    """Signs a commit of a view with these columns. With none, the view is dropped."""
    own, of = (DatasetName(site.id, "d", one) for one in (name, "people"))
    site.publish("d", (), dataset=own.iri, retracts=NOTHING)
    if columns:
        ViewDefinitions(site.db).put(ViewDefinition(own, of, columns, ()))
    else:
        ViewDefinitions(site.db).remove(own.iri)


def test_a_view_stays_dropped_narrowed_or_new(union):
    a = Site("A")
    for name in ("dropped", "narrowed", "kept"):
        sync_view(a, name, "town", "age")
    b = twin_of(a)
    sync_view(a, "dropped")
    sync_view(a, "narrowed", "town")
    sync_view(a, "new", "age")
    sync_view(b, "dropped", "town", "age")
    views = {view.own.name: view.columns for view in ViewDefinitions(union(a, b).db).all()}
    assert views == {"narrowed": ("town",), "kept": ("town", "age"), "new": ("age",)}


def test_receipts_erasure_reports_and_the_profile_are_kept(union, monkeypatch):
    def signed(site):
        """Lets seconds pass, in which a checkpoint is made, and returns the last one."""
        for _ in range(5):
            flow(site, partner)
            clock[0] += times.SECOND
        return Runs(site.db).checkpoint(name)

    clock = [times.now()]
    monkeypatch.setattr(times, "now", lambda: clock[0])
    a, partner = sites("AP")
    name = contract(partner, a)
    b = twin_of(a)
    partner.publish("water", about())
    assert (receipt := signed(a))
    holding, copy = (SiteHolding(site, a.id, "cid") for site in (partner.id, "forgotten"))
    body = Erasure(holding, 1, "erased", recipients=(copy,))
    report = SignedReport.check(Statement.sign(partner.identity, body))
    Holders(a.db).put(report)
    Holders(a.db).link(report, partner.id)
    Profiles(a.db).put(Statement.sign(a.identity, Profile(1, "The lab")))
    db = (site := union(a, b)).db
    assert Runs(db).checkpoint(name) == receipt
    known = {one.holding: one.report for one in Holders(db).below(holding)}
    assert known == {holding: report, copy: None}
    assert Profiles(db).of(a.id).profile.name == "The lab"
    site.start()
    connect(site, partner)
    partner.publish("water", about())
    assert signed(site).checkpoint.read(Checkpoint).sent == 2
