"""Crawls and their reports."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from factmesh.api.ipfs import HttpUrl
from factmesh.api.models import ModelFiles
from factmesh.api.operation import Operation, Route

Grade = Literal["grounded", "published", "secondary"]
Status = Literal["ok", "missing", "corrupt", "unreadable", "refused"]
Kind = Literal["rdf", "assertion", "notice", "file", "folder", "copy"]


class Document(Struct, omit_defaults=True):
    """One document of a crawl, with its grade and what happened when it was fetched."""

    url: str
    grade: Grade
    status: Status
    depth: int
    parent: str | None = None
    """The previous document in the chain that gives this document its grade."""
    link: str | None = None
    """The property by which the parent cites this document."""
    cited_by: tuple[str, ...] = ()
    """A few of the other documents that cite this document."""
    kind: Kind | None = None
    size: int = 0
    triples: int = 0
    reason: str | None = None
    mend: str | None = None
    """Advice on fixing the document."""
    notes: tuple[str, ...] = ()
    signer: str | None = None
    """The site whose signature was checked, for an assertion."""
    withdrawn: str | None = None
    left_out: bool = False
    stored: str | None = None
    """The CID of the assertion that stores the document."""
    fails_crawl: bool = False
    """Whether the document makes the crawl incomplete."""


class Violation(Struct):
    """A SHACL result in a crawled document, with the chain of links that leads to it."""

    document: str
    focus: str
    path: str | None
    message: str
    value: str | None
    mend: str
    chain: tuple[str, ...]
    """From the root to the document. One line stands for the middle of a long one."""


class Name(Struct):
    """An agent or an activity that has no document of its own."""

    url: str
    reason: str


class Patch(Struct):
    """Changes that a repairing crawl suggests to a document's publisher."""

    document: str
    changes: list[str]
    diff: str
    """A unified diff. Its path starts with the document's host or root CID."""


class Report(Struct):
    """The result of a finished crawl."""

    id: int
    url: str
    domain: str
    started: str
    finished: str
    conforms: bool
    complete: bool
    cut_off: str | None
    checked: int | None
    """How many nodes the shapes applied to, or null if a query chooses them."""
    summary: list[str]
    documents: list[Document]
    violations: list[Violation]
    violation_count: int
    warnings: list[Violation]
    names: list[Name]
    requests: int
    stored: int
    unchanged: int
    patches: list[Patch] = []


class DrawnDocument(Struct):
    """A document in the drawing of a report, which is an indented tree."""

    number: int
    """Its index in the report's documents."""
    level: int
    above: int | None
    """The index of the drawn document that it hangs from."""
    via: str
    """The property that cites it, or how many documents are left out in between."""
    folded: bool
    """Whether documents are left out between the two."""
    state: str
    is_faulty: bool


class Crawl(Struct):
    """A crawl's state and progress."""

    id: int
    url: str
    domain: str
    state: Literal["waiting", "running", "done", "failed", "cancelled"]
    started: str
    stage: str | None = None
    read: int = 0
    known: int = 0
    passed: bool | None = None
    """Whether the crawl was complete and conforming."""
    outcome: str | None = None


_Limit = Annotated[int, Meta(ge=0, lt=1 << 62)]


class CrawlRequest(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The options of a crawl. They are stored, so a new field needs a default."""

    url: str
    domain: str = "default"
    gateways: tuple[HttpUrl, ...] | None = None
    allow_hosts: tuple[str, ...] = ()
    grounded: bool = False
    secondary: bool = False
    repair: bool = False
    reveal_links: bool = False
    max_depth: _Limit | None = None
    max_documents: _Limit | None = None
    max_bytes: _Limit | None = None
    max_seconds: Annotated[float, Meta(gt=0)] | None = None


class StartCrawl(CrawlRequest, Operation[Crawl], frozen=True):
    """Start a crawl. It continues after a restart."""

    route = Route("POST", "/v1/crawls", status=202)
    shapes: ModelFiles | None = None


class ListCrawls(Operation[list[Crawl]], frozen=True):
    """List the running, waiting and finished crawls, the latest first."""

    route = Route("GET", "/v1/crawls")


class GetCrawl(Operation[Crawl], frozen=True):
    """Get a crawl's progress, after waiting up to `wait` seconds for it to end."""

    route = Route("GET", "/v1/crawls/{number:int}")
    number: int
    wait: Annotated[float, Meta(ge=0, le=60)] = 0


class GetCrawlReport(Operation[Report], frozen=True):
    """Get a finished crawl's report, as JSON or as one HTML page."""

    route = Route("GET", "/v1/crawls/{number:int}/report", gives=["text/html"])
    number: int


class GetCrawlOutline(Operation[list[DrawnDocument]], frozen=True):
    """Get the documents that a report draws: those near the root, and those with problems."""

    route = Route("GET", "/v1/crawls/{number:int}/outline")
    number: int


class CancelCrawl(Operation[None], frozen=True):
    """Cancel a crawl that is waiting or running."""

    route = Route("DELETE", "/v1/crawls/{number:int}")
    number: int
