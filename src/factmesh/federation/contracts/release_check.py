"""The release check: whether an entry of the log may be sent out of this site, by any route."""

import sqlite3
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from factmesh.assertion import Assertion, Header
from factmesh.assertion.dataset import Version, is_commit
from factmesh.federation.contracts.contract import Offer, denial_reason
from factmesh.federation.contracts.criteria import Criteria
from factmesh.federation.contracts.delegation import DelegationChain, Delegations, widest
from factmesh.federation.contracts.facts import Facts
from factmesh.federation.contracts.key_trust import KeyHistories, key_denial_reason
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import ContractRecord, ContractRepository
from factmesh.federation.contracts.terms_of_use import NO_TERMS, TermsOfUse
from factmesh.federation.contracts.upstream import dropped_term, licence_of
from factmesh.keys import KeyHistory
from factmesh.store import Entry, Log
from factmesh.store.dataset_branches import Branch
from factmesh.store.datasets import Role
from factmesh.store.entries import EntryRow
from factmesh.store.restore_record import Restore

_NO_PERMISSION = "no contract that is in force permits forwarding it"
_NO_HISTORY = "it is withdrawn, and the offer was made without --with-history"
_UNTRACED = "it is in a view, and a restore has lost its origin until the view is in step again"
_NO_HISTORY_UPSTREAM = "it is withdrawn, and an offer that brought it lacks --with-history"


class Verdict(NamedTuple):
    """The release check's result: a reason to withhold an entry, or what to send with it."""

    denial_reason: str | None = None
    chains: tuple[DelegationChain, ...] = ()
    """The forwarding permission to send with a partner's assertion."""
    notice: Assertion | None = None
    """The notice to send ahead of a withdrawn assertion, so that it never appears current."""


