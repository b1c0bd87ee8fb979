"""Getting one document of a crawl, from IPFS or from the web."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

from factmesh import formats
from factmesh.crawler.custody import CONTAINS, Link, is_ipfs, is_web
from factmesh.crawler.reading import Found, Reading
from factmesh.crawler.retrieval import Retrieval
from factmesh.crawler.syntax import declared
from factmesh.crawler.trail import Origin, Stop
from factmesh.crawler.web import Web
from factmesh.errors import NotFound, Refused
from factmesh.fetch import Fetched, Session
from factmesh.fetch.guard import Barred, read_url
from factmesh.ipfs import Cid
from factmesh.ipfs.dag import Target
from factmesh.ipfs.nodes import File, Folder, Value, as_json
from factmesh.ipfs.path import IpfsPath
from factmesh.ipfs.unixfs import read_file

CLAIMS = "/fact.claims"

_INDEXES: tuple[str, ...] = ("fact.claims", "fact.claims.json", "ro-crate-metadata.json")
_INDEXES += tuple(f"index.{suffix}" for suffix in ("jsonld", "json", "ttl", "html"))


class Secret(Barred):
    def __init__(self) -> None:
        super().__init__(
            "This site does not hold it, and only a private assertion cites it, so no one else "
            "was asked."
        )


class Visitor:
    def __init__(
        self,
        retrieval: Retrieval,
        web: Web,
        session: Session,
        origin_of: Callable[[list[Cid]], Origin],
        spend: Callable[[int], None],
    ) -> None:
        self._retrieval = retrieval
        self._web = web
        self._session = session
        self._limits = session.limits
        self._origin_of = origin_of
        self._spend = spend

    async def visit(self, stop: Stop) -> Found | Reading:
        """The document, or all that there is to say of one that needs no reading."""
        if is_ipfs(stop.url):
            try:
                return await self._from_ipfs(stop)
            except Barred:
                raise Secret from None
        if not is_web(stop.url):
            raise Barred("Only ipfs://, https:// and http:// links are followed.")
        if stop.secret:
            raise Secret
        fetched = await self._from_web(stop)
        self._spend(len(fetched.body))
        stop.base, stop.size = fetched.url.partition("#")[0], len(fetched.body)
        return Found(stop.base, fetched.media_type, fetched.body)

    async def context(self, url: str, accept: str) -> Fetched:
        """A JSON-LD context, which may lie in IPFS too."""
        if not is_ipfs(url):
            return await self._session.request(url, {"Accept": accept}, self._session.whole)
        found = await self.visit(Stop(url, depth=1))
        body = found.data if isinstance(found, Found) else b""
        return Fetched(url, body, {"content-type": formats.JSON_LD})

    async def _from_web(self, stop: Stop) -> Fetched:
        if not stop.depth and (url := read_url(stop.url)).raw_path == b"/":
            with suppress(NotFound):
                return await self._web.get(str(url.join(CLAIMS)))
        fetched = await self._web.get(stop.url)
        if alternate := fetched.json_ld_alternate:
            return await self._web.get(alternate)
        return fetched

    async def _from_ipfs(self, stop: Stop) -> Found | Reading:
        retrieval, ask, path = self._retrieval, not stop.secret, IpfsPath.read(stop.url)
        target = await retrieval.resolve(path, ask=ask)
        local = [cid for cid in {path.root, target.cid} if not retrieval.is_fresh(cid)]
        stop.base, stop.origin = stop.url, self._origin_of(local)
        ask = ask and not stop.origin.is_private_assertion
        match node := target.node:
            case Folder():
                return await self._folder(stop, target, ask)
            case Value():
                data = as_json(node.value, json_ld=True)
                self._spend(len(data))
                stop.size = len(data)
                return Found(stop.url, formats.JSON, data)
            case File():
                return await self._file(stop, target, node, ask)
        raise Refused("It is a symlink, and those are not followed. Cite the file itself.")

    async def _file(self, stop: Stop, target: Target, file: File, ask: bool) -> Found | Reading:
        stop.size, syntax = file.size, declared(stop.url, "")
        small = file.size <= self._limits.message_bytes
        if syntax and not small and syntax != formats.JSON:
            raise self._limits.exceeded("message_bytes", "The document")
        self._spend(len(file.data))
        if not file.links:
            return Found(stop.url, "", file.data)
        await self._retrieval.gather(target, entity=True, ask=ask)
        if not small and syntax != "":
            return Reading("file", [], notes=("It is checked, but too large to read for facts.",))
        if syntax == "":
            return Reading("file", [])
        return Found(stop.url, "", read_file(target.cid, self._retrieval.get))

    async def _folder(self, stop: Stop, target: Target, ask: bool) -> Reading:
        """It stands for its index. A root with none stands for its documents, and any other folder
        is evidence, whose every byte is checked."""
        await self._retrieval.gather(target, entity=True, ask=ask)
        listing = self._retrieval.dag.listing(target.cid)
        names = [name for name in _INDEXES if name in listing][:1]
        if not names and not stop.depth:
            names = sorted(name for name in listing if declared(f"://./{quote(name)}", ""))
        if not names:
            await self._retrieval.gather(target, entity=False, ask=ask)
        folder = stop.url.partition("?")[0].rstrip("/")
        return Reading("folder", [Link(f"{folder}/{_in_iri(name)}", CONTAINS) for name in names])


def _in_iri(name: str) -> str:
    """As a document would cite it: an IRI needs no escape for a letter of any script."""
    safe = "!$&'()*+,;=:@"
    return "".join(quote(letter, safe) if letter.isascii() else letter for letter in name)
