"""Finding the links that a crawl follows in a document's graph."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from factmesh.assertion.quads import PROV, RDF, TYPE, Quad
from factmesh.errors import BadRequest
from factmesh.ipfs import Cid

_TO_AGENTS = "wasAttributedTo wasAssociatedWith actedOnBehalfOf agent"
_TO_EVENTS = """wasGeneratedBy wasInformedBy wasInvalidatedBy activity hadActivity hadGeneration
    hadUsage qualifiedAssociation qualifiedAttribution qualifiedCommunication qualifiedDelegation
    qualifiedDerivation qualifiedEnd qualifiedGeneration qualifiedInfluence qualifiedInvalidation
    qualifiedPrimarySource qualifiedQuotation qualifiedRevision qualifiedStart qualifiedUsage"""
_TO_ENTITIES = """wasDerivedFrom wasRevisionOf wasQuotedFrom hadPrimarySource used generated
    wasStartedBy wasEndedBy wasInfluencedBy influencer entity hadPlan hadMember has_provenance"""

USUAL_LINKS = tuple(f"prov:{name}" for name in f"{_TO_ENTITIES} {_TO_AGENTS} {_TO_EVENTS}".split())
CONTAINS = "contains"
"""The predicate of a link from a folder to a file in it."""
DESCRIBES = "describes"
"""The predicate of a link to a file that a document describes under an unescaped name."""
PARTS = frozenset(
    f"<{namespace}hasPart>"
    for namespace in ("http://schema.org/", "https://schema.org/", "http://purl.org/dc/terms/")
)
"""The predicates by which an RO-Crate or another dataset lists its files."""

_AGENT_LINKS = {f"<{PROV}{name}>" for name in _TO_AGENTS.split()}
_EVENT_LINKS = {f"<{PROV}{name}>" for name in _TO_EVENTS.split()}
NAME_LINKS = _AGENT_LINKS | _EVENT_LINKS
MEMBER = re.compile(rf"<{re.escape(RDF)}(first|rest|_\d+)>")
"""The predicates that lead from an RDF list or container to its members."""
_GATEWAY_FORMS = [
    re.compile(rf"(?ai)(?P<scheme>https?://){form}(?P<path>[/?#].*|)")
    for form in (
        r"(?P<cid>\w+)\.ipfs\.(?P<host>[^/?#]+)",
        r"(?P<host>[^/?#]+)/ipfs/(?P<cid>[\w-]+)",
    )
]
LOCATOR = re.compile("(?i)(https?|ipfs|ipns|dweb|file|s?ftp):")
_HIERARCHICAL = re.compile("(?i)[a-z][a-z0-9+.-]*:/")
_PREDICATE = itemgetter(1)
_NIL = f"<{RDF}nil>"
_NOT_IN_IRI = re.compile(r'[\x00-\x20\x7f-\x9f"<>\[\\\]^`{|}]|%(?![0-9A-Fa-f]{2})')


class CustodyLink(Struct, frozen=True, gc=False):
    """A link to another document. `custody` is false for a secondary link."""

    url: str
    predicate: str
    custody: bool = True
    may_be_name: bool = False
    """The IRI may only name an agent or activity, so a missing document is no error."""
    is_part: bool = False
    """The document lists the URL as one of its files."""


class GatewayLink(NamedTuple):
    """The parts of https://HOST/ipfs/CID/path or https://CID.ipfs.HOST/path."""

    gateway: str
    path: str
    """CID/path."""


def predicates(written: Collection[str]) -> frozenset[str]:
    return frozenset(f"<{re.sub('^prov:', PROV, name)}>" for name in written)


@lru_cache(8)
def with_parts(custody: frozenset[str]) -> frozenset[str]:
    return custody | PARTS


def is_ipfs(url: str) -> bool:
    return url[:7].lower() == "ipfs://"


def is_ipns(url: str) -> bool:
    return url[:7].lower() == "ipns://"


