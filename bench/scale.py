"""Whether a site slows as it grows: the same calls on one that is empty, large and ten times that.

    python -m bench.scale [--assertions N] [--keep FOLDER]

The sites run side by side and take each call in turn. A figure is the median of its rounds. Filling
the largest takes some minutes and 7 GB of disk for a million, which --keep saves for the next run.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil

from bench import workload
from factmesh.cli.demo.local_site import LocalSite

STRANGER = "did:key:z6MkiiLs4pGoVXm8KSeagrWhxcNProxaVRsBi5N9XT8oY1Lk"
HEADERS = "ASK { GRAPH <urn:factmesh:provenance> { <ipfs://%s> ?p ?o } }"
COMMANDS = ("status", "doctor", "contract list", "key list", "crawls list")
ELSEWHERE = ("/sparql", "/v1/streams", "/v1/export", "/v1/cluster", "/console", "/.well-known")
OF_A_PARTNER = ("/receipt", "/audit")  # `receipts` times these.
NEED_NDN = ("/v1/ndn/age-limits",)
FULL_SCANS = ("/v1/models/{domain}/check",)
http = httpx.Client(trust_env=False, timeout=600)
numbers = itertools.count(time.time_ns())


def fill(client, count):
    for start in range(client.status().assertions, count, 5000):
        lines = map(workload.message, range(start, min(count, start + 5000)))
        client.submit(b"\n".join(lines), format="jsonl", domain="study")
    client.ask(HEADERS % "x")


def triples(count):
    run = next(numbers)
    return "".join(f'<urn:s:{run}:{n // 15}> <urn:p:{n % 15}> "{n}" .\n' for n in range(count))


def calls(site):
    """Each is its rounds, and a function that prepares one and gives what is to be timed."""
    client = site.client

    def one(count=15):
        cid = client.publish(triples(count), format="ntriples", domain="more")
        client.ask(HEADERS % cid)
        return cid

    def publishing(count):
        text = triples(count)
        return lambda: (
            client.publish(text, format="ntriples", domain="more"),
            client.ask("ASK {}"),
        )

    def retracting(count):
        cid = one(count)
        return lambda: (client.retract(cid), client.ask("ASK {}"))

    def starting():
        site.stop()
        return lambda: site.start().ready().ask(workload.arrived(1))

    def command(*arguments):
        line = [sys.executable, "-m", "factmesh", "--home", site.home.path, *arguments]
        return lambda: subprocess.run(line, check=True, capture_output=True)

    def route(path):
        headers = {"Authorization": f"Bearer {site.home.read_token()}"}
        return lambda: http.get(site.home.api_url() + path, headers=headers).raise_for_status()

    cid = one()
    client.open_domain("more")
    offered = client.offer(STRANGER, "study").id
    crawl = client.crawl_report(client.start_crawl(cid, domain="found").id).id
    file = client.add_object(b"a file", "a.txt")
    plain = {
        "status": client.status,
        "get": lambda: client.get(cid),
        "a point query": lambda: client.ask(workload.arrived(1)),
        "a query of a header": lambda: client.ask(HEADERS % cid),
        "a query with LIMIT 10": lambda: client.query("SELECT * { ?s ?p ?o } LIMIT 10"),
        "ipfs_add and ipfs_cat": lambda: [*client.ipfs_cat(client.ipfs_add(b"a file").roots[0])],
        "a crawl": lambda: client.crawl_report(client.start_crawl(cid, domain="found").id),
        "offer and end": lambda: client.end(client.offer(STRANGER, "study").id),
        "make and revoke a token": lambda: (
            client.create_token("bench", "publish"),
            client.revoke_token("bench"),
        ),
        "tail": lambda: next(iter(client.tail("study", follow=False))),
        "a purge's dry run": lambda: client.purge(cid, dry_run=True),
        "an export of a small domain": route("/v1/export?domain=found&format=jsonl"),
        "distrust and trust": lambda: (client.distrust(STRANGER), client.trust(STRANGER)),
        "add and remove a model": lambda: (
            client.add_model("study", schema=b"{}"),
            client.remove_model("study"),
        ),
        "add and remove a pipeline": lambda: (
            client.add_pipeline("study", "p", "CONSTRUCT WHERE { ?s a ?o }"),
            client.remove_pipeline("study", "p"),
        ),
        "open and close a domain": lambda: (
            client.open_domain("study"),
            client.close_domain("study"),
        ),
        **{f"the command {name}": command(*name.split()) for name in COMMANDS},
    }
    for text in ("id,n\n1,1\n", "id,n\n1,2\n"):
        client.sync_dataset("study/table", text, key="id")
    client.set_profile(name="Bench", url="https://bench.example")
    client.purge(purged := one())
    values = {"cid": cid, "path": cid, "id": offered, "number": crawl, "domain": "study"}
    cids = {"/v1/objects/{cid}": file.partition("/")[0], "/v1/purges/{cid}": purged}
    for path, methods in route("/openapi.json")().json()["paths"].items():
        is_left_out = path.startswith(ELSEWHERE + NEED_NDN + FULL_SCANS) or path.endswith(
            OF_A_PARTNER
        )
        if "get" in methods and not is_left_out:
            query = f"?site={client.status().id}" * path.startswith("/v1/catalogue")
            own = {"cid": cids.get(path, cid), "name": "table"}
            plain[f"GET {path}"] = route(path.format(**values | own) + query)
    sized = {
        f"{verb} {count:,} triples, then query": (
            rounds,
            lambda make=make, count=count: make(count),
        )
        for verb, make in (("publish", publishing), ("retract", retracting))
        for count, rounds in ((1, 21), (15, 21), (1000, 7), (100_000, 1))
    }
    once = {name: (21, lambda call=call: call) for name, call in plain.items()}
    return {"start, then query": (3, starting), **once, **sized}


def cpu(site):
    daemon = psutil.Process(site.process.pid)
    return sum(sum(one.cpu_times()[:4]) for one in [daemon, *daemon.children()])


def memory(site):
    daemon = psutil.Process(site.process.pid)
    return sum(one.memory_full_info().pss for one in [daemon, *daemon.children()]) >> 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assertions", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="where to keep the sites")
    given = parser.parse_args()
    sizes = (100, given.assertions // 10, given.assertions)
    with ExitStack() as stack:
        folder = given.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sites = [stack.enter_context(LocalSite(folder / str(size))) for size in sizes]
        for site, size in zip(sites, sizes, strict=True):
            fill(site.ready(), size)

        def row(name, figures):
            print(f"{name:44}{''.join(f'{one:11,.1f}' for one in figures)}", end="")
            print(f"{figures[2] / figures[1]:7.1f}x", flush=True)

        print(
            f"{'Milliseconds, with assertions:':44}{''.join(f'{one:11,}' for one in sizes)}  ratio"
        )
        row("MiB of all processes, when filled", list(map(memory, sites)))
        tables = list(map(calls, sites))
        for name, (rounds, _) in tables[0].items():
            taken = [[], [], []]
            for _, (table, times) in itertools.product(
                range(rounds), zip(tables, taken, strict=True)
            ):
                call, began = table[name][1](), time.perf_counter()
                call()
                times.append((time.perf_counter() - began) * 1000)
            row(name, list(map(statistics.median, taken)))
        row("MiB of all processes, at the end", list(map(memory, sites)))


if __name__ == "__main__":
    main()
