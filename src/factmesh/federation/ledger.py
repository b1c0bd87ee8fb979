"""The contracts that a site has made, how far each has come, and what it knows of its partners."""

import sqlite3
from dataclasses import dataclass
from typing import Any

import msgspec

from factmesh.errors import Refused
from factmesh.federation.contract import Offer, contract_id
from factmesh.keys import KeyHistory, Statement
from factmesh.store import Cursor

_MOST_ADDRESSES = 16
_RECORDS = "SELECT * FROM contracts"

_encode = msgspec.msgpack.encode
_statement = msgspec.msgpack.Decoder(Statement).decode


@dataclass(frozen=True)
class Record:
    id: str
    partner: str
    statement: Statement
    offer: Offer
    acceptance: Statement | None
    cursor: Cursor
    delivered: int
    refused: int
    refusal: str | None

    @property
    def outbound(self) -> bool:
        """Whether this site is the publisher."""
        return self.offer.subscriber == self.partner


def _record(row: Any) -> Record:
    id_, partner, offer, acceptance, position, history, *tally = row
    statement = _statement(offer)
    accepted = _statement(acceptance) if acceptance else None
    return Record(
        id_, partner, statement, statement.read(Offer), accepted, Cursor(position, history), *tally
    )


class Ledger:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, contract: str) -> Record | None:
        row = self._db.execute(f"{_RECORDS} WHERE id = ?", (contract,)).fetchone()
        return _record(row) if row else None

    def all(self) -> list[Record]:
        return [_record(row) for row in self._db.execute(f"{_RECORDS} ORDER BY rowid")]

    def with_partner(self, partner: str) -> list[Record]:
        rows = self._db.execute(f"{_RECORDS} WHERE partner = ?", (partner,))
        return [_record(row) for row in rows]

    def totals(self) -> tuple[int, int]:
        """How many contracts there are, and how many assertions this site has refused."""
        records = self.all()
        return len(records), sum(one.refused for one in records if not one.outbound)

    def add(self, partner: str, offer: Statement) -> None:
        self._db.execute(
            "INSERT OR IGNORE INTO contracts (id, partner, offer) VALUES (?, ?, ?)",
            (contract_id(offer), partner, _encode(offer)),
        )
        self._db.execute(
            "INSERT OR IGNORE INTO partners (site, addresses) VALUES (?, ?)", (partner, _encode(()))
        )

    def countersign(self, contract: str, acceptance: Statement) -> None:
        self._db.execute(
            "UPDATE contracts SET acceptance = coalesce(acceptance, ?) WHERE id = ?",
            (_encode(acceptance), contract),
        )

    def advance(
        self, contract: str, cursor: Cursor, delivered: int, refused: int, refusal: str | None
    ) -> None:
        self._db.execute(
            """UPDATE contracts SET position = ?, history = ?, delivered = delivered + ?,
            refused = refused + ?, refusal = coalesce(?, refusal) WHERE id = ?""",
            (*cursor, delivered, refused, refusal, contract),
        )

    def partners(self) -> list[str]:
        return [site for (site,) in self._db.execute("SELECT site FROM partners")]

    def is_partner(self, site: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM partners WHERE site = ?", (site,)).fetchone())

    def addresses(self, partner: str) -> tuple[str, ...]:
        row = self._db.execute(
            "SELECT addresses FROM partners WHERE site = ?", (partner,)
        ).fetchone()
        return msgspec.msgpack.decode(row[0], type=tuple[str, ...]) if row else ()

    def learn_addresses(self, partner: str, addresses: tuple[str, ...]) -> None:
        merged = list(dict.fromkeys(addresses + self.addresses(partner)))[:_MOST_ADDRESSES]
        self._db.execute(
            "UPDATE partners SET addresses = ? WHERE site = ?", (_encode(merged), partner)
        )

    def pin_history(self, history: KeyHistory) -> None:
        """Keep the first history seen for a partner, and only ever extend it."""
        query = "SELECT history FROM partners WHERE site = ?"
        known = self._db.execute(query, (history.site,)).fetchone()[0] or b""
        if not history.data.startswith(known):
            raise Refused(f"{history.site} shows a key that is retired or was never committed to.")
        if history.data != known:
            self._db.execute(
                "UPDATE partners SET history = ? WHERE site = ?", (history.data, history.site)
            )
