"""The commands for backup and restore, the check, purges, export and import."""

# ruff: noqa: PLC0415

import sys
from pathlib import Path
from typing import Any

import click

from factmesh.api.maintenance import MOST_PURGED, Checkup, Purge
from factmesh.cli.arguments import blaming, with_client
from factmesh.cli.holds import check_no_new_hold, warn_of_holds
from factmesh.cli.terminal import json_option, say, say_json, say_named, say_record, tell
from factmesh.client import Client
from factmesh.config.home import Home
from factmesh.errors import Conflict, Refused
from factmesh.formats import times

_PATH = click.Path(dir_okay=False, path_type=Path, readable=False)

yes_option = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


def confirm(question: str, yes: bool) -> None:
    if not yes and sys.stdin.isatty():
        click.confirm(question, abort=True, err=True)


@click.command()
@click.argument("file", type=_PATH)
@click.option(
    "--encrypt-to",
    metavar="RECIPIENT",
    multiple=True,
    help="Encrypt it with age to this age1… or SSH public key, or to each in this file. "
    "It may be repeated.",
)
@click.pass_obj
def backup(home: Home, file: Path, encrypt_to: tuple[str, ...]) -> None:
    """Write the whole site, keys included, into one file. The daemon may be running."""
    from factmesh.node.maintenance.backup import back_up

    taken = back_up(home, file.resolve(), encrypt_to)
    tell(f"Backed up {taken.assertions:,} assertions, the contracts and the keys into {file}.")
    if not encrypt_to:
        tell("note: the keys in it are not encrypted. See --encrypt-to.")
    if taken.has_next_key:
        tell("note: it holds next.key, with which its reader could take the site over for good.")


@click.command()
@click.argument("file", type=_PATH)
@click.option(
    "--identity",
    "identities",
    type=_PATH,
    multiple=True,
    help="The age identity or private SSH key that decrypts it. It may be repeated.",
)
@click.pass_obj
def restore(home: Home, file: Path, identities: tuple[Path, ...]) -> None:
    """Restore a backup into an empty home, and print the site's id."""
    from factmesh.node.maintenance import restore

    with blaming(file):
        label = restore.restore(home, file, identities)
    tell(f"Restored the site as of {times.write(label.taken)} into {home.path}.")
    tell(
        "The API token is new. Public domains and named tokens are disabled until you confirm them."
    )
    run, recover = home.command("run"), home.command("recovery")
    tell(f"Start it with {run}, then see {recover}. Never run the old home again.")
    say(label.site)


@click.command()
@click.option("--finish", is_flag=True, help="Stop waiting for partners that have not answered.")
@click.option(
    "--confirm",
    is_flag=True,
    help="State that no contract, public domain or view is lost, so that purges can complete.",
)
@json_option
@with_client
def recovery(client: Client, finish: bool, confirm: bool, as_json: bool) -> None:
    """Show what is left to do after a restore."""
    state = client.finish_recovery() if finish else client.recovery()
    if confirm:
        state = client.confirm_recovery()
    if as_json:
        return say_json(state)
    steps = [f"Waiting to hear from {site}." for site in state.awaited]
    if state.key_outdated:
        steps = ["The key has changed since: factmesh key rotate --next-key FILE"]
    own = client.status().id
    for public in state.held_domains:
        name = public.domain + (f" --source {public.source}" if public.source != own else "")
        steps.append(f"Confirm or close the public domain: factmesh domain open|close {name}")
    for name in state.held_tokens:
        steps.append(f"Confirm the token, unless it was revoked: factmesh token confirm {name}")
    when = " Once the waiting is over" if state.awaited else " To settle it"
    for name in state.forked_datasets:
        steps.append(f"{name} has two branches.{when}: factmesh dataset sync {name} FILE")
    for name in state.lost_views:
        steps.append(f"Make the lost view again: factmesh dataset view {name} --of DOMAIN/NAME ...")
    for record in state.restored_records:
        name = record.dataset + (f" --source {record.source}" if record.source != own else "")
        steps.append(
            f"A row of {record.view} was purged after the backup, and its record is back. To erase "
            f"that again: factmesh dataset purge {name} --record {record.cid}"
        )
    if state.restored:
        say_record(state, "backup_taken restored taken_back", False)
    for fork in state.forks:
        loser = ", ".join(fork.withdrawn) or "the earlier change"
        winner = fork.kept or ("its drop" if "/" in fork.name else "its retraction")
        say(f"{fork.name} was changed twice: {winner} has won over {loser}.")
    if state.restored and not state.confirmed:
        advice = _confirming(client)
        tell(f"note: until the restore is confirmed, no purge of older data is complete. {advice}")
    quiet = "Nothing is left to do." if state.restored else "This site was never restored."
    return say_named("\n".join(steps) or quiet)


def _confirming(client: Client) -> str:
    """How to confirm the restore, or why that would be refused."""
    try:
        client.confirm_recovery(dry_run=True)
    except Conflict as error:
        return str(error)
    return "If no contract or public domain is missing, run: factmesh recovery --confirm"


