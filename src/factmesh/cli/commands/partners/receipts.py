"""The commands `contract receipt` and `contract audit`, and what `verify` prints of a receipt."""

import sys

import click
import msgspec

from factmesh.api.partners.receipts import Receipt
from factmesh.cli.arguments import with_client
from factmesh.cli.terminal import json_option, say_fields, say_json, say_named, say_record, tell
from factmesh.client import Client


@click.command()
@click.argument("id")
@click.option("--at", metavar="TIME", help="The last one that both had signed by then.")
@click.option("--cid", help="Add a proof that this assertion had been delivered.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
@with_client
def receipt(client: Client, id: str, at: str | None, cid: str | None) -> None:
    """Print the checkpoint that both sites signed, as a file for `verify`."""
    found = client.receipt(id, at=at, cid=cid)
    say_json(found)
    _warn(found)


@click.command()
@click.argument("id")
@json_option
@with_client
def audit(client: Client, id: str, as_json: bool) -> None:
    """Compare what this site holds with the latest checkpoint. Exit 1 names what differs.

    Only `missing` and `extra` are faults. `withheld` includes what was withdrawn before its turn.
    `erased` was delivered and is purged here, `later` came after the checkpoint, and `uncovered`
    came before its count began, as when the publisher was restored.
    """
    result = client.audit(id)
    say_record(
        result, "at sent withheld expired held erased missing extra later uncovered", as_json
    )
    if not as_json:
        for difference in result.differences:
            say_named(f"{difference.kind}: {difference.cid} {difference.reason}")
        for problem in result.problems:
            say_named(problem)
        if result.expired_earlier > result.expired:
            tell(
                f"note: the counts began again, as after a restore. {result.expired_earlier:,} "
                "had expired before that. See `factmesh contract receipt --at`."
            )
    sys.exit(not result.ok)


def say_verified(found: Receipt, as_json: bool) -> None:
    fields = msgspec.structs.asdict(found)
    del fields["signed"], fields["proof"], fields["type"]
    fields["delivered"] = found.proof.cid if found.proof else None
    if as_json:
        say_json({"valid": True, **fields})
    else:
        lists = {name: ", ".join(fields[name]) for name in ("sources", "domains", "stolen_keys")}
        say_fields({"signatures": "valid", **fields, **lists, "whole": None})
    _warn(found)


def _warn(found: Receipt) -> None:
    if not found.whole:
        tell(f"note: it covers only what was sent from {found.began} on.")
    if found.proof and found.refused:
        tell(f"note: the subscriber did not store {found.refused:,} copies. This may be one.")
    if found.pending:
        tell(f"note: the publisher had yet to send or skip {found.pending:,} assertions.")
    for key in found.stolen_keys:
        tell(f"warning: the key {key} that signed it has been declared stolen since.")
