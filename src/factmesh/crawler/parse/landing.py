"""Telling a link's landing page from a login, a home page or a notice that it has moved.

A redirect to a web page shows nothing of what was cited, unless the page names it. JSON-LD alone
is no evidence, because many sites put some on every page.
"""

import re
from contextlib import suppress
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urljoin

from factmesh.assertion.quads import Quad

SELF_RELATIONS = frozenset({"canonical", "cite-as", "describes"})
"""The link relations by which a page says what it stands for."""

_TITLES = ("title", "h1")
_URL = re.compile(r"(?:https?://)?(?:www\.)?([^/?#]*)([^?#]*)\??([^#]*)")
_PAGE_ENDING = re.compile(r"(/index)?\.(html?|php)$")
_LANGUAGE = re.compile("[a-z]{2}([-_][a-z]{2,4})?")
_LANGUAGE_PAIR = re.compile(f"(lang|language|locale|hl)={_LANGUAGE.pattern}")
_DEAD_END = re.compile(
    r"(?<![a-z0-9])(?:(?:log|sign)[-_ ]?[io]n|sso|o?auth|not[-_ ]?found|40[134]|410|error|denied"
    r"|forbidden|unauthori[sz]ed|unavailable)(?![a-z0-9])"
)
"""The words by which the URL or the title of a login or an error page is known."""
_DOI = re.compile(r"(?:doi:\s*|info:doi/|https?://[^/]+/)?(10\.\d{4,}(?:\.\d+)*/.+)")
_IDENTIFYING = re.compile(
    r"(?i)(?:^|[#/:._])(?:sameAs|exactMatch|identifier|doi|ur[il]|value|mainEntity(?:OfPage)?"
    r"|primaryTopic|alternateOf|specializationOf|versionIRI)>?$"
)
"""The properties, and the names of <meta> elements, whose value is a name of the thing."""


class LandingPage(NamedTuple):
    """The web page at `url`, to which `link` redirects."""

    link: str
    url: str
    html: bytes
    names: tuple[str, ...]
    """The targets of the `SELF_RELATIONS` in its Link header."""
    is_permanent: bool = False


class _Address(NamedTuple):
    """A URL without what varies between its spellings: scheme, case, "www." and "index.html"."""

    host: str
    path: tuple[str, ...]
    query: frozenset[str]

    @classmethod
    def of(cls, url: str) -> "_Address":
        host, path, query = _URL.findall(url.strip().lower())[0]
        names = _PAGE_ENDING.sub("", unquote(path)).split("/")
        pairs = unquote(query).split("&")
        return cls(host, tuple(filter(None, names)), frozenset(filter(None, pairs)))


def is_same_page(link: str, end: str) -> bool:
    """Whether a redirect only respells a URL or adds a language."""
    old, new = _Address.of(link), _Address.of(end)
    if not (old.query <= new.query and all(map(_LANGUAGE_PAIR.fullmatch, new.query - old.query))):
        return False
    path = tuple(name for name in new.path if name in old.path or not _LANGUAGE.fullmatch(name))
    return (old.host, old.path) == (new.host, path)


def stands_for_link(landing: LandingPage, graph: list[Quad]) -> bool:
    """Whether a page, whose JSON-LD is `graph`, names its link or is that link's new place."""
    wanted = _identifier(landing.link)
    stated = {subject[1:-1] for subject, _, _, _ in graph if subject[0] == "<"}
    stated |= {
        value[1:-1] if value[0] == "<" else value[1:].rpartition('"')[0]
        for _, predicate, value, _ in graph
        if _IDENTIFYING.search(predicate)
    }
    if wanted in map(_identifier, stated):
        return True
    page = _Markup(html := landing.html.decode(errors="replace"))
    names = page.identifiers
    for reference in (*landing.names, *page.references):
        with suppress(ValueError):
            names.append(urljoin(landing.url, reference))
    if wanted in map(_identifier, names):
        return True
    # A login, or the cited host's own error page, may merely repeat what was asked for.
    link, here = _Address.of(landing.link), _Address.of(landing.url)
    is_echo = link.path and any("/".join(link.path) in one for one in here.query - link.query)
    if (
        page.has_password
        or is_echo
        or _dead_ends(landing.url, page.title) - _dead_ends(landing.link)
    ):
        return False
    keeps_name = link.path and link.path[-1:] == here.path[-1:] and link.query <= here.query
    if landing.is_permanent and keeps_name:
        return True
    if isinstance(wanted, str):
        return _shows(html, wanted)
    written = unquote(landing.link).partition("://")[2].rstrip("/")
    return link.host != here.host and _shows(" ".join(page.text), f"://{written}")


def _identifier(text: str) -> str | _Address:
    """A DOI without its resolver, or else a URL's address."""
    doi = _DOI.fullmatch(unquote(text.partition("#")[0]).strip().lower())
    return doi[1] if doi else _Address.of(text)


def _dead_ends(*texts: str) -> set[str]:
    return set(_DEAD_END.findall(unquote(" ".join(texts)).lower()))


def _shows(text: str, name: str) -> bool:
    """Whether a text has the whole name, and not just a longer one that starts with it."""
    return bool(re.search(rf"{re.escape(name.lower())}(?![-./_?]?\w)", unquote(text).lower()))


class _Markup(HTMLParser):
    """The names that an HTML page gives to its subject, and its visible text."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.identifiers: list[str] = []
        self.references: list[str] = []
        """URLs, which may be relative."""
        self.text: list[str] = []
        self.title = ""
        """The text of its <title> and <h1> elements."""
        self.has_password = False
        self._in_title = False
        self.feed(html)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value for name, value in attrs if value}
        self.references += [given[name] for name in ("about", "itemid") if name in given]
        if any(_IDENTIFYING.search(given.get(key, "")) for key in ("name", "property", "itemprop")):
            self.identifiers += [given[name] for name in ("content", "href") if name in given]
        if "href" in given and SELF_RELATIONS.intersection(given.get("rel", "").lower().split()):
            self.references.append(given["href"])
        self.has_password |= tag == "input" and given.get("type", "").lower() == "password"
        self._in_title |= tag in _TITLES

    def handle_endtag(self, tag: str) -> None:
        self._in_title &= tag not in _TITLES

    def handle_data(self, data: str) -> None:
        if self._in_title:
            self.title += f" {data}"
        if not self.cdata_elem:
            self.text.append(data)
