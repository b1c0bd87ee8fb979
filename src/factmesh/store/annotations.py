"""The header terms in which a site notes how a message came. No verifier depends on them."""

import re
from contextlib import suppress

from factmesh.assertion import FM, Assertion, quads
from factmesh.assertion.quads import XSD
from factmesh.assertion.signed import Annotation
from factmesh.errors import BadRequest
from factmesh.formats import times

JSON = f"<{FM}json>"
NAME = f"<{FM}name>"
FILE_NAME = f"<{FM}fileName>"
FOUND_AT = f"<{FM}foundAt>"
SIGNED_BY = f"<{FM}foundSignedBy>"
PURGED = (f"<{FM}purged>", f'"true"^^<{XSD}boolean>')
"""On a notice: the source has purged its own copy of the target."""
OUTDATED = (f"<{FM}outdated>", f'"true"^^<{XSD}boolean>')
"""On a notice: the site, not its operator, has retracted a result or copy."""
SLOT = f"<{FM}slot>"
"""On the operator's notice for a result or a copy: its slot. See `store.slots`."""
PARENT_SYNC = f"<{FM}parentSync>"
"""On the notice for a dataset's version: the time of the sync that this sync builds on."""
FIRST_SYNC = f"<{FM}firstSync>"
"""On that notice and on the commit: the time of the first sync of its branch."""
COPY_KINDS = ("found", "secondary")
"""The kinds of assertion in which a crawl stores a document."""

_RESULT = {
    "pipeline": f"<{FM}pipeline>",
    "window_start": f"<{FM}windowStart>",
    "window_end": f"<{FM}windowEnd>",
}
_SLOT = re.compile("[0-9a-f]{16}")
_PART_CHARACTERS = 1 << 20  # At six bytes for an escape, a part still fits in a line.


def of_json(text: str) -> list[Annotation]:
    """Annotations that keep plain JSON as it came, since a graph has no order, repeats or nulls."""
    starts = enumerate(range(0, len(text), _PART_CHARACTERS))
    return [(JSON, quads.literal(f"{n:04} {text[i : i + _PART_CHARACTERS]}")) for n, i in starts]


def json_of(assertion: Assertion) -> str | None:
    """The plain JSON that an assertion was made from, if any."""
    parts = sorted(texts(assertion, JSON))
    return "".join(part.partition(" ")[2] for part in parts) if parts else None


def of_files(attachments: tuple[tuple[str, str], ...]) -> list[Annotation]:
    """Annotations for the names of attachments, given as (CID, name)."""
    return [(FILE_NAME, quads.literal(f"{cid} {name}")) for cid, name in attachments if name]


def files_of(assertion: Assertion) -> dict[str, str]:
    """The name of each attachment, by CID."""
    attached = assertion.header.attachments
    named = (
        dict(text.partition(" ")[::2] for text in texts(assertion, FILE_NAME)) if attached else {}
    )
    return {cid: named.get(cid, "") for cid in attached}


def of_result(pipeline: str, window: tuple[int, int] | None) -> list[Annotation]:
    """Annotations for a result's pipeline and window."""
    bounds = map(_time_literal, window or ())
    return list(zip(_RESULT.values(), [quads.literal(pipeline), *bounds], strict=False))


def of_time(predicate: str, instant: int | None) -> list[Annotation]:
    return [] if instant is None else [(predicate, _time_literal(instant))]


def time_of(assertion: Assertion, predicate: str) -> int | None:
    """The instant that an annotation gives, or None if it is missing or no time."""
    if predicate.encode() in assertion.data:
        with suppress(ValueError, BadRequest):
            return times.read(max(texts(assertion, predicate)))
    return None


def _time_literal(instant: int) -> str:
    return f'"{times.write(instant)}"^^<{XSD}dateTime>'


def of_branch(notice: Assertion) -> list[Annotation]:
    """The annotations that place a dataset's notice in its branch."""
    terms = PARENT_SYNC, FIRST_SYNC
    return [one for term in terms for one in of_time(term, time_of(notice, term))]


def result_of(assertion: Assertion) -> dict[str, str]:
    """The pipeline that a result comes from, and its window."""
    return {name: text for name, term in _RESULT.items() for text in texts(assertion, term)}


def window_of(terms: dict[str, str]) -> tuple[int, int] | None:
    """The start and end of a result's window, given what `result_of` returns."""
    if "window_start" in terms and "window_end" in terms:
        return times.read(terms["window_start"]), times.read(terms["window_end"])
    return None


def of_slot(slot: str | None) -> list[Annotation]:
    return [(SLOT, quads.literal(slot))] if slot else []


def slot_of(notice: Assertion) -> str | None:
    named = texts(notice, SLOT) if SLOT.encode() in notice.data else []
    return min(filter(_SLOT.fullmatch, named), default=None)


def found_at(copy: Assertion) -> list[str]:
    """The URLs at which the content was found."""
    terms = copy.annotations(FOUND_AT)
    return [term[1:-1] if term[0] == "<" else quads.literal_parts(term)[0] for term in terms]


def is_crawled(assertion: Assertion) -> bool:
    """Whether a crawl has stored it. A republished copy of that has the kind, but no URL."""
    return assertion.header.kind in COPY_KINDS and bool(found_at(assertion))


def says_purged(notice: Assertion) -> bool:
    """Whether a notice says that its source has purged the target."""
    return bool(notice.annotations(PURGED[0]))


def says_outdated(notice: Assertion) -> bool:
    """Whether a notice says that the site, not its operator, has retracted the target."""
    return bool(notice.annotations(OUTDATED[0]))


def texts(assertion: Assertion, predicate: str) -> list[str]:
    """The text of each literal that an assertion has for an annotation."""
    return [
        quads.literal_parts(term)[0] for term in assertion.annotations(predicate) if term[0] == '"'
    ]
