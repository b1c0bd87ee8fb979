"""Detecting a source that is gone although its URL answers, as with a home page or a login."""

from collections.abc import Callable

from factmesh.crawler.model.graph import CrawlNode, ParsedDocument
from factmesh.crawler.model.links import is_mutable
from factmesh.crawler.parse.sniff import HTML, named, suffix_of
from factmesh.errors import NotFound
from factmesh.formats import media_types

StoredAs = Callable[[str], str | None]
"""Gives the CID of the domain's current copy of a URL, if there is one."""

_DATA_SUFFIXES = """.json .jsonl .csv .tsv .txt .xml .xls .xlsx .parquet .nc .h5 .pdf .docx
    .zip .tar .gz .png .jpg .jpeg .tif .tiff"""
_NO_PAGES = frozenset(_DATA_SUFFIXES.split())
_PUT_BACK = "Have its publisher put the file back, or fix the link."


class LostSource(NotFound):
    """A link gives something other than the document that it names."""

    def __init__(self, reason: str, mend: str) -> None:
        super().__init__(reason)
        self.mend = mend


def check_source(node: CrawlNode, read: ParsedDocument, stored_as: StoredAs) -> None:
    """Raise `LostSource` if what was read cannot be the document that the node's URL names."""
    if read.other_page:
        raise LostSource(
            f"It redirects to a web page that does not name it, {read.other_page}.",
            f"{_PUT_BACK} If that page is the source, cite the page's own URL, or have it name "
            'the link, as with <link rel="cite-as">.',
        )
    if read.kind not in ("rdf", "file") or read.syntax not in ("", HTML):
        return
    is_page, suffix = read.syntax == HTML, suffix_of(node.url)
    what = "a web page" if is_page else "a file with no RDF"
    what = f"it gives {what}" if node.base == node.url else f"it leads to {what}, {node.base}"
    # A home page often has JSON-LD of its own, so having triples does not make it the source.
    is_other_page = is_page and suffix_of(node.base) != suffix
    names_rdf = named(node.url) not in (None, "", HTML, media_types.JSON)
    if (names_rdf and (is_other_page or not read.triples)) or (
        is_other_page and suffix in _NO_PAGES
    ):
        raise LostSource(f"The link names a {suffix} file, but {what}.", _PUT_BACK)
    if node.depth and not read.triples and is_mutable(node.url) and (copy := stored_as(node.url)):
        raise LostSource(
            f"It had facts in an earlier crawl, but now {what}.",
            f"Have its host put it back. If the change is meant, run `factmesh retract {copy}`.",
        )