@click.command()
@json_option
@click.pass_obj
def check(home: Home, as_json: bool) -> None:
    """Verify every signature and CID, repair what is possible, and exit 1 if damage remains."""
    checkup = _checkup(home)
    if as_json:
        say_json(checkup)
    else:
        for item in checkup.damage:
            verdict = f"repaired {item.kind}" if item.remedy else f"DAMAGED {item.kind}"
            say_named(f"{verdict} {item.name}: {item.problem} {item.remedy or ''}".rstrip())
        kinds = ("assertion", "file", "block", "contract")
        counts = (f"{checkup.checked[kind]:,} {kind}s" for kind in kinds)
        say(f"Checked {', '.join(counts)}, the keys and the index.")
    if checkup.damaged:
        raise Refused(
            f"{checkup.damaged:,} damaged, {checkup.mended:,} repaired. {_advice(home, checkup)}"
        )
    tell(
        f"{checkup.mended:,} repaired. No damage remains." if checkup.mended else "No damage found."
    )


def _advice(home: Home, checkup: Checkup) -> str:
    if not any(item.kind in ("assertion", "file") and not item.remedy for item in checkup.damage):
        return "Where the lines above give no remedy, restore a backup."
    peers = "No connected partner has" if home.api_url() else "Start the daemon to ask partners for"
    return (
        f"{peers} a good copy. "
        "You can also import an export, restore a backup or purge a damaged assertion."
    )


def _checkup(home: Home) -> Checkup:
    home.read_token()
    if home.api_url():
        with Client(home.path) as client:
            return client.check()
    from factmesh.node.maintenance.repair import check_at_rest
    from factmesh.node.settings import load_settings

    return check_at_rest(home, load_settings(home.settings).limits)


@click.command()
@click.argument("cids", metavar="[CID]...", nargs=-1)
@click.option(
    "--purged-by-source", is_flag=True, help="Purge all that a purge at its source has hidden."
)
@click.option(
    "--with-earlier-versions", "versions", is_flag=True, help="Also purge earlier versions."
)
@click.option("--status", is_flag=True, help="Purge nothing, and list who has confirmed erasure.")
@click.option("--dry-run", is_flag=True, help="Only print what would be purged.")
@yes_option
@json_option
@with_client
def purge(
    client: Client,
    cids: tuple[str, ...],
    purged_by_source: bool,
    versions: bool,
    status: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove content permanently, with what this site has derived from it, and print the CIDs.

    This site's own assertions are retracted too, and partners then hide and erase their copies.
    """
    if status:
        from factmesh.cli.commands.partners.erasure import say_purge_status

        if purged_by_source or versions or dry_run:
            raise click.UsageError("--status takes only CIDs and --json.")
        return say_purge_status(client, cids, as_json)
    if bool(cids) == purged_by_source:
        raise click.UsageError("Give either CIDs or --purged-by-source.")
    if purged_by_source:
        if not (hidden := client.purged_by_source()):
            nothing = Purge((), (), (), (), scrubbed=not dry_run)
            return say_json(nothing) if as_json else tell("There is nothing to purge.")
        if len(cids := tuple(hidden[:MOST_PURGED])) < len(hidden):
            tell(f"note: this takes {len(cids):,} of {len(hidden):,}. Run it again for the rest.")
    result = client.purge(*cids, with_earlier_versions=versions, dry_run=True)
    counts = f"{len(result.purged):,} named and {len(result.derived):,} derived assertions"
    if result.earlier_versions:
        stay = " ".join(result.earlier_versions)
        tell(f"note: earlier versions stay, unless you add --with-earlier-versions: {stay}")
    kept = (f"A partner's {cid} is derived from it, and stays on hold." for cid in result.on_hold)
    warn_of_holds(client, cids, kept, agreed=yes or dry_run)
    if not dry_run:
        confirm(f"Purge {counts}? It cannot be undone.", yes)
        if purged_by_source:
            check_no_new_hold(client, cids)
        result = client.purge(*cids, with_earlier_versions=versions)
        tell(f"Purged {counts}. Backups and exports keep their copies.")
        if result.retracted:
            tell("Partners are asked to erase theirs. See `factmesh purge --status`.")
        if not result.scrubbed:
            tell("note: traces are still on disk, as while a backup runs. The daemon keeps trying.")
    for cid in result.sharing_files:
        tell(f"note: a document or a file stays, as {cid} has it too. Purge that as well.")
    return say_json(result) if as_json else say("\n".join(result.purged + result.derived))


@click.command()
@click.argument("file", type=_PATH)
@click.option("--domain", "domains", multiple=True, help="Only this domain. It may be repeated.")
@click.option("--source", metavar="SITE", help="Only what that site has signed.")
@click.option(
    "--format",
    type=click.Choice(["car", "jsonl"], case_sensitive=False),
    help="Default: jsonl for .jsonl or .ndjson, and car unless FILE is named for another format.",
)
@with_client
def export(client: Client, file: Path, **chosen: Any) -> None:
    """Write assertions, with their notices and attachments, as a CAR or as JSON Lines."""
    if file.exists() and (not file.is_file() or file.stat().st_size):
        raise Refused(f"{file} exists. Remove it, or give the name of a new file.")
    client.export(file, **chosen)
    tell(f"Wrote {file.stat().st_size:,} bytes into {file}.")


@click.command("import")
@click.argument("file", type=_PATH)
@json_option
@with_client
def import_file(client: Client, file: Path, as_json: bool) -> None:
    """Verify and store the assertions of an export. Other sites' are never forwarded."""
    with blaming(file):
        result = client.import_file(file)
    say_record(result, "stored already_held purged refused", as_json)
    if result.refused:
        raise Refused("\n  ".join([f"{result.refused:,} refused:", *result.refusals]))


COMMANDS = [backup, restore, recovery, check, purge, export, import_file]
