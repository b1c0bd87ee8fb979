"""Storing found documents as assertions that say "found there", and no more."""

import sqlite3
from functools import partial
from hashlib import sha256
from typing import NamedTuple

import trio

from factmesh import times
from factmesh.assertion import Assertion, Header, new_nonce, quads, seal
from factmesh.assertion.header import FM
from factmesh.assertion.quads import PROV, XSD
from factmesh.crawler.custody import is_web
from factmesh.crawler.standing import original
from factmesh.crawler.trail import Stop
from factmesh.errors import FactmeshError, Refused
from factmesh.exchange import notices
from factmesh.exchange.parts import Parts
from factmesh.exchange.worker import Worker
from factmesh.keys import Identity
from factmesh.store import Log

FOUND_AT, FOUND_WHEN, GRADE = (f"<{FM}{name}>" for name in ("foundAt", "foundWhen", "grade"))

_BATCH_DOCUMENTS = 250
_BATCH_BYTES = 4 << 20
_WRITE_BYTES = 32 << 20
_HELD = "SELECT url, cid FROM findings WHERE domain = ? AND url = ?"


class _Copy(NamedTuple):
    url: str
    grade: str
    text: str
    digest: bytes
    dates: tuple[int | None, int | None]
    replaces: str | None
    restricted_by: tuple[str, ...]
    inputs: tuple[str, ...]
    signed: tuple[str, str] | None
    """The source and the CID of the assertion that it is a copy of."""


class Merged(NamedTuple):
    stored: int = 0
    unchanged: int = 0


async def merge(parts: Parts, stops: list[Stop], domain: str, found: int) -> Merged:
    """All is sealed before any is stored. A second run stores just what the first did not."""
    db = parts.database.reader
    wanted = [stop for stop in stops if stop.text]
    copies: dict[Stop, _Copy] = {}
    emptied: list[tuple[str, str]] = []
    for number, stop in enumerate(stops):
        if stop.text and (copy := _copy_of(db, stop, domain)):
            copies[stop] = copy
        elif stop.reading and not stop.reading.text and is_web(stop.url):
            emptied += db.execute(_HELD, (domain, stop.url))
        if not number % _BATCH_DOCUMENTS:
            await trio.lowlevel.checkpoint()
    sealed = await _seal_in_workers(
        parts, _runs(list(copies.values()), _BATCH_BYTES), domain, found
    )
    for run in _runs(list(copies.values()), _WRITE_BYTES, len(copies)):
        pairs = [(copy, sealed[copy.url]) for copy in run]
        await parts.database.write(partial(_store, parts.keyring.identity, pairs))
    if emptied:
        await parts.database.write(partial(_forget, parts.keyring.identity, domain, emptied))
    for stop in copies:
        stop.stored = sealed[stop.url].cid
    return Merged(len(copies), len(wanted) - len(copies))


def _copy_of(db: sqlite3.Connection, stop: Stop, domain: str) -> _Copy | None:
    """None if the domain has it already, at that grade or a better one."""
    origin, log = stop.origin, Log(db)
    cid, theirs = stop.reading.signed if stop.reading and stop.reading.signed else ("", None)
    said = " ".join((*origin.inputs, *origin.restricted_by, cid, stop.text))
    digest = sha256(said.encode()).digest()
    query = "SELECT digest, grade, cid FROM findings WHERE domain = ? AND url = ?"
    old_digest, old_grade, old = db.execute(query, (domain, stop.url)).fetchone() or (b"", "", None)
    withdrawn = old and log.is_withdrawn(old)
    # The grades happen to be in the order of the alphabet. What was retracted stays so.
    if digest == old_digest and (old_grade <= stop.grade or withdrawn):
        stop.stored = None if withdrawn else old
        return None
    return _Copy(
        stop.url,
        stop.grade,
        stop.text,
        digest,
        (theirs.valid_from, theirs.valid_until) if theirs else (None, None),
        None if withdrawn else old,
        origin.restricted_by,
        origin.inputs,
        (theirs.source, cid) if theirs else None,
    )


