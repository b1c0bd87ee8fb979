"""A dataset's assertions, and what the log and the index make of them in any order."""

import random
import sqlite3
from contextlib import closing
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from factmesh.assertion import Header, new_nonce, quads, seal, verify
from factmesh.assertion.dataset import NOTHING, ROW, dataset_iri
from factmesh.assertion.rows import SELF, RowSealer
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.store import Log
from factmesh.store.annotations import FIRST_SYNC, PARENT_SYNC, of_time
from factmesh.store.index.assertions import Assertions, VisibleScope
from factmesh.store.index.statements import Rows
from factmesh.store.sqlite.database import LOG_FORMAT
from tests.support import identity

SIGNER = identity(1)
HEADER = Header(SIGNER.site, "d", "", 1, dataset=dataset_iri(SIGNER.site, "d", "wells"))


@given(st.lists(st.text(), min_size=1, max_size=3), st.sampled_from([None, NOTHING]))
def test_a_row_is_sealed_as_any_graph_is(cells, revision_of):
    content = [(SELF, quads.TYPE, "<urn:x:Well>", "")]
    content += [(SELF, f"<urn:x:{n}>", quads.literal(cell), "") for n, cell in enumerate(cells)]
    header = replace(HEADER, types=("urn:x:Well",))
    nonce, record = new_nonce(), new_nonce() * 2
    row = RowSealer(SIGNER, header).seal(
        quads.canonical(content).decode(), nonce, record, revision_of
    )
    named = [(f"<{ROW}{record[:32]}>", *quad[1:]) for quad in content]
    own = replace(header, nonce=nonce, record=record, revision_of=revision_of)
    assert row == seal(SIGNER, own, named) == verify(row.data)


def signed(issued, *content, parent=None, start=None, **fields):
    noted = of_time(PARENT_SYNC, parent) + of_time(FIRST_SYNC, start)
    header = replace(HEADER, nonce=new_nonce(), issued=issued, **fields)
    return seal(SIGNER, header, content, noted)


def new_record(issued):
    return signed(issued, ("<urn:x:s>", "<urn:x:p>", '"1"', ""), record=new_nonce() * 2)


def follow(index, log, assertion):
    """Add an assertion to a log and its index."""
    log.append([assertion])
    position = log.head().position
    index.reserve(position)
    index.add([Rows(position, assertion)])
    index.follow_datasets(log.datasets, position - 1, position)
    for target, issued in log.withdrawals(0, position):
        index.withdraw(target, issued)


def queried(index, log, as_of=None):
    """The CIDs of the records that a query sees, by a scan and by a lookup."""
    scope, end = VisibleScope(None, times.now(), as_of), log.head().position + 1
    shown = index.visible(scope, slice(1, end))[1]
    assert shown.tolist() == index.visible(scope, np.arange(1, end))[1].tolist()
    entries = log.each((np.flatnonzero(shown) + 1).tolist())
    return {entry.assertion.cid for entry in entries if entry.assertion.header.record}


def listed(log):
    [dataset] = log.datasets.all()
    cids = {member.cid for member in log.datasets.members(dataset.id, dataset.committed)}
    assert log.datasets.count(dataset.id, dataset.committed) == len(cids)
    return cids


A, B, C = map(new_record, (1, 1, 2))
FIRST, SECOND = signed(1, retracts=NOTHING), signed(2, retracts=NOTHING)
REMOVAL = signed(2, retracts=B.cid)


@settings(max_examples=25)
@given(st.permutations([A, B, C, REMOVAL]), st.integers(0, 2))
def test_a_sync_takes_effect_with_its_commit(order, delay):
    place = max(order.index(A), order.index(B)) + 1 + delay
    order = [*order[:place], FIRST, *order[place:], SECOND]
    index, expected = Assertions([]), set()
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        LOG_FORMAT.migrate(db, Path())
        log = Log(db)
        for assertion in order:
            follow(index, log, assertion)
            expected = {FIRST: {A.cid, B.cid}, SECOND: {A.cid, C.cid}}.get(assertion, expected)
            assert queried(index, log) == listed(log) == expected


@pytest.mark.parametrize("seed", range(30))
def test_branches_that_arrive_interleaved(seed):
    """Each sync builds on any earlier one, or drops it. Syncs arrive after their parents."""
    chance = random.Random(seed)
    versions, starts, queues, parents = {0: set()}, {}, {}, {}
    for at in range(1, 7):
        parents[at] = base = chance.choice([*versions][1:] or [0])
        parent = base if versions[base] and chance.random() < 0.8 else None
        starts[at] = start = starts[parent] if parent else at
        removed = [cid for cid in sorted(versions[base]) if not parent or chance.random() < 0.4]
        added = [new_record(at) for _ in range(2 if parent or not versions[base] else 0)]
        versions[at] = versions[base].difference(removed) | {one.cid for one in added}
        queues[at] = [
            *(signed(at, retracts=cid) for cid in removed),
            *added,
            signed(at, retracts=file_cid(b"version %d" % base), parent=parent, start=start),
            signed(at, retracts=NOTHING, start=start),
        ]
    index, latest = Assertions([]), 0
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        LOG_FORMAT.migrate(db, Path())
        log = Log(db)
        while queues:
            at = chance.choice([at for at in queues if parents[at] not in queues])
            follow(index, log, queues[at].pop(0))
            if not queues[at]:
                del queues[at]
                latest = max(latest, at)
            assert queried(index, log) == listed(log) == versions[latest]
        assert {at: queried(index, log, at) for at in versions} == versions

        # A home that 0.1 has written has the assertions, and nothing derived from them.
        syncs = db.execute("SELECT * FROM dataset_syncs").fetchall()
        db.execute("DROP TABLE dataset_syncs")
        import_module("factmesh.store.migrations.0015_dataset_syncs").migrate(db)
        assert db.execute("SELECT * FROM dataset_syncs").fetchall() == syncs
