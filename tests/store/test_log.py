import os
import sqlite3
from contextlib import closing, suppress
from functools import reduce

import pytest
import trio

from factmesh.errors import Refused, Unavailable
from factmesh.ipfs import Cid
from factmesh.ipfs.cid import CHUNK_BYTES
from factmesh.store import Cursor, Database, Log
from factmesh.store.blocks import local_block
from factmesh.store.log import history_after
from tests.store.claims import OURS, THEIRS, claim, notice


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "a #1?.sqlite")) as database:
        yield database


@pytest.fixture
def log(database):
    return Log(database.reader)


async def append(database, *assertions):
    return await database.write(lambda db: Log(db).append(assertions))


def listed(entries):
    return [entry.assertion for entry in entries]


async def test_an_assertion_is_held_once_in_order_of_arrival(database, log):
    first, second = claim(), claim()
    assert await append(database, first, first) == 1
    assert await append(database, second, first) == 1
    assert listed(log.after(0, 1 << 20)) == [first, second]
    assert listed(log.after(0, 1)) == [first]
    assert database.head == log.head().position == 2


async def test_many_assertions_are_appended_as_they_are_singly(database, log):
    claims = [claim(number) for number in range(200)]
    assert await append(database, claims[0]) == 1
    assert await append(database, *claims[1:70], claims[3], claims[0], *claims[66:]) == 199
    assert listed(log.after(0, 1 << 30)) == claims
    assert log.head().history == reduce(history_after, (item.cid for item in claims), b"")


async def test_entries_are_read_in_bulk_as_they_are_singly(database, log, monkeypatch):
    await append(database, *(claim() for _ in range(300)))
    positions = [at for at in range(1, 301) if at % 3]
    for ahead in (1, 5000, 1 << 20):
        monkeypatch.setattr("factmesh.store.log._AHEAD_BYTES", ahead)
        assert list(log.each(positions)) == [log.at(at) for at in positions]
    assert list(log.each([])) == []


async def test_a_count_that_goes_on_from_an_earlier_one_is_right_in_another_log(
    database, log, tmp_path
):
    claims = [claim() for _ in range(1010)]
    await append(database, *claims[:1005])
    assert [log.count_after(OURS.site, "d", at) for at in (0, 2, 0)] == [1005, 1003, 1005]
    await append(database, claim(domain="other"), *claims[1005:])
    assert [log.count_after(OURS.site, "d", at) for at in (0, 2, 2000)] == [1010, 1008, 0]
    with closing(Database(tmp_path / "restored.sqlite")) as restored:
        await append(restored, *claims[:1000], *(claim(domain="other") for _ in range(20)))
        assert Log(restored.reader).count_after(OURS.site, "d", 0) == 1000


@pytest.mark.parametrize("size", [10, 2 * CHUNK_BYTES])
async def test_a_repaired_assertion_of_any_size_has_its_blocks(database, size):
    await append(database, whole := claim("x" * size))
    await database.write(lambda db: db.execute("UPDATE log SET data = 'damaged'").close())
    assert await local_block(database, Cid.read(whole.cid)) is None
    await database.write(lambda db: Log(db).rewrite(1, whole))
    assert await local_block(database, Cid.read(whole.cid))


async def test_a_domain_belongs_to_its_source(database, log):
    ours = claim()
    await append(database, claim(by=THEIRS), claim(domain="other"), ours)
    assert listed(log.domain_after(OURS.site, "d", 0, 1 << 20)) == [ours]
    assert [log.count_after(OURS.site, "d", position) for position in (0, 3)] == [1, 0]


async def test_only_the_source_withdraws_and_nothing_withdraws_a_notice(database, log):
    kept, gone = claim(), claim()
    early = notice(gone)
    await append(database, early, notice(early), notice(kept, by=THEIRS), kept, gone)
    assert log.get(kept.cid).is_live
    assert not log.get(gone.cid).is_live
    assert [log.notices(one) for one in (kept, gone, early)] == [[], [early], []]


async def test_a_cursor_names_the_history_behind_it(database, log, tmp_path):
    shared, last = claim(), claim()
    await append(database, shared, claim(), last)
    with closing(Database(tmp_path / "restored.sqlite")) as restored:
        await append(restored, shared, claim(), last)
        other = Log(restored.reader)
        assert other.has(Cursor())
        assert other.has(log.at(1).cursor)
        assert not other.has(log.at(3).cursor)


async def test_a_failed_write_takes_no_other_with_it(database, log):
    claims = [claim() for _ in range(20)]

    async def fail():
        def work(db):
            Log(db).append([claim()])
            raise Refused("no")

        with pytest.raises(Refused):
            await database.write(work)

    async def succeed(assertion):
        await append(database, assertion)
        assert log.get(assertion.cid)

    await fail()
    async with trio.open_nursery() as nursery:
        for assertion in claims:
            nursery.start_soon(succeed, assertion)
            nursery.start_soon(fail)
    assert {one.cid for one in listed(log.after(0, 1 << 20))} == {one.cid for one in claims}
    assert database.head == 20


async def test_a_full_disk_acknowledges_nothing_and_writing_resumes(database, log):
    async def allow(pages):
        await database.write(lambda db: db.execute(f"PRAGMA max_page_count = {pages}").fetchall())

    large = claim(os.urandom(200_000).hex())
    await allow(1)
    with pytest.raises(Unavailable, match="disk"):
        await append(database, claim(), large)
    assert database.head == log.head().position == 0
    await allow(10_000)
    assert await append(database, large) == 1


async def test_a_commit_that_runs_out_of_memory_acknowledges_none_of_its_group(database, log):
    acknowledged, end = [], database._end

    def starved():
        if Log(database._writer).head().position > 1:
            raise MemoryError
        return end()

    async def write(assertion):
        with suppress(Unavailable, MemoryError):
            await append(database, assertion)
            acknowledged.append(assertion)

    database._end = starved
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(write, claim())
    assert listed(log.after(0, 1 << 20)) == acknowledged
    database._end = end
    assert await append(database, claim()) == 1


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "log.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 999")
    before = path.read_bytes()
    with pytest.raises(Refused, match="newer factmesh"):
        Database(path)
    assert path.read_bytes() == before
