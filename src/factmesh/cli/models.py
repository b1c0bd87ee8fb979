"""`model add` and `context add`."""

from pathlib import Path

import click

from factmesh.cli.arguments import FILE, blaming, is_stdin, read, with_client
from factmesh.cli.terminal import tell
from factmesh.client import Client


@click.group()
def model() -> None:
    """Say what a domain's messages must look like."""


@model.command("add")
@click.argument("domain")
@click.option("--shapes", type=FILE, required=True, help="SHACL shapes, in any input syntax.")
@with_client
def add_model(client: Client, domain: str, shapes: Path) -> None:
    """Check each later message of DOMAIN against a model, before it is signed."""
    with blaming(shapes):
        client.add_model(domain, shapes=read(shapes) if is_stdin(shapes) else shapes)
    tell(f"Messages in {domain} are now checked against these shapes.")


@click.group()
def context() -> None:
    """Manage pinned JSON-LD contexts."""


@context.command("add")
@click.argument("url")
@click.argument("file", type=FILE)
@with_client
def add_context(client: Client, url: str, file: Path) -> None:
    """Use FILE wherever a message names the context URL, and never fetch it."""
    with blaming(file):
        client.add_context(url, read(file))
    tell(f"Pinned {url}.")


COMMANDS = [model, context]
