"""What one message costs a hub with many partners, when no other message shares its batch.

    python -m bench.hub [--messages N] [--partners N] [--rounds N]

Each message is published once every partner has the last one. CPU time is that of all of the hub's
processes. The partners are the subscribers of `fanout`, which check and store nothing.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from bench import workload
from bench.fanout import DOMAIN, publisher


def measure(partners, count, rounds):
    offers = [[{"domains": DOMAIN}]] * partners
    with tempfile.TemporaryDirectory() as folder, publisher(Path(folder), offers, partners) as hub:
        seconds = [
            hub.publish_singly([workload.message(number * count + n) for n in range(count)])
            for number in range(1 + rounds)
        ]
    return statistics.median(seconds[1:])  # The first warms up.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100, help="in each round")
    parser.add_argument("--partners", type=int, default=17)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    alone, hub = (measure(count, given.messages, given.rounds) for count in (0, given.partners))
    print(f"CPU for a message, medians of {given.rounds} rounds of {given.messages:,}")
    print(f"Alone: {alone * 1e3:.1f} ms")
    print(f"{given.partners} partners: {hub * 1e3:.1f} ms, {hub / alone:.1f}x (goal: 12 ms)")


if __name__ == "__main__":
    main()
