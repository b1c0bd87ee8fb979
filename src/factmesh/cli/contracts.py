"""`contract`: agreeing with a partner on what it is sent."""

from pathlib import Path
from typing import Any

import click

from factmesh.cli.arguments import read, with_client
from factmesh.cli.terminal import json_option, say, say_json, say_table, tell
from factmesh.client import Client


@click.group()
def contract() -> None:
    """Offer, accept and list contracts."""


@contract.command()
@click.option("--to", required=True, metavar="DID", help="The subscriber's id, from its `status`.")
@click.option("--domain", required=True)
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="IRI",
    help="Only assertions that hold a node of this class. Repeat it to allow several.",
)
@click.option("--until", metavar="TIME", help="When the contract expires.")
@click.option("--allow-forwarding", is_flag=True, help="Let the subscriber pass assertions on.")
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="MULTIADDR",
    help="The subscriber's address, if it cannot dial this site.",
)
@with_client
def offer(client: Client, **terms: Any) -> None:
    """Print a one-line ticket that only the subscriber can accept."""
    say(client.offer(**terms).ticket)


@contract.command()
@click.argument("ticket")
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="MULTIADDR",
    help="The publisher's address, if the ticket's does not reach it.",
)
@with_client
def accept(client: Client, ticket: str, addresses: tuple[str, ...]) -> None:
    """Countersign, start delivery and print the contract's id. @FILE reads a file, - stdin."""
    if ticket == "-" or ticket.startswith("@"):
        ticket = read(Path(ticket.removeprefix("@"))).decode("utf-8-sig", "replace")
    accepted = client.accept(ticket, addresses=addresses)
    tell(f"Accepted the domain {accepted.domain} from {accepted.partner}.")
    say(accepted.id)


@contract.command("list")
@json_option
@with_client
def list_contracts(client: Client, as_json: bool) -> None:
    """Show each contract's state, lag and last error."""
    contracts = client.contracts()
    if as_json:
        return say_json(contracts)
    if not contracts:
        return tell("No contracts yet. Make one with `factmesh contract offer`.")
    names = (
        "id",
        "role",
        "partner",
        "domain",
        "state",
        "connected",
        "lag",
        "delivered",
        "refused",
        "last_error",
    )
    return say_table(names, [[_cell(getattr(one, name)) for name in names] for one in contracts])


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else str(value)


COMMANDS = [contract]
