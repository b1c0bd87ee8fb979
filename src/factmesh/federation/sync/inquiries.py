"""The erasure reports of one session: asking a subscriber for them, and answering a publisher.

An inquiry lasts for the session, and each later report about its holdings is sent unasked. Nothing
of this is stored, so a restore or another member of a cluster starts with all that is true then.
"""

import sqlite3
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from factmesh.assertion import Assertion, verify
from factmesh.errors import Refused
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.erasure.holders import Holders
from factmesh.federation.erasure.report import Erasure, SignedReport, SiteHolding
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.federation.sync.authenticate import Peer
from factmesh.federation.sync.lost_purges import LostPurges, store_lost
from factmesh.federation.sync.wire import CONTROL_BYTES, ERASURE, MOST_WANTED, Inquiry, Reports
from factmesh.ipfs import file_cid
from factmesh.keys import Identity, Statement
from factmesh.store import Log
from factmesh.store.derivations import may_be_derived
from factmesh.store.restore_record import Restore

MOST_HOLDINGS = 1_000_000
"""How many holdings one partner may ask about, or name in its reports."""


class CheckedReports(NamedTuple):
    """The verified content of a `Reports` frame, less the notices that the log has."""

    reports: list[SignedReport]
    notices: list[Assertion]


class Inquiries:
    """Both directions of a session's inquiries. Call `refresh` when reports or links change."""

    def __init__(self, db: sqlite3.Connection, identity: Identity, peer: Peer) -> None:
        self._db = db
        self._identity = identity
        self._site = identity.site
        self._peer = peer.site
        self._can_report = ERASURE in peer.hello.features
        self._holders = Holders(db)
        self._last_asked = 0
        self._last_told = self._holders.last_serial()
        self._watched: set[SiteHolding] = set()
        self._due: deque[SiteHolding] = deque()
        self._withheld: dict[SiteHolding, None] = {}
        """The watched holdings that have a report, but no known link to what the peer has sent."""
        self._last_retried = self._last_told
        self._has_asked_for_lost = False
        self._lost: LostPurges | None = None
        self._may_have_news = self._can_report

    def refresh(self) -> None:
        self._may_have_news = self._can_report

    def note_subscriber(self, db: sqlite3.Connection) -> None:
        Holders(db).note_subscriber(self._peer, can_report=self._can_report)

    def next_frame(self) -> Inquiry | Reports | None:
        frame = self._may_have_news and (self._inquiry() or self._reports() or self._notices())
        self._may_have_news = bool(frame)
        return frame or None

    def on_inquiry(self, inquiry: Inquiry) -> None:
        """Start reporting on some holdings, if this site subscribes to the peer as a partner."""
        if len(self._watched) < MOST_HOLDINGS and self._subscribed_pairs():
            self._due.extend(one for one in inquiry.holdings if one not in self._watched)
            self._watched.update(inquiry.holdings)
            self.refresh()
        if inquiry.restored and not self._lost and self._is_partner():
            self._lost = LostPurges(self._db, self._site, self._peer, inquiry.restored)
            self.refresh()

    def check(self, frame: Reports) -> CheckedReports:
        """Verify the reports that were asked for. Nothing is verified for any other peer."""
        if not (self._has_asked_for_lost if frame.notices else self._last_asked):
            raise Refused("The peer sent erasure reports that were not asked for.")
        log = Log(self._db)
        new = (data for data in frame.notices if log.position_of(file_cid(data)) is None)
        return CheckedReports(
            list(map(SignedReport.check, frame.statements)), list(map(verify, new))
        )

    def store(self, checked: CheckedReports, db: sqlite3.Connection) -> Callable[[], None]:
        if checked.notices:
            store_lost(db, self._identity, self._peer, checked.notices)
        holders = Holders(db)
        room = MOST_HOLDINGS - holders.count_asked(self._peer)
        for report in checked.reports:
            holding = report.body.holding
            is_wanted = holding.site != self._site and holders.is_asked(self._peer, holding)
            room -= len(report.body.recipients)
            if not (is_wanted and room >= 0 and holders.is_credible(report.signer)):
                continue
            known = holders.report(holding)
            is_same = known is not None and known.statement == report.statement
            # What the peer says of itself is its latest word, whatever its clock has done.
            is_later = known is None or holding.site == self._peer or report.follows(known)
            if is_later and not is_same:
                holders.put(report)
            if is_later or is_same:
                holders.link(report, self._peer)
        return self.refresh

    def _inquiry(self) -> Inquiry | None:
        while rows := self._holders.to_ask(self._peer, self._last_asked, MOST_WANTED):
            self._last_asked = rows[-1][0]
            if holdings := tuple(holding for _, holding in rows if holding.site != self._site):
                return Inquiry(holdings)
        # It comes last, so that the peer can leave out the purges that this site has asked about.
        if not self._has_asked_for_lost and (restore := Restore.read(self._db)):
            self._has_asked_for_lost = self._is_partner()
            return Inquiry((), restore.at) if self._has_asked_for_lost else None
        return None

    def _is_partner(self) -> bool:
        return ContractRepository(self._db).is_partner(self._peer)

    def _notices(self) -> Reports | None:
        files = self._lost and self._lost.next_page(self._watched, self._subscribed_pairs())
        return Reports((), tuple(files)) if files else None

    def _reports(self) -> Reports | None:
        if not self._watched:
            self._last_told = self._holders.last_serial()
            return None
        statements: list[Statement] = []
        size, pairs = 0, self._subscribed_pairs()
        while size < CONTROL_BYTES // 4 and (holding := self._next_due()):
            statement = self._holders.statement(holding) or self._of_lost(holding)
            if statement and self._concerns(holding, pairs):
                statements.append(statement)
                size += len(statement.history) + len(statement.body) + len(statement.signature)
            elif statement:
                self._withheld[holding] = None
        return Reports(tuple(statements)) if statements else None

    def _of_lost(self, holding: SiteHolding) -> Statement | None:
        """A report on an assertion of this site that a restore has lost, with its notice."""
        restore = Restore.read(self._db)
        if restore and self._is_own(holding) and Log(self._db).position_of(holding.cid) is None:
            body = Erasure(holding, restore.at, "erased", restored=restore.at)
            return Statement.sign(self._identity, body)
        return None

    def _is_own(self, holding: SiteHolding) -> bool:
        return holding.site == holding.source == self._site

    def _next_due(self) -> SiteHolding | None:
        while not self._due and (rows := self._holders.changed_after(self._last_told, MOST_WANTED)):
            self._last_told = rows[-1][0]
            self._due.extend(holding for _, holding in rows if holding in self._watched)
        if not self._due and self._last_retried != self._last_told:
            # A new report may supply the missing link, as when it replaces one under a stolen key.
            self._last_retried = self._last_told
            self._due.extend(self._withheld)
            self._withheld.clear()
        return self._due.popleft() if self._due else None

    def _subscribed_pairs(self) -> set[tuple[str, str]]:
        """Public domains are left out, as their publishers must not learn this site's partners."""
        records = ContractRepository(self._db).with_partner(self._peer)
        offers = (record.offer for record in records if not record.outbound)
        return {pair for offer in offers if not offer.open for pair in offer.pairs}

    def _may_have_lost_inputs(self, holding: SiteHolding) -> bool:
        """Whether a restore may have lost what one of this site's assertions was derived from."""
        if not (self._is_own(holding) and (restore := Restore.read(self._db))):
            return False
        if (header := Log(self._db).header(holding.cid)) is None:
            return True
        return may_be_derived(header) and header.issued <= restore.at

    def _concerns(self, holding: SiteHolding, pairs: set[tuple[str, str]]) -> bool:
        """Whether a holding stems from an assertion that the peer may have sent to this site."""
        origins = self._holders.above(holding)
        if any(map(self._may_have_lost_inputs, origins)):
            return True
        return any(
            (request.source, request.domain) in pairs
            for origin in origins
            if origin.site == self._site
            for request in ErasureRequests(self._db).of(origin.cid)
            if request.source == origin.source
        )
