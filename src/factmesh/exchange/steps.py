"""One step of a deriver, and storing it.

What a step derives is stored in the same transaction as the cursor after it, so a crash leaves
neither a gap nor a double.
"""

import logging
import sqlite3
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from factmesh import times
from factmesh.assertion import Assertion
from factmesh.exchange import notices
from factmesh.exchange.derivers import Deriver, Derivers, Spec, Window
from factmesh.keys import Identity
from factmesh.store import Events, Log

_logger = logging.getLogger(__name__)


class Response(NamedTuple):
    """What a continuous query found. `result` is SPARQL Results JSON, or N-Triples as a string."""

    inputs: tuple[str, ...]
    result: bytes


Product = Assertion | Response


class Failure(NamedTuple):
    input: str
    """A CID, or words for a window."""
    cause: str


@dataclass
class Step:
    position: int
    products: list[Product] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    touched: set[int] = field(default_factory=set)
    """The starts of the windows whose inputs have changed."""
    closed: Window | None = None
    finished: bool = False
    """Whether the rules or the query ran to their end at least once."""
    stopped: bool = False
    """Whether they had to be stopped."""


def commit(db: sqlite3.Connection, identity: Identity, deriver: Deriver, step: Step) -> None:
    derivers, spec = Derivers(db), deriver.spec
    if derivers.get(deriver.id) != deriver:
        return  # It has been replaced meanwhile, and its successor takes this step.
    signed = [one for one in step.products if isinstance(one, Assertion)]
    stored = [one for one in signed if _store(db, identity, one)]
    responses = [
        one
        for one in step.products
        if isinstance(one, Response) and not any(map(Log(db).is_purged, one.inputs))
    ]
    for response in responses:
        _respond(db, spec, response, step.closed)
    for start in step.touched:
        derivers.touch_window(deriver, start)
    if window := step.closed:
        if window.result and not stored:
            notices.retract(db, identity, window.result)
        derivers.close_window(deriver, window.start, stored[0].cid if stored else None)
    deriver = deriver._replace(
        position=step.position,
        produced=deriver.produced + len(stored) + len(responses),
        stops=0 if step.finished else deriver.stops + step.stopped,
    )
    for failure in step.failures:
        deriver = deriver._replace(error=_report(db, deriver, failure))
    derivers.save(deriver)


def _store(db: sqlite3.Connection, identity: Identity, derived: Assertion) -> bool:
    log, header = Log(db), derived.header
    if any(map(log.is_withdrawn, header.derived_from)):
        return False  # Its notice has been settled already, or is about to be.
    if header.revision_of and not log.is_withdrawn(header.revision_of):
        notices.supersede(db, identity, derived)
    else:
        log.append([derived])
    notices.record_derivation(db, derived)
    return True


def _respond(db: sqlite3.Connection, spec: Spec, response: Response, window: Window | None) -> None:
    Events(db).add(
        spec.domain,
        "response",
        "result",
        name=spec.name,
        inputs=response.inputs,
        window_start=window and times.write(window.start),
        window_end=window and times.write(window.end),
        result=msgspec.Raw(response.result),
    )


def _report(db: sqlite3.Connection, deriver: Deriver, failure: Failure) -> str:
    spec = deriver.spec
    what = "The rules" if spec.kind == "rules" else f"The query {spec.name}"
    error = f"{what} failed on {failure.input}. {failure.cause}"
    if deriver.paused:
        error += " Nothing more is derived until you replace it."
    _logger.warning("In %s: %r", spec.domain, error)
    Events(db).add(spec.domain, "response", "failed", input=failure.input, error=error)
    return error
