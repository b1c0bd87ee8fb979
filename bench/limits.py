"""The memory of a site that is given input just under a size limit, and far over it.

    python -m bench.limits [WORD]...

Each input goes to a new site, until it can be queried. The figure is the peak resident memory of
all of the site's processes together. With words, only the inputs whose names hold one are tried.
"""

import gzip
import json
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from bench.scale import cpu
from factmesh.cli.demo.local_site import LocalSite
from factmesh.config.limits import MIB, Limits
from factmesh.errors import FactmeshError

LIMITS = Limits()
MOST_BYTES = 5000 * MIB
TRIPLES = LIMITS.message_triples - 10


def n_triples(count):
    return "".join(f'<urn:s:{n // 15}> <urn:p:{n % 15}> "{n:x>34}" .\n' for n in range(count))


def objects(count, **first):
    rows = [{f"key{key}": f"{n} {key:x>40}" for key in range(9)} for n in range(count // 10)]
    return json.dumps({**first, "rows": rows})


def table(rows, columns, width):
    lines = (",".join(f"{n + c:x>{width}}" for c in range(columns)) for n in range(rows))
    return "\n".join([",".join(f"c{c}" for c in range(columns)), *lines]).encode()


def publishing(syntax, make):
    def publish(client):
        if error := client.submit(make(), format=syntax)[0].error:
            raise FactmeshError(error)

    return publish


def getting(client):
    client.get(client.publish(n_triples(TRIPLES), format="ntriples"))


def asking(make):
    return lambda client: client.query_as(make(), "text/csv")


def pairs(count):
    numbers = " ".join(f'"{n:x>120}"' for n in range(count))
    return f"SELECT * {{ VALUES ?a {{ {numbers} }} VALUES ?b {{ {numbers} }} }}"


def members(count):
    return f"ASK {{ VALUES ?s {{ {' '.join(f'<urn:s:{n:09}>' for n in range(count))} }} ?s ?p ?o }}"


INPUTS = {
    "idle": lambda client: None,
    "under: N-Triples": publishing("ntriples", lambda: n_triples(TRIPLES)),
    "under: Turtle with an emoji": publishing(
        "turtle", lambda: n_triples(TRIPLES) + '<urn:s> <urn:p> "😀" .'
    ),
    "under: JSON": publishing("json", lambda: objects(TRIPLES * 3 // 4)),
    "under: JSON numbers": publishing("json", lambda: json.dumps(list(range(TRIPLES)))),
    "under: JSON-LD": publishing(
        "jsonld", lambda: objects(TRIPLES, **{"@context": {"@vocab": "https://example.org/"}})
    ),
    "under: JSON Lines": publishing("jsonl", lambda: f'{{"a": "{"x" * 6700}"}}\n' * 9999),
    "under: CSV": publishing("csv", lambda: table(9999, 6, 1100)),
    "under: getting it back": getting,
    "under: an attachment": lambda client: client.add_object(bytes(LIMITS.request_bytes), "a"),
    "under: a query's text": asking(lambda: members(LIMITS.query_bytes // 19)),
    "under: a query's result": asking(lambda: pairs(1040)),
    "over: N-Triples": publishing("ntriples", lambda: bytes(10 * LIMITS.message_bytes)),
    "over: a Turtle list": publishing("turtle", lambda: f"<a:s> <a:p> ({'1 ' * 16_000_000}) ."),
    "over: Turtle's nesting": publishing("turtle", lambda: "<a:s> <a:p> " + "(" * 30 * MIB),
    "over: JSON numbers": publishing("json", lambda: f"[{'1.5,' * 8_000_000}1]"),
    "over: JSON objects": publishing("json", lambda: f"[{'{},' * 11_000_000}1]"),
    "over: JSON Lines": publishing("jsonl", lambda: "{}\n" * 20_000_000),
    "over: CSV columns": publishing("csv", lambda: "ab," * 20_000_000),
    "over: gzipped CSV": publishing("csv", lambda: gzip.compress(b"1,2\n" * MIB) * 2000),
    "over: gzipped rows": publishing("csv", lambda: gzip.compress(b"a,b\n" + b"1,2\n" * 15 * MIB)),
    "over: a dataset's line": lambda client: client.sync_dataset(
        "d/t", gzip.compress(b"ab," * MIB) * 300
    ),
    "over: a query's text": asking(lambda: "ASK {}".ljust(10 * LIMITS.query_bytes)),
    "over: a query's result": asking(lambda: pairs(10_000)),
    "over: a query's memory": asking(lambda: pairs(10_000) + " ORDER BY ?b ?a"),
}


def watch(site, done, peak):
    """Keep in `peak` each process's MiB when their sum is highest. Kill a site that runs away."""
    daemon = psutil.Process(site.process.pid)
    processes = [daemon]
    for tick in range(1 << 60):
        with suppress(psutil.Error):
            processes = processes if tick % 10 else [daemon, *daemon.children(recursive=True)]
            sizes = [one.memory_info().rss for one in processes]
            if sum(sizes) >> 20 > sum(peak):
                peak[:] = [size >> 20 for size in sizes]
            if sum(sizes) > MOST_BYTES:
                daemon.kill()
        if done.wait(0.02):
            return


def measure(site, send):
    client, done, peak, outcome = site.ready(), threading.Event(), [], "taken"
    kept = client.publish({"kept": True})
    client.ask("ASK {}")
    spent = cpu(site)
    (watcher := threading.Thread(target=watch, args=(site, done, peak))).start()
    try:
        send(client)
    except FactmeshError as error:
        outcome = str(error)[:100]
    finally:
        try:
            assert client.ask(f"ASK {{ GRAPH <ipfs://{kept}> {{ ?s ?p true }} }}")
        finally:
            done.set()
            watcher.join()
    return f"{sum(peak):5,} MiB {peak!s:24}{cpu(site) - spent:5.1f} s of CPU  {outcome}"


def main():
    for name, send in INPUTS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as folder, LocalSite(Path(folder)) as site:
                print(f"{name:30}{measure(site, send)}", flush=True)


if __name__ == "__main__":
    main()
