"""Datasets in the assertion format: their names, versions and commits.

A sync signs new records, a notice for each record that it removes, a version, and last a commit.
All of them have the dataset's IRI in the header and one time of issue. They take effect together,
when the commit is there.
"""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from factmesh.assertion import quads
from factmesh.assertion.header import FM, Header
from factmesh.assertion.merkle import merkle_root
from factmesh.assertion.quads import TYPE, XSD, Quad
from factmesh.assertion.signed import Assertion
from factmesh.ipfs import file_cid

VERSION_KIND = "dataset"
ROW = f"{FM}row:"
"""The start of a row's IRI. The hash of its key follows."""
NOTHING = file_cid(b"")
"""What a commit retracts. A commit is a notice, so that no contract's criteria can bar it."""
VIEW_READING = {"view": True}
"""Marks a view's versions, by which a restored site knows one whose definition it has lost."""
NAME = re.compile("[a-z0-9][a-z0-9._-]{0,127}")

_CLASS = f"<{FM}DatasetVersion>"
_VOID = "http://rdfs.org/ns/void#"
_TEXTS = {f"<{FM}name>": "name", f"<{FM}merkleRoot>": "root", f"<{_VOID}uriSpace>": "uri_space"}
_COUNTS = {f"<{FM}{name}>": name for name in ("number", "records", "added", "changed", "removed")}
_JSON = {f"<{FM}{name}>": name for name in ("schema", "reading")}
_IRIS = {f"<{_VOID}class>": "classes", f"<{_VOID}property>": "properties"}


class Description(Struct, frozen=True, kw_only=True):
    """What a dataset's records are like, and how its file is read."""

    schema: dict[str, Any] | None = None
    """The Frictionless Table Schema, if the records are the rows of a table."""
    reading: dict[str, Any] = {}
    """The options that the next sync inherits."""
    classes: tuple[str, ...] = ()
    """These three follow from the dataset's name and columns, and never from its records."""
    properties: tuple[str, ...] = ()
    uri_space: str = ""
    """The text with which every named subject starts."""

    @property
    def is_view(self) -> bool:
        return self.reading == VIEW_READING


class Version(Description, frozen=True, kw_only=True):
    """The content of a version's assertion. It holds no value of a record."""

    name: str
    number: int
    records: int
    added: int
    changed: int
    removed: int
    root: str
    """What `root_of` gives for the CIDs of the records."""

    def content(self) -> list[Quad]:
        pairs = [(TYPE, _CLASS)]
        pairs += [(p, quads.literal(getattr(self, field))) for p, field in _TEXTS.items()]
        pairs += [(p, f'"{getattr(self, field)}"^^<{XSD}integer>') for p, field in _COUNTS.items()]
        for predicate, field in _JSON.items():
            text = msgspec.json.encode(getattr(self, field)).decode()
            pairs.append((predicate, quads.literal(text)))
        for predicate, field in _IRIS.items():
            pairs += [(predicate, f"<{iri}>") for iri in getattr(self, field)]
        return [("_:version", predicate, value, "") for predicate, value in pairs]

    @staticmethod
    def read(assertion: Assertion) -> "Version | None":
        """The version that an assertion states, or None if it states anything else."""
        header = assertion.header
        if header.kind != VERSION_KIND or not header.dataset or not assertion.data:
            return None
        try:
            fields = _fields_in(assertion.content())
            version = msgspec.convert(fields, Version)
        except (ValueError, RecursionError):
            return None
        is_named = header.dataset == dataset_iri(header.source, header.domain, version.name)
        return version if is_named and NAME.fullmatch(version.name) else None


def _fields_in(content: list[Quad]) -> dict[str, Any]:
    fields: dict[str, Any] = {field: [] for field in _IRIS.values()}
    for subject, predicate, value, graph in content:
        if subject != "_:b0" or graph:
            raise ValueError(subject)
        if predicate in _IRIS and value[0] == "<":
            fields[_IRIS[predicate]].append(value[1:-1])
        elif predicate in _TEXTS:
            fields[_TEXTS[predicate]] = quads.literal_parts(value)[0]
        elif field := _COUNTS.get(predicate) or _JSON.get(predicate):
            fields[field] = msgspec.json.decode(quads.literal_parts(value)[0])
        elif (predicate, value) != (TYPE, _CLASS):
            raise ValueError(predicate)
    return fields


def dataset_iri(source: str, domain: str, name: str) -> str:
    return f"{FM}dataset:{sha256(f'{source} {domain} {name}'.encode()).hexdigest()[:32]}"


def key_hash(dataset: str, key: str) -> bytes:
    """The first half of a record's `fm:record`, and the end of a row's IRI."""
    return sha256(f"{dataset} {key}".encode()).digest()[:16]


def row_id(header: Header) -> str:
    """The `key_hash` of a record, in hex."""
    return (header.record or "")[:32]


def root_of(cids: Iterable[str]) -> str:
    """The RFC 9162 Merkle root, in hex, whose leaves are the sorted CIDs as ASCII text."""
    return merkle_root(map(str.encode, sorted(cids))).hex()


def is_commit(header: Header) -> bool:
    return header.dataset is not None and header.retracts == NOTHING
