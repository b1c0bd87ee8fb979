"""Which documents of a crawl are drawn, in the downloaded report and in the console.

A large crawl shows the documents near the root and those with problems, and folds the rest.
"""

import re
from collections import defaultdict

from factmesh.api.crawls import Document, DrawnDocument, Report

_MAX_BOXES = 30
_MAX_TROUBLES = 25
_MAX_SIBLINGS = 6
_MAX_LEVELS = 6
_KINDS: dict[str | None, str] = {"rdf": "facts", "file": "file with no facts"}


def problem_of(document: Document, faulty: set[str]) -> str | None:
    if document.status != "ok":
        return document.status
    return "does not conform" if document.url in faulty else document.withdrawn and "withdrawn"


def outline_of(report: Report) -> list[DrawnDocument]:
    """The drawn documents from top to bottom, with the branches that have problems first."""
    documents = report.documents
    faulty = {violation.document for violation in report.violations}
    below = _chosen(documents, faulty)
    outline = []

    def is_sound(step: tuple[int, int]) -> bool:
        return not problem_of(documents[step[0]], faulty) and all(map(is_sound, below[step[0]]))

    def place(number: int, level: int, above: int | None, skipped: int) -> None:
        document = documents[number]
        problem = problem_of(document, faulty)
        kind = "signed" if document.signer else _KINDS.get(document.kind, document.kind or "")
        link = re.sub(".*[#/]", "", document.link or "")
        via = f"{skipped:,} more in between" if skipped else link
        outline.append(
            DrawnDocument(number, level, above, via, skipped > 0, problem or kind, bool(problem))
        )
        for child, between in sorted(below[number], key=is_sound):
            place(child, level + 1, number, between)

    place(0, 0, None, 0)
    return outline


def _chosen(documents: list[Document], faulty: set[str]) -> dict[int, list[tuple[int, int]]]:
    """Choose the documents to draw. Maps each to its drawn children and the levels skipped."""
    numbers = {doc.url: number for number, doc in enumerate(documents)}
    parents = [numbers.get(doc.parent or "", 0) for doc in documents]
    troubled = [n for n, doc in enumerate(documents) if problem_of(doc, faulty)]
    troubled = sorted(troubled, key=lambda n: not documents[n].fails_crawl)[:_MAX_TROUBLES]
    shown, siblings = {0}, defaultdict[int, int](int)
    for number, doc in enumerate(documents[1:], 1):
        near = siblings[parents[number]] < _MAX_SIBLINGS and doc.depth <= _MAX_LEVELS
        if len(documents) <= _MAX_BOXES or (
            near and len(shown) < _MAX_BOXES // 2 and parents[number] in shown
        ):
            siblings[parents[number]] += 1
            shown.add(number)
    shown.add(len(documents) - 1)  # The last document is the deepest.
    shown |= {*troubled, *(parents[number] for number in troubled)}
    below: dict[int, list[tuple[int, int]]] = {number: [] for number in shown}
    for number in sorted(shown - {0}):
        above, skipped = parents[number], 0
        while above not in shown:
            above, skipped = parents[above], skipped + 1
        below[above].append((number, skipped))
    return below
