"""A dataset's assertions, and what the log and the index make of them in any order."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from factmesh.assertion import Header, new_nonce, quads, seal, verify
from factmesh.assertion.dataset import NOTHING, ROW, dataset_iri
from factmesh.assertion.rows import SELF, RowSealer
from factmesh.formats import times
from factmesh.store import Log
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


def signed(issued, *content, **fields):
    return seal(SIGNER, replace(HEADER, nonce=new_nonce(), issued=issued, **fields), content)


A, B, C = (
    signed(issued, (f"<urn:x:{name}>", "<urn:x:p>", '"1"', ""), record=new_nonce() * 2)
    for name, issued in zip("abc", (1, 1, 2), strict=True)
)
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
        for position, assertion in enumerate(order, 1):
            log.append([assertion])
            index.reserve(position)
            index.add([Rows(position, assertion)])
            index.follow_datasets(log.datasets, position - 1, position)
            for target, issued in log.withdrawals(0, position):
                index.withdraw(target, issued)
            expected = {FIRST: {A, B}, SECOND: {A, C}}.get(assertion, expected)
            shown = index.visible(VisibleScope(None, times.now()), slice(1, position + 1))[1]
            assert {order[at] for at in np.flatnonzero(shown)} & {A, B, C} == expected
            [dataset] = log.datasets.all()
            members = log.datasets.members(dataset.id, dataset.committed)
            assert {member.cid for member in members} == {record.cid for record in expected}
