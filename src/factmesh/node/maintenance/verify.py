"""The process that verifies everything a site has stored. It only reads, and `repair` writes."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Literal, NamedTuple

import msgspec

from factmesh.assertion import verify
from factmesh.config.home import Home
from factmesh.datasets.forks import unsettled
from factmesh.errors import Refused
from factmesh.federation.contracts.contract import (
    check_acceptance,
    check_ending,
    check_offer,
    contract_id,
)
from factmesh.federation.contracts.delegation import DelegationChain, Delegations
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.ipfs import Cid, file_cid
from factmesh.ipfs.cid import RAW
from factmesh.keys import KeyHistory, Keyring, Statement
from factmesh.node.maintenance.backup import databases
from factmesh.runtime.child import Parent
from factmesh.store import Inspection, Log, connect
from factmesh.store.index.manifest import damaged_files
from factmesh.store.log import columns_of, history_after
from factmesh.store.recovery.forks import Forks

_UNREADABLE = (Refused, ValueError, TypeError, OSError, sqlite3.DatabaseError)


class Defect(NamedTuple):
    """A piece of damage, with the kind of repair that could fix it."""

    name: str
    problem: str
    repair: Literal["rebuild", "rewrite", "fetch", "remove", "settle"] | None = None
    position: int = 0
    """The log position of the damaged assertion, or of the one that the file is attached to."""


Examination = Callable[[Home, sqlite3.Connection], Iterator[Defect | None]]
"""Yields a `Defect` for each damaged item, and None for each intact item."""


def _index(home: Home, _: sqlite3.Connection) -> Iterator[Defect | None]:
    damaged = damaged_files(home.index)
    yield Defect(", ".join(damaged), "The index is damaged.", "rebuild") if damaged else None


def _databases(home: Home, _: sqlite3.Connection) -> Iterator[Defect | None]:
    for path in databases(home):
        try:
            with closing(connect(path)) as db:
                verdict = " ".join(text for (text,) in db.execute("PRAGMA integrity_check(3)"))
        except sqlite3.Error as error:
            verdict = str(error)
        name = str(path.relative_to(home.path))
        yield None if verdict == "ok" else Defect(name, f"SQLite says: {verdict}.")


def _keys(home: Home, db: sqlite3.Connection) -> Iterator[Defect | None]:
    yield _attempt(home.keys.name, Keyring.load, home)
    for site, history in KeyHistories(db).stored():
        yield _attempt(site, KeyHistory.read, history)


def _contracts(_: Home, db: sqlite3.Connection) -> Iterator[Defect | None]:
    def check(contract: str) -> None:
        if record := ContractRepository(db).get(contract):
            check_offer(record.statement)
            if contract_id(record.statement) != contract:
                raise Refused("Its offer is not the one that its id stands for.")
            if record.acceptance:
                check_acceptance(record.acceptance, contract, record.offer)
            if record.ending:
                check_ending(record.ending, contract, record.offer)

    def check_chain(offers: bytes) -> None:
        DelegationChain.check(msgspec.msgpack.decode(offers, type=tuple[Statement, ...]))

    for contract in ContractRepository(db).ids():
        yield _attempt(contract, check, contract)
    for number, offers in Delegations(db).stored_chains():
        if defect := _attempt(f"delegation chain {number}", check_chain, offers):
            yield defect


def _attempt(name: str, check: Callable[[Any], object], value: object) -> Defect | None:
    try:
        check(value)
    except _UNREADABLE as error:
        return Defect(name, str(error))
    return None


def _assertions(_: Home, db: sqlite3.Connection) -> Iterator[Defect | None]:
    for position in range(1, Log(db).head().position + 1):
        db.execute("BEGIN")  # A short one, so that the write-ahead log does not pile up.
        try:
            defect = _assertion(db, position)
        except _UNREADABLE as error:
            defect = Defect(f"number {position} of the log", f"It cannot be read: {error}.")
        db.rollback()
        yield defect


def _assertion(db: sqlite3.Connection, position: int) -> Defect | None:
    cid, history, previous, header, data, columns = Inspection(db).entry(position)
    if not data and header and header.transient:
        return None
    actual_cid = file_cid(data)
    if actual_cid != cid and history_after(previous or b"", actual_cid) != history:
        return Defect(cid, "Its bytes do not match its CID.", "fetch", position)
    try:
        assertion = verify(data)
    except Refused as error:
        return Defect(cid, str(error))
    signed = actual_cid, assertion.header, columns_of(assertion.header)
    if (cid, header, columns) != signed or not Inspection(db).is_linked(position, assertion):
        return Defect(actual_cid, "Its stored metadata does not match it.", "rewrite", position)
    return None


def _forks(home: Home, db: sqlite3.Connection) -> Iterator[Defect | None]:
    log, forks = Log(db), Forks(db)
    try:
        site = Keyring.load(home).identity.site
    except _UNREADABLE:  # `_keys` reports it.
        return
    for cid, source in forks.all():
        ends = [end.cid for end in forks.ends(cid, source)]
        if source != site:
            ends = [end for end in ends if (entry := log.get(end)) and entry.is_live]
        problem = f"It has several current versions: {', '.join(ends)}."
        if len(ends) < 2:
            yield None
        elif source == site:
            yield Defect(cid, problem, "settle")
        else:
            yield Defect(cid, f"{problem} Ask {source} to retract all but one, or purge those.")
    for name in unsettled(log, site):
        yield Defect(name, "Records of a lost branch are not withdrawn. Sync it again.")


def _files(_: Home, db: sqlite3.Connection) -> Iterator[Defect | None]:
    for cid, data, position in Inspection(db).files():
        if data is None:
            yield Defect(cid, "It is missing.", "fetch", position) if position else None
        elif file_cid(data) != cid:
            repair: Any = "fetch" if position else "remove"
            yield Defect(cid, "Its bytes do not match its CID.", repair, position or 0)
        else:
            yield None


def _blocks(_: Home, db: sqlite3.Connection) -> Iterator[Defect | None]:
    """Check the blocks of added files. Damaged cache blocks are simply fetched again on use."""
    for multihash, data, record in Inspection(db).added_blocks():
        block = Cid(RAW, multihash)
        intact = data is not None and block.matches(data)
        problem = f"It is missing or does not match its CID. Add the files of {record} again."
        yield None if intact else Defect(str(block), problem)


EXAMINATIONS: list[tuple[str, Examination]] = [
    ("index", _index),
    ("database", _databases),
    ("keys", _keys),
    ("contract", _contracts),
    ("assertion", _assertions),
    ("fork", _forks),
    ("file", _files),
    ("block", _blocks),
]
"""The checks, by the kind of item that they examine."""


def main(daemon: Parent, home: Home) -> None:
    """Send (kind, defect) for each defect, (kind, count) after each kind, and finally None."""
    os.nice(10)
    db = connect(home.log)
    db.text_factory = lambda data: data.decode(errors="replace")
    for kind, examine in EXAMINATIONS:
        count = 0
        try:
            for count, defect in enumerate(examine(home, db), 1):  # noqa: B007
                if defect:
                    daemon.send((kind, defect))
        except sqlite3.DatabaseError as error:
            daemon.send((kind, Defect(f"all after number {count}", f"SQLite says: {error}.")))
        daemon.send((kind, count))
    daemon.send(None)
