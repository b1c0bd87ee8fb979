"""What kind of document a crawl has found. Servers mislabel, and a bare CID has no label."""

import re
from html.parser import HTMLParser
from pathlib import PurePosixPath

from factmesh import formats

HTML = "text/html"

_BY_SUFFIX = {
    ".jsonld": formats.JSON_LD,
    ".ttl": formats.TURTLE,
    ".trig": formats.TRIG,
    ".nt": formats.N_TRIPLES,
    ".nq": formats.N_QUADS,
    ".rdf": formats.RDF_XML,
    ".json": formats.JSON,
    ".html": HTML,
    ".htm": HTML,
}
_VAGUE_TYPES = ("", "text/plain", "application/octet-stream", "application/xml", "text/xml")
_VAGUE_SUFFIXES = ("", ".claims", ".txt", ".xml", ".owl", ".n3")
_TERM = rb"(<[^\s<>]*:[^\s<>]*>|_:\S+)"
_OPENINGS = [
    (re.compile(rb"(?:\xef\xbb\xbf)?\s*+" + pattern, re.IGNORECASE | re.DOTALL), media_type)
    for pattern, media_type in (
        (rb'\{\s*"|\[\s*\{', formats.JSON),
        (rb"<.{0,2000}<(\w+:)?RDF\s|<(\w+:)?RDF\s", formats.RDF_XML),
        (rb"<.{0,2000}<html[\s>]|<(!doctype html|html|head|body|script)[\s>]", HTML),
        (rb"%s\s+%s\s+[^\n]*\s%s\s*\.\s*\n" % (_TERM, _TERM, _TERM), formats.N_QUADS),
        (
            rb"(#[^\n]*+\s*+)*+(@?(prefix\s+[\w.-]*:|base\s*<)|<[^\s<>]*>\s+(<\w+:|a\s))",
            formats.TRIG,
        ),
    )
]


def declared(url: str, media_type: str) -> str | None:
    """The syntax that the type or else the name promises, "" if they promise another kind of
    file, and None if they say nothing."""
    if media_type in _BY_SUFFIX.values():
        return media_type
    path = url.partition("?")[0].partition("://")[2].partition("/")[2]
    suffix = PurePosixPath(path).suffix.lower()
    if media_type not in _VAGUE_TYPES:
        alike = {"json": formats.JSON, "xhtml+xml": HTML}.items()
        known = next((one for end, one in alike if media_type.endswith(end)), "")
        return known or _BY_SUFFIX.get(suffix, "")
    return _BY_SUFFIX.get(
        suffix, None if suffix in _VAGUE_SUFFIXES or suffix[1:2].isdigit() else ""
    )


def syntax_of(url: str, media_type: str, data: bytes) -> str:
    """Returns "" for a file that holds no facts."""
    if (syntax := declared(url, media_type)) is not None:
        return syntax
    start = data[: 1 << 16]
    return next((one for opening, one in _OPENINGS if opening.match(start)), "")


class Page(HTMLParser):
    """The JSON-LD scripts of an HTML page, and its base."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.scripts: list[str] = []
        self.base: str | None = None
        self._inside = False
        self.feed(text)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        kind = (given.get("type") or "").partition(";")[0].strip().lower()
        self._inside = tag == "script" and kind == formats.JSON_LD
        if self._inside:
            self.scripts.append("")
        elif tag == "base" and self.base is None:
            self.base = given.get("href")

    def handle_endtag(self, tag: str) -> None:
        self._inside = False

    def handle_data(self, data: str) -> None:
        if self._inside:
            self.scripts[-1] += data
