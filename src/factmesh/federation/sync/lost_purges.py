"""Returning to a restored site the purge notices that it once signed or forwarded.

A `Recall` is answered once, and only with the asker's own notices. A purge notice may reach the
partner after that, or be left only beyond a forwarder that was restored too. So in each session a
restored site also asks for the purge notices that it lacks, and they go back by the way they came.
"""

import sqlite3
from collections.abc import Container, Iterable

from factmesh.assertion import Assertion, Header
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.erasure.report import SiteHolding
from factmesh.federation.sync import recovery
from factmesh.federation.sync.admission import admit
from factmesh.federation.sync.wire import CONTROL_BYTES
from factmesh.ipfs import file_cid
from factmesh.keys import Identity
from factmesh.store import Log, annotations, signer_of
from factmesh.store.arrivals import Arrivals
from factmesh.store.restore_record import Restore
from factmesh.store.retention.purge_notices import PurgeNotices

_STEP_NOTICES = 1000
_PAGE_BYTES = CONTROL_BYTES // 4

Pairs = Container[tuple[str, str]]


class LostPurges:
    """A cursor over this site's purge notices, for one session with a restored partner."""

    def __init__(self, db: sqlite3.Connection, site: str, peer: str, restored: int) -> None:
        self._db = db
        self._site = site
        self._peer = peer
        self._issued_by = restored + recovery.CLOCK_MARGIN
        self._position = 0

    def next_page(self, inquired: Container[SiteHolding], subscribed: Pairs) -> list[bytes]:
        """The next notices to return. The peer has those whose holdings it has inquired about."""
        files: list[bytes] = []
        size = 0
        while rows := PurgeNotices(self._db).after(self._position, _STEP_NOTICES):
            for position, cid, source, domain in rows:
                if size >= _PAGE_BYTES:
                    return files
                self._position = position
                if SiteHolding(self._site, source, cid) in inquired:
                    continue
                is_offered = (source, domain) in subscribed
                if source == self._peer or (is_offered and self._goes_back(position)):
                    notice = Log(self._db).at(position).assertion
                    is_earlier = notice.header.issued <= self._issued_by
                    if is_earlier and _is_sendable(notice):
                        files.append(notice.data)
                        size += len(notice.data)
        return files

    def _goes_back(self, position: int) -> bool:
        """Whether a notice came from the peer, or came back from a subscriber of this site."""
        record = ContractRepository(self._db).get(Arrivals(self._db).contract_of(position) or "")
        if record and (record.outbound or record.partner == self._peer):
            return True
        return Delegations(self._db).came_from(position, self._peer)


def _is_sendable(notice: Assertion) -> bool:
    return len(notice.data) <= _PAGE_BYTES and file_cid(notice.data) == notice.cid


def store_lost(
    db: sqlite3.Connection, identity: Identity, peer: str, notices: Iterable[Assertion]
) -> None:
    """Store the notices that the restore may have lost: this site's own, and those it forwarded."""
    lost = [notice for notice in notices if _is_earlier_purge(db, notice)]
    recovery.store_own_notices(db, identity, lost)
    records = ContractRepository(db).with_partner(peer)
    served = [one for one in records if one.outbound and one.acceptance and not one.offer.open]
    for notice in lost:
        header = notice.header
        record = next((one for one in served if one.offer.covers(header)), None)
        if record and header.source != identity.site and _is_under_latest_key(db, header):
            position = Log(db).head().position + 1
            if admit(db, identity, [notice], {}):
                Arrivals(db).add(position, position, record.id)


def _is_earlier_purge(db: sqlite3.Connection, notice: Assertion) -> bool:
    """Whether it is a purge notice, and neither it nor its target is younger than the restore."""
    header, restore = notice.header, Restore.read(db)
    if not (restore and header.retracts and annotations.says_purged(notice)):
        return False
    target = Log(db).header(header.retracts) or header
    return max(header.issued, target.issued) <= restore.at + recovery.CLOCK_MARGIN


def _is_under_latest_key(db: sqlite3.Connection, header: Header) -> bool:
    """Whether its key is the last that is known of its source, or follows that one."""
    known = KeyHistories(db).of(header.source)
    if known is None or signer_of(header) == known.current:
        return True
    return (header.key_history or b"").startswith(known.data)
