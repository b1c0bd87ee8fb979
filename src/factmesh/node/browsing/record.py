"""The details of an assertion: its verified signature, its versions and its custody graph."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from factmesh.api.console import Custody, Link, Linked, Record, Signature
from factmesh.assertion import Assertion, verify
from factmesh.assertion.quads import PROV
from factmesh.errors import Refused
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.formats import times
from factmesh.ipfs import FILE_CID
from factmesh.keys import KeyHistory
from factmesh.node.browsing.outlines import Outlines, content_of
from factmesh.store import Entry, Hidden, annotations, signer_of

_MAX_STATEMENTS = 200
_MAX_TERM_LENGTH = 2000
_MAX_VERSIONS = 100  # In each direction from the requested assertion.
_MAX_NODES = 24  # Likewise.
_MAX_NEIGHBOURS = 6


def record_of(outlines: Outlines, entry: Entry, own: KeyHistory, *, owner: bool) -> Record:
    header = entry.assertion.header
    checked, signature = _verified(outlines, entry, own)
    if entry.why_hidden(times.now()):
        checked = None
    content = checked.content() if checked else []
    period = header.valid_from, header.valid_until
    start, end = (None if time is None else times.write(time) for time in period)
    chains = Delegations(outlines.db).in_force(entry.cursor.position) if owner else []
    paths = ([offer.publisher for offer in chain.offers[1:]] for chain in chains)
    version = outlines.latest_version(header)
    return Record(
        outlines.listed(entry),
        start,
        end,
        annotations.files_of(checked) if checked else {},
        signature,
        _versions(outlines, entry),
        _custody(outlines, entry.assertion.cid, min(paths, key=len, default=[])),
        [(_cut(s), _cut(p), _cut(o)) for s, p, o, _ in content[:_MAX_STATEMENTS]],
        len(content),
        f"{header.domain}/{version.name}" if version else None,
    )


def _cut(term: str) -> str:
    return term if len(term) <= _MAX_TERM_LENGTH else f"{term[:_MAX_TERM_LENGTH]}…"


def _verified(
    outlines: Outlines, entry: Entry, own: KeyHistory
) -> tuple[Assertion | None, Signature]:
    """Verify the stored bytes, and compare them with the stored header that the site relies on."""
    stored = entry.assertion
    source, key = stored.header.source, signer_of(stored.header)
    history = own if source == own.site else KeyHistories(outlines.db).of(source)
    state: Any = "current"
    if key in outlines.log.visibility.distrusted():
        state = "distrusted"
    elif history and key in history.keys[:-1]:
        state = "stolen" if key in history.stolen else "retired"
    if entry.why_hidden(times.now()) not in (None, Hidden.DISTRUSTED):
        return None, Signature("gone", key, state)
    try:
        checked = verify(outlines.whole(entry))
    except Refused as error:
        return None, Signature("invalid", key, state, str(error))
    if (checked.cid, checked.header) != (stored.cid, stored.header):
        return None, Signature("invalid", key, state, "The stored copy does not match its CID.")
    return checked, Signature("valid", key, state)


def _versions(outlines: Outlines, entry: Entry) -> list[Linked]:
    """List earlier and later versions from the same source. Other sites' claims are ignored."""
    source, seen = entry.assertion.header.source, {entry.assertion.cid}

    def walk(step: Callable[[Entry], str | None]) -> Iterator[Linked]:
        current: Entry | None = entry
        for _ in range(_MAX_VERSIONS):
            if current is None or (cid := step(current)) is None or cid in seen:
                return
            if (current := outlines.get(cid)) and current.assertion.header.source != source:
                return
            seen.add(cid)
            yield outlines.linked(cid)

    def following(version: Entry) -> str | None:
        replacements = (
            notice.header.replaced_by for notice in outlines.log.notices(version.assertion)
        )
        return next(filter(None, replacements), None)

    earlier = list(walk(lambda version: version.assertion.header.revision_of))
    return [*reversed(earlier), outlines.linked(entry.assertion.cid), *walk(following)]


def _origins(outlines: Outlines, entry: Entry) -> list[tuple[str, Link]]:
    cid, derived = entry.assertion.cid, entry.assertion.header.derived_from
    links = {origin: Link(origin, cid, "derived") for origin in derived[: _MAX_NEIGHBOURS + 1]}
    for _, predicate, value, _ in content_of(outlines.unabridged(entry)):
        cited = value.removeprefix("<ipfs://").removesuffix(">")
        if predicate.startswith(f"<{PROV}") and FILE_CID.fullmatch(cited):
            links.setdefault(cited, Link(cited, cid, "cited"))
    return list(links.items())


def _results(outlines: Outlines, entry: Entry) -> list[tuple[str, Link]]:
    """List what this site derived from an entry, omitting what the token may not read."""
    cid = entry.assertion.cid
    results = [result for result in outlines.log.derivations.of(cid, 100) if outlines.get(result)]
    return [(result, Link(cid, result, "derived")) for result in results]


def _custody(outlines: Outlines, cid: str, forwarders: list[str]) -> Custody:
    nodes, links, complete = {cid: outlines.linked(cid)}, [], True
    for neighbours in (_origins, _results):
        waiting, limit = deque([cid]), len(nodes) + _MAX_NODES
        while waiting:
            entry = outlines.get(waiting.popleft())
            for number, (other, link) in enumerate(neighbours(outlines, entry) if entry else ()):
                if number >= _MAX_NEIGHBOURS or (other not in nodes and len(nodes) >= limit):
                    complete = False
                    break
                links.append(link)
                if other not in nodes:
                    nodes[other] = outlines.linked(other)
                    waiting.append(other)
    return Custody(list(nodes.values()), links, complete, forwarders)
