"""Answering a peer that has lost assertions to a restore (`Recall`) or to damage (`Want`)."""

from collections.abc import Iterator

from factmesh.assertion.dataset import is_commit
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.release_check import ReleaseCheck
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.sync.authenticate import Peer
from factmesh.federation.sync.sender import SyncContext, size_with_attachments
from factmesh.federation.sync.wire import BATCH_BYTES, CONTROL_BYTES, Copies, Recall, Want
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.store import Entry, Log, Objects
from factmesh.store.datasets import NEVER
from factmesh.store.derivations import AGEING_KINDS, may_be_derived
from factmesh.store.restore_record import Restore

_STEP_POSITIONS = 5000

Step = tuple[Entry | None, int]
"""An entry to send, and the `more` of an answer that ends with that entry."""


def answer(context: SyncContext, peer: Peer, request: Recall | Want, now: int) -> Copies:
    """Build one page of copies. Public subscribers get none, as they can subscribe again."""
    if not ContractRepository(context.db).is_partner(peer.site):
        return Copies()
    if isinstance(request, Want):
        steps, budget = _wanted(context, peer.site, request, now), BATCH_BYTES
    else:
        steps = _recalled(context, peer.site, request)
        budget = CONTROL_BYTES // 2 if request.since is None else BATCH_BYTES
    log, store = Log(context.db), Objects(context.db)
    files: list[bytes] = []
    objects: dict[str, bytes] = {}
    omitted: dict[str, None] = {}
    more = 0
    for entry, more in steps:  # noqa: B007
        if entry is None:
            continue
        header = entry.assertion.header
        if not header.is_notice and may_be_derived(header):
            omitted[entry.assertion.cid] = None
        is_useless = isinstance(request, Recall) and not _is_needed(log, entry)
        if is_useless or (not header.is_notice and entry.why_hidden(now)):
            continue
        data, attached = entry.assertion.data, header.attachments
        size = size_with_attachments(entry.assertion, store)
        if size <= peer.hello.largest and file_cid(data) == entry.assertion.cid:
            files.append(data)
            omitted.pop(entry.assertion.cid, None)
            objects |= {cid: content for cid in attached if (content := store.get(cid)) is not None}
            if (budget := budget - size) <= 0:
                break
    if isinstance(request, Want) or request.since is None or not _remembers(log, request.since):
        return Copies(files, list(objects.values()), more)
    older = _older_derived(log, peer.site, request.since, request.after, more or times.FOREVER)
    return Copies(files, list(objects.values()), more, [*omitted, *older])


def _remembers(log: Log, since: int) -> bool:
    """Whether the log has a row for each assertion that this site has received since a time."""
    restore = Restore.read(log.db)
    return restore is None or restore.at < since


def _older_derived(log: Log, site: str, since: int, after: int, until: int) -> list[str]:
    """The CIDs of a site's results and crawled copies that are dated before a time.

    They may have been stored after it. The result of a rule or a pipeline has the date of its
    input, and a crawl stores its copies only when it ends.
    """
    positions = log.positions(site, after=after, until=until, notices=False, issued=(NEVER, since))
    return [cid for cid, header in log.headers(positions) if header.kind in AGEING_KINDS]


def _recalled(context: SyncContext, site: str, recall: Recall) -> Iterator[Step]:
    """A page of a restored partner's own notices, and of its assertions since its backup."""
    log = Log(context.db)
    end = min(recall.after + _STEP_POSITIONS, head := log.head().position)
    positions = log.positions(site, after=recall.after, until=end, notices=True)
    if recall.since is not None:
        issued = recall.since, times.FOREVER
        positions += log.positions(
            site, after=recall.after, until=end, notices=False, issued=issued
        )
    for position in sorted(positions):
        yield log.at(position), position
    yield None, end if end < head else 0


def _is_needed(log: Log, entry: Entry) -> bool:
    """Whether an entry goes back to its restored source, as notices and current assertions do.

    A dataset's earlier records and withdrawn derived assertions are returned too, or a purge by
    key or of an input could not find them.
    """
    header = entry.assertion.header
    # Only the latest commit is sure to have all its records here.
    if is_commit(header) and (of := log.datasets.of(header)) and header.issued < of.committed:
        return False
    is_wanted = (entry.is_live or header.derived_from) and not header.transient
    return bool(header.is_notice or header.dataset or is_wanted)


def _wanted(context: SyncContext, site: str, want: Want, now: int) -> Iterator[Step]:
    """The wanted entries that are the partner's own, came from it, or fit a contract with it.

    Withdrawn content goes only to its source, or under a contract with history.
    """
    log, release = Log(context.db), ReleaseCheck(context.db, context.site, now)
    records = ContractRepository(context.db).with_partner(site)
    served = [record for record in records if record.outbound and record.acceptance]
    for count, cid in enumerate(want.cids, 1):
        if not (entry := log.get(cid)) or file_cid(entry.assertion.data) != cid:
            continue
        if (
            entry.assertion.header.source == site
            or (not entry.notice and Delegations(context.db).came_from(entry.cursor.position, site))
            or any(release.judge(record, entry).denial_reason is None for record in served)
        ):
            yield entry, count
    yield None, 0
