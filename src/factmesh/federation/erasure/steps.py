"""Carrying out erasure requests: noting them, deleting their content and signing reports.

1. Only a purge notice of an assertion's own source deletes it without the operator.
2. That takes the erasure term, a key that is not stolen or distrusted, and a grace period, which
   starts again after a restore, since the backup may lack a hold.
3. A report says "erased" only when the content has left every file. After a restore it also waits
   for the partners, who may return what this site had derived.
"""

import sqlite3
from functools import cached_property
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from factmesh.errors import Conflict, NotFound, excerpt
from factmesh.exchange.core.notices import bare_cid
from factmesh.exchange.retention.purge import purge_exactly
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.key_trust import KeyHistories, key_denial_reason
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.release_check import ReleaseCheck
from factmesh.federation.contracts.repository import ContractRecord, ContractRepository
from factmesh.federation.erasure.content import covered, derived_directly
from factmesh.federation.erasure.holders import Holders
from factmesh.federation.erasure.report import MOST_RECIPIENTS, Erasure, SignedReport, SiteHolding
from factmesh.federation.erasure.requests import ErasureRequests, StoredRequest
from factmesh.formats import times
from factmesh.keys import Identity, Statement
from factmesh.store import Entry, Log, purge_counts, signer_of
from factmesh.store.restore_record import Restore
from factmesh.store.retention.purge_notices import PurgeNotices

_STEP_REQUESTS = 200
_STEP_RECIPIENTS = 2000


