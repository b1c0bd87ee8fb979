"""Storing assertions that arrive under no contract: after a restore, or by an import or a merge.

This site's own had effects when it first stored them, which the log has lost and must replay.
"""

import sqlite3
from collections.abc import Iterable, Mapping
from functools import cache, partial

from factmesh.assertion import Assertion, Header
from factmesh.assertion.dataset import VERSION_KIND
from factmesh.exchange.core import notices
from factmesh.exchange.core.forks import settle_forks
from factmesh.exchange.retention import purge
from factmesh.exchange.retention.lost_withdrawals import repeats_purged
from factmesh.federation.contracts import commands
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.erasure.content import held_content
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.formats import times
from factmesh.keys import Identity
from factmesh.store import Log, Objects, signer_of
from factmesh.store.datasets import Role
from factmesh.store.derivations import may_be_derived
from factmesh.store.recovery.returned import ReturnedMessages
from factmesh.store.slots import Slots


def admit(
    db: sqlite3.Connection,
    identity: Identity,
    assertions: Iterable[Assertion],
    files: Mapping[str, bytes],
) -> int:
    """Store the assertions that are new and have all their attachments, and return how many."""
    log, count, own = Log(db), 0, []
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
            _record(log, assertion)
            own.append(assertion)
    _purge_again(log, identity, own)
    _withdraw_in_own_domains(log, identity, own)
    headers = [assertion.header for assertion in own]
    superseded = (h.retracts for h in headers if h.retracts and h.replaced_by and not h.dataset)
    settle_forks(db, identity, superseded)
    notices.retract_copies_of_lost(log, identity, (cid for h in headers for cid in h.derived_from))
    notices.settle(db, identity)
    if any(header.is_notice and signer_of(header) != identity.key.did for header in headers):
        commands.reissue_notices(db, identity, again=True)
    return count


def _record(log: Log, own: Assertion) -> None:
    """Enter the log's last assertion in the tables that its first storing had filled."""
    header = own.header
    log.derivations.record(own)
    if header.kind == VERSION_KIND:
        _release_early_records(log, header)
    if not (header.is_notice or header.dataset or header.derived_from):
        ReturnedMessages(log.db).add(log.head().position, header)


def _release_early_records(log: Log, version: Header) -> None:
    """Regrant the records that came before any version, and so could have been a view's."""
    dataset = log.datasets.of(version)
    if dataset and len(log.datasets.ever(dataset.id, Role.VERSION)) == 1:
        Delegations(log.db).regrant(log.datasets.ever(dataset.id, Role.RECORD), times.now())


def _withdraw_in_own_domains(log: Log, identity: Identity, own: list[Assertion]) -> None:
    """Repeat each notice that was signed in the wrong domain, while its target was lost.

    Version 0.1 let a new version move to another domain, which the notice for the old does not say.
    """
    for cid in dict.fromkeys(one.header.retracts or one.cid for one in own):
        if not (header := log.header(cid)) or header.source != identity.site:
            continue
        target = Assertion(cid, header, b"")
        found = [notice.header for notice in log.notices(target)]
        if found and all(notice.domain != header.domain for notice in found):
            first = found[0]
            log.append([notices.notice_for(identity, target, first.issued, first.replaced_by)])


def _purge_again(log: Log, identity: Identity, own: list[Assertion]) -> None:
    """Apply the purges that concern these assertions, or that these notices tell of."""
    concerned = filter(None, (log.get(one.header.retracts or one.cid) for one in own))
    due = [
        entry.assertion.cid
        for entry in concerned
        if entry.assertion.header.source == identity.site
        and not entry.purged
        and log.has_purge_notice(entry.assertion.cid)
    ]
    # The input's notice may be settled already, and would not reach these.
    late = [one for one in own if any(map(log.has_purge_notice, one.header.derived_from))]
    # No erasure request follows for the site's own input, so what was derived from it goes now.
    due += [one.cid for one in late if _has_own_purged_input(log, one)]
    slots, held = Slots(log.db, identity), cache(partial(held_content, log.db))
    made = filter(None, (log.get(one.cid) for one in own if may_be_derived(one.header)))
    repeated = (entry.assertion.cid for entry in made if repeats_purged(log, slots, entry))
    due += [cid for cid in repeated if cid not in held()]
    if due:
        purge.purge(log.db, identity, due, held=held())
    for one in late:
        if not log.has_purge_notice(one.cid):
            log.append([notices.notice_for(identity, one, times.now(), purged=True)])


def _has_own_purged_input(log: Log, derived: Assertion) -> bool:
    inputs = filter(log.has_purge_notice, derived.header.derived_from)
    sources = (header.source for header in map(log.header, inputs) if header)
    return derived.header.source in sources