def _runs(copies: list[_Copy], size: int, count: int = _BATCH_DOCUMENTS) -> list[list[_Copy]]:
    runs: list[list[_Copy]] = []
    room = 0
    for copy in copies:
        if room <= 0 or len(runs[-1]) >= count:
            runs.append([])
            room = size
        runs[-1].append(copy)
        room -= len(copy.text)
    return runs


async def _seal_in_workers(
    parts: Parts, runs: list[list[_Copy]], domain: str, found: int
) -> dict[str, Assertion]:
    sealed: dict[str, Assertion] = {}
    failures: list[FactmeshError] = []

    async def work() -> None:
        try:
            while runs and not failures:
                rows = await parts.workers.call("message_seconds", _seal, runs.pop(), domain, found)
                sealed.update(rows)
        except FactmeshError as error:
            failures.append(error)

    async with trio.open_nursery() as nursery:
        for _ in range(parts.workers.count):
            nursery.start_soon(work)
    if failures:
        raise failures[0]
    return sealed


def _seal(worker: Worker, copies: list[_Copy], domain: str, found: int) -> dict[str, Assertion]:
    when = f'"{times.write(found)}"^^<{XSD}dateTime>'
    sealed = {}
    for copy in copies:
        try:
            place = quads.iri(copy.url)
        except ValueError:
            place = quads.literal(copy.url)
        remarks = [(FOUND_AT, place), (FOUND_WHEN, when), (GRADE, quads.literal(copy.grade))]
        if copy.signed:
            remarks.append((f"<{FM}foundSignedBy>", f"<{copy.signed[0]}>"))
            remarks.append((f"<{PROV}wasQuotedFrom>", f"<ipfs://{copy.signed[1]}>"))
        header = Header(
            worker.identity.site,
            domain,
            new_nonce(),
            times.now(),
            valid_from=copy.dates[0],
            valid_until=copy.dates[1],
            revision_of=copy.replaces,
            derived_from=copy.restricted_by,
            kind="secondary" if copy.grade == "secondary" else "found",
        )
        try:
            assertion = seal(worker.identity, header, quads.split(copy.text), remarks)
            if len(assertion.data) > worker.limits.assertion_bytes:
                raise worker.limits.exceeded("assertion_bytes", "Its assertion")
        except Refused as error:
            raise Refused(f"{copy.url} cannot be stored. {error}") from None
        sealed[copy.url] = assertion
    return sealed


def _store(
    identity: Identity, pairs: list[tuple[_Copy, Assertion]], db: sqlite3.Connection
) -> None:
    log = Log(db)
    log.append(one for _, one in pairs if not one.header.revision_of)
    for copy, assertion in pairs:
        if assertion.header.revision_of:
            notices.supersede(db, identity, assertion)
        db.executemany(
            "INSERT OR IGNORE INTO derivations VALUES (?, ?)",
            [(c, assertion.cid) for c in copy.inputs],
        )
        if any(map(log.is_withdrawn, copy.inputs)):  # That happened while the crawl ran.
            notices.retract(db, identity, assertion.cid)
    rows = [
        (one.header.domain, c.url, c.digest, c.grade, one.cid, c.signed and original(*c.signed))
        for c, one in pairs
    ]
    db.executemany("INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?)", rows)


def _forget(
    identity: Identity, domain: str, emptied: list[tuple[str, str]], db: sqlite3.Connection
) -> None:
    """These URLs no longer give facts of their own, so their old copies must not stand."""
    for url, cid in emptied:
        if not Log(db).is_withdrawn(cid):
            notices.retract(db, identity, cid)
            db.execute("DELETE FROM findings WHERE domain = ? AND url = ?", (domain, url))


def withdraw_copies(db: sqlite3.Connection, identity: Identity, originals: list[str]) -> None:
    """Retract the copies of assertions that turn out to be withdrawn, in whichever domain."""
    for one in originals:
        for (cid,) in db.execute("SELECT cid FROM findings WHERE original = ?", (one,)).fetchall():
            if not Log(db).is_withdrawn(cid):
                notices.retract(db, identity, cid)
