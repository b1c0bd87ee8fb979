"""Datasets: sharing a table that changes, and getting it back."""

import io
import sys
from pathlib import Path
from typing import Any

import click

from factmesh.api import datasets as api
from factmesh.cli.arguments import (
    FILE,
    add_list_command,
    blaming,
    is_stdin,
    options_from,
    read,
    with_client,
)
from factmesh.cli.terminal import (
    aligned,
    json_option,
    say,
    say_document,
    say_json,
    say_records,
    tell,
)
from factmesh.client import Client
from factmesh.client.datasets import partial_note, split_name
from factmesh.errors import Refused, excerpt
from factmesh.formats import media_types

_SIGNS = {"added": "+", "changed": "~", "removed": "-"}
_SUFFIXES = {"ttl": "turtle", "trig": "turtle", "ndjson": "jsonl"}
_BINARY = ("parquet", "xlsx")
_SAMPLES_WIDTH = 60

name_argument = click.argument("name", metavar="DOMAIN/NAME")
source_option = click.option(
    "--source", metavar="SITE", help="Whose dataset, if several sites have one of this name."
)


@click.group()
def dataset() -> None:
    """Share a table that changes, and get it back."""


@dataset.command()
@name_argument
@click.argument("file", type=FILE)
@click.option("--schema", type=FILE, help="A Frictionless Table Schema. It is remembered.")
@options_from(api.SyncArguments)
@json_option
@with_client
def sync(
    client: Client, name: str, file: Path, schema: Path | None, as_json: bool, **options: Any
) -> None:
    """Make a dataset equal to FILE, and print the version's CID.

    Only the rows that differ are signed and sent. A bad row refuses the whole file.
    """
    split_name(name)
    given = schema and read(schema)
    with blaming(file):
        table = sys.stdin.buffer if is_stdin(file) else file
        synced = client.sync_dataset(name, table, schema=given, **options)
    report(synced, as_json, dry_run=options["dry_run"])


def report(synced: api.Synced, as_json: bool, *, dry_run: bool = False) -> None:
    """Print what a sync has done, or on a dry run would do."""
    if as_json:
        return say_json(synced)
    counts = f"{synced.added:,} added, {synced.changed:,} changed, {synced.removed:,} removed"
    total = f"{synced.records:,} record{'s' * (synced.records != 1)}"
    is_first = synced.new and synced.added == synced.records
    if synced.columns and (dry_run or is_first):
        columns = [
            (c.name, c.type, "key" * (c.name in synced.key), _samples(c.samples))
            for c in synced.columns
        ]
        for line in aligned([("column", "type", "", "samples"), *columns]):
            (say if dry_run else tell)(line)
    for warning in synced.warnings:
        tell(f"warning: {warning}")
    if dry_run:
        for change in synced.preview:
            say(_described(change))
        return say(f"Would have {total}: {counts}. Nothing was stored.")
    tell(f"{total}: {counts}." if synced.new else f"{total}: nothing differs.")
    return say(synced.cid or "")


def _samples(cells: tuple[str, ...]) -> str:
    """The first sample, and as many more as fit whole."""
    while len(cells) > 1 and len(", ".join(cells)) > _SAMPLES_WIDTH:
        cells = cells[:-1]
    return excerpt(", ".join(cells), _SAMPLES_WIDTH)


def _described(change: api.RowChange) -> str:
    """A change on one line: its key, and the cells that differ."""

    def shown(cell: str | None) -> str:
        return "(empty)" if cell is None else repr(cell)

    before, after = change.before or {}, change.after or {}
    parts = [f"{name}={shown(cell)}" for name, cell in change.key.items()]
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if change.change != "changed" and name not in change.key:
            parts.append(f"{name}={shown(old or new)}")
        elif change.change == "changed" and old != new:
            parts.append(f"{name}: {shown(old)} -> {shown(new)}")
    return f"{_SIGNS[change.change]} {'  '.join(parts)}"


@dataset.command()
@name_argument
@source_option
@click.option("--version", metavar="CID", help="Default: the current version.")
@click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="COLUMN OP VALUE, with =, !=, !==, <, <=, > or >=. All must hold.",
)
@click.option(
    "--format",
    "syntax",
    type=click.Choice(list(api.FORMATS), case_sensitive=False),
    help="Default: by the suffix of the output, or as it was synced: csv, jsonl or turtle.",
)
@click.option("-o", "--output", type=FILE, default="-", help="Default: stdout.")
@with_client
def get(client: Client, name: str, syntax: Any, output: Path, **selection: Any) -> None:
    """Print a dataset, sorted by key. If this copy is partial, a warning on stderr says so."""
    syntax = syntax or _format_for(output)
    if not is_stdin(output):
        copy = client.save_dataset(name, output, format=syntax, **selection)
    elif not sys.stdout.isatty():
        copy = client.save_dataset(name, sys.stdout.buffer, format=syntax, **selection)
    elif syntax in _BINARY:
        raise Refused(f"A terminal cannot show {syntax}. Give -o FILE.")
    else:
        copy = client.save_dataset(name, out := io.BytesIO(), format=syntax, **selection)
        say_document(out.getvalue())
    if copy.partial:
        tell(f"warning: {partial_note(copy)}")


def _format_for(output: Path) -> str | None:
    """The format that a file's suffix names, if any."""
    suffix = output.suffix.lower()
    syntax = _SUFFIXES.get(suffix[1:], suffix[1:])
    if syntax not in api.FORMATS and suffix in (*media_types.SUFFIXES, ".gz", ".zip", ".xml"):
        raise Refused(
            f"A dataset cannot be written as {suffix}. The formats are {', '.join(api.FORMATS)}."
        )
    return syntax if syntax in api.FORMATS else None


add_list_command(
    dataset,
    api.ListDatasets,
    "name source number issued records held partial",
    "There is no dataset. Make one with `factmesh dataset sync`.",
)


@dataset.command()
@name_argument
@source_option
@json_option
@with_client
def log(client: Client, name: str, source: str | None, as_json: bool) -> None:
    """List a dataset's versions, the latest first."""
    versions = client.dataset_log(name, source=source)
    columns = "number cid issued records added changed removed"
    columns += " lost" * any(version.lost for version in versions)
    say_records(versions, columns, as_json, "No version is here.")


@dataset.command()
@name_argument
@click.argument("old", required=False)
@click.argument("new", required=False)
@source_option
@json_option
@with_client
def diff(client: Client, name: str, as_json: bool, **versions: str | None) -> None:
    """Show the records that differ between the versions OLD and NEW.

    NEW is by default the current version, and OLD the one before it.
    """
    found = client.diff_dataset(name, **versions)
    if as_json:
        return say_json(found)
    for one in found.retyped:
        tell(f"note: the column {one.column!r} changed its type from {one.before} to {one.after}.")
    for change in found.changes:
        say(_described(change))
    if found.partial:
        tell("warning: The diff is partial: it leaves out records that are purged or not here.")
    return None


@dataset.command()
@name_argument
@click.argument("cid", metavar="VERSION")
@json_option
@with_client
def revert(client: Client, name: str, cid: str, as_json: bool) -> None:
    """Make a new version with the records of VERSION, a CID or number, and print its CID."""
    report(client.revert_dataset(name, cid), as_json)


@dataset.command()
@name_argument
@json_option
@with_client
def drop(client: Client, name: str, as_json: bool) -> None:
    """Withdraw a dataset with all its records, here and at partners. `revert` undoes it."""
    dropped = client.drop_dataset(name)
    if as_json:
        return say_json(dropped)
    return tell(f"{name} is dropped: {dropped.removed:,} removed.")


COMMANDS = [dataset]
