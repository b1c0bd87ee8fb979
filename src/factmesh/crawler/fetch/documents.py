"""Fetching one document of a crawl."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import takewhile
from operator import eq, or_
from urllib.parse import quote, unquote

import trio
from msgspec.structs import replace

from factmesh.crawler.fetch.ipfs import IpfsFetcher
from factmesh.crawler.fetch.web import MOVED_TO, WebFetcher
from factmesh.crawler.model.graph import CrawlNode, LocalOrigin, ParsedDocument
from factmesh.crawler.model.links import (
    CONTAINS,
    CustodyLink,
    as_iri,
    gateway_link,
    has_cid,
    is_ipns,
    is_mutable,
)
from factmesh.crawler.parse.landing import SELF_RELATIONS, LandingPage, is_same_page
from factmesh.crawler.parse.parser import FetchedDocument
from factmesh.crawler.parse.sniff import (
    HTML,
    JSON_LD_TYPE,
    START_BYTES,
    may_hold_facts,
    named,
    syntax_of,
)
from factmesh.errors import FactmeshError, NotFound, Refused
from factmesh.fetch import Fetched, FetchSession
from factmesh.fetch.guard import ForbiddenAddress, read_url
from factmesh.formats import media_types
from factmesh.ipfs import Cid
from factmesh.ipfs.dag import Target
from factmesh.ipfs.ipns import IpnsResolver
from factmesh.ipfs.nodes import File, Folder, Value, as_json
from factmesh.ipfs.path import IpfsPath, IpnsPath
from factmesh.ipfs.unixfs import file_parts

CLAIMS = "/fact.claims"
SECRET = "This site lacks it, and only a private assertion leads to it, so no one else was asked."

_OUTSIDE = LocalOrigin()
_CRATE = "ro-crate-metadata.json"
_INDEXES: tuple[str, ...] = ("fact.claims", "fact.claims.json", _CRATE)
_INDEXES += tuple(f"index.{suffix}" for suffix in ("jsonld", "json", "ttl", "html"))


class DocumentFetcher:
    """Fetches a crawl node's document from IPFS or the web."""

    def __init__(
        self,
        ipfs: Callable[[str | None], IpfsFetcher],
        names: IpnsResolver,
        web: WebFetcher,
        session: FetchSession,
        origin_of: Callable[[Cid], LocalOrigin],
        spend: Callable[[int], None],
    ) -> None:
        """`ipfs` gives the fetcher for a gateway's links, or with None for ipfs:// links."""
        self._ipfs = ipfs
        self._names = names
        self._web = web
        self._session = session
        self._limits = session.limits
        self._origin_of = lru_cache(1024)(origin_of)  # Many paths pass the same folders.
        self._spend = spend
        self._files: dict[Cid, list[tuple[str, ...]]] = {}

    async def visit(self, node: CrawlNode) -> FetchedDocument | ParsedDocument:
        """Fetch a node's document. A folder or a data file is returned as already parsed."""
        if has_cid(node.url):
            try:
                return await self._from_ipfs(node, node.url)
            except ForbiddenAddress:
                raise ForbiddenAddress(SECRET) from None
        if not is_mutable(node.url):
            raise ForbiddenAddress(
                "Only ipfs://, ipns://, https:// and http:// links are followed."
            )
        if node.secret:
            raise ForbiddenAddress(SECRET)
        if is_ipns(node.url):
            return await self._from_ipfs(node, node.url)
        fetched, landing = await self._from_web(node)
        self._spend(len(fetched.body))
        if has_cid(fetched.url):  # A redirect or an alternate has led to a gateway.
            found = await self._from_ipfs(node, as_iri(fetched.url))
            return replace(found, landing=landing) if isinstance(found, FetchedDocument) else found
        # A document that is cited by a non-ASCII IRI uses that IRI as its base.
        cited = not node.url.isascii() and str(read_url(node.url)) == fetched.url
        node.base, node.size = as_iri(node.url if cited else fetched.url), len(fetched.body)
        return FetchedDocument(node.base, fetched.media_type, fetched.body, landing)

    async def context(self, url: str, accept: str, *, secret: bool) -> Fetched:
        """Fetch a JSON-LD context from the web or from IPFS."""
        if not (has_cid(url) or is_ipns(url)):
            if secret:
                raise ForbiddenAddress(SECRET)
            fetched = await self._session.request(url, {"Accept": accept}, self._session.whole)
            if not has_cid(fetched.url):
                return fetched
            url = as_iri(fetched.url)  # A redirect has led to a gateway.
        document = await self.visit(CrawlNode(url, depth=1, secret=secret))
        body = document.data if isinstance(document, FetchedDocument) else b""
        return Fetched(url, body, {"content-type": media_types.JSON_LD})

    async def namesake(self, node: CrawlNode) -> str | None:
        """The URL of the only file in an absent document's IPFS root that has its name."""
        if not (has_cid(node.url) or is_ipns(node.url)):
            return None
        with suppress(FactmeshError):
            ipfs, path = await self._locate(node.url)
            if path.root not in self._files:
                self._files[path.root] = []  # A failed search is not repeated.
                self._files[path.root] = await ipfs.paths_in(path.root, ask=not node.secret)
            name = "".join(path.names[-1:]).lower()
            found = [names for names in self._files[path.root] if names[-1].lower() == name]
            if len(found) == 1 and found[0] != path.names:
                same = map(eq, found[0][:-1], path.names[:-1])
                kept = sum(takewhile(bool, same))
                start, *cut = (
                    node.url.partition("?")[0].rstrip("/").rsplit("/", len(path.names) - kept)
                )
                if tuple(map(unquote, cut)) == path.names[kept:]:  # A name may point below a root.
                    return "/".join([start, *map(_in_iri, found[0][kept:])])
        return None

    async def _locate(self, url: str) -> tuple[IpfsFetcher, IpfsPath]:
        if is_ipns(url):
            return self._ipfs(None), await self._names.resolve(IpnsPath.read(url))
        gateway, written = gateway_link(url) or (None, url)
        return self._ipfs(gateway), IpfsPath.read(written)

    async def _from_web(self, node: CrawlNode) -> tuple[Fetched, LandingPage | None]:
        if not node.depth and (url := read_url(node.url)).raw_path == b"/":
            # Some hosts answer 403 for what they lack, and some give their home page.
            with suppress(NotFound, ForbiddenAddress):
                claims = await self._web.get(str(url.join(CLAIMS)))
                if syntax_of(claims.url, claims.media_type, claims.body) not in ("", HTML):
                    return claims, None
        try:
            fetched = await self._web.get(node.url)
        except (NotFound, ForbiddenAddress):
            if crate := await self._crate_at(node.url, node):
                return crate, None
            raise
        node.moved_to = fetched.headers.get(MOVED_TO)
        landing = _landing_page(node, fetched)
        if alternate := fetched.json_ld_alternate:
            return await self._web.get(alternate), landing
        has_no_facts = fetched.media_type == HTML and not JSON_LD_TYPE.search(fetched.body)
        if has_no_facts and (crate := await self._crate_at(fetched.url, node)):
            return crate, None
        return fetched, landing

    async def _crate_at(self, url: str, node: CrawlNode) -> Fetched | None:
        """The RO-Crate metadata of a web folder that gives no facts itself, if there is any.

        A cited home page is not taken for a folder, because most agents are named by one.
        """
        if not url.endswith(("/", "/index.html")) or "?" in url:
            return None
        with suppress(FactmeshError):
            crate = read_url(url).join(_CRATE)
            if not node.depth or crate.path != f"/{_CRATE}":
                fetched = await self._web.get(str(crate))
                syntax = syntax_of(fetched.url, fetched.media_type, fetched.body)
                if syntax.endswith("json") and b'"@context"' in fetched.body:
                    return fetched
        return None

    async def _from_ipfs(self, node: CrawlNode, url: str) -> FetchedDocument | ParsedDocument:
        (ipfs, path), ask = await self._locate(url), not node.secret
        target = await ipfs.resolve(path, ask=ask)
        node.base, node.origin = url, self._origin(ipfs, {path.root, *target.passed, target.cid})
        node.cid = target.cid
        _note_source(ipfs, node, {target.cid})
        ask = ask and not node.origin.is_private_assertion
        match content := target.node:
            case Folder():
                return await self._folder(ipfs, node, target, ask)
            case Value():
                data = as_json(content.value, json_ld=True)
                self._spend(len(data))
                node.size = len(data)
                return FetchedDocument(node.base, media_types.JSON, data)
            case File():
                return await self._file(ipfs, node, target, content, ask)
        raise Refused("It is a symlink, and those are not followed. Cite the file itself.")

    def _origin(self, ipfs: IpfsFetcher, cids: set[Cid]) -> LocalOrigin:
        local = [cid for cid in cids if not ipfs.has_fetched(cid)]
        return reduce(or_, map(self._origin_of, local), _OUTSIDE)

    async def _file(
        self, ipfs: IpfsFetcher, node: CrawlNode, target: Target, file: File, ask: bool
    ) -> FetchedDocument | ParsedDocument:
        node.size = file.size
        self._spend(len(file.data))
        if not file.links:
            return FetchedDocument(node.base, "", file.data)
        _note_source(ipfs, node, await ipfs.gather(target, entity=True, ask=ask))
        data, sniffed, blocks = bytearray(), False, set[Cid]()
        for cid, _, content in file_parts(target.cid, ipfs.get):
            # A file from outside may be made of blocks that only this site holds.
            if content and cid not in blocks:
                blocks.add(cid)
                node.origin |= self._origin(ipfs, {cid})
            elif content:
                self._spend(len(content))
            data += content
            if not sniffed and len(data) >= min(START_BYTES, file.size):
                if not self._is_to_read(node, bytes(data)):
                    return ParsedDocument("file", [])
                sniffed = True
            await trio.lowlevel.checkpoint()
        return FetchedDocument(node.base, "", bytes(data))

    def _is_to_read(self, node: CrawlNode, start: bytes) -> bool:
        limit = "assertion_bytes" if b"<urn:factmesh:" in start else "message_bytes"
        too_large = node.size > getattr(self._limits, limit)
        wanted = may_hold_facts(node.base, "", start, too_large=too_large)
        if wanted and too_large:
            raise self._limits.exceeded(limit, "The document")
        return wanted

    async def _folder(
        self, ipfs: IpfsFetcher, node: CrawlNode, target: Target, ask: bool
    ) -> ParsedDocument:
        """List a folder's documents: its index, or every RDF file of a root that has no index.

        Any other folder is evidence, and all its blocks are fetched and verified.
        """
        _note_source(ipfs, node, await ipfs.gather(target, entity=True, ask=ask))
        listing = await ipfs.listing(target)
        names = [name for name in _INDEXES if name in listing][:1]
        if names in ([], ["index.html"]) and not node.depth:
            names = sorted(name for name in listing if named(f"://./{_in_iri(name)}"))
        if not names:
            _note_source(ipfs, node, await ipfs.gather(target, entity=False, ask=ask))
        folder = node.base.partition("?")[0].rstrip("/")
        links = [CustodyLink(f"{folder}/{_in_iri(name)}", CONTAINS) for name in names]
        return ParsedDocument("folder", links)


def _landing_page(node: CrawlNode, fetched: Fetched) -> LandingPage | None:
    """The response, if redirects have led from a node's URL to a web page somewhere else."""
    if fetched.url == node.url or syntax_of(fetched.url, fetched.media_type, fetched.body) != HTML:
        return None
    start, end = (
        as_iri(str(read_url(url).copy_with(userinfo=b""))) for url in (node.url, fetched.url)
    )
    if is_same_page(start, end):
        return None
    names = (
        link["url"]
        for link in fetched.links
        if SELF_RELATIONS.intersection(link.get("rel", "").lower().split())
    )
    return LandingPage(node.url, end, fetched.body, tuple(names), node.moved_to == end)


def _note_source(ipfs: IpfsFetcher, node: CrawlNode, blocks: set[Cid]) -> None:
    if ipfs.host:
        node.reason = ipfs.host.caveat(blocks)
        node.is_from_elsewhere = node.reason is not None


def _in_iri(name: str) -> str:
    """Escape a file name as a document would cite it: an IRI keeps non-ASCII letters."""
    safe = "!$&'()*+,;=:@"
    return "".join(quote(letter, safe) if letter.isascii() else letter for letter in name)
