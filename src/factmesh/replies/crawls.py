"""What a site says of its crawls and of its IPFS files."""

from typing import Literal

from msgspec import Struct

Grade = Literal["grounded", "published", "secondary"]
Status = Literal["ok", "missing", "corrupt", "unreadable", "refused"]
Kind = Literal["rdf", "assertion", "notice", "file", "folder", "copy"]


class Document(Struct, omit_defaults=True):
    url: str
    grade: Grade
    status: Status
    depth: int
    parent: str | None = None
    """The document before it in the chain that gives it its grade,"""
    link: str | None = None
    """and the property by which that one cites it."""
    cited_by: tuple[str, ...] = ()
    """A few of the others that cite it."""
    kind: Kind | None = None
    size: int = 0
    triples: int = 0
    reason: str | None = None
    mend: str | None = None
    notes: tuple[str, ...] = ()
    signer: str | None = None
    """The site whose signature was checked, for an assertion."""
    withdrawn: str | None = None
    left_out: bool = False
    stored: str | None = None
    """The CID of the assertion that holds it."""


class Violation(Struct):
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


class Report(Struct):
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


class Crawl(Struct):
    id: int
    url: str
    domain: str
    state: Literal["waiting", "running", "done", "failed", "cancelled"]
    started: str
    stage: str | None = None
    read: int = 0
    known: int = 0
    passed: bool | None = None
    """Whether it was complete and conforming."""
    outcome: str | None = None


class Added(Struct):
    roots: list[str]
    assertion: str
    """It records the adding, and its domain decides who may have the files."""
    blocks: int
    size: int
    missing: list[str]
    """The first few blocks that the roots link to and the CAR lacks."""


class Pinned(Struct):
    pinned: int
    unpinned: int
    total: int
