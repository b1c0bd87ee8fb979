"""Recovery after a restore: getting back from peers what this site published after the backup."""

import sqlite3
from collections.abc import Iterable, Mapping

from factmesh.assertion import Assertion, verify
from factmesh.exchange.core.duplicates import withdraw_duplicates
from factmesh.exchange.core.forks import settle_forks
from factmesh.exchange.core.returned_copies import adopt_copies
from factmesh.exchange.ingest.repeats import withdraw_repeated
from factmesh.exchange.retention.lost_withdrawals import apply_returned_withdrawals
from factmesh.exchange.rules.orphans import refill_windows, settle_orphans
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.erasure.content import held_content
from factmesh.federation.sync.admission import admit
from factmesh.federation.sync.wire import Copies, Recall
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.keys import Identity
from factmesh.store import Log, Repository, signer_of
from factmesh.store.annotations import COPY_KINDS
from factmesh.store.recovery.answers import RecallAnswers
from factmesh.store.recovery.forks import Forks
from factmesh.store.restore_record import Restore
from factmesh.store.slots import Slots

# A message is dated before it is stored, and a clock may have been set back.
CLOCK_MARGIN = 3600 * times.SECOND


class RecoveryState(Repository):
    """Stores the last restore, and which peers have answered this site's `Recall` since."""

    def begin(self, taken: int, key: str, now: int) -> Restore:
        """Start recovery on a restored log. `key` is the working key in the backup.

        If the backup was taken during an earlier recovery, it still lacks what that one awaited.
        """
        restore, last = Restore(taken, now, key, head=Log(self._db).head().position), self.restore()
        if last and last.taken <= taken and self._unheard(last):
            restore = Restore(last.taken, now, last.key, head=last.head, earlier=last.earlier)
        elif last:
            restore = restore._replace(earlier=last.last_unconfirmed)
        restore.save(self._db)
        RecallAnswers(self._db).forget(self.answers())
        Forks(self._db).forget()
        PublicDomains(self._db).hold_all()
        return restore

    def restore(self) -> Restore | None:
        return Restore.read(self._db)

    def recall_for(self, site: str) -> Recall | None:
        """The `Recall` to send, if any. Public subscribers are asked only for notices."""
        restore = self.restore()
        if not restore or RecallAnswers(self._db).has(site):
            return None
        partner = ContractRepository(self._db).is_partner(site)
        return Recall(since=max(0, restore.taken - CLOCK_MARGIN) if partner else None)

    def note_heard(self, site: str, *, whole: bool = False) -> None:
        RecallAnswers(self._db).add(site, whole=whole)
        former = set(self.answers()).difference(ContractRepository(self._db).parties())
        RecallAnswers(self._db).forget(former)

    def answers(self) -> dict[str, bool]:
        """The peers that have answered, and whether each answer was `is_whole` on every page."""
        return RecallAnswers(self._db).all()

    def awaited(self) -> list[str]:
        """The partners under the backup's contracts that have yet to answer."""
        restore = self.restore()
        return self._unheard(restore) if restore and not restore.waived else []

    def have_all_answered(self) -> bool:
        """Whether no partner is left to answer, even if the operator has stopped waiting."""
        return not ((restore := self.restore()) and self._unheard(restore))

    def _unheard(self, restore: Restore) -> list[str]:
        partners = ContractRepository(self._db).parties(partners_by=restore.at)
        heard = self.answers()
        return [site for site in partners if site not in heard]

    def waive(self) -> None:
        """Stop waiting for partners. Each still gets a `Recall` when it connects."""
        if restore := self.restore():
            restore._replace(waived=True).save(self._db)
            refill_windows(self._db, restore.head)


class RecoveryDeadline:
    """Delays delivery after a restore, since one partner may return a notice meant for another.

    The delay ends when every partner has answered, or at `until`.
    """

    def __init__(self, db: sqlite3.Connection, until: int) -> None:
        self._recovery = RecoveryState(db)
        self._until: int | None = until

    def waits(self, now: int) -> bool:
        if self._until is not None and (now >= self._until or not self._recovery.awaited()):
            self._until = None
        return self._until is not None


def store_recalled(
    db: sqlite3.Connection, identity: Identity, files: list[bytes], objects: list[bytes]
) -> None:
    """Store a page of the answer to a `Recall`."""
    store_own(db, identity, map(verify, files), {file_cid(data): data for data in objects})


def is_whole(db: sqlite3.Connection, page: Copies) -> bool:
    """Whether the log has all that a page of the answer to a `Recall` holds or leaves out."""
    cids = [*map(file_cid, page.files), *(page.omitted or ())]
    return page.omitted is not None and all(map(Log(db).position_of, cids))


def store_own(
    db: sqlite3.Connection,
    identity: Identity,
    assertions: Iterable[Assertion],
    files: Mapping[str, bytes],
) -> None:
    """Store the returned assertions that this site signed with a key current since the backup.

    Any other may be forged, and a forged notice would be signed again as ours.
    """
    restore, history = RecoveryState(db).restore(), identity.history
    assert restore is not None
    since = history.keys.index(restore.key) if restore.key in history.keys else -1
    keys = set(history.keys[since:]) - history.stolen
    own = [
        assertion
        for assertion in assertions
        if assertion.header.source == identity.site and signer_of(assertion.header) in keys
    ]
    returned = admit(db, identity, own, files)
    if restore := Restore.read(db):
        restore._replace(returned=restore.returned + returned).save(db)


def store_own_notices(db: sqlite3.Connection, identity: Identity, notices: list[Assertion]) -> None:
    """Like `store_own`, for notices that come outside an answer to a `Recall`."""
    head = Log(db).head().position
    store_own(db, identity, notices, {})
    apply_returned_withdrawals(db, identity, head, held_content(db))


def reconcile(db: sqlite3.Connection, identity: Identity, after: int) -> None:
    """Once a partner or an import has returned all it has, withdraw what is current twice.

    All that it returned comes `after` that log position.
    """
    forks = (cid for cid, source in Forks(db).all() if source == identity.site)
    settle_forks(db, identity, forks)
    withdraw_repeated(db, identity)
    apply_returned_withdrawals(db, identity, after, held_content(db))
    withdraw_duplicates(db, identity, after)
    # A purged copy has lost its URL. Only the crawler's records show which earlier one it replaces.
    purges = (one for one in Slots(db, identity).withdrawals(after) if one.purged)
    for domain in {one.domain for one in purges if one.kind in COPY_KINDS}:
        adopt_copies(identity, domain, db)
    settle_orphans(db, identity, all_answered=RecoveryState(db).have_all_answered())
    if not RecoveryState(db).awaited():
        refill_windows(db, after)
