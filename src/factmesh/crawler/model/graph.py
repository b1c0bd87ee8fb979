"""The documents of a crawl and the links between them. Nothing here does I/O.

Documents arrive in any order, and may first be reached by a long or a low-graded chain. So grades
and depths are recomputed whenever nothing is left to fetch, and no result depends on the order.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from factmesh.api.crawls import Grade, Kind, Status
from factmesh.assertion import Header, quads
from factmesh.crawler.model.links import CustodyLink, has_cid
from factmesh.ipfs import Cid

_CHAIN_START, _CHAIN_END = 3, 12


class ParsedDocument(Struct, frozen=True, gc=False):
    """A document's graph and links, and its header if it is a signed assertion."""

    kind: Kind
    links: list[CustodyLink]
    text: str = ""
    """The graph as N-Quads, with its blank nodes numbered in the order of their appearance."""
    triples: int = 0
    notes: tuple[str, ...] = ()
    signed: tuple[str, Header] | None = None
    """The CID and the header of an assertion."""
    says_purged: bool = False
    """Whether the document is a notice that its source has purged the target."""
    origin: str | None = None
    """The prefix of the assertion's Skolem IRIs."""
    labels: tuple[str, ...] = ()
    """The assertion's own label for each blank node of `text`."""
    loses_links: bool = False
    """Whether the document states a link of custody that cannot be followed."""
    escaped: tuple[str, ...] = ()
    """The URLs that the document wrote without percent-encoding, and that `text` has with it."""
    syntax: str = ""
    """The media type as which the document was parsed, or "" for a data file."""
    other_page: str | None = None
    """The web page to which the document's link redirects, if that page does not name the link."""


@dataclass(frozen=True)
class LocalOrigin:
    """The restrictions on a document that was read from the site's own store."""

    inputs: tuple[str, ...] = ()
    """The assertions whose withdrawal also withdraws a copy of the document."""
    restricted_by: tuple[str, ...] = ()
    """The inputs that must pass the release check before a copy is sent."""
    is_private_assertion: bool = False

    def __or__(self, other: "LocalOrigin") -> "LocalOrigin":
        if self == other:
            return self
        return LocalOrigin(
            tuple(sorted({*self.inputs, *other.inputs})),
            tuple(sorted({*self.restricted_by, *other.restricted_by})),
            self.is_private_assertion or other.is_private_assertion,
        )


@dataclass(slots=True, eq=False)
class CrawlNode:
    """One URL of a crawl: how it was reached, and the result of fetching it."""

    url: str
    depth: int = 0
    grade: Grade = "published"
    secret: bool = False
    """Only a private assertion leads to the URL, so no outside source may be asked for it."""
    parent: "CrawlNode | None" = None
    link: str | None = None
    may_be_name: bool = False

    status: Status | None = None
    reason: str | None = None
    """Why the status is not ok, or else what the report must say of a document that was read."""
    mend: str | None = None
    """Advice that replaces the usual advice for the status."""
    is_absent: bool = False
    """Its host or its folder says that there is no such document."""
    moved_to: str | None = None
    """Where permanent redirects lead, or the one file of an absent document's name in its root."""
    is_from_elsewhere: bool = False
    """The URL is a gateway link, and its host did not serve all of its blocks."""
    withheld: bool = False
    """The fetch was refused because the URL is secret."""
    parsed: ParsedDocument | None = None
    base: str = ""
    cid: Cid | None = None
    """The block that a URL with a CID has led to."""
    size: int = 0
    origin: LocalOrigin = LocalOrigin()
    withdrawn: str | None = None
    left_out: bool = False
    stored: str | None = None

    @property
    def is_name(self) -> bool:
        return self.may_be_name and self.status in ("missing", "refused")

    @property
    def links(self) -> list[CustodyLink]:
        return self.parsed.links if self.parsed else []

    @property
    def text(self) -> str:
        """The N-Quads that this document adds to the merged graph."""
        counts = self.parsed and not self.withdrawn and not self.left_out
        return self.parsed.text if self.parsed and counts else ""


