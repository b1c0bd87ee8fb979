"""Looking up the results that a job has signed, and comparing new results with them."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import pyoxigraph as ox

from factmesh.assertion import Assertion, quads
from factmesh.exchange.core import notices
from factmesh.exchange.rules.jobs import JobSpec
from factmesh.keys import Identity
from factmesh.store import Entry, Log, annotations
from factmesh.store.restore_record import Restore
from factmesh.store.slots import Slots


class StoredResult(NamedTuple):
    """A result in the log, with the start and end of its window if it has one."""

    entry: Entry
    window: tuple[int, int] | None

    @property
    def assertion(self) -> Assertion:
        return self.entry.assertion


class StoredResults:
    """The results of one job. Lookups are cached, so use an instance for one step only."""

    def __init__(self, db: sqlite3.Connection, identity: Identity, spec: JobSpec) -> None:
        self._log = Log(db)
        self._site = identity.site
        self._spec = spec
        self._slots = Slots(db, identity)
        self._pipeline = None if spec.kind == "rules" else spec.name
        self._restore = Restore.read(db)
        self.was_restored = self._restore is not None
        self._kinds = ("inference", "provenance") if spec.kind == "rules" else ("result",)
        self.get = cache(self._get)
        """The result with this CID, if it is this job's and is neither withdrawn nor purged."""
        self.withdrawn_by_operator = cache(self._withdrawn_by_operator)

    def of(self, cid: str) -> list[StoredResult]:
        """The current results that have this input."""
        derived = self._log.derivations.of(cid, unless_withdrawn_by=self._site)
        return list(filter(None, map(self.get, derived)))

    def withdrawn_kinds(self, cid: str) -> set[str | None]:
        """The kinds of this input's own results that the operator has withdrawn or purged."""
        purged = map(self._log.header, self._log.derivations.purged_of(cid))
        retracted = (result.assertion.header for result in self.withdrawn_by_operator(cid)[None])
        known = {h.kind for h in (*purged, *retracted) if h and h.derived_from == (cid,)}
        return known.union(kind for kind in self._kinds if self.is_slot_withdrawn(kind, (cid,)))

    def is_slot_withdrawn(
        self, kind: str, inputs: tuple[str, ...], window: tuple[int, int] | None = None
    ) -> bool:
        """Whether the operator has withdrawn such a result. Only its notice may be here."""
        slot = self._slots.of_result(kind, inputs, self._pipeline, window)
        found = self._slots.withdrawals_of(slot)
        return any(one.domain == self._spec.domain for one in found)

    def retracted_as_orphan(self, cid: str, kind: str) -> str | None:
        """An input's result that was retracted after a restore, before the input returned."""
        if not self._restore:
            return None
        log = self._log
        for entry in filter(None, map(log.get, log.derivations.of(cid))):
            if (
                entry.notice
                and self._own(entry)
                and entry.assertion.header.kind == kind
                and entry.notice < (log.position_of(cid) or 0)
                and log.at(entry.notice).assertion.header.issued >= self._restore.at
                and not notices.by_operator(log, entry.assertion.cid)
            ):
                return entry.assertion.cid
        return None

    def _withdrawn_by_operator(self, cid: str) -> dict[tuple[int, int] | None, list[StoredResult]]:
        """The results with this input that were retracted or superseded by hand, by window."""
        log, results = self._log, defaultdict(list)
        for derived in filter(log.has_notice, log.derivations.of(cid)):
            if notices.by_operator(log, derived) and (result := self._own(log.get(derived))):
                results[result.window].append(result)
        return results

    def lost(self, cids: Iterable[str]) -> set[str]:
        return {item.assertion.cid for item in map(self._log.get, cids) if item and is_lost(item)}

    def _get(self, cid: str) -> StoredResult | None:
        entry = self._log.get(cid)
        return self._own(entry) if entry and entry.notice is None else None

    def _own(self, entry: Entry | None) -> StoredResult | None:
        if not entry or not entry.assertion.data:
            return None
        header, terms = entry.assertion.header, annotations.result_of(entry.assertion)
        if (header.source, terms.get("pipeline")) != (self._site, self._pipeline):
            return None
        if header.kind not in self._kinds or self._spec.kind == "continuous":
            return None
        return StoredResult(entry, annotations.window_of(terms))


def is_lost(entry: Entry) -> bool:
    """Whether an input is missing only because it was transient or has passed an age limit."""
    return entry.notice is None and (entry.too_old or not (entry.assertion.data or entry.purged))


def same(old: list[StoredResult], new: list[Assertion]) -> bool:
    """Whether results have the same inputs, validity and graphs, apart from blank node labels."""
    stored = [result.assertion for result in old]
    if _headers(stored) != _headers(new) or not all(result.entry.is_live for result in old):
        return False
    before, after = _joined(stored), _joined(new)
    return before == after or (
        len(before) == len(after) and _canonical(before) == _canonical(after)
    )


def _headers(results: list[Assertion]) -> list[str]:
    headers = (result.header for result in results)
    return sorted(str((h.kind, h.derived_from, h.valid_from, h.valid_until)) for h in headers)


def _joined(results: list[Assertion]) -> set[str]:
    """The results as N-Quads with a graph for each kind, and Skolem IRIs as blank nodes."""
    kinds = {f"<{result.header.node}": result.header.kind for result in results}

    def blank(term: str) -> str:
        node, _, label = term.partition("#")
        return f"_:{kinds[node]}{label[:-1]}" if node in kinds else term

    return {
        f"{blank(s)} {p} {blank(o)} {quads.iri(f'urn:{result.header.kind}')} .\n"
        for result in results
        for s, p, o, graph in result.signed_quads()
        if graph
    }


def _canonical(lines: set[str]) -> set[str]:
    dataset = ox.Dataset(ox.parse("".join(lines), ox.RdfFormat.N_QUADS, lenient=True))
    dataset.canonicalize(ox.CanonicalizationAlgorithm.RDFC_1_0)
    return set(map(str, dataset))
