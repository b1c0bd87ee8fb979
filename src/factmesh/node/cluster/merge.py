"""Takes the union of two members' logs that have diverged.

Assertions are signed and never change, so their union is safe, and it brings the notices along.
For the other tables, the state at which the logs parted is not known. So whatever withdraws or
restricts wins, and a setting that differs is reported.
"""

import sqlite3
from bisect import bisect_left
from itertools import islice

from msgspec.structs import replace

from factmesh.assertion import Assertion, new_nonce
from factmesh.cluster.rows import Row, copy_missing, differing
from factmesh.datasets.view_definitions import DatasetName, ViewDefinitions
from factmesh.errors import Refused
from factmesh.exchange.core import notices
from factmesh.exchange.retention import purge
from factmesh.federation.contracts import commands
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.directory.profiles import Profiles
from factmesh.federation.erasure.content import held_content
from factmesh.federation.erasure.holders import Holders
from factmesh.federation.erasure.report import SiteHolding
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.federation.sync.admission import admit
from factmesh.federation.sync.recovery import RecoveryState, reconcile
from factmesh.formats import times
from factmesh.keys import Identity
from factmesh.node.cluster.merge_follows import merge_follows
from factmesh.node.tokens import merge_tokens
from factmesh.store import Entry, Log, Objects, signer_of
from factmesh.store.arrivals import Arrivals
from factmesh.store.blocks import Blocks
from factmesh.store.purges import erase, invalidate_index
from factmesh.store.recovery.forks import Forks

_BATCH_BYTES = 16 << 20
_BATCH_ENTRIES = 5000

_ADDED_TO = {
    "requests": ("key", "attempt"),
    "uploads": ("id",),
    "contexts": ("url",),
    "findings": ("domain", "place"),
    "met_notices": ("original",),
    "upstream_terms": ("contract", "source", "domain", "publisher", "purpose", "licence"),
    "checkpoints": ("digest",),
    "erasure_links": ("parent", "holding", "via"),
    "erasure_unable": ("site",),
    "slot_key": ("key",),
}
"""The tables whose rows only record what has happened, each with its key."""

_SETTINGS = {
    "models": ("The model of {domain}", ("source", "domain", "part", "document")),
    "derivers": ("The rules or a pipeline of {domain}", ("domain", "name", "spec")),
    "dataset_views": ("The view {iri}", ("iri", "definition")),
    "age_limits": ("The age limit of {domain}", ("source", "domain", "span")),
    "domain_descriptions": ("The description of {domain}", ("source", "domain", "description")),
    "site_names": ("The name of {site}", ("site", "name")),
}
"""The tables of settings, each with the words for a row and the columns to compare."""


def merge_logs(
    identity: Identity, others: list[sqlite3.Connection], db: sqlite3.Connection
) -> list[str]:
    """Add all that the other logs have to this one, and name the settings in which they differ.

    The site then counts as restored, so partners return what only a lost member had.
    """
    log, now, differences = Log(db), times.now(), set[str]()
    shared = min((_shared_length(log, Log(other)) for other in others), default=log.head().position)
    parted, key = _last_own(log, identity, shared)
    recovery, public = RecoveryState(db), PublicDomains(db)
    opened = public.listed()
    # Dated back for now, so that `reconcile` finds a keyed request that both sides have stored.
    restore = recovery.begin(parted, key, parted)
    for domain in opened:  # Unlike a backup, the logs show every closing.
        public.open(domain.source, domain.domain, now)
    for other in others:
        for table, (words, columns) in _SETTINGS.items():
            differences |= {words.format(**row) for row in differing(db, other, table, columns)}
        _Merge(db, other, identity, now).run()
    reconcile(db, identity, shared)
    restore._replace(at=now).save(db)
    invalidate_index(db)
    return sorted(differences)


def _shared_length(ours: Log, theirs: Log) -> int:
    """How many entries two logs begin with alike."""
    positions = range(1, min(ours.head().position, theirs.head().position) + 1)
    return bisect_left(positions, True, key=lambda at: not ours.has(theirs.at(at).cursor))


def _last_own(log: Log, identity: Identity, until: int) -> tuple[int, str]:
    """The time and the key of the site's last assertion up to a position."""
    for position in log.positions(identity.site, until=until, limit=1, newest_first=True):
        header = log.at(position).assertion.header
        return min(header.issued, times.now()), signer_of(header)
    return 0, identity.site


