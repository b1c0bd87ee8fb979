"""The stored contracts of a site, their feed cursors, and its partners' addresses."""

import sqlite3
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from factmesh.errors import BadRequest, NotFound, excerpt
from factmesh.federation.contracts.contract import Acceptance, Offer, contract_id
from factmesh.federation.contracts.criteria import Criteria
from factmesh.federation.contracts.cursor import FROM_THE_START, FeedCursor
from factmesh.federation.contracts.terms_of_use import NO_TERMS, TermsOfUse
from factmesh.keys import Statement
from factmesh.store import Log, Repository
from factmesh.store.sqlite.tables import PURGED_ERROR, own_tables

MOST_PUBLIC_FEEDS = 64
"""How many subscriptions to public domains one site may have."""

_MAX_ADDRESSES = 16
_SHORTEST_ID = 6
_RECORDS = """SELECT id, partner, outbound, offer, acceptance, ending, mark,
    over_at, over_head, delivered, refused, refusal, withheld, expired FROM contracts"""

_encode = msgspec.msgpack.encode
_statement = msgspec.msgpack.Decoder(Statement).decode


@dataclass(frozen=True)
class ContractRecord:
    """A stored contract: its signed statements, its feed cursor (`mark`) and its counts."""

    id: str
    partner: str
    outbound: bool
    """Whether this site is the publisher."""
    statement: Statement
    offer: Offer
    acceptance: Statement | None
    narrowing: Criteria | None
    ending: Statement | None
    mark: FeedCursor
    over_at: int | None
    over_head: int | None
    delivered: int
    refused: int
    refusal: str | None
    withheld: int = 0
    expired: int = 0

    @property
    def agreed_use(self) -> TermsOfUse:
        """The terms of use that the subscriber has signed."""
        return self.acceptance.read(Acceptance).use if self.acceptance else NO_TERMS

    def in_force(self, now: int) -> bool:
        return self.over_at is None and not self.offer.expired(now)


_Terms = tuple[Statement, Offer, Statement | None, Criteria | None, Statement | None]


@lru_cache(256)
def _terms(*encoded: Any) -> _Terms:
    """Decode an offer, an acceptance and an ending. A feed reads them again for each batch."""
    statement, acceptance, ending = (data and _statement(data) for data in encoded)
    narrowing = acceptance.read(Acceptance).criteria if acceptance else None
    return statement, statement.read(Offer), acceptance, narrowing, ending


def _record(row: Any) -> ContractRecord:
    id_, partner, outbound, *encoded, mark = row[:7]
    mark = msgspec.msgpack.decode(mark, type=FeedCursor) if mark else FeedCursor()
    return ContractRecord(id_, partner, bool(outbound), *_terms(*encoded), mark, *row[7:])


