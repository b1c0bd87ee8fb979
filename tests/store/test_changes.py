"""The change signal: `Database.on_change` and `on_row_change`."""

from contextlib import closing, suppress
from functools import partial

import pytest
import trio

from factmesh.cluster.changeset import Recorder
from factmesh.errors import Refused
from factmesh.store import Database

PUT = "INSERT OR REPLACE INTO partners VALUES (?, ?)"


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "log.sqlite")) as database:
        yield database


def run(database, statement, *values):
    trio.run(database.write, lambda db: db.execute(statement, values).close())


def test_a_commit_calls_each_reaction_once_in_order_even_if_one_fails(database):
    calls = []
    database.on_change({"partners", "heard"}, partial(calls.append, "first"))
    database.on_change({"partners"}, lambda: 1 / 0)
    database.on_change({"tokens"}, partial(calls.append, "other table"))
    database.on_change({"partners"}, partial(calls.append, "last"))
    run(database, "INSERT INTO partners VALUES ('a', x''), ('b', x'')")
    run(database, "DELETE FROM partners WHERE site = 'none'")
    assert calls == ["first", "last"]


def test_a_write_that_is_undone_raises_no_signal_in_a_shared_commit(database):
    changed = []
    database.on_row_change("partners", ("site",), changed.append)

    def work(site, db):
        db.execute(PUT, (site, b""))
        if site == "undone":
            raise Refused("No.")

    async def write(site):
        with suppress(Refused):
            await database.write(partial(work, site))

    async def together():
        async with trio.open_nursery() as nursery:
            for site in ("a", "undone", "b", "c"):
                nursery.start_soon(write, site)

    trio.run(together)
    assert sorted(changed) == ["a", "b", "c"]


def test_only_new_values_in_the_watched_columns_count(database):
    changed = []
    database.on_row_change("partners", ("site", "addresses"), changed.append)
    for addresses in (b"1", b"1", b"2"):
        run(database, PUT, "a", addresses)
    run(database, "UPDATE partners SET addresses = addresses")
    assert changed == ["a", "a"]
    run(database, "DELETE FROM partners")
    assert changed == ["a", "a", "a"]


def test_replicated_rows_raise_the_same_signals(database, tmp_path):
    with closing(Database(tmp_path / "other.sqlite")) as other:
        here, there = [], []
        database.on_row_change("partners", ("site",), here.append)
        other.on_row_change("partners", ("site",), there.append)
        recorder, applier = (trio.run(end.write, Recorder) for end in (database, other))
        for statement in (
            "INSERT INTO partners VALUES ('a', x'')",
            "UPDATE partners SET addresses = x'01'",
            "UPDATE partners SET site = 'b'",
        ):
            run(database, statement)
            changes = trio.run(database.write, lambda _: recorder.take())
            trio.run(other.write, lambda _, changes=changes: applier.apply(changes))
    assert here == there == ["a", "a", "b"]


def test_a_watch_that_comes_during_a_commit_hears_of_it(database):
    calls = []

    def work(db):
        db.execute(PUT, ("a", b""))
        database.on_change({"partners"}, partial(calls.append, "late"))

    trio.run(database.write, work)
    assert calls == ["late"]


async def test_gathered_writes_share_a_commit_and_hold_up_no_other(database):
    commits = []
    database.on_change({"partners"}, lambda: commits.append(sites()))

    def sites():
        return "".join(site for (site,) in database.reader.execute("SELECT site FROM partners"))

    async def write(site):
        await database.write(lambda db: db.execute(PUT, (site, b"")).close(), gather=site != "a")
        assert site in sites()

    async with trio.open_nursery() as nursery:
        for site in "bca":
            nursery.start_soon(write, site)
    assert commits == ["a", "abc"]
