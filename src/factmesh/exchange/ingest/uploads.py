"""Placing a request's messages in an upload, and finding those that the upload already holds.

A message counts as held only at the same line of the same file, sent with the same token and
options. So equal rows of one file, or of two files, stay separate. The same file is one with the
same digest, or one of the same name that still has every current line of the earlier upload: it has
grown, had refused lines corrected, or lost its digest to a purge.
"""

import secrets
import sqlite3
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple, Self

import msgspec

from factmesh.api.publishing import Result
from factmesh.errors import NotFound, Refused, excerpt
from factmesh.exchange.core import notices
from factmesh.exchange.core.message import Message, PublishOptions
from factmesh.exchange.ingest.suspended import SuspendedMessage, SuspendedMessages, suspended_result
from factmesh.formats import times
from factmesh.formats.tables import NO_OPTIONS
from factmesh.keys import Keyring
from factmesh.store import Entry, Log
from factmesh.store.uploads import DIGEST_BYTES, StoredLine, UploadRow, Uploads

_ENOUGH_LINES = 100
"""So many distinct lines in their old places identify a file whose end is in a later request."""


class UploadRequest(NamedTuple):
    """What a request says of its upload. `api.Publish` describes the fields."""

    token: str | None = None
    id: str | None = None
    name: str | None = None
    digest: str | None = None
    offset: int = 0
    once: bool = False


def line_digest(data: bytes) -> bytes:
    return sha256(data.strip()).digest()[:DIGEST_BYTES]


def find_upload(db: sqlite3.Connection, upload: str, token: str | None) -> UploadRow:
    """Look up an upload. A named token finds only its own."""
    row = Uploads(db).get(upload)
    if row is None or token not in (None, row.token):
        raise NotFound(f"There is no upload {excerpt(upload)!r}. `factmesh uploads` lists them.")
    return row


