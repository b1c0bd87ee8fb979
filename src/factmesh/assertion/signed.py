"""Sealing and verifying: the two ways to get an `Assertion`."""

import io
import operator
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from pyoxigraph import RdfFormat

from factmesh.assertion import quads
from factmesh.assertion.header import FM, Header, read_header, write_header
from factmesh.assertion.proof import Proof, detach
from factmesh.assertion.quads import TYPE, Quad
from factmesh.errors import Refused, TooLarge
from factmesh.ipfs import file_cid
from factmesh.keys import Identity, KeyHistory

# Part of the format, not a setting: what one site signs, every site must be able to parse.
_LONGEST_LINE = 8 << 20
_NOT_CANONICAL = "The signed bytes are not canonical N-Quads, sorted and each line once."

COPY_OF = f"<{FM}copyOf>"
_NODE = re.compile(f"<{FM}id:[0-9a-f]{{40}}>")

Annotation = tuple[str, str]
"""A predicate and its value: a header term on which the assertion's validity does not depend."""


class Assertion(Struct, frozen=True, gc=False):
    """A signed RDF graph. `data` is its file (signed bytes and proof), and `cid` is its id."""

    cid: str
    header: Header
    data: bytes

    def signed_quads(self) -> list[Quad]:
        """The header, in the default graph, and the content, with Skolem IRIs."""
        return quads.split_large(detach(self.data)[0])

    def annotations(self, predicate: str) -> list[str]:
        """The values of a header term that `Header` has no field for."""
        start = f"<{self.header.node}> {predicate} ".encode()
        found = (line for line in io.BytesIO(self.data) if line.startswith(start))
        lines = (quads.split(line.decode()) for line in found)
        return [value for ((_, _, value, graph),) in lines if not graph]

    @property
    def origin(self) -> str:
        """The prefix of the Skolem IRIs: this assertion's IRI, or for a copy the original's."""
        named = self.annotations(COPY_OF) if COPY_OF.encode() in self.data else []
        return named[0][1:-1] if named and _NODE.fullmatch(named[0]) else self.header.node

    def content(self) -> list[Quad]:
        """The published graph, with its blank nodes and default graph restored."""
        skolem, default = f"<{self.origin}#b", _content_graph(self.header.node)

        def blank(term: str) -> str:
            number = term[len(skolem) : -1] if term.startswith(skolem) else ""
            return f"_:b{number}" if number.isdigit() and number.isascii() else term

        return [
            (blank(s), p, blank(o), "" if g == default else blank(g))
            for s, p, o, g in self.signed_quads()
            if g
        ]


def seal(
    identity: Identity,
    header: Header,
    content: Sequence[Quad] = (),
    annotations: Sequence[Annotation] = (),
    origin: str | None = None,
) -> Assertion:
    """Sign `content`, whose terms must be canonical. The types and key history are filled in.

    With `origin` it is a copy. Its blank nodes are labelled as `Assertion.content` labels them, and
    get the original's Skolem IRIs, so that a graph which holds both has each statement once.
    """
    header = replace(
        header,
        types=tuple(sorted({o[1:-1] for _, p, o, _ in content if p == TYPE and o[0] == "<"})),
        derived_from=header.derived_from and tuple(sorted(set(header.derived_from))),
        attachments=header.attachments and tuple(sorted(set(header.attachments))),
        transient=header.transient or None,
        key_history=None if identity.key.did == identity.site else identity.history.data,
    )
    _check_rules(header, bool(content), identity.key.did)
    node = header.node
    default = _content_graph(node)
    labels: dict[str, str] = {}

    def skolem(label: str) -> str:
        if label not in labels:
            labels[label] = f"<{origin}#{label[2:]}>" if origin else f"<{node}#b{len(labels)}>"
        return labels[label]

    dataset = write_header(
        header, node, [*annotations, (COPY_OF, f"<{origin}>")] if origin else annotations
    )
    dataset += [
        (
            skolem(s) if s[0] == "_" else s,
            p,
            skolem(o) if o[0] == "_" else o,
            (skolem(g) if g[0] == "_" else g) if g else default,
        )
        for s, p, o, g in content
    ]
    file = quads.canonical_buffer(dataset)
    check_line_lengths(file.getvalue())  # That copies nothing, unless it is kept over a write.
    file.write(Proof.make(identity.key, file.getvalue()).lines())
    return Assertion(file_cid(data := file.getvalue()), header, data)


def verify(data: bytes) -> Assertion:
    """Check a file against every rule of the format. This does not check that it is current."""
    signed, proof = detach(data)
    if not proof.holds_for(signed):
        raise Refused("The signature does not hold: the assertion is altered or forged.")
    default_graph, has_content = _read_canonical(signed)
    header = read_header(default_graph)
    _check_rules(header, has_content, proof.key)
    return Assertion(file_cid(data), header, data)


def _content_graph(node: str) -> str:
    return f"<{node}#content>"


def check_line_lengths(signed: bytes) -> None:
    if len(signed) > _LONGEST_LINE:
        longest = max(io.BytesIO(signed), key=len)
        if len(longest) > _LONGEST_LINE:
            start = longest[:200].decode(errors="ignore")
            raise TooLarge(f"One triple is over 8 MiB, which the format forbids: {start}…")


def _read_canonical(signed: bytes) -> tuple[list[Quad], bool]:
    """Check that the bytes are canonical. Gives the default graph, and whether there is more."""
    check_line_lengths(signed)
    default_graph: list[Quad] = []
    lines: list[bytes] = []
    has_content = False
    for part in quads.in_parts(signed):
        found = quads.skim_plain(part) or _parse_canonical(part)
        default_graph += (own := [quad for quad in found if not quad[3]])
        has_content |= len(own) < len(found)
        lines = lines[-1:] + part.split(b"\n")[:-1]
        if not all(map(operator.lt, lines, lines[1:])):
            raise Refused(_NOT_CANONICAL)
    return default_graph, has_content


def _parse_canonical(signed: bytes) -> list[Quad]:
    try:
        rewritten = quads.convert(signed, RdfFormat.N_QUADS, RdfFormat.N_QUADS)
    except SyntaxError as error:
        raise Refused(f"The signed bytes are not N-Quads: {error.msg}") from None
    if rewritten != signed:
        raise Refused(_NOT_CANONICAL)
    dataset = quads.split_rdf11(signed.decode())
    if b"_:" in signed and any(term.startswith("_") for quad in dataset for term in quad):
        raise Refused("The signed bytes hold a blank node.")
    return dataset


def _check_rules(header: Header, has_content: bool, key: str) -> None:
    """Check the format's rules that involve several header terms."""
    start, end = header.valid_from, header.valid_until
    if header.is_notice:
        if has_content or start is not None or end is not None:
            raise Refused("A notice can have neither content nor a validity period.")
    elif header.replaced_by is not None:
        raise Refused("Only a notice can name a replacement.")
    elif not has_content:
        raise Refused("The graph is empty, so there is nothing to assert.")
    if header.transient and end is None:
        raise Refused("A transient assertion must say until when it is valid.")
    if start is not None and end is not None and end <= start:
        raise Refused("The validity period must end after it begins.")
    if header.key_history is None:
        own = key == header.source
    else:
        history = KeyHistory.read(header.key_history)
        own = history.site == header.source != key == history.current
    if not own:
        raise Refused(f"The assertion is signed by {key}, which is not shown to be its source's.")
