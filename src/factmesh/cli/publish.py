"""`publish`: files and pipes of any length, in batches, with progress."""

import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

import click
import msgspec

from factmesh import formats
from factmesh.cli.arguments import FILE, is_stdin, name_of, with_client
from factmesh.cli.terminal import json_option, say, say_json, tell
from factmesh.client import Client
from factmesh.client.documents import syntax_of
from factmesh.errors import BadRequest, NoDaemon, Refused, Unauthorized
from factmesh.replies import Result

_READ_BYTES = 2 << 20
_BATCH_LINES = 5000


class _Report:
    """Prints results as they come, and progress once the work has lasted a while."""

    def __init__(self, as_json: bool, dry_run: bool) -> None:
        self.accepted = self.refused = 0
        self._kept: list[dict[str, Any]] | None = [] if as_json else None
        self._verb = "would be published" if dry_run else "published"
        self._dry_run = dry_run
        self._began = self._shown = time.monotonic()

    def add(self, name: str, results: list[Result], lines_before: int) -> None:
        for result in results:
            line = result.line and result.line + lines_before
            place = f"{name}, line {line}" if line else name
            if result.error:
                tell(f"error: {place}: {result.error}")
            for warning in result.warnings:
                tell(f"warning: {place}: {warning}")
            self.refused += bool(result.error)
            self.accepted += not result.error
            if self._kept is not None:
                self._kept.append({**msgspec.to_builtins(result), "file": name, "line": line})
        if self._kept is None and (cids := [result.cid for result in results if result.cid]):
            self._clear()
            say("\n".join(cids))

    def progress(self, name: str, done: int, size: int) -> None:
        now, terminal = time.monotonic(), sys.stderr.isatty()
        if now - self._shown >= (0.2 if terminal else 2) or (
            terminal and self._shown > self._began
        ):
            self._shown = now
            share = f" {done / size:.0%}," if size else ""
            rate = self.accepted / (now - self._began)
            self._clear()
            text = f"{name!r}:{share} {self.accepted:,} {self._verb}, {rate:,.0f} a second"
            click.echo(text, err=True, nl=not terminal)

    def finish(self) -> None:
        if self._kept is not None:
            say_json({"results": self._kept})
        if self._dry_run or self.accepted + self.refused > 1:
            tell(f"{self.accepted:,} {self._verb}, {self.refused:,} refused.")

    def _clear(self) -> None:
        if sys.stderr.isatty():
            click.echo("\r\x1b[K", err=True, nl=False)


def _line_batches(file: io.BufferedReader, start: bytes) -> Iterator[list[bytes]]:
    """Whatever has arrived, so that the lines of a slow pipe do not wait for a full batch."""
    held: list[bytes] = []
    chunk = start
    while chunk:
        *whole, rest = chunk.split(b"\n")
        if whole:
            whole[0] = b"".join([*held, whole[0]])
            held = []
            for at in range(0, len(whole), _BATCH_LINES):
                yield whole[at : at + _BATCH_LINES]
        held.append(rest)
        chunk = file.read1(_READ_BYTES)
    if last := b"".join(held):
        yield [last]


def _syntax(path: Path, file: io.BufferedReader) -> tuple[str, bytes]:
    """The syntax, and what was read to tell. A whole object on the first line opens JSON Lines."""
    start = b""
    if path.suffix.lower() not in formats.SUFFIXES:
        while not start.strip(b"\xef\xbb\xbf \t\r\n{[") and (line := file.readline()):
            start += line
    syntax = syntax_of(path.name, start)
    if syntax == "json" and start:
        try:
            msgspec.json.decode(
                start.strip().partition(b"\n")[0].removeprefix(b"\xef\xbb\xbf"), type=msgspec.Raw
            )
        except (ValueError, RecursionError):
            return syntax, start
        return "jsonl", start
    return syntax, start


def _publish_file(
    client: Client, path: Path, syntax: str | None, key: str | None, report: _Report, options: Any
) -> None:
    name = name_of(path)
    with nullcontext(sys.stdin.buffer) if is_stdin(path) else path.open("rb") as opened:
        file = cast(io.BufferedReader, opened)
        syntax, start = (syntax, b"") if syntax else _syntax(path, file)
        if syntax != "jsonl":
            data = start + file.read()
            report.add(name, client.submit(data, format=syntax, idempotency_key=key, **options), 0)
            return
        if key and not file.seekable():
            raise click.UsageError("--idempotency-key needs JSON Lines in a file, not in a pipe.")
        size, before = os.fstat(file.fileno()).st_size, report.accepted + report.refused
        lines = done = 0
        for batch in _line_batches(file, start or file.read1(_READ_BYTES)):
            data = b"\n".join(batch)
            if data.strip(b"\xef\xbb\xbf \t\r\n"):
                try:
                    part = key and f"{key}:{lines}"
                    results = client.submit(data, format="jsonl", idempotency_key=part, **options)
                except NoDaemon as error:
                    raise NoDaemon(
                        f"{name}: lines after {lines:,} are unconfirmed. {error}"
                    ) from None
                except (BadRequest, Unauthorized):
                    raise
                except Refused as error:
                    results = [
                        Result(error=str(error), status=error.status, line=number)
                        for number, line in enumerate(batch, 1)
                        if line.strip()
                    ]
                report.add(name, results, lines)
            lines, done = lines + len(batch), done + len(data) + 1
            report.progress(name, min(done, size), size)
        if report.accepted + report.refused == before:
            raise Refused("There is no message: every line is empty.")


@click.command()
@click.argument("files", nargs=-1, required=True, type=FILE)
@click.option("--domain", help='Default: "default", or that of the superseded assertion.')
@click.option("--valid-from", metavar="TIME", help="ISO 8601, such as 2027-03-01T09:30:00Z.")
@click.option(
    "--valid-until", metavar="TIME", help="The first instant at which it no longer holds."
)
@click.option("--supersedes", metavar="CID", help="The assertion that this one replaces.")
@click.option("--base", metavar="IRI", help="What relative IRIs resolve against.")
@click.option("--lenient", is_flag=True, help="Publish what RDF can hold, and list the rest.")
@click.option("--dry-run", is_flag=True, help="Check everything and store nothing.")
@click.option(
    "--format",
    "syntax",
    type=click.Choice(list(formats.INPUT), case_sensitive=False),
    help="Default: by suffix.",
)
@click.option("--idempotency-key", "key", help="Makes it safe to run this very command again.")
@json_option
@with_client
def publish(
    client: Client,
    files: tuple[Path, ...],
    syntax: str | None,
    key: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Sign and store FILES, and print one CID for each assertion.

    A file is one assertion. In JSON Lines each line is one, and a bad line is reported while the
    rest go in. - is stdin.
    """
    if options["supersedes"] and len(files) > 1:
        raise click.UsageError("--supersedes takes one file.")
    report = _Report(as_json, options["dry_run"])
    try:
        for number, path in enumerate(files):
            try:
                _publish_file(client, path, syntax, key and f"{key}:{number}", report, options)
            except (BadRequest, Unauthorized, BrokenPipeError):
                raise
            except (Refused, OSError) as error:
                cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
                report.add(name_of(path), [Result(error=cause)], 0)
            report.progress("files", number + 1, len(files))
    finally:
        report.finish()
    sys.exit(1 if report.refused else 0)


COMMANDS = [publish]
