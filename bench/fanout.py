"""What subscribers, and contracts that do not match, cost a publisher.

    python -m bench.fanout [--messages N] [--subscribers N] [--contracts N] [--rounds N]

Three publishers take the same messages in turn: one alone, one with many subscribers, and one with
many contracts that match nothing. CPU time is that of all of a publisher's processes, until its
index and its subscribers have all. The subscribers speak the real protocol from one other process,
and acknowledge without checking or storing.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import trio

from bench import workload
from factmesh.cli.demo.local_site import LocalSite, wait_for
from factmesh.config.limits import Limits
from factmesh.federation.contracts.contract import Acceptance, Ticket, contract_id
from factmesh.federation.sync import wire
from factmesh.federation.sync.transport import open_transport
from factmesh.formats import times
from factmesh.keys import Identity, Key, Statement
from factmesh.p2p.settings import PeerSettings

DOMAIN = "study"
OTHER = "https://example.org/other/"
PAUSE_SECONDS = 0.04


async def subscribe(key, tickets, counts):
    identity, limits = Identity.found(key, key.public), Limits()
    async with (
        open_transport(Key.generate(), PeerSettings((), local=True), limits) as transport,
        trio.open_nursery() as nursery,
    ):
        await nursery.start(transport.run)
        channel = await transport.dial(tickets[0].addresses[0])
        channel.widen()
        outbox, queue = trio.open_memory_channel(float("inf"))
        certificate = Statement.sign(identity, wire.Certificate(transport.peer, channel.peer))
        outbox.send_nowait(
            wire.Hello(
                certificate, (), b"run", limits.assertion_bytes, features=(wire.CHECKPOINTS,)
            )
        )
        for offer in (ticket.statement for ticket in tickets):
            acceptance = Statement.sign(identity, Acceptance(contract_id(offer), times.now()))
            outbox.send_nowait(wire.Subscribe(offer, acceptance, wire.FeedCursor()))

        async def send():
            while True:
                frame = wire.Ping()
                with trio.move_on_after(wire.PING_SECONDS):
                    frame = await queue.receive()
                await channel.send(frame)

        nursery.start_soon(send)
        with channel.keep_open():
            while True:
                frame = await channel.receive(lambda: limits.assertion_bytes)
                if isinstance(frame, wire.Batch):
                    outbox.send_nowait(wire.Ack(frame.contract, frame.mark, len(frame.copies)))
                    counts["copies"].value += len(frame.copies)
                    counts["batches"].value += 1


def run_subscribers(subscribers, counts):
    async def run():
        async with trio.open_nursery() as nursery:
            for seed, tickets in subscribers:
                nursery.start_soon(subscribe, Key(seed), [*map(Ticket.read, tickets)], counts)

    trio.run(run)


def missing(number):
    """Terms that no message meets: another domain, or this one with other content."""
    return [
        {"domains": f"other-{number}"},
        {"domains": DOMAIN, "types": f"{OTHER}Type{number}"},
        {"domains": DOMAIN, "predicates": f"{OTHER}predicate{number}"},
        {"domains": DOMAIN, "subjects": f"{OTHER}subject{number}" + "/*" * (number % 8 == 7)},
    ][number % 4]


class Publisher:
    def __init__(self, site, counts, copies_per_message):
        self._site = site
        self._counts = counts
        self._copies_per_message = copies_per_message
        self._published = 0

    def cpu(self):
        daemon = psutil.Process(self._site.process.pid)
        return sum(sum(one.cpu_times()[:4]) for one in [daemon, *daemon.children(recursive=True)])

    def publish(self, messages, request_lines):
        """The CPU seconds that each message takes, and the seconds until it is acknowledged."""
        client, cpu, began = self._site.client, self.cpu(), time.perf_counter()
        for at in range(0, len(messages), request_lines):
            body = b"\n".join(messages[at : at + request_lines])
            assert all(result.cid for result in client.submit(body, format="jsonl", domain=DOMAIN))
        seconds = time.perf_counter() - began
        self._published += len(messages)
        assert client.ask(workload.arrived(self._published - 1))
        self._wait_for_subscribers()
        return (self.cpu() - cpu) / len(messages), seconds / len(messages)

    def publish_singly(self, messages):
        """The CPU seconds that each message takes if it is delivered before the next comes."""
        client, cpu = self._site.client, self.cpu()
        for message in messages:
            client.publish(message, format="jsonld", domain=DOMAIN)
            self._published += 1
            time.sleep(PAUSE_SECONDS)
            self._wait_for_subscribers()
        assert client.ask(workload.arrived(self._published - 1))
        return (self.cpu() - cpu) / len(messages)

    def _wait_for_subscribers(self):
        copies = self._published * self._copies_per_message
        wait_for("the subscribers", lambda: self._counts["copies"].value == copies, 600)


@contextmanager
def publisher(folder, offers, copies_per_message):
    """`offers` holds, for each subscriber, the terms of each of its contracts."""
    context = multiprocessing.get_context("spawn")
    counts = {name: context.RawValue("q") for name in ("copies", "batches")}
    with LocalSite(folder) as site:
        client = site.ready()
        client.add_model(DOMAIN, shapes=workload.SHAPES)
        subscribers = []
        for contracts in offers:
            key = Key.generate()
            subscribers.append((key.seed, [client.offer(key.did, **t).ticket for t in contracts]))
        process = context.Process(target=run_subscribers, args=(subscribers, counts))
        process.start()
        try:
            served = sum(map(len, offers))
            wait_for("every contract to be served", lambda: counts["batches"].value >= served, 600)
            yield Publisher(site, counts, copies_per_message)
        finally:
            process.kill()
            process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=5000, help="in each round")
    parser.add_argument("--subscribers", type=int, default=50)
    parser.add_argument("--contracts", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--request-lines", type=int, default=1000)
    given = parser.parse_args()
    setups = {
        "alone": ([], 0),
        "fanout": ([[{"domains": DOMAIN}]] * given.subscribers, given.subscribers),
        "idle": ([[missing(number) for number in range(given.contracts)]], 0),
    }
    rounds = []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        publishers = [
            (name, stack.enter_context(publisher(Path(folder) / name, *setup)))
            for name, setup in setups.items()
        ]
        for number in range(1 + given.rounds):  # The first warms up.
            start = number * given.messages
            messages = [workload.message(start + n) for n in range(given.messages)]
            order = publishers[number % 3 :] + publishers[: number % 3]
            rounds.append({name: one.publish(messages, given.request_lines) for name, one in order})
    report(rounds[1:], given)


def report(rounds, given):
    def median(figure):
        return statistics.median(map(figure, rounds))

    def more(name, column):
        return median(lambda one: one[name][column] / max(one["alone"][column], 1e-9) - 1)

    per_copy = median(lambda one: one["fanout"][0] - one["alone"][0]) / given.subscribers
    print(f"Medians of {given.rounds} rounds of {given.messages:,} messages")
    print(f"Alone: {median(lambda one: one['alone'][0]) * 1e6:,.0f} µs of CPU a message")
    print(
        f"{given.subscribers} subscribers: {per_copy * 1e6:,.1f} µs of CPU a copy, "
        f"{more('fanout', 0) / given.subscribers:.1%} of a message's (goal: at most 10%)"
    )
    print(
        f"{given.contracts:,} contracts that do not match: {more('idle', 0):+.1%} CPU, "
        f"{more('idle', 1):+.1%} time to publish (goal: under 10%)"
    )


if __name__ == "__main__":
    main()
