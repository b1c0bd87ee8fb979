"""What the commands cost on input of several sizes, in CPU seconds of the command and the sites.

    python -m bench.sizes [SIZE]...

A size is a number of triples, or ROWSxCOLUMNS of a table. Each goes to a new site.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench.scale import cpu, http, triples
from factmesh.cli.demo.local_site import LocalSite

SIZES = ("1", "15", "100000", "1000x3", "1000x200", "50000x3")
SHAPES = """@prefix sh: <http://www.w3.org/ns/shacl#> .
<urn:S> sh:targetSubjectsOf <urn:p:0> ; sh:property [ sh:path <urn:p:0> ; sh:maxCount 1 ] ."""
ALL = "SELECT * { ?s ?p ?o }"


def table(rows, columns, changed=False):
    def cell(row, column):
        number = row * 7 + column + (changed and row % 100 == 0)
        return (f"{number / 8}", f"well {number % 5000}", f"2027-03-{number % 28 + 1:02}")[
            column % 3
        ]

    lines = (",".join([str(n), *(cell(n, c) for c in range(columns - 1))]) for n in range(rows))
    return "\n".join([",".join(f"c{c}" for c in range(columns)), *lines])


def with_a_message(run, count):
    Path("a.nt").write_text(triples(count))
    Path("shapes.ttl").write_text(SHAPES)
    cid = run("publish a.nt --domain d").strip()
    Path("a.json").write_text(run("get", cid))
    run("get --content --format turtle", cid)
    run("verify a.json")
    run(f"GET /v1/assertions/{cid}/record", name="GET a record")
    run("GET /v1/assertions?search=nothing")
    for style in ("table", "csv", "json"):
        run(f"query --format {style}", ALL)
    run("query --format turtle", "CONSTRUCT WHERE { ?s ?p ?o }")
    run("model add d --shapes shapes.ttl")
    run("model check d")
    run("pipeline add d p --from-start", "SELECT (COUNT(*) AS ?n) { ?s ?p ?o }")
    run("rederive d")
    with_a_site(run)
    run("purge --yes", cid)


def with_a_table(run, rows, columns):
    Path("a.csv").write_text(table(rows, columns))
    Path("b.csv").write_text(table(rows, columns, changed=True))
    run("dataset sync d/t a.csv --key c0 --dry-run")
    run("dataset sync d/t a.csv --key c0")
    run("dataset sync d/t b.csv")
    run("dataset diff d/t")
    for suffix in ("csv", "jsonl", "ttl", "xlsx", "parquet"):
        run(f"dataset get d/t -o c.{suffix}")
    for suffix in ("jsonl", "xlsx", "parquet"):
        run(f"dataset sync d/t c.{suffix}")
    run("POST /v1/datasets/d/t/rows", {"sort": "c1"})
    run("dataset revert d/t 1")
    run("dataset view v/t --of d/t --column c0 --column c1 --where c0<500")
    run("dataset export d/t t.car")
    run("verify t.car")
    run("dataset purge d/t --key 5 --yes")
    run("publish a.csv --domain p --dry-run")
    with_a_site(run)
    run("dataset drop d/t")


def with_a_site(run):
    for line in ("tail d --once", "GET /v1/domains?count_current=true", "check", "backup backup"):
        run(line)
    run("export all.car")
    run("import all.car")


def measure(size, stack):
    """The CPU seconds of each command, until the index has followed it."""
    os.chdir(folder := Path(stack.enter_context(tempfile.TemporaryDirectory())))
    site, spent = stack.enter_context(LocalSite(folder / "site")), {}
    site.ready().ask("ASK {}")

    def used():
        return cpu(site) + sum(os.times()[2:4])

    def run(line, *rest, name=None):
        began, (first, *words), output = used(), line.split(), ""
        if first.isupper():
            headers = {"Authorization": f"Bearer {site.home.read_token()}"}
            body = rest[0] if rest else None
            url = site.home.api_url() + words[0]
            http.request(first, url, json=body, headers=headers).raise_for_status()
        else:
            command = [sys.executable, "-m", "factmesh", "--home", "site", first, *words, *rest]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            assert not done.returncode, f"{line}: {done.stderr}"
            output = done.stdout
        site.client.ask("ASK {}")
        spent[name or line] = used() - began
        return output

    (with_a_table if "x" in size else with_a_message)(run, *map(int, size.split("x")))
    return spent


def main():
    for size in sys.argv[1:] or SIZES:
        with ExitStack() as stack:
            print(f"{size:=^78}")
            for name, seconds in measure(size, stack).items():
                print(f"{name:70}{seconds:8.2f}", flush=True)


if __name__ == "__main__":
    main()
