"""Leaving one current result where a restored site has derived the same thing twice.

A result is an inference, a pipeline's result, a republished copy or a crawled copy. Two results are
duplicates if they fill the same slot. The latest stays. The order depends only on the assertions,
so a site that is restored again chooses alike, whichever of them returns first.
"""

import re
import sqlite3
from collections import defaultdict
from typing import NamedTuple

from factmesh.assertion import FM, Assertion
from factmesh.exchange.core import notices
from factmesh.formats import times
from factmesh.keys import Identity
from factmesh.store import Entry, Log, annotations
from factmesh.store.derivations import RESULT_KINDS

_SKOLEM_PREFIX = re.compile(f"<({re.escape(FM)}id:[0-9a-f]+)#b".encode())


class _Slot(NamedTuple):
    """What a result answers. A window's inputs change, so its slot does not name them."""

    domain: str
    kind: str | None = None
    inputs: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """The pipeline and its window, or the URL of a crawled document."""


def withdraw_duplicates(db: sqlite3.Connection, identity: Identity, after: int) -> None:
    """Check the site's results after a log position, and those that share an input with them.

    Retract each that has a withdrawn input, a later duplicate, or one that the operator withdrew.
    """
    log = Log(db)
    _retract(log, identity, log.derivations.with_withdrawn_inputs(after))
    slots = defaultdict(list)
    for entry in log.each(_candidates(log, identity.site, after)):
        if slot := _slot(entry):
            slots[slot].append(entry.assertion.cid)
    shared = (cids for cids in slots.values() if len(cids) > 1)
    _retract(log, identity, [cid for cids in shared for cid in _surplus(log, cids, after)])


def _candidates(log: Log, site: str, after: int) -> list[int]:
    """The positions of the results that share an input with another, and of crawled copies."""
    own = log.positions(site, after=after, notices=False)
    crawled = log.of_kinds(own, annotations.COPY_KINDS)
    return sorted({*log.derivations.sharing_inputs(after), *crawled})


def _slot(entry: Entry) -> _Slot | None:
    """None for what is no result, such as a view's record or a row of a followed NDN stream."""
    result, header = entry.assertion, entry.assertion.header
    if header.dataset:
        return None
    if header.kind in annotations.COPY_KINDS and (urls := annotations.found_at(result)):
        return _Slot(header.domain, labels=tuple(urls))
    if header.kind in RESULT_KINDS or entry.purged or result.origin != header.node:
        terms = annotations.result_of(result) if header.kind == "result" else {}
        inputs = () if "window_start" in terms else header.derived_from
        return _Slot(header.domain, header.kind, inputs, tuple(terms.values()))
    return None


def _surplus(log: Log, cids: list[str], after: int) -> list[str]:
    """The current results to retract, among those of one slot."""
    withdrawn = [cid for cid in cids if log.is_withdrawn(cid)]
    entries = filter(None, map(log.get, set(cids).difference(withdrawn)))
    if not (current := sorted(entries, key=_rank)):
        return []
    latest = current[-1].assertion.header
    if not any(_rules_out(log, cid, current[-1], after) for cid in withdrawn):
        current.pop()
    # A pipeline that is given another source has a result for the same window from each.
    return [
        result.cid
        for result in (entry.assertion for entry in current)
        if latest.kind != "result" or set(result.header.derived_from) & set(latest.derived_from)
    ]


def _rank(entry: Entry) -> tuple[int, list[bytes], str]:
    """A sort key. Provenance sorts with the inference whose nodes it names, so that both stay."""
    result, header = entry.assertion, entry.assertion.header
    named = set(_SKOLEM_PREFIX.findall(result.data))
    if header.kind == "provenance":
        named.discard(header.node.encode())
    return header.issued, sorted(named), result.cid


def _rules_out(log: Log, cid: str, current: Entry, after: int) -> bool:
    """Whether the operator has withdrawn a result that a current one would bring back.

    A copy may be made again on purpose, so only the withdrawal of a later copy counts.
    """
    result, header = current.assertion, current.assertion.header
    withdrawn = log.get(cid) if notices.by_operator(log, cid) else None
    if not withdrawn or withdrawn.assertion.header.derived_from != header.derived_from:
        return False
    if header.kind not in RESULT_KINDS or result.origin != header.node:
        return withdrawn.assertion.header.issued > header.issued
    # On version 0.1 a job's notices look like the operator's, so an older pair is left as it is.
    is_new = current.cursor.position > after and not header.revision_of
    return is_new or (withdrawn.notice or 0) > after


def _retract(log: Log, identity: Identity, cids: list[str]) -> None:
    now, entries = times.now(), filter(None, map(log.get, cids))
    results = [Assertion(one.assertion.cid, one.assertion.header, b"") for one in entries]
    log.append(
        notices.notice_for(identity, result, max(now, result.header.issued), outdated=True)
        for result in results
        if not result.header.dataset  # A view's record is withdrawn by the view's next sync.
    )
    notices.settle(log.db, identity)