class ContractRepository(Repository):
    """Reads and writes contracts and partners. A `guest` is a subscriber to a public domain."""

    def get(self, contract: str) -> ContractRecord | None:
        row = self._db.execute(f"{_RECORDS} WHERE id = ?", (contract,)).fetchone()
        return _record(row) if row else None

    def find(self, text: str) -> ContractRecord:
        """Look up a contract by the id, or the start of the id, that a user has typed."""
        start = text.strip().lower()
        records = self._records("WHERE id >= ? AND id < ? || 'g' LIMIT 2", start, start)
        if not records or len(start) < _SHORTEST_ID:
            raise NotFound(f"There is no contract {excerpt(text)!r}. See `factmesh contract list`.")
        if len(records) > 1:
            raise BadRequest(f"Several contracts start with {start}. Give more of the id.")
        return records[0]

    def all(self) -> list[ContractRecord]:
        return self._records("ORDER BY rowid")

    def with_partner(self, partner: str) -> list[ContractRecord]:
        return self._records("WHERE partner = ?", partner)

    def inbound(self) -> list[ContractRecord]:
        return self._records("WHERE NOT outbound")

    def guests(self) -> list[ContractRecord]:
        return self._records("WHERE guest")

    def adopted(self) -> list[ContractRecord]:
        """The offers in this site's name that were unknown until a subscriber showed them."""
        return self._records("WHERE adopted")

    def active_ids(self) -> list[str]:
        """The ids of the accepted contracts with partners that have not ended."""
        query = (
            "SELECT id FROM contracts WHERE NOT guest AND over_at IS NULL AND acceptance NOT NULL"
        )
        return self._column(query)

    def ids(self) -> list[str]:
        return self._column("SELECT id FROM contracts")

    def parties(self, *, partners_by: int | None = None) -> list[str]:
        """The other parties to all contracts, or only partners with one accepted by that time."""
        query = """SELECT DISTINCT partner FROM contracts
            WHERE ?1 IS NULL OR NOT guest AND acceptance NOT NULL AND seen <= ?1"""
        return self._column(query, (partners_by,))

    def totals(self) -> tuple[int, int]:
        """How many contracts there are, and how many assertions this site has refused."""
        query = "SELECT count(*), total(refused) FILTER (WHERE NOT outbound) FROM contracts"
        count, refused = self._db.execute(query).fetchone()
        return count, int(refused)

    def add(self, site: str, statement: Statement, now: int, *, shown: bool = False) -> None:
        """Store an offer. `site` is this site. A public subscriber does not become a partner."""
        offer = statement.read(Offer)
        outbound = offer.publisher == site
        partner, guest = offer.subscriber if outbound else offer.publisher, outbound and offer.open
        self._db.execute(
            """INSERT INTO contracts (id, partner, outbound, guest, adopted, until, seen, offer)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET seen = iif(guest, excluded.seen, seen)""",
            (
                contract_id(statement),
                partner,
                outbound,
                guest,
                shown and not guest,
                offer.until,
                now,
                _encode(statement),
            ),
        )
        if not guest:
            self._db.execute(
                "INSERT OR IGNORE INTO partners (site, addresses) VALUES (?, ?)",
                (partner, _encode(())),
            )

    def forget_guests(self, kept: int, newcomer: str) -> list[str]:
        """Delete and name the public subscriptions seen longest ago. Each can be shown again."""
        deleted = []
        for among, values in (("AND partner = ?", (newcomer, MOST_PUBLIC_FEEDS)), ("", (kept,))):
            deleted += self._column(
                f"""DELETE FROM contracts WHERE rowid IN (SELECT rowid FROM contracts
                WHERE guest {among} ORDER BY seen DESC LIMIT -1 OFFSET ?) RETURNING id""",
                values,
            )
        return deleted

    def countersign(self, contract: str, acceptance: Statement) -> None:
        self._db.execute(
            "UPDATE contracts SET acceptance = ? WHERE id = ?", (_encode(acceptance), contract)
        )

    def end(self, contract: str, ending: Statement, now: int, head: int | None = None) -> None:
        """Store an ending. `head` is the log's position at `now`, if `now` is in the past."""
        head = Log(self._db).head().position if head is None else head
        self._db.execute(
            """UPDATE contracts SET ending = ?, over_at = ?, over_head = ?
            WHERE id = ? AND over_at IS NULL""",
            (_encode(ending), now, head, contract),
        )

    def next_expiry(self) -> int | None:
        return self._value("SELECT min(until) FROM contracts WHERE over_at IS NULL")

    def close_expired(self, now: int) -> None:
        self._db.execute(
            """UPDATE contracts SET over_at = until, over_head = ?
            WHERE over_at IS NULL AND until <= ?""",
            (Log(self._db).head().position, now),
        )

    def advance(
        self,
        contract: str,
        mark: FeedCursor,
        delivered: int = 0,
        refused: int = 0,
        refusal: str | None = None,
        skipped: tuple[int, int] = (0, 0),
    ) -> tuple[int, int, str | None, int, int]:
        """Move the cursor, add to the counts and return them. `skipped` is withheld and expired."""
        rows = self._db.execute(
            """UPDATE contracts SET mark = ?, delivered = delivered + ?, refused = refused + ?,
            refusal = coalesce(?, refusal), withheld = withheld + ?, expired = expired + ?
            WHERE id = ? RETURNING delivered, refused, refusal, withheld, expired""",
            (_encode(mark), delivered, refused, refusal, *skipped, contract),
        ).fetchall()
        return rows[0] if rows else (0, 0, None, 0, 0)

    def reset_skipped(self, contract: str) -> None:
        """Start the counts of what is withheld or expired again, as the feed starts again."""
        self._db.execute("UPDATE contracts SET withheld = 0, expired = 0 WHERE id = ?", (contract,))

    def set_totals(
        self,
        contract: str,
        delivered: int,
        refused: int,
        refusal: str | None,
        withheld: int,
        expired: int,
    ) -> None:
        """Replace the counts. A refusal that is counted already stays, as it may be scrubbed."""
        self._db.execute(
            """UPDATE contracts SET delivered = ?1, refused = ?2, withheld = ?4, expired = ?5,
            refusal = CASE refused WHEN ?2 THEN refusal ELSE ?3 END WHERE id = ?6""",
            (delivered, refused, refusal, withheld, expired, contract),
        )

    def rewind(self, publisher: str) -> None:
        """Reset the cursor of each subscription to `publisher`, so that all is sent again."""
        self._db.execute(
            "UPDATE contracts SET mark = ? WHERE partner = ? AND NOT outbound AND mark NOTNULL",
            (_encode(FROM_THE_START), publisher),
        )

    def partners(self) -> list[str]:
        return self._column("SELECT site FROM partners")

    def is_partner(self, site: str) -> bool:
        return self._exists("SELECT 1 FROM partners WHERE site = ?", (site,))

    def credential(self, partner: str) -> Statement | None:
        """The latest offer that `partner` has made to this site."""
        records = self._records(
            "WHERE partner = ? AND NOT outbound ORDER BY rowid DESC LIMIT 1", partner
        )
        return records[0].statement if records else None

    def addresses(self, partner: str) -> tuple[str, ...]:
        query = "SELECT addresses FROM partners WHERE site = ?"
        row = self._db.execute(query, (partner,)).fetchone()
        return msgspec.msgpack.decode(row[0], type=tuple[str, ...]) if row else ()

    def learn_addresses(self, partner: str, addresses: tuple[str, ...]) -> None:
        merged = list(dict.fromkeys(addresses + self.addresses(partner)))[:_MAX_ADDRESSES]
        self._db.execute(
            "UPDATE partners SET addresses = ? WHERE site = ?", (_encode(merged), partner)
        )

    def _records(self, condition: str, *values: object) -> list[ContractRecord]:
        return [_record(row) for row in self._db.execute(f"{_RECORDS} {condition}", values)]


def _scrub_errors(db: sqlite3.Connection) -> None:
    query = "SELECT id, refusal FROM contracts WHERE refusal NOT NULL"
    for id_, text in db.execute(query).fetchall():
        if Log(db).names_purged(text):
            db.execute("UPDATE contracts SET refusal = ? WHERE id = ?", (PURGED_ERROR, id_))


own_tables(
    __name__,
    "contracts",
    "partners",
    on_purge=None,
    after_purge=lambda database: database.write(_scrub_errors),
)
