"""Recovery after a restore: getting back from peers what this site published after the backup."""

import sqlite3
from collections.abc import Iterable, Mapping

from factmesh.assertion import Assertion, Header, verify
from factmesh.assertion.dataset import VERSION_KIND
from factmesh.exchange.core import notices
from factmesh.exchange.core.duplicates import repeats_purged, withdraw_duplicates
from factmesh.exchange.core.forks import settle_forks
from factmesh.exchange.ingest.repeats import withdraw_repeated
from factmesh.exchange.retention import purge
from factmesh.exchange.rules.orphans import settle_orphans
from factmesh.federation.contracts import commands
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.erasure.content import held_content
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.federation.sync.wire import Copies, Recall
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.keys import Identity
from factmesh.store import Derivations, Log, Objects, Repository, signer_of
from factmesh.store.datasets import Role
from factmesh.store.recovery.answers import RecallAnswers
from factmesh.store.recovery.forks import Forks
from factmesh.store.recovery.returned import ReturnedMessages
from factmesh.store.restore_record import Restore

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


def reconcile(db: sqlite3.Connection, identity: Identity, after: int) -> None:
    """Once a partner or an import has returned all it has, withdraw what is current twice.

    All that it returned comes `after` that log position.
    """
    forks = (cid for cid, source in Forks(db).all() if source == identity.site)
    settle_forks(db, identity, forks)
    withdraw_repeated(db, identity)
    withdraw_duplicates(db, identity, after)
    settle_orphans(db, identity, all_answered=RecoveryState(db).have_all_answered())


def admit(
    db: sqlite3.Connection,
    identity: Identity,
    assertions: Iterable[Assertion],
    files: Mapping[str, bytes],
) -> int:
    """Store assertions that arrive under no contract, and replay the effects of this site's own.

    An assertion that lacks an attachment is skipped. Returns how many were new.
    """
    log, count, renew = Log(db), 0, False
    concerned = []
    late = []
    superseded, repeated = [], []
    inputs: list[str] = []
    for assertion in assertions:
        header = assertion.header
        lacking = (cid for cid in header.attachments if cid not in files)
        if not all(log.has_attached(header.source, cid) for cid in lacking):
            continue
        if not log.append([assertion]):
            continue
        count += 1
        Delegations(db).regrant_results(assertion.cid, log.head().position, times.now())
        ErasureRequests(db).reopen([assertion.cid, *header.derived_from])
        for cid in files.keys() & header.attachments:
            Objects(db).put(cid, files[cid])
        if header.source == identity.site:
            Derivations(db).record(assertion)
            inputs += header.derived_from
            if header.retracts and header.replaced_by and not header.dataset:
                superseded.append(header.retracts)
            elif not (header.is_notice or header.dataset or header.derived_from):
                ReturnedMessages(db).add(log.head().position, header)
            if any(map(log.has_purge_notice, header.derived_from)):
                # The input's notice may be settled already, and would not reach this assertion.
                late.append(assertion)
            if header.kind == VERSION_KIND:
                _release_early_records(log, header)
            if repeats_purged(log, assertion):
                repeated.append(assertion.cid)
            concerned.append(header.retracts or assertion.cid)
            renew |= header.is_notice and signer_of(header) != identity.key.did
    purged = [
        entry.assertion.cid
        for entry in map(log.get, concerned)
        if entry
        and entry.assertion.header.source == identity.site
        and not entry.purged
        and log.has_purge_notice(entry.assertion.cid)
    ]
    # No erasure request follows for the site's own input, so what was derived from it goes now.
    purged += [one.cid for one in late if _has_own_purged_input(log, one)]
    if purged := purged + repeated:
        purge.purge(db, identity, purged, held=held_content(db))
    for assertion in late:
        if not log.has_purge_notice(assertion.cid):
            log.append([notices.notice_for(identity, assertion, times.now(), purged=True)])
    settle_forks(db, identity, superseded)
    notices.retract_copies_of_lost(log, identity, inputs)
    notices.settle(db, identity)
    if renew:
        commands.reissue_notices(db, identity, again=True)
    return count


def _release_early_records(log: Log, version: Header) -> None:
    """Regrant the records that came before any version, and so could have been a view's."""
    if dataset := log.datasets.of(version):
        ever = dataset._replace(committed=dataset.latest)
        if len(log.datasets.history(ever, Role.VERSION)) == 1:
            Delegations(log.db).regrant(log.datasets.history(ever, Role.RECORD), times.now())


def _has_own_purged_input(log: Log, derived: Assertion) -> bool:
    inputs = filter(log.has_purge_notice, derived.header.derived_from)
    sources = (header.source for header in map(log.header, inputs) if header)
    return derived.header.source in sources
