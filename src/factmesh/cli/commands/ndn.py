"""The `ndn` commands. The reader's modules are slow to load, so they are imported on use."""

# ruff: noqa: PLC0415

import io
import sys
import time
from codecs import BOM_UTF8
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from msgspec.structs import replace

from factmesh.api.ndn import UNCONFIRMED
from factmesh.cli.arguments import FILE, blaming, name_of, read, read_text, text_of, with_client
from factmesh.cli.commands.maintenance import confirm, yes_option
from factmesh.cli.terminal import (
    json_option,
    say,
    say_document,
    say_fields,
    say_json,
    say_records,
    tell,
)
from factmesh.client import Client
from factmesh.config.home import Home, write_private
from factmesh.errors import Refused
from factmesh.formats import times

if TYPE_CHECKING:
    from factmesh.ndn.reader import Reader

_SAVE_SECONDS = 1
_RESTORED = (
    "note: a restore disabled grants for later rows, but they still open those of the backup. "
    "Repeat the revocations, purges and corrected places since the backup, and then grant again."
)
_UNLABELLED = (
    "note: a row is unlabelled if no location interval covers its time, or if neither its "
    "stream's name nor a column named user says whose it is. Send the missing intervals, or rename "
    "a column such as Id and send the rows again."
)


@click.group()
def ndn() -> None:
    """Publish sensor rows over NDN, and read those that a policy allows."""


@ndn.command()
@json_option
@with_client
def status(client: Client, as_json: bool) -> None:
    """Show the producer's addresses, queue, streams and grants."""
    producer = client.ndn_status()
    if as_json:
        return say_json(producer)
    if not producer.enabled:
        return tell("NDN is off. Set enabled = true under [ndn] in node.toml, and restart.")
    dropped = ", ".join(f"{count} {cause}" for cause, count in producer.dropped.items() if count)
    say_fields(
        {
            "prefix": producer.prefix,
            "receiver": producer.receiver,
            "forwarder": " ".join(producer.addresses),
            "epoch": producer.epoch,
            "queue": f"{producer.queue} packets",
            "dropped": dropped,
            "refused payloads": producer.refused_payloads,
            "error": producer.error,
        }
    )
    say("")
    say_records(
        producer.streams,
        "name rows unlabelled refused manifests last_row error",
        False,
        "No streams.",
    )
    if any(stream.unlabelled for stream in producer.streams):
        tell(_UNLABELLED)
    say("")
    grants = [replace(g, state="disabled") if g.state == "held" else g for g in producer.grants]
    say_records(grants, "id reader policy state allows error", False, "No grants.")
    if any(one.state == "held" for one in producer.grants):
        tell(_RESTORED)
    if producer.followers:
        tell(f"note: {UNCONFIRMED.format(', '.join(producer.followers))}")
    return None


@ndn.command()
@click.argument("file", type=FILE)
@click.option("--stream", metavar="NAME", help="FILE is plain CSV, and this is its stream.")
@click.option(
    "--id",
    metavar="TEXT",
    help="Under a new id, rows that came before count again, and so do corrected places.",
)
@click.option(
    "--date-order",
    type=click.Choice(["dmy", "mdy", "ymd"]),
    help="The order of day, month and year, if the file allows several.",
)
@click.option(
    "--zone", metavar="ZONE", help="The zone of times that have none, such as Europe/Berlin."
)
@json_option
@with_client
def ingest(client: Client, file: Path, stream: str | None, as_json: bool, **keys: Any) -> None:
    """Send one payload in mGuard's JSON form, and return once it is on disk."""
    if not stream and file.suffix.lower() in (".csv", ".tsv"):
        raise click.UsageError("Name the stream of a CSV file with --stream.")
    payload = {"header": {"name": stream}, "payload": read_text(file)} if stream else read(file)
    with blaming(file):
        result = client.ndn_ingest(_with_keys(payload, **keys))
    for warning in result.warnings:
        tell(f"note: {warning}")
    for error, alike in groupby(result.problems, lambda problem: problem.error):
        first, *others = alike
        tell(f"error: {name_of(file)}: row {first.row} (line {first.line}): {error}")
        if others:
            tell(f"error: so too the rows {', '.join(str(problem.row) for problem in others)}.")
    if result.refused > len(result.problems):
        tell(f"error: and {_rows(result.refused - len(result.problems))} more.")
    if result.refused and result.rows:
        tell("note: the other rows are kept, so send only the corrected rows again.")
    if result.repeated:
        tell("note: this payload had come before, so nothing was added.")
    if as_json:
        say_json(result)
    else:
        say(f"{result.stream}: {_rows(result.rows)} on disk, {result.refused:,} refused")
    sys.exit(1 if result.refused else 0)


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def _with_keys(payload: bytes | dict[str, Any], **keys: str | None) -> bytes | dict[str, Any]:
    """Add the keys that are given to a payload."""
    if not (given := {key: value for key, value in keys.items() if value}):
        return payload
    if isinstance(payload, dict):
        return payload | given
    try:
        return msgspec.json.decode(payload.removeprefix(BOM_UTF8), type=dict[str, Any]) | given
    except (ValueError, RecursionError) as error:
        raise Refused(f"The payload is not one JSON object in UTF-8: {error}.") from None


