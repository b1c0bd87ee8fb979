"""Results that partners return after a restore, and whose inputs the restore has lost.

No notice for the input would reach such a result, and no window would know of it. A pipeline's
result stays, as it does when its inputs were transient. What rules made of a lost message of this
site is retracted: the rules derive it anew when the message is published again.
"""

import sqlite3
from collections.abc import Iterator

from factmesh.assertion import Header
from factmesh.exchange.rules.jobs import Job, Jobs
from factmesh.exchange.rules.steps import retract_all
from factmesh.exchange.rules.stored_results import StoredResults
from factmesh.exchange.rules.windows import Windows
from factmesh.keys import Identity
from factmesh.store import Log
from factmesh.store.restore_record import Restore

_KINDS = ("inference", "provenance", "result")


def orphans(log: Log, site: str) -> Iterator[tuple[str, Header]]:
    """The CID and header of each of the site's results that lacks an input and is not purged."""
    for cid in log.derivations.with_absent_inputs() if Restore.read(log.db) else ():
        header = log.header(cid)
        if header and header.source == site and header.kind in _KINDS and not log.is_purged(cid):
            yield cid, header


def settle_orphans(db: sqlite3.Connection, identity: Identity, *, all_answered: bool) -> None:
    """Retract the orphans that are outdated, and give the others to their windows."""
    log, jobs = Log(db), Jobs(db).all()
    results = {job.id: StoredResults(db, identity, job.spec) for job in jobs}
    for cid, header in list(orphans(log, identity.site)):
        makers = {
            job: result.window
            for job in jobs
            if job.spec.domain == header.domain and (result := results[job.id].get(cid))
        }
        sources = {job.spec.source for job in makers}
        is_outdated = any(
            log.has_notice_by(source, one) for source in sources for one in header.derived_from
        )
        # A partner's input may yet be sent again.
        is_lost = all_answered and header.kind != "result" and sources == {identity.site}
        if is_outdated or is_lost:
            retract_all(db, identity, [cid])
        for job, window in makers.items():
            if window and window[1] - window[0] == job.spec.window:
                _tell_window(db, identity, job, window[0], cid)


def refill_windows(db: sqlite3.Connection, after: int) -> None:
    """Make due the windows whose results the notices after a log position have withdrawn.

    Such a notice may have come back without the next result, or the input that caused it.
    """
    log, windows = Log(db), Windows(db)
    targets = [target for target, _ in log.withdrawals(after, log.head().position)]
    withdrawn = set(log.cids_at(targets))
    for job in Jobs(db).all() if withdrawn else ():
        starts = (start for start, result in windows.results(job.id) if result in withdrawn)
        windows.touch(job.id, job.spec.window or 0, starts)


def _tell_window(
    db: sqlite3.Connection, identity: Identity, job: Job, start: int, cid: str
) -> None:
    """Leave a window the later of the result that it knows and a returned one."""
    log, windows = Log(db), Windows(db)
    candidates = filter(None, map(log.get, {cid, windows.result(job.id, start) or cid}))
    current = sorted(
        (entry.assertion.header.issued, entry.assertion.cid)
        for entry in candidates
        if not log.is_withdrawn(entry.assertion.cid)
    )
    if current:
        retract_all(db, identity, [earlier for _, earlier in current[:-1]])
        windows.set_result(job.id, start, current[-1][1])
    else:
        windows.touch(job.id, job.spec.window or 0, [start])