class ReleaseCheck:
    """Decides whether log entries may be sent. It caches lookups, so make one for each batch."""

    def __init__(self, db: sqlite3.Connection, site: str, now: int) -> None:
        self._site = site
        self._now = now
        self._log = Log(db)
        self._delegations = Delegations(db)
        self._contracts = ContractRepository(db)
        self._public = PublicDomains(db)

    # Making a cache costs as much as judging an entry, and most batches need none of these.

    @cached_property
    def _is_open(self) -> Callable[[str, str], bool]:
        return lru_cache(None)(self._public.is_open)

    @cached_property
    def _licence(self) -> Callable[[tuple[str, str]], str]:
        return lru_cache(None)(partial(licence_of, self._log.db, self._site))

    @cached_property
    def _history(self) -> Callable[[str], KeyHistory | None]:
        return lru_cache(None)(KeyHistories(self._log.db).of)

    @cached_property
    def _branch(self) -> Callable[[int, int], Branch]:
        return lru_cache(None)(self._log.datasets.syncs.branch)

    @cached_property
    def _was_restored(self) -> bool:
        return Restore.read(self._log.db) is not None

    @cached_property
    def _may_be_view(self) -> Callable[[int, int], bool]:
        @lru_cache(None)
        def may_be_view(dataset: int, issued: int) -> bool:
            if (position := self._log.datasets.version_with(dataset, issued)) is None:
                return True
            version = Version.read(self._log.at(position).assertion)
            return version is not None and version.is_view

        return may_be_view

    def judge(self, record: ContractRecord, entry: Entry) -> Verdict:
        facts = Facts(entry.assertion)
        header, offer = facts.header, record.offer
        if header.is_notice:
            reason = denial_reason(offer, None, facts) or self._notice_denial(record, entry)
            return Verdict(reason)
        if not record.in_force(self._now):
            return Verdict(f"the contract has {'ended' if record.ending else 'expired'}")
        return self.judge_terms(offer, record.narrowing, entry, facts)

    def outlet_denial_reason(self, entry: Entry, *, public: bool) -> str | None:
        """Why an entry may not go to readers who have no contract, such as IPFS or NDN readers.

        The readers are everyone if `public`, and else those whom this site chooses.
        """
        header = entry.assertion.header
        if public and not self._is_open(header.source, header.domain):
            return "its domain is not public"
        # Others may cite an assertion that was public, so it stays available by its CID.
        cited = public and self._public.withdrawn_while_open(entry)
        has_inputs = header.derived_from or header.dataset
        licence = self._licence((header.source, header.domain)) if has_inputs else ""
        nonce = TermsOfUse(licence=licence).nonce(bytes(16))
        terms = Offer(self._site, "", (header.source,), (header.domain,), nonce, 0)
        terms = replace(terms, public=public, open=public, with_history=cited)
        if header.is_notice:
            return self._never_free(entry, public=public) or self._key_denial(entry.assertion)
        return self.judge_terms(terms, None, entry, Facts(entry.assertion)).denial_reason

    def reads_content(self, row: EntryRow) -> bool:
        """Whether `outlet_denial_reason` may read this entry's content, or another's."""
        header, chains = self._log.header(row.cid), self._delegations.in_force(row.position)
        if header is None or header.derived_from or header.dataset:
            return True
        return any(offer.criteria != Criteria() for chain in chains for offer in chain.offers)

    def judge_terms(
        self, offer: Offer, narrowing: Criteria | None, entry: Entry, facts: Facts
    ) -> Verdict:
        """Check an assertion, which must not be a notice, against terms that are in force."""
        header = facts.header
        if reason := self._hidden(entry) or denial_reason(offer, narrowing, facts):
            return Verdict(reason)
        if entry.notice and self._is_reinstated(entry):
            entry = entry._replace(notice=None)
        if entry.notice and not offer.with_history:
            return Verdict(_NO_HISTORY)
        notices = self._log.notices(entry.assertion) if entry.notice else []
        sendable = [notice for notice in notices if not self._key_denial(notice)]
        if notices and not sendable:
            return Verdict("it is withdrawn, by a notice that only its source can deliver")
        notice = sendable[-1] if sendable else None
        if header.source == self._site:
            return Verdict(self._input_denial(offer, entry), notice=notice)
        if reason := self._key_denial(entry.assertion):
            return Verdict(reason)
        chains = self._delegations.in_force(entry.cursor.position)
        reasons = [
            chain.denial_reason(facts, offer, self._now)
            or _history_denial(chain, entry)
            or (None if offer.subscriber else dropped_term(chain.offers, NO_TERMS, is_copy=False))
            for chain in chains
        ]
        if usable := widest(chain for chain, why in zip(chains, reasons, strict=True) if not why):
            return Verdict(None, tuple(usable if offer.forwarding else usable[:1]), notice)
        return Verdict(reasons[0] if reasons else _NO_PERMISSION)

    def forwarding_denial_reason(
        self,
        entry: Entry,
        *,
        public: bool = False,
        use: TermsOfUse | None = None,
        is_copy: bool = False,
    ) -> str | None:
        """Why a partner's assertion may not be republished, or results derived from it be sent.

        `use` is the terms under which a result would go, and `is_copy` whether it is republished.
        """
        if entry.distrusted or entry.source_purged:  # A result outlives an input that has aged out.
            return self._hidden(entry)
        reason: str | None = _NO_PERMISSION
        for chain in self._delegations.in_force(entry.cursor.position):
            reason = chain.lapse(self._now, public=public) or _history_denial(chain, entry)
            if use is not None:
                reason = reason or dropped_term(chain.offers, use, is_copy=is_copy)
            if not reason:
                break
        return reason

    def _is_reinstated(self, entry: Entry) -> bool:
        """Whether it is a current record of a dataset, which only a lost branch has withdrawn."""
        datasets = self._log.datasets
        if (dataset := datasets.of(entry.assertion.header)) is None:
            return False
        branch = self._branch(dataset.id, dataset.committed)
        return datasets.is_reinstated(dataset.id, branch, entry.cursor.position)

    def _hidden(self, entry: Entry) -> str | None:
        reason = entry.why_hidden(self._now)
        return f"it {reason}" if reason else None

    def _key_denial(self, assertion: Assertion) -> str | None:
        header = assertion.header
        if header.source == self._site:
            return None
        return key_denial_reason(header, self._history(header.source))

    def _notice_denial(self, record: ContractRecord, entry: Entry) -> str | None:
        """Why a notice may not be sent. It goes wherever its target may have gone, at any time."""
        header = entry.assertion.header
        target = self._log.position_of(header.retracts or "")
        if is_commit(header) and (reason := self._commit_denial(record, entry)):
            return reason
        if reason := self._never_free(entry, public=record.offer.open):
            return reason
        if record.over_at is not None and target and target > (record.over_head or 0):
            # A restore changes positions, and a source's clock may be wrong, so both must agree.
            target_header = self._log.header(header.retracts or "")
            if target_header and target_header.issued > record.over_at:
                return "its target came after the contract was over"
        return self._key_denial(entry.assertion)

    def _never_free(self, notice: Entry, *, public: bool) -> str | None:
        """Why a partner's notice stays here: its target cannot have gone to such readers."""
        header = notice.assertion.header
        if header.source == self._site:
            return None
        is_free = partial(self._delegations.has_any, public=public)
        target = self._log.position_of(header.retracts or "") or 0
        if is_free(notice.cursor.position) or is_free(target):
            return None
        if is_commit(header) and any(map(is_free, self._completed_by(header, public=public))):
            return None
        return f"its target was never free to be {'made public' if public else 'forwarded'}"

    def _completed_by(self, commit: Header, *, public: bool) -> list[int]:
        """The positions of the entries whose forwarding permission extends to a commit.

        A publisher sends it under one contract only, which need not be one that permits forwarding.
        """
        datasets = self._log.datasets
        if (dataset := datasets.of(commit)) is None:
            return []
        if any(
            (record.offer.public if public else record.offer.forwarding)
            and record.in_force(self._now)
            and record.offer.covers(commit)
            for record in self._contracts.inbound()
        ):  # The version comes after its records. A drop has only removals.
            signed = partial(datasets.of_sync, dataset.id, issued=commit.issued)
            return signed(Role.VERSION) or signed(Role.REMOVAL)
        # The commit still makes the removals of what was forwarded count.
        return datasets.history(dataset, Role.VERSION)

    def _commit_denial(self, record: ContractRecord, entry: Entry) -> str | None:
        """Why a dataset's commit may not be sent. It must follow all of its version that is due."""
        dataset = self._log.datasets.of(header := entry.assertion.header)
        if dataset is None or self._log.datasets.is_overtaken(header):
            return "a later sync may have withdrawn records of its version"
        if header.source == self._site and self._log.datasets.has_reinstated(dataset):
            return "a forwarder may have passed over records that a lost branch has withdrawn"
        if record.in_force(self._now):
            return None
        if record.over_at is not None and dataset.first > (record.over_head or 0):
            first = self._log.row(dataset.first)  # As for any notice, the time must agree.
            if first and first.issued > record.over_at:
                return "its dataset came after the contract was over"
        for other in self._contracts.with_partner(record.offer.subscriber):
            is_served = other.outbound and other.acceptance and other.in_force(self._now)
            if is_served and not self.judge(other, entry).denial_reason:
                return "it follows its records under a contract that is in force"
        return None

    def _input_denial(self, offer: Offer, entry: Entry) -> str | None:
        """Why a derived assertion may not be sent: each input, however far back, must permit it."""
        if reason := self._view_denial(offer, entry, is_copy=True):
            return reason
        pending, seen = list(entry.assertion.header.derived_from), set()
        while pending:
            if (cid := pending.pop()) in seen:
                continue
            seen.add(cid)
            if (parent := self._log.get(cid)) is None:
                return f"it is derived from {cid}, which this site does not hold"
            header = parent.assertion.header
            if parent.notice and not offer.with_history:  # Its own notice may be yet to come.
                reason = _NO_HISTORY
            elif header.source != self._site or parent.distrusted:
                is_copy = entry.assertion.origin != entry.assertion.header.node
                reason = self.forwarding_denial_reason(
                    parent, public=offer.public, use=offer.use, is_copy=is_copy
                )
            elif parent.purged and not (offer.share_derived or offer.criteria == Criteria()):
                reason = "that was purged, so it fits no criteria"
            else:
                pending += header.derived_from
                shared = offer.share_derived and offer.covers(header)
                reason = None if shared else denial_reason(offer, None, Facts(parent.assertion))
                reason = reason or self._view_denial(offer, parent, is_copy=False)
            if reason:
                return f"it is derived from {cid}, and {reason}"
        return None

    def _view_denial(self, offer: Offer, entry: Entry, *, is_copy: bool) -> str | None:
        """Why a record of a view, or else what is derived from it, may not be sent.

        A partner's cells need forwarding permission, and keep the terms that they came under.
        """
        if not entry.assertion.header.dataset:
            return None
        pending, reason = self._log.derivations.inputs_of(entry.assertion.cid), None
        if not pending:
            return self._untraced(entry.assertion.header)
        seen = set(pending)
        while pending:
            header = self._log.header(cid := pending.pop())
            if header and header.source == self._site:
                if not (earlier := self._log.derivations.inputs_of(cid)):
                    return self._untraced(header)
                pending += set(earlier) - seen
                seen.update(earlier)
                continue
            reason = reason or _NO_PERMISSION
            for chain in self._delegations.in_force(self._log.position_of(cid) or 0):
                reason = (
                    chain.lapse(self._now, public=offer.public)
                    or _history_denial(chain, entry)
                    or dropped_term(chain.offers, offer.use, is_copy=is_copy)
                )
                if not reason:
                    return None
        return reason and f"it is in a view of a partner's dataset, and {reason}"

    def _untraced(self, header: Header) -> str | None:
        """Why an own record with no input may not be sent: it may hold a partner's cells."""
        dataset = self._log.datasets.of(header) if self._was_restored else None
        return _UNTRACED if dataset and self._may_be_view(dataset.id, header.issued) else None


def _history_denial(chain: DelegationChain, entry: Entry) -> str | None:
    return _NO_HISTORY_UPSTREAM if entry.notice and not chain.with_history else None
