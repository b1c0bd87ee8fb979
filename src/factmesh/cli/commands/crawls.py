"""`crawl` and `crawls`: following a chain of custody, and reading the report."""

import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from factmesh.api.crawls import Crawl, Document, ListCrawls, Report, Violation
from factmesh.cli.arguments import FILE, add_list_command, with_client
from factmesh.cli.commands.ipfs import gateway_option
from factmesh.cli.terminal import (
    aligned,
    clear_progress,
    json_option,
    say,
    say_json,
    say_named,
    tell,
)
from factmesh.client import Client
from factmesh.errors import NoDaemon

_MOST_SHOWN = 20
_LOG_SECONDS = 5
_Item = tuple[str, list[tuple[str, str]]]

_report_option = click.option(
    "--report", "page", type=FILE, metavar="F.html", help="Also write the report as one HTML page."
)
_patch_option = click.option(
    "--patch", type=FILE, metavar="F", help="Write what --repair suggests, for `patch -p1`."
)


@click.command()
@click.argument("url")
@click.option("--domain", help="Where a conforming crawl is stored. Default: default.")
@click.option(
    "--shapes", type=FILE, multiple=True, help="SHACL shapes, in place of the fact.claims rules."
)
@gateway_option
@click.option("--grounded", is_flag=True, help="Refuse a root whose URL has no CID.")
@click.option(
    "--secondary", is_flag=True, help="Also fetch other links, and require every hasPart file."
)
@click.option(
    "--repair",
    is_flag=True,
    help="Retry what is missing, store what conforms, and suggest a patch.",
)
@click.option(
    "--allow-host",
    "allow_hosts",
    metavar="HOST[:PORT]",
    multiple=True,
    help="Follow links to it even if it is private.",
)
@click.option(
    "--reveal-links", is_flag=True, help="Ask other hosts for what private assertions cite."
)
@click.option("--max-depth", type=click.IntRange(0), metavar="N", help="Limit the depth in links.")
@click.option(
    "--max-documents", type=click.IntRange(1), metavar="N", help="Limit the number of documents."
)
@click.option("--max-bytes", type=click.IntRange(1), metavar="N", help="Limit the total size.")
@click.option(
    "--max-seconds", type=click.FloatRange(0.001), metavar="N", help="Limit the time for fetching."
)
@click.option("--detach", is_flag=True, help="Print the crawl's number, and do not wait for it.")
@_report_option
@_patch_option
@json_option
@with_client
def crawl(
    client: Client,
    gateways: tuple[str, ...],
    shapes: tuple[Path, ...],
    detach: bool,
    page: Path | None,
    patch: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Follow the chain of custody from an ipfs://, ipns:// or https:// URL, check it and store it.

    The exit status is 0 only if the crawl is complete and conforms.
    """
    if detach and (page or patch):
        option = "--report" if page else "--patch"
        raise click.UsageError(f"With --detach, give {option} to `factmesh crawls show`.")
    if patch and not options["repair"]:
        raise click.UsageError("--patch needs --repair.")
    started = client.start_crawl(shapes=shapes or None, gateways=gateways or None, **options)
    if detach:
        return say_json(started) if as_json else say(str(started.id))
    try:
        return _follow(client, started.id, page, patch, as_json)
    except KeyboardInterrupt:
        client.cancel_crawl(started.id)
        raise


def _follow(
    client: Client, number: int, page: Path | None, patch: Path | None, as_json: bool
) -> None:
    logged = time.monotonic()

    def show(crawl: Crawl) -> None:
        nonlocal logged
        stage = crawl.stage or crawl.state
        text = f"Crawl {number}: {stage}, {crawl.read:,} of {crawl.known:,} documents"
        if sys.stderr.isatty():
            clear_progress()
            click.echo(f"{text}\r", nl=False, err=True)
        elif time.monotonic() > logged + _LOG_SECONDS:
            logged = time.monotonic()
            tell(text)

    try:
        report = client.crawl_report(number, show)
    except NoDaemon as error:
        raise NoDaemon(
            f"{error} Then `factmesh crawls show {number}` follows this crawl."
        ) from None
    clear_progress()
    if as_json:
        say_json(report)
    else:
        say_named("\n".join(text_of(report)))
    if page:
        page.write_bytes(client.crawl_page(number))
        tell(f"The report is in {page}.")
    if patch:
        patch.write_bytes(diff := "".join(one.diff for one in report.patches).encode())
        tell(f"The patch is in {patch}." if diff else f"There is no patch, so {patch} is empty.")
    if not (report.complete and report.conforms):
        sys.exit(1)


def text_of(report: Report) -> Iterator[str]:
    """A report as lines of text: the problems first, and the verdict last."""
    documents = report.documents
    if len(documents) <= _MOST_SHOWN:
        yield from aligned([(doc.grade, doc.status, doc.url) for doc in documents])
        yield ""
    remarkable = [doc for doc in documents if doc.status != "ok" or doc.withdrawn]
    remarkable.sort(key=lambda doc: not doc.fails_crawl)
    sound = [doc for doc in documents if doc.status == "ok" and not doc.withdrawn]
    remarkable += [doc for doc in sound if doc.notes and doc.kind != "copy"]
    remarkable += [doc for doc in sound if doc.reason and (not doc.notes or doc.kind == "copy")]
    yield from _section("documents", len(remarkable), map(_of_document, remarkable))
    warnings = (_of_fault("Warning", fault) for fault in report.warnings)
    yield from _section("warnings", len(report.warnings), warnings)
    violations = (_of_fault("Violation", fault) for fault in report.violations)
    yield from _section("violations", report.violation_count, violations)
    patches = (
        (f"Suggestion: {one.document}", [("change", change) for change in one.changes])
        for one in report.patches
    )
    yield from _section("suggestions", len(report.patches), patches)
    yield from report.summary[1:]
    yield report.summary[0]


def _section(name: str, count: int, items: Iterator[_Item]) -> Iterator[str]:
    for heading, fields in islice(items, _MOST_SHOWN):
        yield heading.replace("\n", " ")
        yield from (f"  {line}" for line in aligned([row for row in fields if row[1]]))
        yield ""
    if count > _MOST_SHOWN:
        also = "lists" if name == "suggestions" else "and --report list"
        yield f"And {count - _MOST_SHOWN:,} more {name}, which --json {also}.\n"


def _of_document(doc: Document) -> _Item:
    remark = "flawed" if doc.notes and doc.kind != "copy" else "note"
    state = doc.status if doc.status != "ok" else "withdrawn" if doc.withdrawn else remark
    return f"{state.title()}: {doc.url}", [
        ("cause", doc.reason or (f"It is {doc.withdrawn}." if doc.withdrawn else "")),
        *(("note", note) for note in doc.notes),
        ("cited by", doc.parent or ""),
        ("fix", doc.mend or ""),
    ]


def _of_fault(kind: str, fault: Violation) -> _Item:
    chain = [("", f"→ {url}") if n else ("chain", url) for n, url in enumerate(fault.chain)]
    return f"{kind}: {fault.message}", [
        ("document", fault.document),
        ("node", fault.focus),
        ("path", fault.path or ""),
        ("value", fault.value or ""),
        *chain,
        ("fix", fault.mend),
    ]


@click.group()
def crawls() -> None:
    """List, follow and cancel crawls."""


add_list_command(
    crawls,
    ListCrawls,
    "id state read known domain url outcome",
    "There has been no crawl. Begin one with `factmesh crawl URL`.",
)


@crawls.command()
@click.argument("number", type=click.IntRange(1))
@_report_option
@_patch_option
@json_option
@with_client
def show(client: Client, number: int, page: Path | None, patch: Path | None, as_json: bool) -> None:
    """Wait for a crawl to end, and print its report."""
    _follow(client, number, page, patch, as_json)


@crawls.command()
@click.argument("number", type=click.IntRange(1))
@with_client
def cancel(client: Client, number: int) -> None:
    """Stop a crawl. It stores nothing."""
    client.cancel_crawl(number)


COMMANDS = [crawl, crawls]