class CrawlGraph:
    """The nodes of a crawl by URL, with their grades and depths."""

    def __init__(self, root: str, depth: int, documents: int, *, reveal: bool) -> None:
        self.root = CrawlNode(root, grade="grounded" if has_cid(root) else "published")
        self.nodes = {root: self.root}
        self.too_deep = False
        self.too_many = False
        self._depth = depth
        self._documents = documents
        self._reveal = reveal

    def expand(self, node: CrawlNode, *, custody: bool = True) -> list[CrawlNode]:
        """Add and return the new nodes that a parsed node links to. Secondary nodes are leaves."""
        if node.grade == "secondary":
            return []
        fresh = []
        for link in node.links:
            if link.custody != custody or link.url in self.nodes:
                continue
            if node.depth >= self._depth:
                self.too_deep = True
            elif len(self.nodes) >= self._documents:
                self.too_many = True
            else:
                grade: Grade = node.grade if has_cid(link.url) else "published"
                grade = grade if custody else "secondary"
                new = CrawlNode(
                    link.url, node.depth + 1, grade, self._hides(node), node, link.predicate
                )
                self.nodes[link.url] = new
                fresh.append(new)
        return fresh

    def settle(self) -> list[CrawlNode]:
        """Grade every node, and return the nodes that now need fetching."""
        reached = self._search(lambda node, link: True)
        grounded = self._search(lambda node, link: has_cid(node.url) and has_cid(link.url))
        known = self._search(lambda node, link: not self._is_private(node))
        for node, step in reached.items():
            node.depth = step[0].depth + 1 if step else 0
            node.parent, node.link = grounded.get(node) or step or (None, None)
            node.grade = "grounded" if node in grounded and has_cid(node.url) else "published"
            node.secret, node.may_be_name = node not in known, node is not self.root
        for node in reached:
            for link in node.links:
                cited = self.nodes.get(link.url)
                if cited and link.custody and not link.may_be_name:
                    cited.may_be_name = False
                elif cited and cited not in reached and not self._hides(node):
                    cited.secret = False
        self.too_deep = False
        again = [node for node in self.nodes.values() if node.withheld and not node.secret]
        return again + [new for node in reached for new in self.expand(node)]

    def expand_secondary(self) -> list[CrawlNode]:
        """Add and return the secondary nodes. Call this after `settle`."""
        openly_first = sorted(self.nodes.values(), key=lambda node: (self._hides(node), node.depth))
        return [new for node in openly_first for new in self.expand(node, custody=False)]

    def parts(self) -> set[str]:
        """The URLs that the documents of the chain of custody list as their parts."""
        chain = (node for node in self.nodes.values() if node.grade != "secondary")
        return {link.url for node in chain for link in node.links if link.is_part}

    def in_order(self) -> list[CrawlNode]:
        return sorted(self.nodes.values(), key=lambda node: (node.depth, node.url))

    def drop_unconfirmed(self) -> None:
        """Drop the triples of each URL that we percent-encoded, but did not find. It is a guess."""
        for node in self.nodes.values():
            if not (parsed := node.parsed):
                continue
            cited = {url: self.nodes.get(url) for url in parsed.escaped}
            if lost := [url for url, file in cited.items() if not file or file.status != "ok"]:
                kept = [
                    quad
                    for quad in quads.split(parsed.text)
                    if not any(
                        term[1:-1].partition("#")[0] in lost for term in quad if term[:1] == "<"
                    )
                ]
                note = f"{lost[0]} was written without percent-encoding, so its triples are dropped"
                node.parsed = replace(
                    parsed,
                    text="".join(quads.lines(kept)),
                    triples=len(kept),
                    notes=(note, *parsed.notes),
                )

    def drop_copies(self) -> None:
        """Keep the graph of only one of the URLs that redirect to the same document."""
        seen = set()
        nodes = self.nodes.values()
        for node in sorted(nodes, key=lambda node: (node.grade, node.url != node.base, node.url)):
            if not (node.parsed and node.parsed.text):
                continue
            if node.base in seen:
                notes = (f"It is {node.base} again.",)
                node.parsed = ParsedDocument("copy", node.links, notes=notes)
            seen.add(node.base)

    def chains(self) -> Callable[[CrawlNode], tuple[str, ...]]:
        """Return a function that lists the URLs from the root to a node, eliding a long middle."""
        starts: dict[CrawlNode, tuple[tuple[str, ...], int]] = {self.root: ((self.root.url,), 1)}

        def chain(node: CrawlNode) -> tuple[str, ...]:
            unknown = []
            for step in _upwards(node):
                if step in starts:
                    break
                unknown.append(step)
            for step in reversed(unknown):
                start, length = starts[step.parent or self.root]
                starts[step] = (*start, step.url)[:_CHAIN_START], length + 1
            start, length = starts[node]
            rest = min(length - len(start), _CHAIN_END)
            end = [step.url for step, _ in zip(_upwards(node), range(rest), strict=False)]
            skipped = length - len(start) - rest
            return (*start, *([f"… {skipped:,} more …"] if skipped else []), *reversed(end))

        return chain

    def _is_private(self, node: CrawlNode) -> bool:
        return node.origin.is_private_assertion and not self._reveal

    def _hides(self, node: CrawlNode) -> bool:
        return node.secret or self._is_private(node)

    def _search(
        self, passes: Callable[[CrawlNode, CustodyLink], bool]
    ) -> dict[CrawlNode, tuple[CrawlNode, str] | None]:
        """Search custody links breadth first, and map each node reached to its parent and link."""
        steps: dict[CrawlNode, tuple[CrawlNode, str] | None] = {self.root: None}
        queue = deque([self.root])
        while queue:
            for link in (node := queue.popleft()).links:
                cited = self.nodes.get(link.url)
                if cited and link.custody and cited not in steps and passes(node, link):
                    steps[cited] = node, link.predicate
                    queue.append(cited)
        return steps


def _upwards(node: CrawlNode | None) -> Iterator[CrawlNode]:
    while node:
        yield node
        node = node.parent
