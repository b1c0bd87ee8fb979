"""One message on idle sites, from HTTP at A to queryable at B, in bare libp2p round trips.

    python -m bench.latency [--messages N]

The round trip is one byte there and back on an open stream between two stock py-libp2p hosts, each
in a process of its own, over TCP, Noise and yamux. Both are timed in turn, after the same pause.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import trio
from libp2p import new_host
from libp2p.crypto import ed25519, x25519
from libp2p.peer.peerinfo import info_from_p2p_addr
from libp2p.security.noise import transport as noise
from multiaddr import Multiaddr

from bench import workload
from bench.main_job import factmesh_pair

PROTOCOL = "/echo/1"
PAUSE_SECONDS = 0.02
LOOPBACK = [Multiaddr("/ip4/127.0.0.1/tcp/0")]


def host():
    pair = ed25519.create_new_key_pair()
    security = noise.Transport(pair, x25519.create_new_key_pair().private_key)
    return new_host(key_pair=pair, sec_opt={noise.PROTOCOL_ID: security})


async def echo(pipe):
    async def answer(stream):
        while True:
            await stream.write(await stream.read(1))

    async with (own := host()).run(LOOPBACK):
        own.set_stream_handler(PROTOCOL, answer)
        pipe.send(str(own.get_addrs()[0]))
        await trio.sleep_forever()


async def measure(address, a, b, count):
    trips, messages = [], []
    async with (own := host()).run(LOOPBACK):
        await own.connect(peer := info_from_p2p_addr(Multiaddr(address)))
        stream = await own.new_stream(peer.peer_id, [PROTOCOL])
        for number in range(count):
            await trio.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            await stream.write(b".")
            await stream.read(1)
            trips.append(time.perf_counter() - began)
            await trio.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            a.publish(workload.message(number), domain="study")
            while not b.ask(workload.arrived(number)):
                continue
            messages.append(time.perf_counter() - began)
    return statistics.median(trips), statistics.median(messages)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=300)
    count = parser.parse_args().messages
    ours, theirs = multiprocessing.Pipe()
    other = multiprocessing.Process(target=trio.run, args=(echo, theirs), daemon=True)
    other.start()
    with tempfile.TemporaryDirectory() as folder, factmesh_pair(Path(folder)) as (a, b):
        trip, message = trio.run(measure, ours.recv(), a, b, count)
    other.kill()
    print(f"A round trip takes {trip * 1000:.2f} ms, and a message {message * 1000:.1f} ms:")
    print(f"{message / trip:.1f} round trips, as the medians of {count}")


if __name__ == "__main__":
    main()
