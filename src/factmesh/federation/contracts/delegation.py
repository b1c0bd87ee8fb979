"""Forwarding permission: the chains of offers that lead from an assertion's source to a site."""

import secrets
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import pairwise

import msgspec

from factmesh.errors import Refused
from factmesh.federation.contracts.contract import Offer, check_offer, denial_reason
from factmesh.federation.contracts.facts import Facts
from factmesh.formats import times
from factmesh.keys import Statement
from factmesh.store import Derivations, Repository, own_tables

_MAX_CHAINS = 8
_STAMP_BYTES = 8


@dataclass(frozen=True)
class DelegationChain:
    """Offers that allow forwarding, each made by the subscriber of the one before it."""

    statements: tuple[Statement, ...]
    offers: tuple[Offer, ...]

    @classmethod
    def check(cls, statements: tuple[Statement, ...]) -> "DelegationChain":
        chain = cls(statements, tuple(check_offer(statement)[1] for statement in statements))
        if not statements or not all(offer.forwarding for offer in chain.offers):
            raise Refused("A contract in its chain does not allow forwarding.")
        if any(offer.subscriber != after.publisher for offer, after in pairwise(chain.offers)):
            raise Refused("Its delegation chain is broken.")
        if len(chain.sites) <= len(statements):
            raise Refused("Its delegation chain passes a site twice.")
        return chain

    @cached_property
    def sites(self) -> set[str]:
        return {site for offer in self.offers for site in (offer.publisher, offer.subscriber)}

    @cached_property
    def public(self) -> bool:
        return all(offer.public for offer in self.offers)

    @cached_property
    def with_history(self) -> bool:
        return all(offer.with_history for offer in self.offers)

    @cached_property
    def until(self) -> int:
        ends = (offer.until for offer in self.offers if offer.until is not None)
        return min(ends, default=times.FOREVER)

    def includes(self, other: "DelegationChain") -> bool:
        """Whether this chain permits all that `other` does, for as long and to as many sites."""
        return self.until >= other.until and self.permits(other) and self.sites <= other.sites

    def permits(self, other: "DelegationChain") -> bool:
        return self.public >= other.public and self.with_history >= other.with_history

    def then(self, statement: Statement, offer: Offer) -> "DelegationChain":
        return DelegationChain((*self.statements, statement), (*self.offers, offer))

    def denial_reason(self, facts: Facts, offer: Offer, now: int) -> str | None:
        """Why this chain does not permit forwarding under `offer`, or None. Both sides check."""
        if not self.offers or self.offers[0].publisher != facts.header.source:
            return "it has no permission from its source to be forwarded"
        if self.offers[-1].subscriber != offer.publisher:
            return "its forwarding permission was given to another site"
        if offer.subscriber in self.sites:
            return "it came by way of the subscriber"
        if any(denial_reason(upstream, None, facts) for upstream in self.offers):
            return "its forwarding permission does not cover it"
        return self.lapse(now, public=offer.open)

    def lapse(self, now: int, *, public: bool) -> str | None:
        if now >= self.until:
            return "the permission to forward it has expired"
        if public and not self.public:
            return "its source has not allowed it to be made public"
        return None


NO_CHAIN = DelegationChain((), ())


def _widest_first(chain: DelegationChain) -> tuple[int, ...]:
    return -chain.until, -chain.public, -chain.with_history, len(chain.statements)


def widest(chains: Iterable[DelegationChain]) -> list[DelegationChain]:
    """Drop each chain that another includes, and cap the rest. Longest-lasting first."""
    kept: list[DelegationChain] = []
    for chain in sorted(chains, key=_widest_first):
        fits = len(kept) < _MAX_CHAINS or not any(other.permits(chain) for other in kept)
        if fits and not any(other.includes(chain) for other in kept):
            kept.append(chain)
    return kept


