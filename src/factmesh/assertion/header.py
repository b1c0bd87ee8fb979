"""The default graph of an assertion: who claims it, in which domain and for which period."""

import base64
import operator
import re
import secrets
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec import Struct

from factmesh.assertion.quads import PROV, TYPE, XSD, Quad, iri
from factmesh.errors import BadRequest, Refused, excerpt
from factmesh.formats import times
from factmesh.ipfs import FILE_CID

FM = "urn:factmesh:"
VERSION = f"<{FM}version>"
NONCE = f"<{FM}nonce>"
KEY_HISTORY = f"<{FM}keyHistory>"
RECORD = f"<{FM}record>"

_ONE = f'"1"^^<{XSD}integer>'
_DOMAIN = re.compile("[a-z0-9][a-z0-9._-]{0,127}")


class Header(Struct, frozen=True, omit_defaults=True):
    """The header terms that this version knows. Unknown terms stay in the signed bytes."""

    source: str
    domain: str
    nonce: str
    issued: int
    types: tuple[str, ...] = ()
    valid_from: int | None = None
    valid_until: int | None = None
    base: str | None = None
    revision_of: str | None = None
    derived_from: tuple[str, ...] = ()
    retracts: str | None = None
    replaced_by: str | None = None
    key_history: bytes | None = None
    kind: str | None = None
    transient: bool | None = None
    attachments: tuple[str, ...] = ()
    dataset: str | None = None
    """The IRI of the dataset, on all that one of its syncs has signed."""
    record: str | None = None
    """On a dataset's record: the hash of its key and the hash of its content, in hex."""

    @property
    def node(self) -> str:
        """The IRI of the assertion inside itself, and the prefix of its Skolem IRIs."""
        digest = sha256(f"{self.source} {self.nonce}".encode()).hexdigest()
        return f"{FM}id:{digest[:40]}"

    @property
    def is_notice(self) -> bool:
        return self.retracts is not None

    def valid_at(self, instant: int) -> bool:
        return (self.valid_from is None or self.valid_from <= instant) and (
            self.valid_until is None or instant < self.valid_until
        )


def new_nonce() -> str:
    return secrets.token_hex(16)


def domain_name(text: str) -> str:
    """Validate and lower-case a domain name, so that case cannot decide which contracts apply."""
    if not text.isascii() or not _DOMAIN.fullmatch(name := text.lower()):
        raise BadRequest(
            f"{excerpt(text)!r} is not a domain name. Use up to 128 letters a-z, digits, "
            "'.', '_' and '-', starting with a letter or digit."
        )
    return name


class _Form(NamedTuple):
    """The canonical form of a kind of header value. `read` gets the pattern's group."""

    pattern: re.Pattern[str]
    write: Callable[[Any], str]
    read: Callable[[str], Any] = str


def _text(pattern: str) -> _Form:
    return _Form(re.compile(f'"({pattern})"'), '"{}"'.format)


_IRI = _Form(re.compile("<(.*)>"), iri)
_LINK = _Form(re.compile(f"<ipfs://({FILE_CID.pattern})>"), "<ipfs://{}>".format)
_DATASET = _Form(re.compile(f"<({FM}dataset:[0-9a-f]{{32}})>"), "<{}>".format)
_TIME = _Form(
    re.compile(
        rf'"(\d{{4}}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d\.\d{{6}}Z)"\^\^<{re.escape(XSD)}dateTime>'
    ),
    lambda instant: f'"{times.write(instant)}"^^<{XSD}dateTime>',
    lambda text: times.of(datetime.fromisoformat(text)),
)
_TRUE = _Form(
    re.compile(rf'"(true)"\^\^<{re.escape(XSD)}boolean>'),
    lambda value: f'"{str(value).lower()}"^^<{XSD}boolean>',
    bool,
)
_BYTES = _Form(  # A key history is a multiple of three bytes long, so it has no padding.
    re.compile('"((?:[A-Za-z0-9_-]{4})+)"'),
    lambda data: f'"{base64.urlsafe_b64encode(data).decode()}"',
    base64.urlsafe_b64decode,
)

