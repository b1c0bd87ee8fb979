"""Finding the site's other results or copies that have the slot of a given one."""

from collections import defaultdict
from functools import cache

from factmesh.assertion import Assertion
from factmesh.keys import Identity
from factmesh.store import Entry, Log, annotations
from factmesh.store.slots import DIGITS, Slots


class SameSlot:
    """Looks up assertions by slot. Lookups are cached, so use an instance for one purge only."""

    def __init__(self, log: Log, identity: Identity) -> None:
        self.slots = Slots(log.db, identity)
        self._log = log
        self._site = identity.site
        self._crawled = cache(self._crawled_in)
        self._derived = cache(self._derived_from)

    def of(self, own: Assertion) -> list[Entry]:
        """The other entries of its domain that have its slot and are not purged."""
        header = own.header
        if (slot := self.slots.of(own)) is None:
            return []
        if annotations.is_crawled(own):
            cids = self._crawled(header.domain)[slot]
        else:
            cids = self._derived(header.domain, min(header.derived_from, default=""))[slot]
        return [*filter(None, (self._log.get(cid) for cid in cids if cid != own.cid))]

    def _crawled_in(self, domain: str) -> dict[str | None, list[str]]:
        log, found = self._log, defaultdict[str | None, list[str]](list)
        own = log.positions(self._site, domain, notices=False, purged=False)
        for cid, header in log.headers(log.of_kinds(own, annotations.COPY_KINDS)):
            found[header.nonce[:DIGITS]].append(cid)
        return found

    def _derived_from(self, domain: str, cid: str) -> dict[str | None, list[str]]:
        found: dict[str | None, list[str]] = defaultdict(list)
        for entry in filter(None, map(self._log.get, self._log.derivations.of(cid))):
            if entry.assertion.header.domain == domain:
                found[self.slots.of(entry.assertion)].append(entry.assertion.cid)
        return found
