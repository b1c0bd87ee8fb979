"""What the commands that delete content say of erasure holds. The daemon enforces the holds."""

import sys
from collections.abc import Iterable

from factmesh.cli.terminal import tell
from factmesh.client import Client
from factmesh.errors import Refused


def warn_of_holds(
    client: Client, named: Iterable[str], warnings: Iterable[str] = (), *, agreed: bool
) -> None:
    """Print the daemon's `warnings`, and the holds that deleting the `named` CIDs would end.

    Ending a hold takes a confirmation. Unless that is `agreed`, the caller asks on the terminal.
    """
    cids = {cid.strip().strip("<>").lower().removeprefix("ipfs://") for cid in named}
    requests = client.erasures() if cids else []
    held = [one for one in requests if one.state == "held" and one.cid in cids]
    holds = (f"{one.cid} is on hold: {one.reason}" for one in held)
    for warning in dict.fromkeys([*warnings, *holds]):
        tell(f"warning: {warning}")
    if held and not agreed and not sys.stdin.isatty():
        raise Refused("Nothing was deleted. To delete what is on hold, confirm with --yes.")


def check_no_new_hold(client: Client, chosen: Iterable[str]) -> None:
    """Refuse CIDs that a command has chosen, if one was put on hold while the user was asked."""
    if held := {one.cid for one in client.erasures() if one.state == "held"}.intersection(chosen):
        raise Refused(f"Nothing was deleted, as {min(held)} has just been put on hold.")
