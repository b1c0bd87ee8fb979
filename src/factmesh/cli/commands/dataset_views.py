"""The subcommands of `dataset` that release, prove and erase: view, export and purge."""

from pathlib import Path
from typing import Any

import click

from factmesh.cli.arguments import with_client
from factmesh.cli.commands.datasets import dataset, name_argument, report, source_option
from factmesh.cli.commands.maintenance import confirm, yes_option
from factmesh.cli.holds import warn_of_holds
from factmesh.cli.terminal import json_option, say, say_json, say_records, tell
from factmesh.client import Client
from factmesh.errors import Refused

_where_option = click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="COLUMN OP VALUE, with =, !=, !==, <, <=, > or >=. All must hold.",
)


@dataset.command()
@name_argument
@click.option("--of", required=True, metavar="DOMAIN/NAME", help="The dataset to follow.")
@source_option
@click.option(
    "--column", "columns", multiple=True, metavar="COLUMN", help="Default: all that it has today."
)
@_where_option
@click.option("--dry-run", is_flag=True, help="Show the columns and some rows, and store nothing.")
@click.option("--force", is_flag=True, help="Replace a dataset of this name that is no view.")
@json_option
@with_client
def view(client: Client, name: str, of: str, as_json: bool, **options: Any) -> None:
    """Keep a dataset in step with some columns and rows of another, and print its version's CID.

    Put it in a domain of its own, and offer that domain. Nothing of the other cells is in it.
    """
    report(client.view_dataset(name, of, **options), as_json, dry_run=options["dry_run"])
    if name.partition("/")[0].lower() == of.partition("/")[0].lower():
        tell(f"note: a contract for this domain may also send {of}. Give the view its own domain.")


@dataset.command()
@json_option
@with_client
def views(client: Client, as_json: bool) -> None:
    """List this site's views, with the reason if one is not in step."""
    empty = "There is no view. Make one with `factmesh dataset view`."
    found = client.views()
    chosen = "rows" if any(view.rows is not None for view in found) else ""
    say_records(found, f"name of columns where {chosen} error", as_json, empty)


@dataset.command()
@name_argument
@click.argument("file", type=click.Path(path_type=Path))
@source_option
@click.option("--version", metavar="CID", help="Default: the current version.")
@click.option(
    "--format",
    type=click.Choice(["car", "jsonl"], case_sensitive=False),
    help="Default: jsonl for .jsonl or .ndjson, and else car.",
)
@with_client
def export(client: Client, name: str, file: Path, **chosen: Any) -> None:
    """Write one file from which `verify` proves every record, and that none is missing."""
    if file.exists() and (not file.is_file() or file.stat().st_size):
        raise Refused(f"{file} exists. Remove it, or give the name of a new file.")
    client.export_dataset(name, file, **chosen)
    tell(f"Wrote {file.stat().st_size:,} bytes into {file}.")


@dataset.command()
@name_argument
@click.option(
    "--key",
    multiple=True,
    metavar="VALUE",
    help="The value of each column of the key, in order, or an RDF subject's IRI.",
)
@_where_option
@click.option("--record", metavar="CID", help="The row that has or had this record.")
@click.option(
    "--unsearchable",
    type=click.Choice(["purge", "keep"], case_sensitive=False),
    help="What to do with all that cannot be searched after an age limit or a restore.",
)
@source_option
@click.option("--dry-run", is_flag=True, help="Only print what would be purged.")
@yes_option
@json_option
@with_client
def purge(
    client: Client, name: str, dry_run: bool, yes: bool, as_json: bool, **chosen: Any
) -> None:
    """Remove a record permanently from all versions and views, and print the CIDs."""
    if sum(bool(chosen[option]) for option in ("key", "where", "record")) != 1:
        raise click.UsageError("Give either --key or --where, or else --record.")
    result = client.purge_records(name, dry_run=True, **chosen)
    named = [chosen["record"]] if chosen["record"] else []
    warn_of_holds(client, named, result.warnings, agreed=yes or dry_run)
    records = f"{len(result.purged):,} record{'s' * (len(result.purged) != 1)}"
    counts = f"{records} in the versions of {name}, and {len(result.derived):,} derived or in views"
    foreseen = result.warnings
    if dry_run:
        tell(f"Would purge {counts}. Nothing was purged.")
    else:
        confirm(f"Purge {counts}? It cannot be undone.", yes)
        result = client.purge_records(name, **chosen)
        tell(f"Purged {counts}. Backups and exports keep their copies.")
        tell("A source's purge asks partners to erase theirs. See `factmesh purge --status`.")
        tell("note: remove the record from the source file too, or the next sync adds it again.")
        if not result.scrubbed:
            tell("note: traces are still on disk, as while a backup runs. The daemon keeps trying.")
    for warning in result.warnings:
        if warning not in foreseen:
            tell(f"warning: {warning}")
    return say_json(result) if as_json else say("\n".join(result.purged + result.derived))


COMMANDS = [dataset]