@ndn.command()
@click.argument("name")
@click.pass_obj
def request(home: Home, name: str) -> None:
    """Print a request for a grant, as the reader NAME. The key stays in this home."""
    from factmesh.ndn import grant_files

    say(grant_files.request(name, home.path))


@ndn.command()
@click.argument("request", type=FILE)
@click.option("--policy", type=FILE, required=True, help="A policy file, as mGuard's.")
@with_client
def grant(client: Client, request: Path, policy: Path) -> None:
    """Print a grant for REQUEST. It replaces that key's grant under the same policy-id."""
    granted = client.ndn_grant(read_text(request), read_text(policy))
    for warning in granted.warnings:
        tell(f"note: {warning}")
    say(granted.grant)


@ndn.command()
@click.option("--to", metavar="SITE", required=True, help="The reader's site, by name or id.")
@click.option("--policy", type=FILE, required=True, help="A policy file. It needs no requester.")
@click.option("--until", metavar="TIME", help="When the contract and the grant expire.")
@click.option("--allow-forwarding", is_flag=True, help="Let that site pass the rows on.")
@with_client
def offer(client: Client, to: str, policy: Path, **terms: Any) -> None:
    """Offer a grant as a contract, and print the ticket for `ndn follow`."""
    offered = client.ndn_offer(to, read_text(policy), **terms)
    for warning in offered.warnings:
        tell(f"note: {warning}")
    tell(f"Offered contract {offered.id}. Hand this ticket to the reader's site:")
    say(offered.ticket)


@ndn.command()
@click.argument("ticket", required=False)
@click.option("--domain", help="This site's domain for the rows. Default: a new one.")
@click.option("--connect", metavar="HOST:PORT", help="A forwarder to use in place of the ticket's.")
@json_option
@with_client
def follow(client: Client, as_json: bool, ticket: str | None = None, **options: Any) -> None:
    """Accept TICKET, keep its rows as time series, and print the contract's id.

    With no TICKET, list what this site follows. To remove a grant's rows, purge its `grant`.
    """
    if ticket is None:
        if any(options.values()):
            raise click.UsageError("Give the ticket that `ndn offer` printed.")
        columns = "contract producer domain state rows refused grant error refusal"
        return say_records(client.ndn_follows(), columns, as_json, "This site follows no grant.")
    followed = client.ndn_follow(text_of(ticket), **options)
    tell(f"The rows come from {followed.address}. See `factmesh series {followed.domain}`.")
    return say_json(followed) if as_json else say(followed.contract)


@ndn.command()
@click.argument("who")
@json_option
@with_client
def revoke(client: Client, who: str, as_json: bool) -> None:
    """End the access of WHO: a grant's id, or a reader's name for all their grants."""
    say_records(client.ndn_revoke(who), "id reader policy state", as_json, "")


@ndn.command()
@click.argument("name")
@click.option("--before", metavar="TIME", help="Only the rows that are dated before this.")
@yes_option
@json_option
@with_client
def purge(client: Client, name: str, before: str | None, yes: bool, as_json: bool) -> None:
    """Remove for good the rows under NAME, a participant or a stream, and refuse them later."""
    told: tuple[str, ...] = ()
    if not yes:
        planned = client.ndn_purge(name, before=before, dry_run=True)
        count, told = planned.rows, planned.warnings
        for warning in told:
            tell(f"warning: {warning}")
        later = "" if before else ", and refuse all later ones"
        _confirm(f"Purge {_rows(count)} of {name}{later}? It cannot be undone.", yes)
    result = client.ndn_purge(name, before=before)
    for warning in (one for one in result.warnings if one not in told):
        tell(f"warning: {warning}")
    if not result.scrubbed:
        tell("note: traces are still on disk, as while a backup runs. Purge again later.")
    if as_json:
        return say_json(result)
    return say(f"Purged {_rows(result.rows)}. Backups and `ndn read` keep their copies.")