def is_web(url: str) -> bool:
    return url[:6].lower().startswith(("http:", "https:"))


def gateway_link(url: str) -> GatewayLink | None:
    """Split a web URL that names a CID. Returns None for any other URL."""
    for form in _GATEWAY_FORMS if "ipfs" in url.lower() else ():
        if match := form.fullmatch(url):
            with suppress(BadRequest):
                cid = Cid.read(match["cid"] if form is _GATEWAY_FORMS[1] else match["cid"].lower())
                return GatewayLink(match["scheme"] + match["host"], f"{cid}{match['path']}")
    return None


def has_cid(url: str) -> bool:
    """Whether a URL names its content by a CID, against which the content is checked."""
    return is_ipfs(url) or gateway_link(url) is not None


def is_mutable(url: str) -> bool:
    """Whether a URL is one that a crawl follows, and whose content can change."""
    return is_ipns(url) or (is_web(url) and not has_cid(url))


def as_iri(url: str) -> str:
    """Escape the characters of a URL that a base IRI cannot hold, and drop its fragment."""
    host, rest = re.split("(?<=[^:/])(?=[/?]|$)", url.partition("#")[0], maxsplit=1)
    return host + _NOT_IN_IRI.sub(lambda match: quote(match[0]), rest)


def with_members(graph: list[Quad], custody: frozenset[str]) -> list[Quad]:
    """The graph, and a direct link to each member of a list or container that custody leads to."""
    of_members = set(filter(MEMBER.fullmatch, set(map(_PREDICATE, graph))))
    return [*graph, *_to_members(graph, of_members, custody)] if of_members else graph


def _to_members(graph: list[Quad], of_members: set[str], custody: frozenset[str]) -> Iterator[Quad]:
    members = defaultdict(list)
    for subject, predicate, value, _ in graph:
        if predicate in of_members:
            members[subject].append(value)
    seen = set()
    pending = [quad for quad in graph if quad[1] in custody]
    for subject, predicate, value, name in pending:
        if (predicate, value) not in seen:
            seen.add((predicate, value))
            direct = [(subject, predicate, member, name) for member in members.get(value, ())]
            pending += direct
            yield from direct


def links_in(
    graph: list[Quad], base: str, custody: frozenset[str], others: bool
) -> list[CustodyLink]:
    """One link to each other document that is cited. IRIs such as did: and urn: give no link.

    An IRI such as s3://a/b or C:/b cannot be fetched, but it is a link if it stands for an entity
    of which the document says nothing. The crawl is then incomplete. Parts are listed even without
    `others`, so that the report can count those that were not followed.
    """
    described = {subject for subject, _, _, _ in graph}
    links: dict[str, CustodyLink] = {}
    parts, wanted = set(), with_parts(custody)
    for _, predicate, value, _ in with_members(graph, wanted):
        if value[0] != "<" or not (predicate in wanted or (others and predicate != TYPE)):
            continue
        follows = predicate in custody
        url = value[1:-1].partition("#")[0]
        if url == base or value == _NIL:
            continue
        if not LOCATOR.match(url):
            is_entity = follows and predicate not in NAME_LINKS and value not in described
            if not (is_entity and _HIERARCHICAL.match(url)):
                continue
        # An agent's IRI may be only a name, and so may that of an activity described here.
        names = predicate in _AGENT_LINKS or (predicate in _EVENT_LINKS and value in described)
        link = CustodyLink(url, predicate[1:-1], follows, names and is_mutable(url))
        old = links.setdefault(url, link)
        if (link.custody, not link.may_be_name) > (old.custody, not old.may_be_name):
            links[url] = link
        # A web server need not list a folder, so only the files in it can be required.
        if predicate in PARTS and not (url.endswith("/") and is_web(url) and is_mutable(url)):
            parts.add(url)
    for url in parts:
        links[url] = replace(links[url], is_part=True)
    return list(links.values())
