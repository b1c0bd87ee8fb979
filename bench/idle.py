"""The resident memory of all processes of a site that has done a little work, and is then left.

    python -m bench.idle

It takes twelve minutes, since workers and the index end only after ten.
"""

import tempfile
import time
from pathlib import Path

import psutil

from bench import workload
from factmesh.cli.demo.local_site import LocalSite
from factmesh.config.limits import MIB
from factmesh.runtime.child import IDLE_SECONDS


def resident(site):
    daemon = psutil.Process(site.process.pid)
    return sum(one.memory_info().rss for one in (daemon, *daemon.children())) / MIB


def timed_query(client):
    began = time.perf_counter()
    assert client.ask("ASK { ?s ?p ?o }")
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as folder, LocalSite(Path(folder, "site")) as site:
        client = site.ready()
        client.publish(workload.message(0))
        timed_query(client)
        print(f"After a message and a query: {resident(site):.0f} MiB", flush=True)
        time.sleep(IDLE_SECONDS * 1.2 + 5)
        print(f"Idle: {resident(site):.0f} MiB (goal: 137)")
        print(f"The next query: {timed_query(client):.1f} s")


if __name__ == "__main__":
    main()
