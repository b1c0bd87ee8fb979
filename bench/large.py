"""One very large site: what filling it takes, and how it then answers.

    python -m bench.large [--assertions N] [--keep FOLDER]

Ten million assertions take about an hour and 15 GB of disk, which --keep saves for the next run.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench import workload
from bench.queries import PREFIXES, QUERIES, disk
from bench.scale import cpu, fill, memory
from factmesh.cli.demo.local_site import LocalSite
from factmesh.errors import FactmeshError

STEP = 100_000


def grow(site, count):
    """Fill the site, and print the CPU and the most memory of each million."""
    held, spent, most = site.client.status().assertions, cpu(site), 0
    for reached in range(held // STEP * STEP + STEP, count + 1, STEP):
        fill(site.client, reached)
        most = max(most, memory(site))
        if reached % (10 * STEP) == 0 or reached == count:
            each = (cpu(site) - spent) / (reached - held) * 1e6
            print(f"{reached:12,}: {each:4.0f} µs of CPU each, {most} MiB", flush=True)
            held, spent, most = reached, cpu(site), 0


def report(name, call):
    began = time.perf_counter()
    try:
        call()
        outcome = f"{time.perf_counter() - began:9.3f} s"
    except FactmeshError as error:
        outcome = f"failed after {time.perf_counter() - began:.0f} s: {error}"
    print(f"{name:32}{outcome}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assertions", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, help="where to keep the site")
    given = parser.parse_args()
    count = given.assertions
    with ExitStack() as stack:
        folder = given.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = stack.enter_context(LocalSite(folder / str(count)))
        client = site.ready()
        grow(site, count)
        site.stop()
        sizes = (disk(path) // count for path in (site.home.path, site.home.index))
        print("Bytes for each: {:,} in the home, of which {:,} in the index".format(*sizes))
        report("Start, then query", lambda: site.start().ready().ask(workload.arrived(1)))
        report("A point query", lambda: client.ask(workload.arrived(count // 2)))
        for name, query in QUERIES.items():
            report(name, lambda query=query: client.query(f"{PREFIXES} {query}"))
        assert client.query(workload.COUNT) == [{"n": count}]
        cid = client.publish('<urn:s> <urn:p> "one" .', format="ntriples", domain="study")
        report("Purge one, then query", lambda: (client.purge(cid), client.ask("ASK {}")))
        print(f"All processes of the site hold {memory(site)} MiB.")


if __name__ == "__main__":
    main()
