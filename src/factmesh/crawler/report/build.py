"""Building a finished crawl's report."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from factmesh.api.crawls import CrawlRequest, Document, Name, Patch, Report, Violation
from factmesh.crawler.merge.merger import Merged
from factmesh.crawler.model.graph import CrawlGraph, CrawlNode
from factmesh.crawler.model.links import has_cid
from factmesh.crawler.parse.validate import CrawlVerdict, DocumentViolation
from factmesh.formats import times

_MAX_CITERS = 5
_FIXES = {
    ("missing", True): "Name a source that has it with --gateway, or `factmesh ipfs import` it.",
    ("missing", False): "Have its host put it back, or fix the link. Then crawl with --repair.",
    ("corrupt", True): "Get it from another source, or ask its publisher for a true copy.",
    ("corrupt", False): "Ask its publisher for a true copy.",
}
_UNREADABLE_FIX = "Have its publisher fix it."
_ABSENT_FIX = "Its folder has no such file. Have the publisher add the file or fix the link."
_SECRET_FIX = "Crawl with --reveal-links if sources outside may learn what that assertion cites."


class _Counts(NamedTuple):
    """The numbers of documents that the summary gives, and that a report has no field for."""

    retracted: int
    restricted: int
    from_elsewhere: int
    unfollowed_parts: int


def is_complete(graph: CrawlGraph, cut_off: str | None) -> bool:
    """Whether no limit stopped the crawl, and no document fails it."""
    return not cut_off and not _failing(graph)


def _failing(graph: CrawlGraph) -> set[CrawlNode]:
    """The corrupt documents, and the unread ones that are parts or in the chain of custody.

    Other secondary documents are not required.
    """
    failed = [node for node in graph.nodes.values() if node.status != "ok"]
    parts = graph.parts() if failed else set()
    return {
        node
        for node in failed
        if not (node.grade == "secondary" or node.is_name)
        or node.status == "corrupt"
        or node.url in parts
    }


def report_of(
    number: int,
    request: CrawlRequest,
    started: int,
    graph: CrawlGraph,
    checked: list[CrawlNode],
    verdict: CrawlVerdict,
    cut_off: str | None,
    merged: Merged | None,
    retracted: int,
    requests: int,
    patches: list[Patch],
) -> Report:
    """Build the report. The document indexes in `verdict` refer to `checked`.

    `retracted` counts the stored copies whose originals the crawl found to be withdrawn.
    """
    chain, nodes, failing = graph.chains(), graph.in_order(), _failing(graph)
    names = {node for node in nodes if node.is_name} - failing

    def violation(fault: DocumentViolation) -> Violation:
        node = checked[fault.part] if checked else graph.root
        then = "Then add it to IPFS again, and cite its new CID." if has_cid(node.url) else ""
        fix = f"{fault.fix} {then}".strip()
        return Violation(
            node.url, fault.focus, fault.path, fault.message, fault.value, fix, chain(node)
        )

    citers: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        for link in node.links:
            cited = graph.nodes.get(link.url)
            if cited and cited.parent is not node and len(citers[link.url]) < _MAX_CITERS:
                citers[link.url].append(node.url)
    report = Report(
        id=number,
        url=graph.root.url,
        domain=request.domain,
        started=times.write(started),
        finished=times.write(times.now()),
        conforms=graph.root.status == "ok" and not verdict.total,
        complete=is_complete(graph, cut_off),
        cut_off=cut_off,
        checked=verdict.checked,
        summary=[],
        documents=[
            _document(node, citers.get(node.url, []), node in failing)
            for node in nodes
            if node not in names
        ],
        violations=list(map(violation, verdict.violations)),
        violation_count=verdict.total,
        warnings=list(map(violation, verdict.warnings)),
        names=[Name(node.url, node.reason or "") for node in nodes if node in names],
        requests=requests,
        stored=merged.stored if merged else 0,
        unchanged=merged.unchanged if merged else 0,
        patches=patches,
    )
    counts = _Counts(
        retracted,
        restricted=sum(bool(node.origin.restricted_by) for node in checked),
        from_elsewhere=sum(node.is_from_elsewhere and node.status == "ok" for node in nodes),
        unfollowed_parts=len(graph.parts() - graph.nodes.keys()),
    )
    report.summary = _summary(report, merged, counts)
    return report


def _mend(node: CrawlNode) -> str | None:
    if node.withheld:
        return _SECRET_FIX
    if node.mend or not node.status:
        return node.mend
    if node.is_absent and has_cid(node.url):
        return _ABSENT_FIX
    if node.status == "unreadable":
        return _UNREADABLE_FIX
    return _FIXES.get((node.status, has_cid(node.url)))


def _document(node: CrawlNode, citers: list[str], fails_crawl: bool) -> Document:
    status, parsed = node.status or "refused", node.parsed
    return Document(
        node.url,
        node.grade,
        status,
        node.depth,
        parent=node.parent.url if node.parent else None,
        link=node.link,
        cited_by=tuple(citers),
        kind=parsed.kind if parsed else None,
        size=node.size,
        triples=parsed.triples if parsed else 0,
        reason=node.reason if node.status else "The crawl was cut off before it was read.",
        mend=_mend(node),
        notes=parsed.notes if parsed else (),
        signer=parsed.signed[1].source if parsed and parsed.signed else None,
        withdrawn=node.withdrawn,
        left_out=node.left_out,
        stored=node.stored,
        fails_crawl=fails_crawl,
    )


def _summary(report: Report, merged: Merged | None, counts: _Counts) -> list[str]:
    """The report's summary lines, with the verdict first."""
    documents = report.documents
    grades = Counter(document.grade for document in documents if document.status == "ok")
    failed = Counter(document.status for document in documents if document.status != "ok")
    flawed = sum(bool(document.notes) and document.kind != "copy" for document in documents)
    lines = [_verdict(report, flawed)]
    if counts.unfollowed_parts and not report.cut_off:
        parts = _count(counts.unfollowed_parts, "part")
        lines[0] += f" It did not follow {parts} (hasPart), which --secondary checks."
    if report.cut_off:
        lines.append(f"The crawl was cut off: {report.cut_off}.")
    elif failing := [document for document in documents if document.fails_crawl]:
        # The verdict names no URL, because it is kept when a purge removes the report.
        more = f", and {len(failing) - 1:,} more" if failing[1:] else ""
        lines.append(f"At fault: {failing[0].url} ({failing[0].status}){more}.")
    lines.append(f"Read {_count(grades.total(), 'document')}{_tally(grades)}.")
    if failed:
        lines.append(f"Could not use {_count(failed.total(), 'document')}{_tally(failed)}.")
    if report.names:
        names = _count(len(report.names), "link")
        lines.append(f"Treated as names: {names} to agents or activities with no document.")
    if flawed:
        lines.append(f"Read only in part, as the notes say: {_count(flawed, 'document')}.")
    if withdrawn := sum(bool(document.withdrawn) for document in documents):
        skipped = _count(withdrawn, "document")
        lines.append(f"Withdrawn, and so neither checked nor stored: {skipped}.")
    if counts.from_elsewhere:
        links = _count(counts.from_elsewhere, "gateway link")
        lines.append(f"Verified from the cache or another source, not at the named host: {links}.")
    if counts.retracted:
        copies = _count(counts.retracted, "stored document")
        lines.append(f"Retracted what its source has withdrawn: {copies}.")
    if report.checked == 0:
        lines.append("No node was checked: the shapes apply to nothing that was read.")
    else:
        nodes = "the nodes that the shapes select"
        nodes = nodes if report.checked is None else _count(report.checked, "node")
        lines.append(f"Checked {nodes}, and found {_count(report.violation_count, 'violation')}.")
    if report.patches:
        how = f"`factmesh crawls show {report.id} --patch FILE` writes them."
        how = how if any(one.diff for one in report.patches) else "They must be made by hand."
        changed = _count(len(report.patches), "document")
        lines.append(f"Suggested changes to {changed}, for the publisher. {how}")
    if merged is None:
        return [*lines, "Nothing was stored."]
    unchanged = f"; {merged.unchanged:,} had not changed" if merged.unchanged else ""
    lines.append(f"Stored {_count(merged.stored, 'document')} in {report.domain}{unchanged}.")
    if merged.emptied:
        copies = _count(merged.emptied, "stored document")
        lines.append(f"Retracted what has no triples of its own now: {copies}.")
    if merged.retracted:
        again = _count(merged.retracted, "document")
        lines.append(f"Did not store again what this site has retracted: {again}.")
    if left_out := sum(document.left_out for document in documents):
        lines.append(f"Left out {_count(left_out, 'document')} that did not conform.")
    if counts.restricted:
        lines.append(
            f"{_count(counts.restricted, 'document')} came from this site's private store. "
            "Their copies go only where the originals may."
        )
    return lines


def _verdict(report: Report, flawed: int) -> str:
    if not report.complete:
        if report.violation_count:
            return "Incomplete, and what was read does not conform."
        return "Incomplete."
    if not report.conforms:
        return "Complete, but it does not conform."
    if flawed:
        rest = "Nothing was checked" if report.checked == 0 else "What was read conforms"
        return f"Complete, but {_count(flawed, 'document')} could be read only in part. {rest}."
    if report.checked == 0:
        return "Complete, but nothing was checked."
    return "Complete, and it conforms."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _tally(counts: Counter[Any]) -> str:
    return f": {', '.join(f'{n:,} {name}' for name, n in sorted(counts.items()))}" if counts else ""
