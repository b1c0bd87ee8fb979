"""Concurrent single messages share a trip to a worker and a commit, and nothing else."""

from contextlib import closing

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from factmesh.api.publishing import RETRY_KEY
from factmesh.config.limits import Limits
from factmesh.errors import Refused, Unavailable
from factmesh.exchange import Exchange, PublishOptions, WorkerPool
from factmesh.exchange.ingest import idempotency
from factmesh.exchange.ingest.groups import WAIT_SECONDS, Groups
from factmesh.exchange.workers.pool import WorkerDied
from factmesh.exchange.workers.process import Worker
from factmesh.fetch import Fetcher
from factmesh.formats import media_types
from factmesh.keys import Keyring
from factmesh.node.settings import Settings
from factmesh.store import Database, Log
from tests.node.steps import EX, line
from tests.support import Site


async def together(call, items):
    """Start the calls in order. Returns each one's result and when it ended."""

    async def one(index, item):
        results[index] = await call(item), trio.current_time()

    results = [None] * len(items)
    async with trio.open_nursery() as nursery:
        for index, item in enumerate(items):
            nursery.start_soon(one, index, item)
            await wait_all_tasks_blocked()
    return results


@pytest.mark.parametrize(("seconds", "wait"), [(0.001, 0.001), (100, WAIT_SECONDS)])
async def test_items_gather_behind_a_group_with_their_key_until_full(autojump_clock, seconds, wait):
    async def run(items):
        started["".join(items)] = trio.current_time()
        await trio.sleep(seconds)
        return [item.swapcase() for item in items]

    groups, started = Groups(run), {}
    results = await together(lambda item: groups.join(item.isupper(), item, 3), "abcXde")
    assert [output for output, _ in results] == list("ABCxDE")
    assert started == {"a": 0, "X": 0, "bcd": 0, "e": wait}


async def test_no_caller_waits_for_ever_on_a_failed_group(autojump_clock):
    async def run(_):
        await trio.sleep(1)
        raise ZeroDivisionError

    async def join(item):
        with pytest.raises((ZeroDivisionError, Unavailable)) as caught:
            await groups.join(None, item, 9)
        return caught.type

    groups = Groups(run)
    assert (await together(join, "abc"))[2][0] is Unavailable


class Workers(WorkerPool):
    """Seals in this process, and is slow or dies where a message says so."""

    def __init__(self, home):
        super().__init__(1, home, Limits())
        self.worker, self.trips = Worker(home, Limits()), []

    async def seal(self, batch, options):
        self.trips.append(len(batch))
        text = b"".join(message.data for message in batch)
        await trio.sleep(100 if b"slow" in text else 0.001)
        if b"fatal" in text:
            raise WorkerDied("The worker died.")
        return self.worker.seal_all(batch, options)


@pytest.fixture
def exchange(tmp_path, monkeypatch):
    async def in_place(function, *arguments):  # The clock would jump while a thread runs.
        await trio.lowlevel.checkpoint()
        return function(*arguments)

    monkeypatch.setattr(trio.to_thread, "run_sync", in_place)
    home = Site(tmp_path / "site").home
    home.data.mkdir(exist_ok=True)
    with closing(Database(home.log)) as database:
        workers, fetcher = Workers(home), Fetcher(Settings().fetch, Limits())
        with closing(workers.worker.db):
            yield Exchange(Keyring.load(home), database, workers, fetcher, Limits())


async def publish(exchange, bodies, domain=lambda _: "study"):
    """Publish each body under its place as its key, and check what is stored for each."""

    async def one(number):
        options = PublishOptions(media_types.JSON_LD, domain(number))
        (result,) = await exchange.publish(bodies[number].encode(), options, f"key {number}")
        if result.cid:
            stored = Log(exchange.context.database.reader).get(result.cid).assertion
            assert (stored.header.domain, f"<{EX}{number}>".encode() in stored.data) == (
                domain(number),
                True,
            )
        return result

    return await together(one, range(len(bodies)))


def messages(third="good"):
    return [line(f"{EX}{number}", third if number == 2 else "good") for number in range(5)]


async def test_a_bad_message_fails_alone_and_each_key_keeps_its_result(autojump_clock, exchange):
    bodies = messages()
    bodies[2] = "{"
    first = [result for result, _ in await publish(exchange, bodies)]
    assert [result.status for result in first] == [None, None, 422, None, None]
    assert exchange.context.workers.trips == [1, 4]
    assert [result for result, _ in await publish(exchange, bodies)] == first
    assert exchange.context.database.head == 4


async def test_a_clients_retry_gets_the_first_result(autojump_clock, exchange):
    async def send(body):
        options = PublishOptions(media_types.JSON_LD, "study")
        return await exchange.publish(body.encode(), options, f"{RETRY_KEY}{hash(body)}")

    first = [results for results, _ in await together(send, messages())]
    again = [results for results, _ in await together(send, 2 * messages())]
    assert again == 2 * first
    assert exchange.context.database.head == len({results[0].cid for results in first}) == 5


async def test_only_messages_with_equal_options_share_a_trip(autojump_clock, exchange):
    results = await publish(exchange, messages(), lambda number: "ab"[number % 2])
    assert all(result.cid for result, _ in results)
    assert sorted(exchange.context.workers.trips) == [1, 1, 1, 2]


async def test_a_message_that_ends_its_worker_is_suspended_alone(autojump_clock, exchange):
    results = await publish(exchange, messages("fatal"))
    assert [bool(result.cid) for result, _ in results] == [True, True, False, True, True]
    assert results[2][0].suspended


async def test_a_slow_message_holds_up_one_group_briefly(autojump_clock, exchange):
    results = await publish(exchange, messages("slow"))
    assert all(result.cid for result, _ in results)
    assert [ended < 4 for _, ended in results] == [True, True, False, True, True]


async def test_an_unexpected_fault_in_a_shared_write_fails_only_its_request(
    autojump_clock, exchange, monkeypatch
):
    def stored(record, db, *, meanwhile=False):
        return 1 / 0 if record.key == "2" else []

    async def one(number):
        options = PublishOptions(media_types.JSON_LD, "study")
        try:
            (result,) = await exchange.publish(messages()[number].encode(), options, str(number))
        except* ZeroDivisionError:
            result = None
        return result and bool(result.cid)

    monkeypatch.setattr(idempotency.IdempotencyRecord, "stored", stored)
    results = await together(one, range(5))
    assert [is_stored for is_stored, _ in results] == [True, True, None, True, True]
    assert exchange.context.database.head == 4


async def test_a_key_that_another_member_has_just_used_fails_alone(
    autojump_clock, exchange, monkeypatch
):
    def stored(record, db, *, meanwhile=False):
        if record.key == "key 2":
            raise Refused("This Idempotency-Key was used for another request.")
        return []

    monkeypatch.setattr(idempotency.IdempotencyRecord, "stored", stored)
    results = await publish(exchange, messages())
    assert [result.status for result, _ in results] == [None, None, 422, None, None]
    assert exchange.context.database.head == 4