class ErasureSteps:
    """The work on a site's requests. It caches lookups, so make one for each transaction."""

    def __init__(
        self, db: sqlite3.Connection, identity: Identity, grace: int, *, recovering: bool
    ) -> None:
        self._db = db
        self._identity = identity
        self._site = identity.site
        self._grace = grace
        self._recovering = recovering
        self._log = Log(db)
        self._requests = ErasureRequests(db)
        self._holders = Holders(db)
        self._notices = PurgeNotices(db)

    def is_behind(self) -> bool:
        """Whether a notice lacks its request, or a request's state may be out of date."""
        progress = self._requests.progress()
        if self._notices.after(progress.notice, 1) or self._requests.stale(1):
            return True
        return not self._requests.is_empty() and progress.circumstances != self._circumstances

    def next_due(self) -> int | None:
        """When the first grace period ends."""
        first = self._requests.counting_down(times.FOREVER, 1)
        return self.due(first[0]) if first else None

    def due(self, request: StoredRequest) -> int | None:
        """When a request's grace period ends, or None if it does not wait for one."""
        if request.state != "waiting" or not request.automatic:
            return None
        return max(request.seen, self._restored_at) + self._grace

    def is_unproven(self, request: StoredRequest) -> bool:
        """Whether a restore has left what was derived, and not whose assertion the input was."""
        return self._proven_domain(request) is None

    def catch_up(self) -> None:
        """Do a bounded part of the work that `is_behind` finds."""
        progress = self._requests.progress()
        for position, cid, source, domain in self._notices.after(progress.notice, _STEP_REQUESTS):
            now = times.now()
            offered = max([now, *(record.offer.issued for record in self._served)])
            public = self._was_public(source, domain)
            restored = self._restore.last_unconfirmed if self._restore else 0
            request = StoredRequest(cid, source, domain, now, offered, public, restored)
            self._requests.add(request)
            if source == self._site and (header := self._log.header(cid)):
                self._requests.mark_stale(header.derived_from)
            self._requests.note_notice(position)
        if progress.circumstances != self._circumstances:
            self._holders.void(self._untrusted_keys)
            self._requests.note_circumstances(self._circumstances)
        for request in self._requests.stale(self._step):
            self._review(request)

    def erase_due(self, now: int) -> None:
        """Carry out some of the requests whose grace period is over at `now`."""
        if now >= self._restored_at + self._grace:
            due = self._requests.counting_down(now - self._grace, self._step)
            self._erase([request for request in map(self._review, due) if self.due(request)])

    def approve(self, cids: list[str]) -> None:
        """Carry out these requests at once, even if they are on hold."""
        self._erase([request for cid in cids for request in self._find(cid)])

    def hold(self, cids: list[str], reason: str | None) -> None:
        """Put requests on hold, or with no `reason` let them go on."""
        for cid in cids:
            stored = [request for request in self._find(cid) if self._content(request)]
            if not stored:
                raise Conflict(f"This site holds no content of {bare_cid(cid)} that it could keep.")
            for request in stored:
                self._review(request._replace(hold=reason))

    def _find(self, cid: str) -> list[StoredRequest]:
        requests = self._requests.of(bare_cid(cid))
        if found := [one for one in requests if one.source != self._site and self._is_genuine(one)]:
            return found
        raise NotFound(
            f"No other site has asked to erase {excerpt(cid, 70)!r}. See `factmesh erasure list`."
        )

    def _erase(self, requests: list[StoredRequest]) -> None:
        content = [cid for request in requests for cid in self._content(request)]
        if content:
            purge_exactly(self._db, self._identity, content)
        for request in requests:
            self._review(request._replace(hold=None))

    def _review(self, request: StoredRequest) -> StoredRequest:
        """Work out a request's state, and sign a report if that differs from the last one."""
        if self._content(request):
            automatic = self._is_automatic(request)
            request = request._replace(automatic=automatic, purge=None)
            request = request._replace(state="held" if request.hold else "waiting")
        else:
            purge = purge_counts(self._db).purges if request.purge is None else request.purge
            is_gone = purge <= self._requests.progress().cleared and not self._recovering
            request = request._replace(state="erased" if is_gone else "deleting", purge=purge)
        self._requests.save(request)
        self._report(request)
        return request

    def _report(self, request: StoredRequest) -> None:
        holding = SiteHolding(self._site, request.source, request.cid)
        recipients = self._recipients(request)
        listed = recipients[:MOST_RECIPIENTS]
        sites = {copy.site for copy in listed} - {self._site}
        last = self._holders.report(holding)
        body = Erasure(
            holding,
            last.body.issued if last else 0,
            request.state,
            (request.hold or "") if request.state == "held" else "",
            self.due(request) or 0,
            tuple(listed),
            tuple(sorted(sites & self._unable)),
            bool(request.public) or listed != recipients,
            self._restored_at if self._may_have_lost_permission(request) else request.restored,
            tuple(sorted(sites - self._unable - self._forwarders(request.source))),
        )
        history = self._identity.history
        # A restore may have undone a later report, which this one must replace at other sites.
        is_fresh = last and last.signer.data == history.data and body.issued > self._restored_at
        if not (last and is_fresh and last.body == body):
            body = replace(body, issued=max(times.now(), max(body.issued, self._restored_at) + 1))
            report = SignedReport(Statement.sign(self._identity, body), history, body)
            self._holders.put(report)
            self._holders.link(report, None)

    def _was_public(self, source: str, domain: str) -> bool:
        domains = PublicDomains(self._db)
        if domains.state(source, domain) is None:
            return False
        # A restore may have lost the contract that gave the permission.
        return bool(source == self._site or self._restore or domains.permissions(source, domain))

    def _is_genuine(self, request: StoredRequest) -> bool:
        """False if the log shows that the assertion is another source's."""
        header = self._log.header(request.cid)
        return header is None or (header.source == request.source and not header.is_notice)

    def _content(self, request: StoredRequest) -> list[str]:
        """The CIDs that must still be purged for a request."""
        if not self._is_genuine(request):
            return []
        log = self._log
        cids = covered(log, request)
        return [cid for cid in cids if not (log.is_purged(cid) and log.has_purge_notice(cid))]

    def _is_automatic(self, request: StoredRequest) -> bool:
        """Whether the request is proven to be the source's, and a contract obliges this site."""
        if (request.source, self._proven_domain(request)) not in self._under_the_term:
            return False
        signers = {signer_of(notice.assertion.header) for notice in self._notices_of(request)}
        return bool(signers - self._untrusted_keys)

    def _proven_domain(self, request: StoredRequest) -> str | None:
        """The domain of the requested assertion, or None if the request is unproven."""
        if header := self._log.header(request.cid):
            return header.domain
        return None if self._log.derivations.of(request.cid) else request.domain

    def _recipients(self, request: StoredRequest) -> list[SiteHolding]:
        """Each subscriber that is owed the notice and had its offer in time, and what is derived.

        Criteria are not applied, because the content that they would judge may be gone.
        """
        if not self._is_genuine(request):
            return []
        release = ReleaseCheck(self._db, self._site, times.now())
        history = KeyHistories(self._db).of(request.source)
        sites = {
            record.partner
            for notice in self._notices_of(request)
            # A notice under a retired key is held back only until the source signs it again.
            for delay in [key_denial_reason(notice.assertion.header, history)]
            for record in self._served
            if record.offer.issued <= request.offered
            and release.judge(record, notice).denial_reason in (None, delay)
        }
        copies = [SiteHolding(site, request.source, request.cid) for site in sorted(sites)]
        derived = derived_directly(self._log, request)
        return copies + [SiteHolding(self._site, self._site, cid) for cid in derived]

    def _may_have_lost_permission(self, request: StoredRequest) -> bool:
        """Whether a restore may have lost the forwarding permission, and with it the recipients.

        The permission comes back when the publisher sends the notice.
        """
        if not (self._restore and request.seen >= self._restore.taken):
            return False
        if request.source == self._site or (request.source, request.domain) not in self._forwarded:
            return False
        notices = self._notices.of(request.cid, request.source)
        positions = [*notices, self._log.position_of(request.cid) or 0]
        return not any(map(Delegations(self._db).has_any, positions))

    def _forwarders(self, source: str) -> set[str]:
        """The subscribers that this site has allowed to forward any of a source's assertions."""
        offers = (record.offer for record in self._served)
        return {one.subscriber for one in offers if one.forwarding and source in one.sources}

    def _notices_of(self, request: StoredRequest) -> list[Entry]:
        return list(map(self._log.at, self._notices.of(request.cid, request.source)))

    @cached_property
    def _contracts(self) -> list[ContractRecord]:
        """The accepted contracts with partners, ended ones too, but no public subscriber's."""
        contracts = ContractRepository(self._db)
        records = (
            record for site in contracts.partners() for record in contracts.with_partner(site)
        )
        return [
            record
            for record in records
            if record.acceptance and not (record.outbound and record.offer.open)
        ]

    @cached_property
    def _step(self) -> int:
        """How many requests to review while other writes wait."""
        return max(1, min(_STEP_REQUESTS, _STEP_RECIPIENTS // (len(self._served) or 1)))

    @cached_property
    def _served(self) -> list[ContractRecord]:
        return [record for record in self._contracts if record.outbound]

    @cached_property
    def _under_the_term(self) -> set[tuple[str, str]]:
        """The sources and domains that this site has agreed to erase on request."""
        inbound = (record for record in self._contracts if not record.outbound)
        return {pair for one in inbound if one.agreed_use.erasure for pair in one.offer.pairs}

    @cached_property
    def _forwarded(self) -> set[tuple[str, str]]:
        """The sources and domains that this site has been allowed to forward, and has offered."""
        inbound = (record.offer for record in self._contracts if not record.outbound)
        allowed = {pair for offer in inbound if offer.forwarding for pair in offer.pairs}
        return allowed & {pair for record in self._served for pair in record.offer.pairs}

    @cached_property
    def _unable(self) -> set[str]:
        return self._holders.unable()

    @cached_property
    def _untrusted_keys(self) -> set[str]:
        stolen = (key for history in KeyHistories(self._db).all() for key in history.stolen)
        return {*stolen, *self._log.visibility.distrusted()}

    @cached_property
    def _restore(self) -> Restore | None:
        return Restore.read(self._db)

    @property
    def _restored_at(self) -> int:
        return self._restore.at if self._restore else 0

    @cached_property
    def _circumstances(self) -> bytes:
        """A digest of all that the reports depend on beside each request's own assertions."""
        sets = {record.id for record in self._contracts}, self._unable, self._untrusted_keys
        values = self._identity.key.did, self._grace, self._restored_at, self._recovering
        return sha256(msgspec.msgpack.encode([values, *map(sorted, sets)])).digest()
