"""Parsing a fetched document into its graph and its links. This runs in a worker."""

import json
import logging
import re
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from factmesh.api.crawls import Kind
from factmesh.assertion import FM, Assertion, Quad, quads, read_export
from factmesh.assertion.quads import PROV
from factmesh.crawler.model.graph import ParsedDocument
from factmesh.crawler.model.links import DESCRIBES, CustodyLink, links_in, with_parts
from factmesh.crawler.parse.landing import LandingPage, stands_for_link
from factmesh.crawler.parse.lost_links import lost_in_graph, lost_in_parsing
from factmesh.crawler.parse.sniff import (
    HTML,
    JSON_LD_TYPE,
    HtmlPage,
    declared,
    named,
    syntax_of,
    variants_of,
)
from factmesh.crawler.parse.unescaped import escapes_for, in_custody
from factmesh.errors import FactmeshError, Refused, TooLarge
from factmesh.exchange.workers.parse import relabelled
from factmesh.exchange.workers.process import Worker
from factmesh.formats import media_types
from factmesh.rdf.json_text import decode_text
from factmesh.rdf.plain_json import has_context, is_expanded
from factmesh.rdf.pyld_adapter import MissingContext
from factmesh.rdf.references import resolve
from factmesh.store.annotations import says_purged

_logger = logging.getLogger(__name__)

_NONCE = f"<{FM}nonce>"
_OUR_HEADER = re.compile(rb'(?:[<"]urn:factmesh:|\sfm:)nonce[>"\s]')
_KEYWORD = re.compile('"@(context|graph|id)"')
_MAX_NOTES = 10


class Forged(Refused):
    """A document looks like a signed assertion, but fails verification."""


class Unreadable(Refused):
    """A document cannot be parsed."""

    @classmethod
    def after(cls, error: Exception) -> "Unreadable":
        """Log and wrap a library's unexpected error, so that one document cannot end a crawl."""
        _logger.warning("A crawl could not read a document.", exc_info=error)
        return cls(f"Reading it failed ({type(error).__name__}). The daemon's log says more.")


class FetchedDocument(Struct, frozen=True, gc=False):
    """A document's bytes, with its base IRI and its declared media type."""

    base: str
    media_type: str
    data: bytes
    landing: LandingPage | None = None
    """The web page to which its link redirects. The document is that page or its alternate."""


class _Reading(NamedTuple):
    """A graph, with notes on the links of custody that it lost and on its other problems."""

    graph: list[Quad]
    lost: list[str]
    notes: list[str]
    escaped: list[str]
    """The URLs that had to be percent-encoded."""
    syntax: str = ""


Outcome = ParsedDocument | FactmeshError | MissingContext