class Delegations(Repository):
    """Stores the delegation chains of each received assertion, by the contract that brought it.

    A regrant records that an entry became sendable after feeds may have passed it. A stamp is a
    random value that tells the log after a restore from the log before.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__(db)
        self._chains: dict[int, DelegationChain] = {}
        self._numbers: dict[int, tuple[DelegationChain, int]] = {}

    def has_any(self, position: int, *, public: bool = False) -> bool:
        """Whether an entry was ever free to be forwarded, or with `public` to be made public."""
        if public:
            return any(chain.public for _, chain in self.receipts(position))
        return self._exists("SELECT 1 FROM receipts WHERE position = ?", (position,))

    def came_from(self, position: int, partner: str) -> bool:
        query = """SELECT 1 FROM receipts JOIN contracts ON id = contract
            WHERE position = ? AND partner = ?"""
        return self._exists(query, (position, partner))

    def stored_chains(self) -> list[tuple[int, bytes]]:
        """Each chain's number and undecoded offers, for `check`."""
        return self._db.execute("SELECT id, leaves FROM chains").fetchall()

    def in_force(self, position: int) -> list[DelegationChain]:
        """The chains of an entry whose contract is not over."""
        query = """SELECT chain FROM receipts JOIN contracts ON id = contract
            WHERE position = ? AND over_at IS NULL"""
        return [self._chain(number) for number in self._column(query, (position,))]

    def receipts(self, position: int) -> list[tuple[str, DelegationChain]]:
        """All chains of an entry, each with its contract."""
        query = "SELECT contract, chain FROM receipts WHERE position = ?"
        rows = self._db.execute(query, (position,)).fetchall()
        return [(contract, self._chain(number)) for contract, number in rows]

    def record(self, position: int, contract: str, chain: DelegationChain) -> bool:
        """Store a chain. Returns whether it permits more; only then is it resent, so cycles end."""
        rows = self._db.execute(
            """SELECT chain, contract, over_at IS NULL FROM receipts JOIN contracts ON id = contract
            WHERE position = ?""",
            (position,),
        ).fetchall()
        same = [self._chain(number) for number, under, _ in rows if under == contract]
        if same and (chain in same or chain not in widest([*same, chain])):
            return False
        self._db.execute(
            "INSERT INTO receipts (position, contract, chain) VALUES (?, ?, ?)",
            (position, contract, self._number(chain)),
        )
        return not any(
            is_live and self._chain(number).includes(chain) for number, _, is_live in rows
        )

    def regrant(self, positions: list[int], now: int) -> None:
        """Make every feed recheck whether to send entries, and what this site derived from them."""
        affected = Derivations(self._db).with_derived(positions)
        first = max(now, self.last_regrant() + 1)
        self._db.executemany(
            "INSERT INTO regrants (serial, position) VALUES (?, ?)", enumerate(affected, first)
        )

    def regrant_results(self, cid: str, position: int, now: int) -> None:
        """Regrant what was derived from a new entry. After a restore, results may return first."""
        if Derivations(self._db).of(cid, 1):
            self.regrant([position], now)

    def has_regrant(self, serial: int) -> bool:
        return not serial or self._exists("SELECT 1 FROM regrants WHERE serial = ?", (serial,))

    def stamp(self, head: int) -> None:
        """Give the entries after `head` a new stamp."""
        row = (head + 1, secrets.token_bytes(_STAMP_BYTES))
        self._db.execute("INSERT OR REPLACE INTO stamps (position, stamp) VALUES (?, ?)", row)

    def stamp_at(self, position: int) -> bytes:
        query = "SELECT stamp FROM stamps WHERE position <= ? ORDER BY position DESC LIMIT 1"
        return self._value(query, (position,)) or bytes(_STAMP_BYTES)

    def regrants_after(self, serial: int, count: int = -1) -> list[tuple[int, int]]:
        query = "SELECT serial, position FROM regrants WHERE serial > ? ORDER BY serial LIMIT ?"
        return self._db.execute(query, (serial, count)).fetchall()

    def last_regrant(self) -> int:
        return self._value("SELECT max(serial) FROM regrants") or 0

    def _chain(self, number: int) -> DelegationChain:
        if number not in self._chains:
            query = "SELECT leaves FROM chains WHERE id = ?"
            (data,) = self._db.execute(query, (number,)).fetchone()
            statements = msgspec.msgpack.decode(data, type=tuple[Statement, ...])
            offers = tuple(statement.read(Offer) for statement in statements)
            self._chains[number] = DelegationChain(statements, offers)
        return self._chains[number]

    def _number(self, chain: DelegationChain) -> int:
        if id(chain) not in self._numbers:
            data = msgspec.msgpack.encode(chain.statements)
            (number,) = self._db.execute(
                """INSERT INTO chains (digest, leaves) VALUES (?, ?)
                ON CONFLICT DO UPDATE SET id = id RETURNING id""",
                (sha256(data).digest(), data),
            ).fetchone()
            self._numbers[id(chain)] = chain, number
        return self._numbers[id(chain)][1]


own_tables(__name__, "chains", "receipts", "stamps", "regrants", on_purge=None)
