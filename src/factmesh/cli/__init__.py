"""The `factmesh` command. Apart from `init`, `run` and `verify`, it works through the client."""

import io
import os
import sys
from pathlib import Path

import click

import factmesh
from factmesh.cli import (
    assertions,
    console,
    contracts,
    crawls,
    demo,
    ipfs,
    keys,
    models,
    ndn,
    publish,
    query,
    site,
    upkeep,
)
from factmesh.cli.terminal import tell
from factmesh.errors import FactmeshError, NoDaemon
from factmesh.home import Home


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    help="The site's folder. Default: $FACTMESH_HOME, or the platform's data folder.",
)
@click.version_option(factmesh.__version__, prog_name="factmesh")
@click.pass_context
def cli(context: click.Context, home: Path | None) -> None:
    """Share signed RDF assertions with partners, under contracts.

    Exit status: 0 done, 1 refused or invalid, 2 usage, 3 no daemon.
    """
    context.obj = Home(home)


for _module in (
    site,
    publish,
    assertions,
    query,
    models,
    contracts,
    keys,
    ipfs,
    crawls,
    ndn,
    upkeep,
    console,
    demo,
):
    for _command in _module.COMMANDS:
        cli.add_command(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="factmesh")
    except FactmeshError as error:
        tell(f"error: {error}")
        sys.exit(3 if isinstance(error, NoDaemon) else 1)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        tell(f"error: {place}{error.strerror or error}.")
        sys.exit(1)
