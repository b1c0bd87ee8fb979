"""Slots: keyed hashes of what a result or a copy answers, which its duplicates share.

When the operator withdraws a result or a copy, the notice names its slot. A restored site may get
back only that notice, and must still know not to make the same thing again. The key is in the log,
so it outlasts a restore and a key rotation, and no partner can test a guess against a slot.
"""

from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from factmesh.assertion import Assertion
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
    purged: bool
    domain: str
    issued: int
    kind: str | None


class Slots(Repository):
    """Computes slots, and finds the notices that name them."""

    def of(self, own: Assertion) -> str | None:
        """The slot of one of this site's assertions, if it is a result or a copy."""
        header = own.header
        if header.is_notice or header.dataset or not own.data:
            return None
        if header.kind in annotations.COPY_KINDS and annotations.found_at(own):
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

    def withdrawals(self, site: str, after: int = 0) -> list[Withdrawal]:
        """The site's notices after a log position that name a slot."""
        return self._withdrawals("slot NOT NULL AND notices.position > ?", site, after)

    def purged(self, site: str) -> set[str]:
        """The slots that the site's operator has purged, in any domain."""
        query = """SELECT slot FROM notices INDEXED BY notices_slot
            WHERE slot NOT NULL AND purged AND source = ?"""
        return set(self._column(query, (site,)))

    def retracted(self, site: str, domain: str) -> dict[str, int]:
        """When each of a domain's slots was last withdrawn."""
        query = """SELECT slot, max(log.issued) FROM notices INDEXED BY notices_slot
            CROSS JOIN log USING (position)
            WHERE slot NOT NULL AND log.source = ? AND domain = ? GROUP BY slot"""
        return dict(self._db.execute(query, (site, domain)))

    def withdrawals_of(self, site: str, slot: str) -> list[Withdrawal]:
        return self._withdrawals("slot = ?", site, slot)

    def _withdrawals(self, condition: str, site: str, value: object) -> list[Withdrawal]:
        query = f"""SELECT slot, purged, header, log.source, domain, log.issued
            FROM notices INDEXED BY notices_slot CROSS JOIN log USING (position)
            WHERE notices.source = ? AND {condition}"""
        return [
            Withdrawal(slot, purged, header.domain, header.issued, header.kind)
            for slot, purged, *packed in self._db.execute(query, (site, value))
            for header in [unpack_header(*packed)]
        ]

    def _hash(self, *parts: object) -> str:
        data = msgspec.msgpack.encode(parts)
        return blake2b(data, key=self._key, digest_size=DIGITS // 2).hexdigest()

    @cached_property
    def _key(self) -> bytes:
        return bytes(self._column("SELECT key FROM slot_key")[0])


own_tables(__name__, "slot_key", on_purge=None)
