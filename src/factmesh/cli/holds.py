"""The check that a command does not delete content under an erasure hold by accident."""

import sys
from collections.abc import Iterable

from factmesh.cli.terminal import tell
from factmesh.client import Client
from factmesh.errors import Refused


def check_holds(
    client: Client, deleted: Iterable[str], *, named: Iterable[str], agreed: bool
) -> None:
    """Refuse to delete held content, unless the user `named` its CID and confirms.

    `agreed` means that no confirmation is needed. Otherwise the caller asks on the terminal.
    """
    reasons = {one.cid: one.reason for one in client.erasures() if one.state == "held"}
    held = reasons.keys() & _bare(deleted)
    if unnamed := held - _bare(named):
        raise Refused(
            f"That would purge {min(unnamed)}, which is on hold. Release or approve it first."
        )
    for cid in sorted(held):
        tell(f"warning: {cid} is on hold: {reasons[cid]}")
    if held and not agreed and not sys.stdin.isatty():
        raise Refused("Nothing was deleted. To delete what is on hold, confirm with --yes.")


def _bare(cids: Iterable[str]) -> set[str]:
    """The CIDs as the daemon reads them. A user may give the IRI that a query shows."""
    return {cid.strip().strip("<>").lower().removeprefix("ipfs://") for cid in cids}
