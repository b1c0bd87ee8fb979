"""Slots: keyed hashes of what a result or a copy answers, which its duplicates share.

When the operator withdraws a result or a copy, the notice names its slot. A restored site may get
back only that notice, and must still know not to make the same thing again. No partner can test a
guess against a slot: the hash's key comes from the working key, and is stored when that changes.
"""

import hmac
import sqlite3
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from factmesh.assertion import Assertion
from factmesh.keys import Identity
from factmesh.store import annotations
from factmesh.store.derivations import RESULT_KINDS
from factmesh.store.packing import unpack_header
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables

DIGITS = 16
"""The length of a slot. A crawled copy's nonce starts with its slot."""


class Withdrawal(NamedTuple):
    """A notice that names a slot."""

    slot: str
    position: int
    purged: bool
    domain: str
    issued: int
    kind: str | None


class Slots(Repository):
    """Computes the slots of a site, and finds its notices that name them."""

    def __init__(self, db: sqlite3.Connection, identity: Identity) -> None:
        super().__init__(db)
        self._identity = identity

    def of(self, own: Assertion) -> str | None:
        """The slot of one of this site's assertions, if it is a result or a copy."""
        header = own.header
        if header.is_notice or header.dataset or not own.data:
            return None
        if annotations.is_crawled(own):
            return header.nonce[:DIGITS]
        if header.derived_from and own.origin != header.node:
            return self._hash("republished", header.derived_from)
        if header.kind not in RESULT_KINDS:
            return None
        terms = annotations.result_of(own)
        return self.of_result(
            header.kind, header.derived_from, terms.get("pipeline"), annotations.window_of(terms)
        )

    def of_result(
        self,
        kind: str,
        inputs: tuple[str, ...],
        pipeline: str | None,
        window: tuple[int, int] | None,
    ) -> str:
        return self._hash(kind, sorted(inputs), pipeline, window)

    def of_document(self, place: bytes, digest: bytes) -> str:
        return self._hash("crawled", place, digest)

    def withdrawals(self, after: int = 0) -> list[Withdrawal]:
        """The notices after a log position that name a slot."""
        index = "notices_position" if after else "notices_slot"
        return self._withdrawals(index, "slot NOT NULL AND notices.position > ?", after)

    def withdrawals_of(self, slot: str) -> list[Withdrawal]:
        return self._withdrawals("notices_slot", "slot = ?", slot)

    def keep_key(self) -> None:
        """Store the key, unless it is stored. This is due before the working key changes."""
        query = "INSERT INTO slot_key (key) SELECT ? WHERE NOT EXISTS (SELECT 1 FROM slot_key)"
        self._db.execute(query, (self._key,))

    def _withdrawals(self, index: str, condition: str, value: object) -> list[Withdrawal]:
        query = f"""SELECT slot, position, purged, header, log.source, domain, log.issued
            FROM notices INDEXED BY {index} CROSS JOIN log USING (position)
            WHERE notices.source = ? AND {condition}"""
        rows = self._db.execute(query, (self._identity.site, value))
        return [
            Withdrawal(slot, position, purged, header.domain, header.issued, header.kind)
            for slot, position, purged, *packed in rows
            for header in [unpack_header(*packed)]
        ]

    def _hash(self, *parts: object) -> str:
        data = msgspec.msgpack.encode(parts)
        return blake2b(data, key=self._key, digest_size=DIGITS // 2).hexdigest()

    @cached_property
    def _key(self) -> bytes:
        stored: bytes | None = self._value("SELECT key FROM slot_key")
        return stored or hmac.digest(self._identity.key.seed, b"factmesh slots", "sha256")


own_tables(__name__, "slot_key", on_purge=None)
