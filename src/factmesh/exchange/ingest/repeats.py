"""Recognising a message that is sent again after a restore has lost the record of its request.

Partners return only assertions, so each assertion must itself show where it came from. A message
with an Idempotency-Key, or of a file that is stored once, gets a tag as the first half of its
nonce. The tag is a keyed hash of its place, which is the key or the file's name and the line's
number, and then one of its own content. Without the site's working key it looks random.

No tag depends on another line's content, since it would outlast a purge of that line.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from factmesh.api.publishing import Result
from factmesh.exchange.core import notices
from factmesh.exchange.core.message import Message, PublishOptions
from factmesh.exchange.ingest.idempotency import IdempotencyRecord, record_all
from factmesh.exchange.ingest.uploads import Placement, latest_version
from factmesh.formats import times
from factmesh.keys import Identity
from factmesh.store import Log
from factmesh.store.annotations import COPY_KINDS
from factmesh.store.recovery.returned import PLACE_BYTES, TAG_BYTES, ReturnedMessages, tag_of
from factmesh.store.restore_record import Restore
from factmesh.store.uploads import Uploads

_PURPOSE = b"factmesh message tags 2"


def tagged(
    identity: Identity,
    messages: list[Message],
    options: PublishOptions,
    idempotency: IdempotencyRecord | None,
    placement: Placement | None,
) -> list[Message]:
    """All messages of a request, with their tags if the request is to be stored only once."""
    origin: tuple[object, ...]
    if idempotency and idempotency.digest:
        origin, offset = (idempotency.key, replace(options, column_types=""), len(messages)), 0
    elif placement and placement.request.once:
        row, offset = placement.row, placement.request.offset
        origin = row.options, row.name or len(messages)  # A file with no name cannot grow.
    else:
        return messages
    # Ed25519 signs deterministically, and this signature never leaves the process.
    keyed = blake2b(msgspec.msgpack.encode(origin), key=identity.key.sign(_PURPOSE))
    result = []
    for line, data, _ in messages:
        (hasher := keyed.copy()).update(b"%d " % (line + offset))
        place = hasher.digest()[:PLACE_BYTES]
        hasher.update(b"=" + data.strip())
        result.append(Message(line, data, place + hasher.digest()[PLACE_BYTES:TAG_BYTES]))
    return result


def _runs(returned: ReturnedMessages, tags: list[bytes], since: int) -> Iterator[dict[int, bytes]]:
    """The tags of the returned messages in the places of `tags`, by position and lost request.

    A request's lines come back in order, so another request starts where the line does not rise.
    """
    lines = {tag[:PLACE_BYTES]: line for line, tag in enumerate(tags)}
    run, last = dict[int, bytes](), -1
    for position, tag in sorted(pair for place in lines for pair in returned.at(place, since)):
        if (line := lines[tag[:PLACE_BYTES]]) <= last:
            yield run
            run = {}
        run[position], last = tag, line
    yield run


def _repeated(returned: ReturnedMessages, tags: list[bytes], since: int) -> dict[bytes, list[int]]:
    """For the tags of one request, the positions of the returned messages that they repeat.

    A lost request that differs in any line is another, so equal rows of two files stay separate.
    """
    found, own = defaultdict(list), set(tags)
    for run in _runs(returned, tags, since):
        for position, tag in run.items() if own.issuperset(run.values()) else ():
            found[tag].append(position)
    return found


class Repeats:
    """Finds the messages of one request that have been returned."""

    def __init__(self, messages: list[Message]) -> None:
        self._messages = messages
        self._last, self._found = 0, dict[bytes, list[int]]()
        """The last returned message when the request was compared, and the result."""

    def claim(
        self,
        db: sqlite3.Connection,
        batch: list[Message],
        idempotency: IdempotencyRecord | None,
        placement: Placement | None,
    ) -> list[Result]:
        """The results of a batch's returned messages. They join the request's upload."""
        returned, log = ReturnedMessages(db), Log(db)
        if not (batch and batch[0].tag and (last := returned.last())):
            return []
        once = placement is not None and placement.request.once
        if last != self._last:
            since = idempotency.since if idempotency and not once else 0  # A key lives anew.
            tags = [message.tag for message in self._messages]
            self._last, self._found = last, _repeated(returned, tags, since)
        upload, results, found = placement.row.id if placement else None, [], []
        for message in batch:
            for position in reversed(self._found.get(message.tag, ())):
                # A key gives the first try's CID. A file's withdrawn line is stored again.
                entry = latest_version(log, log.at(position)) if once else log.at(position)
                if entry.is_live or not once:
                    cid, line = entry.assertion.cid, message.line or None
                    results.append(Result(cid, line=line, upload=upload, existing=once))
                    found.append((position, message))
                    break
        if placement and found:
            placement.adopt(db, found)
        if idempotency and results:
            record_all(db, [(idempotency, results)])
        return results


def withdraw_repeated(db: sqlite3.Connection, identity: Identity) -> None:
    """Supersede each returned message that had been sent again before it came back."""
    returned, log, uploads = ReturnedMessages(db), Log(db), Uploads(db)
    if not ((restore := Restore.read(db)) and (last := returned.last())):
        return
    since = [at for at in log.issued_in(restore.at, times.FOREVER) if at < last]
    requests: dict[str | int, list[int]] = defaultdict(list)
    for position in log.positions(identity.site, among=since, notices=False, purged=False):
        requests[uploads.holding(position) or position].append(position)
    for upload, positions in requests.items():
        lines = uploads.positions(upload) if isinstance(upload, str) else positions
        tags = [tag_of(entry.assertion.header) for entry in log.each(lines) if not entry.purged]
        found = _repeated(returned, tags, 0)
        for entry in log.each(positions) if found else ():
            if (new := entry.assertion).header.revision_of:  # The two are a fork, which is settled.
                continue
            if new.header.kind in COPY_KINDS:  # Its nonce starts with a slot, which is no tag.
                continue
            for position in found.get(tag_of(new.header), ()):
                old = log.at(position)
                if position > entry.cursor.position and old.is_live:
                    when = max(new.header.issued, old.assertion.header.issued)
                    log.append([notices.notice_for(identity, old.assertion, when, new.cid)])
    notices.settle(db, identity)