def _confirm(question: str, yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise Refused(f"{question} There is no terminal to ask on, so confirm with --yes.")
    confirm(question, yes)


@ndn.command("age-limit")
@click.argument("name", required=False)
@click.argument("age", required=False)
@yes_option
@json_option
@with_client
def age_limit(client: Client, name: str | None, age: str | None, yes: bool, as_json: bool) -> None:
    """Have the rows under NAME purged at AGE, such as 90d; `none` removes the limit.

    With no AGE, show the limits.
    """
    if name is None or age is None:
        say_records(client.ndn_age_limits(), "name seconds", as_json, "There is no age limit.")
    elif age.lower() == "none":
        client.ndn_set_age_limit(name, None)
    else:
        cutoff = times.write(max(0, times.now() - times.read_duration(age)))
        _confirm(f"The rows of {name} from before {cutoff} are purged now. Continue?", yes)
        client.ndn_set_age_limit(name, age)


@ndn.command()
@with_client
def rotate(client: Client) -> None:
    """Encrypt later rows under a new secret. Grants go on working."""
    client.ndn_rotate()
    tell("Later rows are encrypted under a new secret in keys/ndn. Back up the site.")


@ndn.command("read")
@click.argument("grant", type=FILE)
@click.option("--once", is_flag=True, help="Exit when caught up.")
@click.option("--stream", "streams", multiple=True, metavar="NAME", help="Only streams under NAME.")
@click.option("--from", "since", metavar="TIME", help="Only rows from this second on.")
@click.option("--until", metavar="TIME", help="Only rows before this second.")
@click.option(
    "--format",
    "format_",
    type=click.Choice(["jsonl", "csv", "parquet"]),
    default="jsonl",
    help="With csv or parquet, write one table and exit.",
)
@click.option("--metadata", is_flag=True, help="Also print each stream's metadata and columns.")
@click.option("--resume", type=FILE, help="A file that saves the position between runs.")
@click.option("--connect", metavar="HOST:PORT", help="A forwarder to use in place of the grant's.")
@click.option(
    "--patience",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=30,
    help="Seconds of silence after which --once fails. Default: 30.",
)
@click.pass_obj
def read_rows(
    home: Home,
    /,
    grant: Path,
    once: bool,
    format_: str,
    metadata: bool,
    resume: Path | None,
    connect: str | None,
    patience: float,
    **selection: Any,
) -> None:
    """Print {"stream", "row"} lines for what GRANT allows, and then follow. It needs no daemon."""
    from factmesh.ndn.consumer.progress import read_progress
    from factmesh.ndn.reader import Reader

    def on_trouble(trouble: str) -> None:
        tell(f"note: {trouble} Still trying.")

    if format_ == "parquet" and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary. Send it to a file with > FILE.")
    text = read_text(grant)
    with blaming(grant):
        reader = Reader(
            text,
            home.path,
            address=connect,
            patience=patience,
            on_trouble=on_trouble,
            on_withheld=lambda why: tell(f"warning: {why}"),
            **selection,
        )
    if resume and resume.exists():
        try:
            reader.progress = read_progress(resume.read_bytes())
        except ValueError:
            raise Refused(f"{resume} is not a file that --resume wrote. Name another.") from None
    with reader:
        try:
            if format_ == "jsonl":
                _print_rows(reader, once, metadata, resume)
            elif sys.stdout.isatty():
                reader.write_table(format_, table := io.BytesIO())
                say_document(table.getvalue())
            else:
                reader.write_table(format_, sys.stdout.buffer)
        finally:
            _save(reader, resume)
            for cause, count in reader.dropped.items():
                tell(f"note: packets dropped as {cause}: {count}")
    if reader.ending:
        tell(f"note: {reader.ending}")


def _print_rows(reader: "Reader", once: bool, metadata: bool, resume: Path | None) -> None:
    encoder, saved, places = msgspec.json.Encoder(), 0.0, dict(reader.positions)
    for batch in reader.batches(once=once):
        lines = [{"stream": row.stream, "row": row.row} for row in batch]
        while metadata and reader.metadata:
            stream, text = reader.metadata.popitem()
            lines.insert(0, {"stream": stream, **msgspec.json.decode(text)})
        say_document(encoder.encode_lines(lines))
        if resume and places != reader.positions and (not batch or time.monotonic() > saved):
            _save(reader, resume)
            saved, places = time.monotonic() + _SAVE_SECONDS, dict(reader.positions)


def _save(reader: "Reader", resume: Path | None) -> None:
    if resume:
        write_private(resume, msgspec.json.encode(reader.progress).decode())


COMMANDS: list[click.Command] = [ndn]
