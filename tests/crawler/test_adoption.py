"""Recording the crawled copies that partners return after a restore."""

from contextlib import closing
from functools import partial

import pytest

from factmesh.crawler.merge.copies import stored_copy
from factmesh.exchange.core.returned_copies import adopt_copies
from factmesh.store import Database, Log
from factmesh.store.findings import Findings
from factmesh.store.purges import erase
from factmesh.store.restore_record import Restore
from tests.store.claims import OURS, claim, crawled

RESTORE = Restore(taken=100, at=200, key=OURS.key.did)


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "log.sqlite")) as database:
        yield database


async def adopt(database, *assertions):
    await database.write(lambda db: Log(db).append(assertions))
    await database.write(RESTORE.save)
    await database.write(partial(adopt_copies, OURS, "d"))


@pytest.mark.parametrize("issued", [RESTORE.taken - 1, RESTORE.taken + 1])
async def test_a_returned_copy_of_any_age_is_recorded(database, issued):
    await adopt(database, copy := crawled("urn:a", issued))
    assert stored_copy(database.reader, "d", "urn:a").cid == copy.cid


async def test_a_later_crawl_reads_only_what_has_returned_since(database):
    await adopt(database, claim(), crawled("urn:a", 1))
    assert Findings(database.reader).unrecorded(OURS.site, "d", RESTORE.at) == []
    await adopt(database, late := crawled("urn:b", 1))
    assert stored_copy(database.reader, "d", "urn:b").cid == late.cid


async def test_a_purged_copy_is_not_recorded(database):
    def purge(db):
        Log(db).append([crawled("urn:a", 1)])
        erase(db, [Log(db).at(1)], aged=True)

    await database.write(purge)
    await adopt(database)
    assert stored_copy(database.reader, "d", "urn:a").cid is None
