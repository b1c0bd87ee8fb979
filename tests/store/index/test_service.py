"""The daemon's side of the index."""

from contextlib import closing
from functools import partial

import psutil
import trio

from factmesh.assertion import Header, new_nonce, seal
from factmesh.config.limits import Limits
from factmesh.store import Database, Log, SparqlQuery
from factmesh.store.index import service
from factmesh.store.index.manifest import purges_applied
from factmesh.store.purges import erase, note_scrubbed
from tests.store.claims import OURS


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await trio.sleep(0.01)


async def test_an_idle_index_ends_and_starts_again_for_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "IDLE_SECONDS", 0.2)
    before, folder = set(psutil.Process().children()), tmp_path / "index"
    header = Header(OURS.site, "d", new_nonce(), 1)
    assertion = seal(OURS, header, [("<urn:s>", "<urn:p>", '"kept"', "")])

    def has_ended():
        return set(psutil.Process().children()) <= before

    async def values():
        return (await index.query(SparqlQuery("SELECT ?o { ?s <urn:p> ?o }", ("text/csv",))))[
            1
        ].split()

    with closing(Database(tmp_path / "log.sqlite")) as database, trio.fail_after(120):
        index = service.Index(database, folder, Limits())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(index.run)
            assert await values() == [b"o"]
            await until(has_ended)

            await database.write(lambda db: Log(db).append([assertion]))
            await until(lambda: not index.lag)
            await until(has_ended)
            assert await values() == [b"o", b"kept"]
            await until(has_ended)

            await database.write(lambda db: erase(db, [Log(db).at(1)], aged=True))
            await until(lambda: purges_applied(folder))
            await database.write(partial(note_scrubbed, 1))
            await until(has_ended)
            assert await values() == [b"o"]
            nursery.cancel_scope.cancel()