def read_all(
    worker: Worker, documents: list[FetchedDocument], custody: frozenset[str], others: bool
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for fetched in documents:
        try:
            outcomes.append(_read(worker, fetched, custody, others))
        except (FactmeshError, MissingContext) as error:
            outcomes.append(error.with_traceback(None))
        except Exception as error:  # noqa: BLE001
            outcomes.append(Unreadable.after(error))
    return outcomes


def _read(
    worker: Worker, fetched: FetchedDocument, custody: frozenset[str], others: bool
) -> ParsedDocument:
    syntax = syntax_of(fetched.base, fetched.media_type, fetched.data)
    if syntax != HTML and b"proofValue" in fetched.data and _OUR_HEADER.search(fetched.data):
        try:
            assertion = read_export(fetched.data)
        except Refused as error:
            raise Forged(str(error)) from None
        return _of_assertion(assertion, custody, others)
    try:
        reading = _graph_of(worker, fetched, syntax, with_parts(custody) if others else custody)
    except Refused as error:
        if declared(fetched.base, fetched.media_type) != "" or isinstance(error, TooLarge):
            raise
        # A query or a log file may start like RDF, though its name says that it is not.
        note = f"It starts like RDF, but is treated as data. {error}"
        return ParsedDocument("file", [], notes=(note,))
    graph = reading.graph
    if any(predicate == _NONCE for _, predicate, _, _ in graph):
        raise Forged("It has the header of an assertion, but no signature that can be checked.")
    links = links_in(graph, fetched.base, custody, others)
    if escaped := dict.fromkeys(reading.escaped):
        # Only finding the file shows that it was meant, so each of these must be followed.
        required = {link.url for link in links if link.custody and not link.may_be_name}
        links = [link for link in links if link.url in required or link.url not in escaped]
        links += [CustodyLink(url, DESCRIBES) for url in escaped if url not in required]
    kind: Kind = "rdf" if graph else "file"
    parsed = ParsedDocument(kind, links, escaped=tuple(escaped), syntax=reading.syntax)
    if fetched.landing and not stands_for_link(fetched.landing, graph):
        parsed = replace(parsed, other_page=fetched.landing.url)
    return _with_graph(parsed, reading, custody)


def _graph_of(
    worker: Worker, fetched: FetchedDocument, syntax: str, custody: frozenset[str]
) -> _Reading:
    if syntax == HTML:
        has_scripts = JSON_LD_TYPE.search(fetched.data)
        reading = _of_page(worker, fetched, custody) if has_scripts else _Reading([], [], [], [])
        promises = {named(fetched.base), declared(fetched.base, fetched.media_type)}
        if not reading.graph and promises - {HTML, None, ""}:
            raise Refused("It is a web page with no facts, as for an error or a login.")
        return reading._replace(syntax=HTML)
    if not syntax or not _is_linked_data(syntax, text := decode_text(fetched.data)):
        return _Reading([], [], [], [])
    syntax = media_types.JSON_LD if syntax == media_types.JSON else syntax
    try:
        reading = _of_text(worker, text, syntax, fetched.base, custody)
    except Refused as error:
        for other in [] if isinstance(error, TooLarge) else variants_of(syntax):
            with suppress(Refused):
                return _of_text(worker, text, other, fetched.base, custody)
        raise
    if reading.notes and not (reading.graph or reading.lost):
        raise Refused(f"Nothing of it can be read as RDF: {reading.notes[0]}.")
    return reading


def _of_text(
    worker: Worker, text: str, syntax: str, base: str, custody: frozenset[str]
) -> _Reading:
    graph, problems = worker.reader.graph(text, syntax, base)
    if escapes := escapes_for(problems.non_iris, base):
        escapes = in_custody(escapes, worker.reader.graph(text, syntax, base, escapes)[0], custody)
        graph, problems = worker.reader.graph(text, syntax, base, escapes)
    escaped = sorted(term[1:-1].partition("#")[0] for term in escapes.values())
    lost = lost_in_parsing(text, graph, problems, custody)
    return _Reading(graph, lost, problems.listed(), escaped, syntax)


def _is_linked_data(syntax: str, text: str) -> bool:
    """Whether to parse a text as RDF. JSON with no context is plain data."""
    if syntax != media_types.JSON or text.lstrip("{[ \t\r\n").startswith('"@context"'):
        return True
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return bool(_KEYWORD.search(text))  # Then the reader says what is wrong with it.
    return has_context(document) or is_expanded(document)


def _with_graph(
    parsed: ParsedDocument, reading: _Reading, custody: frozenset[str]
) -> ParsedDocument:
    lines = dict.fromkeys(quads.lines(reading.graph))
    if "_:" in (text := "".join(lines)):
        text = "".join(lines := dict.fromkeys(quads.lines(relabelled(reading.graph, "b"))))
    lost = reading.lost + lost_in_graph(reading.graph, custody)
    notes = tuple(lost + reading.notes)[:_MAX_NOTES]
    return replace(parsed, text=text, triples=len(lines), notes=notes, loses_links=bool(lost))


def _of_page(worker: Worker, fetched: FetchedDocument, custody: frozenset[str]) -> _Reading:
    page = HtmlPage(fetched.data.decode("utf-8-sig", "surrogateescape"))
    scripts = [script for script in page.scripts if script.strip()]
    try:
        base = resolve(page.base, fetched.base) if page.base else fetched.base
        "".join(scripts).encode()
    except UnicodeError:
        raise Refused("The page's JSON-LD is not UTF-8.") from None
    except ValueError:
        raise Refused("The page's <base> is not a URL.") from None
    whole = _Reading([], [], [], [])
    for number, script in enumerate(scripts, 1):
        try:
            part = _of_text(worker, script, media_types.JSON_LD, base, custody)
        except Refused as error:
            raise Refused(f"In script {number} of the page: {error}") from None
        whole.graph.extend(relabelled(part.graph, f"s{number}x"))
        whole.lost.extend(part.lost)
        whole.notes.extend(part.notes)
        whole.escaped.extend(part.escaped)
    return whole


def _of_assertion(assertion: Assertion, custody: frozenset[str], others: bool) -> ParsedDocument:
    header, content = assertion.header, assertion.content()
    cited = {
        "wasDerivedFrom": header.derived_from,
        "wasRevisionOf": filter(None, [header.revision_of]),
        "used": header.attachments,
    }
    said = [("", f"<{PROV}{name}>", f"<ipfs://{cid}>", "") for name in cited for cid in cited[name]]
    links = links_in(said + content, "", custody, others)
    kind: Kind = "notice" if header.is_notice else "assertion"
    labels = tuple(dict.fromkeys(term for quad in content for term in quad if term[:1] == "_"))
    signed = assertion.cid, header
    purged = header.is_notice and says_purged(assertion)
    parsed = ParsedDocument(
        kind, links, signed=signed, says_purged=purged, origin=assertion.origin, labels=labels
    )
    return _with_graph(parsed, _Reading(content, [], [], []), custody)
