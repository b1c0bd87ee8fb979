"""One step of a job, and its commit.

A step's results are stored in one transaction with the job's new position, so a crash neither
skips an input nor reads it twice.
"""

import logging
import sqlite3
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from factmesh.assertion import Assertion
from factmesh.exchange.core import notices
from factmesh.exchange.core.duplicates import withdraw_duplicates
from factmesh.exchange.rules.jobs import Job, Jobs, JobSpec
from factmesh.exchange.rules.windows import Windows
from factmesh.formats import times
from factmesh.keys import Identity
from factmesh.store import Events, Log
from factmesh.store.slots import Slots

_logger = logging.getLogger(__name__)


class QueryResponse(NamedTuple):
    """A continuous query's result: SPARQL Results JSON, or N-Triples as a string."""

    inputs: tuple[str, ...]
    result: bytes
    window: tuple[int, int] | None


class Closed(NamedTuple):
    """A window that a step has computed, with the CID of its current result."""

    start: int
    result: str | None
    again: int | None = None
    """When to compute the window again, because an input's validity begins or ends."""


class StepFailure(NamedTuple):
    """An input or window that a job had to skip, and why."""

    input: str
    """A CID, or a description of a window."""
    cause: str


@dataclass
class Step:
    """What a job computed in one worker call, and the log position that it reached."""

    position: int
    products: list[Assertion] = field(default_factory=list)
    """New results. A revision supersedes the earlier result."""
    retracted: list[str] = field(default_factory=list)
    responses: list[QueryResponse] = field(default_factory=list)
    failures: list[StepFailure] = field(default_factory=list)
    placed: list[tuple[int, int]] = field(default_factory=list)
    """The start of a window, and the position of an input that falls in it."""
    displaced: list[tuple[int, int]] = field(default_factory=list)
    """Such pairs to remove, as the input turns out to fall in another window."""
    touched: set[int] = field(default_factory=set)
    """The starts of other windows that must be computed again."""
    closed: list[Closed] = field(default_factory=list)
    finished: bool = False
    """Whether the rules or the query ran to their end at least once."""
    stops: int = 0
    """How much the step counts towards pausing the job: 1 if it had to be stopped."""
    distrusted: frozenset[str] | None = None
    """The keys that were distrusted when the step began to close windows."""
    head: int | None = None
    """On a restored site, the log's last position when the step began."""

    @property
    def changed_windows(self) -> set[int]:
        return self.touched | {start for start, _ in self.placed}


def commit(db: sqlite3.Connection, identity: Identity, job: Job, step: Step) -> None:
    jobs, spec = Jobs(db), job.spec
    if jobs.get(job.id) != job:
        return  # The job has been replaced meanwhile, and its successor takes this step.
    log, windows = Log(db), Windows(db)
    if step.distrusted not in (None, log.visibility.distrusted()):
        return  # Other inputs may count by now, so the windows stay due.
    if step.head is not None and Slots(db, identity).withdrawals(step.head):
        return  # One of its results may be what the operator has withdrawn.
    retract_all(db, identity, step.retracted)
    # A partner may have returned a result for the same inputs while the step ran.
    inputs = (cid for product in step.products for cid in product.header.derived_from)
    has_rivals = step.head is not None and log.derivations.any_after(step.head, inputs)
    stored = _store(db, identity, step.products)
    responses = [item for item in step.responses if not any(map(log.is_purged, item.inputs))]
    for response in responses:
        _respond(db, spec, response)
    for start, result, again in step.closed:
        # If an input has gone meanwhile, the window stays due.
        if not result or (log.position_of(result) and not log.is_withdrawn(result)):
            windows.close(job.id, start, result, again)
    if spec.window:
        windows.remove_inputs(job.id, step.displaced)
        windows.add_inputs(job.id, step.placed)
        windows.touch(job.id, spec.window, step.changed_windows)
    if has_rivals:
        withdraw_duplicates(db, identity, step.head or 0)
    job = job._replace(
        position=step.position,
        produced=job.produced + stored + len(responses),
        stops=0 if step.finished else job.stops + step.stops,
    )
    for failure in step.failures:
        job = job._replace(error=_report(db, job, failure))
    jobs.save(job)


def recompute_windows(db: sqlite3.Connection, positions: list[int]) -> None:
    """Make due the windows that read these entries, or anything derived from them."""
    windows, jobs = Windows(db), [job for job in Jobs(db).all() if job.spec.window]
    inputs = Log(db).derivations.with_derived(positions) if jobs else []
    for job in jobs:
        starts = {start for position in inputs for start in windows.starts_of(job.id, position)}
        windows.touch(job.id, job.spec.window or 0, starts)


def derive_from_revealed(db: sqlite3.Connection, positions: list[int]) -> None:
    """Have the rules and pipelines without a window read what they may have skipped as hidden."""
    log, jobs = Log(db), Jobs(db)
    chosen = [job for job in jobs.all() if not job.spec.window and job.spec.kind != "continuous"]
    inputs = log.derivations.with_derived(positions) if chosen else []
    for job in chosen:
        spec = job.spec
        for first in log.positions(spec.source, spec.domain, spec.first, 1, among=inputs):
            jobs.read_again(job, first)


def retract_all(db: sqlite3.Connection, identity: Identity, cids: list[str]) -> None:
    for cid in cids:
        if not Log(db).is_withdrawn(cid):
            notices.retract(db, identity, cid, outdated=True)


def _store(db: sqlite3.Connection, identity: Identity, products: list[Assertion]) -> int:
    """Store results in order, and count them. Those that revise nothing go in together."""
    log, plain, count = Log(db), list[Assertion](), 0
    for derived in products:
        header = derived.header
        if header.revision_of:
            log.append(plain)
            plain.clear()
        if any(map(log.is_withdrawn, header.derived_from)):
            continue  # The input's notice is already settled, or is about to be.
        # Partners may still hold an earlier result that an age limit has purged here.
        if header.revision_of and not log.has_notice(header.revision_of):
            notices.supersede(db, identity, derived)
        else:
            plain.append(derived)
        log.derivations.record(derived)
        count += 1
    log.append(plain)
    return count


def _respond(db: sqlite3.Connection, spec: JobSpec, response: QueryResponse) -> None:
    window = response.window
    Events(db).add(
        spec.domain,
        "response",
        "result",
        name=spec.name,
        inputs=response.inputs,
        window_start=window and times.write(window[0]),
        window_end=window and times.write(window[1]),
        result=msgspec.Raw(response.result),
    )


def _report(db: sqlite3.Connection, job: Job, failure: StepFailure) -> str:
    spec = job.spec
    what = "The rules" if spec.kind == "rules" else f"The query {spec.name}"
    error = f"{what} failed on {failure.input}. {failure.cause}"
    if job.paused:
        error += " Nothing more is derived until you replace it."
    _logger.warning("In %s: %r", spec.domain, error)
    Events(db).add(spec.domain, "response", "failed", input=failure.input, error=error)
    return error
