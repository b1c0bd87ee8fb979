"""The pool's worker processes."""

from contextlib import closing

import psutil
import trio

from factmesh.config.limits import Limits
from factmesh.exchange import WorkerPool
from factmesh.exchange.workers import pool
from factmesh.exchange.workers.process import Worker
from factmesh.store import Database
from tests.support import Site


async def test_an_idle_worker_ends_and_the_next_job_starts_another(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    home = Site(tmp_path / "site").home
    home.data.mkdir(exist_ok=True)
    workers, before = WorkerPool(1, home, Limits()), set(psutil.Process().children())

    def running():
        return set(psutil.Process().children()) - before

    with closing(Database(home.log)), trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(workers.run)
            seen = set()
            for _ in range(2):
                await workers.call("message_seconds", Worker.check_against, b"{}", b"1")
                seen |= running()
                while running():  # noqa: ASYNC110
                    await trio.sleep(0.01)
            assert len(seen) == 2
            nursery.cancel_scope.cancel()