_TERMS = {
    f"<{PROV}wasAttributedTo>": ("source", _IRI),
    f"<{FM}domain>": ("domain", _text(_DOMAIN.pattern)),
    NONCE: ("nonce", _text("[0-9a-f]{32}")),
    f"<{PROV}generatedAtTime>": ("issued", _TIME),
    f"<{FM}type>": ("types", _IRI),
    f"<{FM}validFrom>": ("valid_from", _TIME),
    f"<{FM}validUntil>": ("valid_until", _TIME),
    f"<{FM}base>": ("base", _IRI),
    f"<{PROV}wasRevisionOf>": ("revision_of", _LINK),
    f"<{PROV}wasDerivedFrom>": ("derived_from", _LINK),
    f"<{FM}retracts>": ("retracts", _LINK),
    f"<{FM}replacedBy>": ("replaced_by", _LINK),
    KEY_HISTORY: ("key_history", _BYTES),
    f"<{FM}kind>": ("kind", _text("[a-z]{1,32}")),
    f"<{FM}transient>": ("transient", _TRUE),
    f"<{FM}attachment>": ("attachments", _LINK),
    f"<{FM}dataset>": ("dataset", _DATASET),
    RECORD: ("record", _text("[0-9a-f]{64}")),
}
_REPEATED = ("types", "derived_from", "attachments")
_CLASSES = frozenset({f"<{FM}Notice>", f"<{FM}Assertion>"})
_REQUIRED = tuple(_TERMS)[:4]
_COMMON = frozenset({"source", "domain", "kind", "dataset"})
"""The fields whose values are short, and the same in many assertions."""
_values = operator.attrgetter(*(field for field, _ in _TERMS.values()))


def _class_of(header: Header) -> str:
    return f"<{FM}Notice>" if header.is_notice else f"<{FM}Assertion>"


def write_header(
    header: Header, node: str, annotations: Sequence[tuple[str, str]] = ()
) -> list[Quad]:
    """The header as quads. Refuses what `read_header` would, as signed bytes cannot be fixed."""
    subject = f"<{node}>"
    quads = [(subject, TYPE, _class_of(header), ""), (subject, VERSION, _ONE, "")]
    for (predicate, (field, _)), value in zip(_TERMS.items(), _values(header), strict=True):
        if value is not None:
            write = _write_common if field in _COMMON else _write_value
            for item in value if field in _REPEATED else (value,):
                quads.append((subject, predicate, write(predicate, item), ""))
    for predicate, value in annotations:
        known = predicate in _TERMS or predicate == VERSION
        if known or value[0] == "_" or (predicate == TYPE and value in _CLASSES):
            raise _invalid(predicate, f"the annotation {value}")
        quads.append((subject, predicate, value, ""))
    return quads


def annotations_in(quads: list[Quad], node: str) -> list[tuple[str, str]]:
    """The annotations that `write_header` was given, from an assertion's signed quads."""
    return [
        (predicate, value)
        for subject, predicate, value, graph in quads
        if not graph and subject == f"<{node}>" and value not in _CLASSES
        if predicate not in _TERMS and predicate != VERSION
    ]


def _write_value(predicate: str, value: object) -> str:
    form = _TERMS[predicate][1]
    try:
        if form.pattern.fullmatch(term := form.write(value)):
            return term
    except (ValueError, OverflowError):
        pass
    raise _invalid(predicate, repr(value))


_write_common = lru_cache(256)(_write_value)


def _read_value(predicate: str, form: _Form, term: str) -> Any:
    try:
        if match := form.pattern.fullmatch(term):
            return form.read(match[1])
    except ValueError:
        pass  # The pattern of a time lets 30 February through.
    raise _invalid(predicate, term)


def _invalid(predicate: str, shown: str) -> Refused:
    return Refused(f"The header's {predicate} cannot be {excerpt(shown)}.")


def read_header(quads: list[Quad]) -> Header:
    """Read and check a default graph."""
    versions = [(subject, value) for subject, predicate, value, _ in quads if predicate == VERSION]
    if len(versions) != 1:
        raise Refused(f"The header must have {VERSION} once.")
    subject, version = versions[0]
    if version != _ONE:
        raise Refused(f"The format version is {excerpt(version)}, not 1. Upgrade factmesh.")
    values: dict[str, list[str]] = {}
    own = f"{subject[:-1]}#"
    for about, predicate, value, _ in quads:
        if about == subject:
            values.setdefault(predicate, []).append(value)
        elif not about.startswith(own):
            raise Refused(f"The header speaks of {excerpt(about)}, which is not this assertion.")
    header = _read_terms(values)
    if subject != f"<{header.node}>":
        raise Refused("The assertion's own IRI is not the hash of its source and nonce.")
    if _CLASSES.intersection(values.get(TYPE, ())) != {_class_of(header)}:
        raise Refused(f"The header must be of the type {_class_of(header)} and not the other.")
    return header


def _read_terms(values: dict[str, list[str]]) -> Header:
    for predicate in _REQUIRED:
        if predicate not in values:
            raise Refused(f"The header lacks {predicate}.")
    fields: dict[str, Any] = {}
    for predicate, terms in values.items():
        if predicate not in _TERMS:
            continue
        field, form = _TERMS[predicate]
        if field in _REPEATED:
            fields[field] = tuple(sorted([_read_value(predicate, form, term) for term in terms]))
        elif len(terms) > 1:
            raise Refused(f"The header has {predicate} more than once.")
        else:
            fields[field] = _read_value(predicate, form, terms[0])
    return Header(**fields)