class _Merge:
    """Adds one other log to this one, inside a transaction."""

    def __init__(
        self, db: sqlite3.Connection, other: sqlite3.Connection, identity: Identity, now: int
    ) -> None:
        self._db, self._other, self._identity, self._now = db, other, identity, now
        self._ours, self._theirs = Log(db), Log(other)
        self._shared = _shared_length(self._ours, self._theirs)
        self._parted, _ = _last_own(self._ours, identity, self._shared)
        """A time at which the logs had not parted yet."""

    def run(self) -> None:
        self._contracts()
        self._views()
        self._entries()
        self._records()
        self._purges()
        merge_follows(self._db, self._other, self._identity, self._moved)
        self._restrictions()
        merge_tokens(self._db, self._other, self._parted)
        # One log may have derived from what the other has withdrawn.
        self._ours.derivations.settle_through(self._shared)
        notices.settle(self._db, self._identity)

    def _contracts(self) -> None:
        ours, theirs = ContractRepository(self._db), ContractRepository(self._other)
        for history in KeyHistories(self._other).all():
            KeyHistories(self._db).learn(history)
        adopted = {record.id for record in theirs.adopted()}
        for record in theirs.all():
            if not (known := ours.get(record.id)):
                shown = record.id in adopted
                ours.add(self._identity.site, record.statement, self._now, shown=shown)
            if record.acceptance and not (known and known.acceptance):
                ours.countersign(record.id, record.acceptance)
            if record.ending and record.over_at is not None:
                head = min(record.over_head or 0, self._shared)
                ours.end(record.id, record.ending, record.over_at, head)
        for partner in theirs.partners():
            ours.learn_addresses(partner, ours.addresses(partner) + theirs.addresses(partner))
        PublicDomains(self._db).merge(self._other, self._identity)
        if profile := Profiles(self._other).of(self._identity.site):
            Profiles(self._db).put_if_newer(profile.statement)

    def _views(self) -> None:
        """Take over what the other log has done to views. Call this before the entries are added.

        A view that it has dropped goes, or the next sync would publish its rows again. Its
        definition of any other view holds if only it has synced that view since.
        """
        ours, theirs = ViewDefinitions(self._db), ViewDefinitions(self._other)
        for view in ours.all():
            if not theirs.get(view.own.iri) and self._has_synced(self._theirs, view.own):
                ours.remove(view.own.iri)
        for view in theirs.all():
            own = view.own
            is_later = self._has_synced(self._theirs, own) and not self._has_synced(self._ours, own)
            if is_later and all(view.of != reader.own for reader in ours.downstream(own.iri)):
                ours.put(view)

    def _has_synced(self, log: Log, name: DatasetName) -> bool:
        dataset = log.datasets.find(name.source, name.domain, name.iri)
        return dataset is not None and Forks(log.db).has_entries_after(dataset.id, self._shared)

    def _entries(self) -> None:
        ours, position = self._ours, self._shared
        Delegations(self._db).stamp(ours.head().position)
        while batch := self._theirs.after(position, _BATCH_BYTES):
            position = batch[-1].cursor.position
            new = [entry for entry in batch if not ours.position_of(entry.assertion.cid)]
            named = {cid for entry in new for cid in entry.assertion.header.attachments}
            objects = Objects(self._other)
            files = {cid: data for cid in named if (data := objects.get(cid)) is not None}
            for entry in new:  # First, so that `admit` purges along these links too.
                inputs = self._theirs.derivations.inputs_of(cid := entry.assertion.cid)
                if entry.assertion.header.dataset:
                    ours.derivations.link((input_, cid) for input_ in inputs)
                elif inputs:
                    ours.derivations.record(entry.assertion, tuple(inputs))
            admit(self._db, self._identity, map(_storable, new), files)
            for entry in new:
                self._link(entry)

    def _link(self, entry: Entry) -> None:
        """Copy what the other log keeps under the position of an entry that was new here."""
        cid, there = entry.assertion.cid, entry.cursor.position
        if not (here := self._ours.position_of(cid)):
            if entry.assertion.data:
                raise Refused(f"A member has lost a file that is attached to {cid}.")
            return
        if contract := Arrivals(self._other).contract_of(there):
            Arrivals(self._db).add(here, here, contract)
        delegations = Delegations(self._db)
        for contract, chain in Delegations(self._other).receipts(there):
            delegations.record(here, contract, chain)
        if not self._ours.is_purged(cid):
            Blocks(self._db).copy_held(self._other, there, here)

    def _moved(self, position: int) -> int | None:
        """The position here of an entry of the other log."""
        row = self._theirs.row(position)
        return row and self._ours.position_of(row.cid)

    def _records(self) -> None:
        head = self._ours.head().position

        def part(row: Row) -> Row | None:
            first, last = self._moved(row["first"]), self._moved(row["last"])
            is_whole = first and last and last - first == row["last"] - row["first"]
            return row | {"first": first, "last": last} if is_whole else None

        def column_type(row: Row) -> Row:
            return row | {"first": min(row["first"], self._shared + 1), "last": head}

        def suspended(row: Row) -> Row | None:
            return row | {"id": None} if row["at"] > self._parted else None

        def report(row: Row) -> Row | None:
            is_own = SiteHolding.read(row["holding"]).site == self._identity.site  # Signed anew.
            return None if is_own else row | {"serial": Holders(self._db).last_serial() + 1}

        for table, key in _ADDED_TO.items():
            copy_missing(self._db, self._other, table, key)
        copy_missing(self._db, self._other, "upload_parts", ("first",), part)
        copy_missing(self._db, self._other, "column_types", ("domain", "name"), column_type)
        copy_missing(self._db, self._other, "suspended", ("at", "data"), suspended)
        copy_missing(self._db, self._other, "erasure_reports", ("holding",), report)

    def _purges(self) -> None:
        """Purge what the other log has purged, and what it has derived from what this one has."""
        ours, theirs = self._ours, self._theirs
        purged = (row.cid for row in map(theirs.row, theirs.positions(purged=True)) if row)
        while cids := list(islice(purged, _BATCH_ENTRIES)):
            due = set(cids) - ours.purged_among(cids)
            entries = [entry for entry in map(ours.get, sorted(due)) if entry]
            aged = {cid for cid in due if theirs.visibility.has_aged_out(cid)}
            erase(self._db, (entry for entry in entries if entry.assertion.cid in aged), aged=True)
            self._purge(
                [entry.assertion.cid for entry in entries if entry.assertion.cid not in aged]
            )
        added = ours.positions(self._identity.site, after=self._shared, purged=False, notices=False)
        self._purge(
            [
                row.cid
                for row in map(ours.row, added)
                if row and any(map(self._was_purged_by_choice, ours.derivations.inputs_of(row.cid)))
            ]
        )

    def _was_purged_by_choice(self, cid: str) -> bool:
        return self._ours.is_purged(cid) and not self._ours.visibility.has_aged_out(cid)

    def _purge(self, cids: list[str]) -> None:
        held = held_content(self._db)
        if due := [cid for cid in cids if cid not in held]:
            purge.purge(self._db, self._identity, due, held=held)

    def _restrictions(self) -> None:
        ours, theirs = self._ours.visibility, self._theirs.visibility
        for key in theirs.distrusted() - ours.distrusted() - {self._identity.key.did}:
            commands.set_distrusted(self._db, self._identity, key, True, self._now)
        # An age limit purges for good, so the longer one holds until the owner sets it again.
        spans = {(source, domain): span for source, domain, span in theirs.age_limits()}
        for source, domain, span in ours.age_limits():
            if (other := spans.get((source, domain))) is None or other > span:
                ours.set_age_limit(source, domain, other)
        requests, others = ErasureRequests(self._db), ErasureRequests(self._other)
        for held in (request for cid in others.held() for request in others.of(cid)):
            requests.add(held._replace(purge=None))
            for request in requests.of(held.cid):
                if held.hold and not request.hold:
                    requests.save(request._replace(hold=held.hold))
            requests.mark_stale([held.cid])


def _storable(entry: Entry) -> Assertion:
    """An entry's assertion. A purged one gets a nonce, or `erase` would take it as recorded."""
    assertion = entry.assertion
    if entry.purged:
        return Assertion(assertion.cid, replace(assertion.header, nonce=new_nonce()), b"")
    return assertion
