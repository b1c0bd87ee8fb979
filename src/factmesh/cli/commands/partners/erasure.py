"""`erasure`: other sites' requests to delete what they have purged."""

import click

from factmesh.api.maintenance import MOST_PURGED
from factmesh.api.partners.erasure import ErasureRequest, Holder, PurgeStatus
from factmesh.cli.arguments import with_client
from factmesh.cli.commands.maintenance import confirm, yes_option
from factmesh.cli.holds import check_no_new_hold, warn_of_holds
from factmesh.cli.terminal import json_option, say_json, say_table, tell
from factmesh.client import Client


@click.group()
def erasure() -> None:
    """Answer other sites' requests to delete what they have purged."""


@erasure.command("list")
@click.option("--erased", is_flag=True, help="Also list the requests that are carried out.")
@json_option
@with_client
def list_requests(client: Client, erased: bool, as_json: bool) -> None:
    """List the requests whose content is hidden, but still on disk."""
    _say_requests(client.erasures(erased=erased), as_json)


@erasure.command()
@click.argument("cids", metavar="[CID]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Approve all but those on hold or unproven.")
@yes_option
@json_option
@with_client
def approve(client: Client, cids: tuple[str, ...], every: bool, yes: bool, as_json: bool) -> None:
    """Delete the content at once, with what this site derived from it, and tell the source."""
    if bool(cids) == every:
        raise click.UsageError("Give either CIDs or --all.")
    if every:
        pending = [one for one in client.erasures() if one.state in ("waiting", "held")]
        cids = tuple(one.cid for one in pending if one.state == "waiting" and not one.unproven)
        if left := len(pending) - len(cids):
            tell(
                f"note: --all leaves out {_requests(left)} on hold or unproven. "
                "See `factmesh erasure list`."
            )
            if not cids and not as_json:
                return
    else:
        warn_of_holds(client, cids, agreed=yes)
    if cids:
        confirm(f"Delete the content of {_requests(len(cids))}? It cannot be undone.", yes)
    if every:
        check_no_new_hold(client, cids)
    parts = (cids[start : start + MOST_PURGED] for start in range(0, len(cids), MOST_PURGED))
    _say_requests([request for part in parts for request in client.approve_erasure(*part)], as_json)


@erasure.command()
@click.argument("cids", metavar="CID...", nargs=-1, required=True)
@click.option("--reason", help="Why the content is kept. The source and its forwarders see it.")
@click.option("--release", is_flag=True, help="End the hold.")
@json_option
@with_client
def hold(
    client: Client, cids: tuple[str, ...], reason: str | None, release: bool, as_json: bool
) -> None:
    """Keep the content on disk, hidden, until the hold is released or the request approved."""
    if bool(reason and reason.strip()) == release:
        raise click.UsageError("Give either --reason or --release.")
    _say_requests(client.hold_erasure(*cids, reason=None if release else reason), as_json)


def _requests(count: int) -> str:
    return f"{count:,} request{'s' * (count != 1)}"


def _detail(item: ErasureRequest | Holder) -> str:
    if item.state == "waiting" and isinstance(item, ErasureRequest) and item.unproven:
        return "for approval: since a restore, nothing here proves that this is its source"
    if item.state == "waiting":
        return f"until {item.due}" if item.due else "for its operator's approval"
    words = {"unable": "its version cannot confirm", "deleting": "traces may still be on disk"}
    return item.reason or words.get(item.state, "")


def _say_requests(requests: list[ErasureRequest], as_json: bool) -> None:
    if as_json:
        say_json(requests)
    elif requests:
        rows = [(one.cid, one.source, one.domain, one.state, _detail(one)) for one in requests]
        say_table(("cid", "source", "domain", "state", "detail"), rows)
    else:
        tell("No erasure request is waiting.")


def say_purge_status(client: Client, cids: tuple[str, ...], as_json: bool) -> None:
    """Print the holders of these purged assertions, or of all that are not confirmed."""
    statuses = [client.purge_status(cid) for cid in cids or client.unconfirmed_purges()]
    if as_json:
        return say_json(statuses[0] if len(cids) == 1 else statuses)
    if not cids and (recovery := client.recovery()).restored and not recovery.confirmed:
        tell("note: no purge of older data is complete, as the restore is not confirmed.")
    if not statuses:
        return tell(
            "No purge of assertions is waiting for a known holder's confirmation. This does not "
            "cover the readers of a public domain, nor `ndn purge`, which no holder confirms."
        )
    alike: dict[object, list[PurgeStatus]] = {}
    for status in statuses:
        standing = frozenset((h.site, h.state, h.sender, h.reason) for h in status.holders)
        alike.setdefault(standing, []).append(status)
    for group in alike.values():
        _say_holders(group)
    for site in sorted({h.site for status in statuses for h in status.holders if h.unlisted}):
        tell(
            f"note: other copies may remain. {site} cannot list all that it passed on, as "
            "happens with a public domain or after a restore that is not confirmed."
        )
    return None


def _say_holders(statuses: list[PurgeStatus]) -> None:
    """Print one table for purges whose holders are in the same states, with the latest times."""
    holders: dict[str, Holder] = {}
    for holder in (holder for status in statuses for holder in status.holders):
        known = holders.get(holder.site, holder)
        holders[holder.site] = max(known, holder, key=lambda h: (h.due or "~", h.reported or ""))
    rows = [
        (one.site, one.state, one.sender or "-", one.reported or "-", _detail(one))
        for one in holders.values()
    ]
    say_table(("site", "state", "sent by", "reported", "detail"), rows)
    erased = sum(holder.state == "erased" for holder in holders.values())
    others = f" and {len(statuses) - 1:,} more, which --json lists" * (len(statuses) > 1)
    tell(
        f"{erased} of {len(holders)} sites have confirmed the erasure of {statuses[0].cid}{others}."
    )


COMMANDS = [erasure]
