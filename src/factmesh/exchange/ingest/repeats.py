"""Recognising a message that is sent again after a restore has lost the record of its request.

Partners return only assertions, so each assertion must itself show where it came from. A message
with an Idempotency-Key, or of a file that is stored once, gets a tag as the first half of its
nonce. The tag is a keyed hash of the key or the file's name, and of the request's lines up to this
one. Without the site's working key it looks random, like the other half.
"""

import sqlite3
from hashlib import blake2b

import msgspec

from factmesh.api.publishing import Result
from factmesh.exchange.core import notices
from factmesh.exchange.core.message import Message
from factmesh.exchange.ingest.idempotency import IdempotencyRecord, record_all
from factmesh.exchange.ingest.uploads import Placement, latest_version
from factmesh.formats import times
from factmesh.keys import Identity
from factmesh.store import Log
from factmesh.store.recovery.returned import TAG_BYTES, ReturnedMessages, tag_of
from factmesh.store.restore_record import Restore

_PURPOSE = b"factmesh message tags 1"


def tagged(
    identity: Identity,
    messages: list[Message],
    idempotency: IdempotencyRecord | None,
    placement: Placement | None,
) -> list[Message]:
    """All messages of a request, with their tags if the request is to be stored only once."""
    origin: tuple[object, ...]
    if idempotency and idempotency.digest:
        origin = idempotency.key, idempotency.digest
    elif placement and placement.request.once:
        row, request = placement.row, placement.request
        origin = row.options, row.name or request.digest, request.offset
    else:
        return messages
    # Ed25519 signs deterministically, and this signature never leaves the process.
    hasher = blake2b(key=identity.key.sign(_PURPOSE), digest_size=TAG_BYTES)
    hasher.update(msgspec.msgpack.encode(origin))
    result = []
    for line, data, _ in messages:
        hasher.update(b"%d %d %b" % (line, len(content := data.strip()), content))
        result.append(Message(line, data, hasher.digest()))
    return result


def claim_returned(
    db: sqlite3.Connection,
    batch: list[Message],
    idempotency: IdempotencyRecord | None,
    placement: Placement | None,
) -> list[Result]:
    """The results of the messages that have been returned. They join the request's upload."""
    returned, log = ReturnedMessages(db), Log(db)
    if not (batch and batch[0].tag and returned.last()):
        return []
    once = placement is not None and placement.request.once
    since = idempotency.since if idempotency and not once else 0  # A key's life starts anew.
    results, found = [], []
    for message in batch:
        for position in returned.with_tag(message.tag, since):
            # A key gives the first try's CID. A file's line is stored again if it was withdrawn.
            entry = latest_version(log, log.at(position)) if once else log.at(position)
            if entry.is_live or not once:
                upload, line = placement.row.id if placement else None, message.line or None
                results.append(Result(entry.assertion.cid, line=line, upload=upload, existing=once))
                found.append((position, message))
                break
    if placement and found:
        placement.adopt(db, found)
    if idempotency and results:
        record_all(db, [(idempotency, results)])
    return results


def withdraw_repeated(db: sqlite3.Connection, identity: Identity) -> None:
    """Supersede each returned message that had been sent again before it came back."""
    returned, log = ReturnedMessages(db), Log(db)
    if not ((restore := Restore.read(db)) and (last := returned.last())):
        return
    since = [at for at in log.issued_in(restore.at, times.FOREVER) if at < last]
    for entry in log.each(log.positions(identity.site, among=since, notices=False, purged=False)):
        if (new := entry.assertion).header.revision_of:  # The two are a fork, which is settled.
            continue
        for position in returned.with_tag(tag_of(new.header)):
            old = log.at(position)
            if position > entry.cursor.position and old.is_live:
                when = max(new.header.issued, old.assertion.header.issued)
                log.append([notices.notice_for(identity, old.assertion, when, new.cid)])
    notices.settle(db, identity)