@dataclass(frozen=True)
class Placement:
    """The upload that a request's messages belong to. It is recorded with its first message."""

    request: UploadRequest
    row: UploadRow
    head: int
    """Where the log ended before the upload's lines were read."""
    warning: str | None = None

    @classmethod
    def of(
        cls,
        db: sqlite3.Connection,
        request: UploadRequest,
        options: PublishOptions,
        messages: list[Message],
    ) -> Self:
        if options.transient:  # It is discarded without a purge, so it must leave no digest.
            request = request._replace(digest=None, once=False)
        uploads, head = Uploads(db), Log(db).head().position
        if request.id:
            row = find_upload(db, request.id, request.token)
            if row.domain != options.domain:
                raise Refused(f"The upload {row.id} is in the domain {row.domain}.")
            return cls(request, row, head)
        row = UploadRow(
            secrets.token_hex(6),
            request.token,
            options.domain,
            times.now(),
            request.name,
            None,
            None,
        )
        if request.digest is None:
            return cls(request, row, head)
        signed = msgspec.structs.replace(
            options, lenient=False, dry_run=False, read=NO_OPTIONS, column_types=""
        )
        scope = sha256(msgspec.json.encode([request.token, signed])).digest()
        digest = sha256(scope + msgspec.json.encode([request.digest, options.read])).digest()
        new = cls(request, row._replace(options=scope, digest=digest), head)
        if not request.once:
            return new
        if same := uploads.with_digest(digest):
            return new._in(max(same, key=uploads.count_current) if same[1:] else same[0])
        earlier = request.name and uploads.last_named(request.name, scope)
        if not earlier or not uploads.count_current(earlier, 1):
            return new
        if (continued := new._in(earlier))._agrees(db, messages):
            return continued
        return replace(
            new,
            warning=f"The file differs from its upload {earlier}, which stays current. Withdraw "
            f"that with `factmesh retract --upload {earlier}`, or keep a table that changes with "
            "`factmesh dataset sync`.",
        )

    def compared(
        self, db: sqlite3.Connection, messages: list[Message]
    ) -> tuple[Self, list[Result]]:
        """The results of the messages that the upload holds, and a warning if it holds others."""
        found = self._lines(db, messages, 0)
        held = [found.pop(key) for key in map(self._key, messages) if key in found]
        if not found:
            return self, held
        warning = (
            f"The file differs from its upload {self.row.id} at line {min(found)[0]:,}, and the "
            f"old lines stay current. Run `factmesh retract --upload {self.row.id}`, and publish "
            "the file again."
        )
        return replace(self, warning=warning), held

    def held_meanwhile(self, db: sqlite3.Connection, messages: list[Message]) -> list[Result]:
        """The results of the messages that a concurrent request has added to the upload."""
        found = self._lines(db, messages, self.head) if self.request.once else {}
        return [found[key] for key in map(self._key, messages) if key in found] if found else []

    def settled(self, db: sqlite3.Connection, others: list[Result]) -> Self:
        """This placement, or the upload that a concurrent request with this file or key began.

        `others` are the results that such a request has stored under the key.
        """
        uploads = Uploads(db)
        if others and others[0].upload:
            return self._in(others[0].upload)
        if self.request.once and self.row.digest and not uploads.get(self.row.id):
            return self._in(next(iter(uploads.with_digest(self.row.digest)), self.row.id))
        return self

    def record(self, db: sqlite3.Connection, stored: list[Message]) -> None:
        """Record the upload, and that the last entries of the log hold these messages."""
        if not self.request.id:  # A later request must not restore a digest after a purge.
            Uploads(db).put(self.row)
        if stored:
            self._add_part(db, Log(db).head().position - len(stored) + 1, stored)

    def adopt(self, db: sqlite3.Connection, found: list[tuple[int, Message]]) -> None:
        """Record the upload, with those of these positions and messages that are in no upload."""
        self.record(db, [])
        free = [pair for pair in found if not Uploads(db).holding(pair[0])]
        for _, run in groupby(enumerate(free), lambda item: item[1][0] - item[0]):
            pairs = [pair for _, pair in run]
            self._add_part(db, pairs[0][0], [message for _, message in pairs])

    def _add_part(self, db: sqlite3.Connection, first: int, messages: list[Message]) -> None:
        lines = [message.line + self.request.offset for message in messages]
        digests = [line_digest(m.data) for m in messages] if self.request.digest else []
        Uploads(db).add_part(self.row.id, first, lines, digests)

    def _in(self, upload: str) -> Self:
        return replace(self, row=self.row._replace(id=upload))

    def _key(self, message: Message) -> tuple[int, bytes]:
        return message.line + self.request.offset, line_digest(message.data)

    def _lines(
        self, db: sqlite3.Connection, messages: list[Message], after: int
    ) -> dict[tuple[int, bytes], Result]:
        """The upload's lines in the messages' span that are suspended, or current after `after`."""
        offset, upload = self.request.offset, self.row.id
        span = messages[0].line + offset, messages[-1].line + offset
        found = {
            (line, line_digest(data)): suspended_result(number, reason, line - offset, upload)
            for line, data, number, reason in SuspendedMessages(db).of_upload(upload, *span)
        }
        for stored, cid in _current(db, Uploads(db).lines(upload, *span, after)):
            found[stored[:2]] = Result(cid, line=stored.line - offset, upload=upload, existing=True)
        return found

    def _agrees(self, db: sqlite3.Connection, messages: list[Message]) -> bool:
        """Whether the messages have every current line that the upload has up to their end."""
        uploads, sent = Uploads(db), set(map(self._key, messages))
        end = max(sent)[0]
        old = {stored[:2] for stored, _ in _current(db, uploads.lines(self.row.id, 1, end))}
        needed = 1 if uploads.last_line(self.row.id) <= end else _ENOUGH_LINES
        return old <= sent and len({digest for _, digest in old}) >= needed


def record_resumed(db: sqlite3.Connection, item: SuspendedMessage) -> None:
    """Add the last entry of the log, which holds a message that was suspended, to its upload."""
    if item.upload and (row := Uploads(db).get(item.upload)):
        digests = [line_digest(item.message.data)] if row.options else []
        Uploads(db).add_part(row.id, Log(db).head().position, [item.message.line], digests)


def _current(db: sqlite3.Connection, lines: list[StoredLine]) -> list[tuple[StoredLine, str]]:
    """The lines that are current, each with the CID of its latest version."""
    log = Log(db)
    entries = (latest_version(log, entry) for entry in log.each([line.position for line in lines]))
    pairs = zip(lines, entries, strict=True)
    return [(line, entry.assertion.cid) for line, entry in pairs if entry.is_live]


def latest_version(log: Log, entry: Entry) -> Entry:
    while entry.notice and (cid := notices.standing(log, entry).replaced_by):
        if (following := log.get(cid)) is None:
            break
        entry = following
    return entry


def retract_part(keyring: Keyring, upload: str, part: int, db: sqlite3.Connection) -> int:
    """Withdraw the assertions of one part of an upload, and return how many that was."""
    cids = Uploads(db).unwithdrawn(upload, part)
    for cid in cids:
        notices.retract(db, keyring.identity, cid)
    return len(cids)
