"""What a dataset costs, against one signature and its check for each row, and against Delta Lake.

    python -m bench.datasets [--rows N] [--columns N] [--alone]

Each figure is CPU time over all processes of both sites, until the partner can query the result
and both are idle. Memory is the most that the publisher's processes held together.
"""

import argparse
import io
import random
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil
from nacl.signing import SigningKey

from factmesh.cli.demo.local_site import LocalSite

NAME = "study/samples"
CHANGED = 100
"""One row in so many changes."""


def write_table(path, rows, columns, night):
    """A key, and by turns a word, a date, a decimal and an integer."""
    chance = random.Random(1)
    kinds = (
        lambda: f"site {chance.randrange(500)}",
        lambda: f"2027-{chance.randrange(1, 13):02}-{chance.randrange(1, 29):02}",
        lambda: f"{chance.uniform(0, 99):.2f}",
        lambda: str(chance.randrange(10_000)),
    )
    with path.open("w") as file:
        print("id", "night", *(f"c{n}" for n in range(columns - 2)), sep=",", file=file)
        for row in range(rows):
            cells = (kinds[n % len(kinds)]() for n in range(columns - 2))
            print(row, night * (row % CHANGED == 0), *cells, sep=",", file=file)
    return path


def signature_seconds(count=5000):
    key, message, began = SigningKey.generate(), bytes(64), time.process_time()
    for _ in range(count):
        key.verify_key.verify(key.sign(message))
    return (time.process_time() - began) / count


def processes(site):
    daemon = psutil.Process(site.process.pid)
    return [daemon, *daemon.children(recursive=True)]


def used(sites):
    """The CPU seconds of each site's daemon, workers and index."""
    totals = {}
    for name, site in sites.items():
        for process in processes(site):
            line = " ".join(process.cmdline())
            part = next((part for part in ("workers", "index") if f".{part}." in line), "daemon")
            key = f"{name} {part}"
            totals[key] = totals.get(key, 0) + sum(process.cpu_times()[:4])
    return totals


def watch_memory(site, peak, done):
    while not done.wait(0.2):
        with suppress(psutil.Error):
            peak.append(sum(process.memory_full_info().pss for process in processes(site)))


def wait_for_rows(site, night, count):
    """Only the last step asks the index, so that waiting costs the site nothing to speak of."""
    client = site.client
    while [info.number for info in client.datasets()] != [night]:
        time.sleep(0.25)
    query = "SELECT (COUNT(*) AS ?n) { ?row <urn:factmesh:domain:study#night> ?night }"
    assert client.query(query) == [{"n": count}]


def wait_until_idle(sites):
    """Wait for what the sites do afterwards, such as filling the cache of tables."""
    before = -1
    while (spent := sum(used(sites).values())) - before > 0.1:
        before = spent
        time.sleep(1)


def factmesh_steps(folder, files, rows, alone):
    with ExitStack() as stack:
        names = ["publisher"] if alone else ["publisher", "partner"]
        sites = {name: stack.enter_context(LocalSite(folder / name)) for name in names}
        client, *others = (site.ready() for site in sites.values())
        for other in others:
            other.accept(client.offer(other.status().id, "study").ticket)
        for site in sites.values():
            site.client.ask("ASK { ?s ?p ?o }")
        steps = {
            "first sync": lambda: client.sync_dataset(NAME, files[0], key="id"),
            "sync of 1%": lambda: client.sync_dataset(NAME, files[1]),
            "revert": lambda: client.revert_dataset(NAME, client.dataset_log(NAME)[-1].cid),
            "get": lambda: client.save_dataset(NAME, io.BytesIO()),
        }
        for number, (step, run) in enumerate(steps.items(), 1):
            peak, done, before = [0], threading.Event(), used(sites)
            threading.Thread(target=watch_memory, args=(sites["publisher"], peak, done)).start()
            try:
                run()
                for site in reversed(sites.values()) if step != "get" else ():
                    wait_for_rows(site, number, rows)
                wait_until_idle(sites)
            finally:
                done.set()
            spent = {part: now - before.get(part, 0) for part, now in used(sites).items()}
            yield step, spent, max(peak)


def delta_steps(folder, files):
    from deltalake import DeltaTable, write_deltalake  # noqa: PLC0415
    from pyarrow import csv  # noqa: PLC0415

    def merge():
        table = DeltaTable(folder).merge(csv.read_csv(files[1]), "old.id = new.id", "new", "old")
        table = table.when_matched_update_all("old.night != new.night")
        table.when_not_matched_insert_all().when_not_matched_by_source_delete().execute()

    def get():
        csv.write_csv(
            DeltaTable(folder).to_pyarrow_dataset().to_table().sort_by("id"), io.BytesIO()
        )

    steps = {
        "first sync": lambda: write_deltalake(folder, csv.read_csv(files[0])),
        "sync of 1%": merge,
        "revert": lambda: DeltaTable(folder).restore(0),
        "get": get,
    }
    for step, run in steps.items():
        began = time.process_time()
        run()
        yield step, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--columns", type=int, default=6)
    parser.add_argument("--alone", action="store_true", help="with no partner")
    given = parser.parse_args()
    floor = signature_seconds() * given.rows
    print(f"{given.rows:,} rows of {given.columns} columns. Signing and checking: {floor:.1f} s")
    with tempfile.TemporaryDirectory() as name:
        folder, write = Path(name), partial(write_table, rows=given.rows, columns=given.columns)
        files = [write(folder / f"{night}.csv", night=night) for night in (1, 2)]
        delta, first = dict(delta_steps(folder / "delta", files)), None
        print(f"{'':12}{'CPU s':>7}{'of floor':>10}{'of first':>10}{'MB':>6}{'Delta s':>9}")
        for step, spent, peak in factmesh_steps(folder, files, given.rows, given.alone):
            first = first or sum(spent.values())
            total = sum(spent.values())
            parts = ", ".join(f"{part} {seconds:.1f}" for part, seconds in spent.items())
            print(
                f"{step:12}{total:7.1f}{total / floor:9.2f}x{total / first:10.1%}"
                f"{peak / 1e6:6.0f}{delta[step]:9.2f}  ({parts})",
                flush=True,
            )


if __name__ == "__main__":
    main()
