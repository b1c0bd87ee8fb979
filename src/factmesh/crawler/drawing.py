"""A crawl's custody graph as SVG: each document under the one that cites it.

Of a large crawl it draws what is near the root and what is wrong, and folds the rest.
"""

import html
import re
from collections import defaultdict
from typing import NamedTuple

from factmesh.replies.crawls import Document, Report

_MOST_BOXES = 60
_MOST_TROUBLES = 25
_MOST_SIBLINGS = 8
_WIDTH, _HEIGHT, _ACROSS, _DOWN = 200, 46, 220, 96
_LABEL = 27
_TIP = (
    '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" '
    'orient="auto"><path d="M0 0 8 4 0 8z"/></marker>'
)
_CID = re.compile(r"^ipfs://(\w{6})\w+(\w{5})")


class _Box(NamedTuple):
    number: int
    document: Document
    x: float
    y: float


def escape(text: str) -> str:
    """A control code, such as one that reverses what follows it, is spelled out."""
    if not text.isprintable():
        text = "".join(one if one.isprintable() else f"\\u{ord(one):04X}" for one in text)
    return html.escape(text)


def short(url: str) -> str:
    text = _CID.sub(r"\1…\2", url).removeprefix("https://").removeprefix("http://")
    return text if len(text) <= _LABEL else f"{text[:7]}…{text[8 - _LABEL :]}"


def trouble_of(document: Document, faulty: set[str]) -> str | None:
    if document.status != "ok":
        return document.status
    return "does not conform" if document.url in faulty else document.withdrawn and "withdrawn"


def drawing_of(report: Report) -> tuple[str, int]:
    """The SVG, and how many documents it shows. A box links to #dN, by its place in the report."""
    faulty = {one.document for one in report.violations}
    below = _chosen(report.documents, faulty)
    boxes = _laid_out(report.documents, below)
    lines = []
    for box in boxes.values():
        for number, skipped in below[box.number]:
            child = boxes[report.documents[number].url]
            name = re.sub(".*[#/]", "", child.document.link or "")
            label = f"{skipped:,} more in between" if skipped else name
            lines.append(_line(box, child, "folded" if skipped else "link", label))
        lines += [
            _line(boxes[url], box, "also", "") for url in box.document.cited_by if url in boxes
        ]
    width = max(box.x for box in boxes.values()) + _WIDTH + 20
    height = max(box.y for box in boxes.values()) + _HEIGHT + 20
    shapes = "".join(lines + [_box(box, faulty) for box in boxes.values()])
    svg = (
        f'<svg width="{width:g}" height="{height:g}" viewBox="0 0 {width:g} {height:g}" '
        f'role="group" aria-label="The chain of custody"><defs>{_TIP}</defs>{shapes}</svg>'
    )
    return svg, len(boxes)


def _chosen(documents: list[Document], faulty: set[str]) -> dict[int, list[tuple[int, int]]]:
    """Under each document that is drawn, the drawn ones and how many lie hidden on the way."""
    numbers = {one.url: number for number, one in enumerate(documents)}
    parents = [numbers.get(one.parent or "", 0) for one in documents]
    troubled = [n for n, one in enumerate(documents) if trouble_of(one, faulty)][:_MOST_TROUBLES]
    shown, siblings = {0}, defaultdict[int, int](int)
    most = len(documents) if len(documents) <= _MOST_BOXES else _MOST_SIBLINGS
    for number in range(1, len(documents)):
        if (
            len(shown) < _MOST_BOXES
            and parents[number] in shown
            and siblings[parents[number]] < most
        ):
            siblings[parents[number]] += 1
            shown.add(number)
    shown |= {*troubled, *(parents[number] for number in troubled)}
    below: dict[int, list[tuple[int, int]]] = {number: [] for number in shown}
    for number in sorted(shown - {0}):
        above, skipped = parents[number], 0
        while above not in shown:
            above, skipped = parents[above], skipped + 1
        below[above].append((number, skipped))
    return below


def _laid_out(
    documents: list[Document], below: dict[int, list[tuple[int, int]]]
) -> dict[str, _Box]:
    """Each leaf has a column of its own, and a parent stands over its first child."""
    boxes: dict[str, _Box] = {}
    columns = 0

    def place(number: int, row: int) -> None:
        nonlocal columns
        document = documents[number]
        boxes[document.url] = _Box(number, document, 10 + columns * _ACROSS, 10 + row * _DOWN)
        for child, _ in below[number]:
            place(child, row + 1)
        columns += not below[number]

    place(0, 0)
    return boxes


def _line(citing: _Box, cited: _Box, kind: str, label: str) -> str:
    x1, y1 = citing.x + _WIDTH / 2, citing.y + _HEIGHT
    x2, y2 = cited.x + _WIDTH / 2, cited.y
    if kind == "also":
        x1, x2 = x1 + 30, x2 - 30
        path = f"M{x1:g} {y1:g}C{x1:g} {y1 + 50:g} {x2:g} {y2 - 50:g} {x2:g} {y2:g}"
    else:
        path = f"M{x1:g} {y1:g}v16H{x2:g}V{y2:g}"
    text = f'<text class="via" x="{x2 + 6:g}" y="{y2 - 14:g}">{escape(label[:30])}</text>'
    return f'<path class="{kind}" d="{path}" marker-end="url(#tip)"/>{text if label else ""}'


def _box(box: _Box, faulty: set[str]) -> str:
    document = box.document
    trouble = trouble_of(document, faulty)
    state = trouble or ("signed" if document.signer else document.kind)
    return (
        f'<a href="#d{box.number}" class="{escape(document.grade)}{" bad" if trouble else ""}">'
        f"<title>{escape(document.url)}</title>"
        f'<g transform="translate({box.x:g} {box.y:g})">'
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6"/>'
        f'<text class="name" x="10" y="19">{escape(short(document.url))}</text>'
        f'<text x="10" y="36">{escape(f"{document.grade} · {state}")}</text></g></a>'
    )
