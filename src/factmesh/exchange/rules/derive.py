"""Running rules and pipelines in a worker: from inputs in the log to sealed results."""

import hmac
import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from factmesh.assertion import Assertion, Header, Quad, seal
from factmesh.assertion.signed import Annotation
from factmesh.errors import Refused
from factmesh.exchange.core import originals
from factmesh.exchange.rules import inferences, pipeline_query, window_inputs
from factmesh.exchange.rules.jobs import Job, JobSpec
from factmesh.exchange.rules.steps import QueryResponse, Step, StepFailure
from factmesh.exchange.rules.stored_results import StoredResult, StoredResults, same
from factmesh.exchange.rules.windows import Windows
from factmesh.exchange.workers.process import Worker
from factmesh.formats import times
from factmesh.store import Entry, Log, annotations
from factmesh.store.packing import prepacked
from factmesh.validation.shapes import Shapes

STEP_BYTES = 4 << 20
STEP_SHARE = 0.05  # A step takes no new input after this share of its time limit.

_INFERRED = ("inference", "provenance")
_TRANSIENT_AHEAD = 86_400 * times.SECOND


def check(worker: Worker, spec: JobSpec) -> None:
    """Raise `Refused` unless a job's rules or query compile."""
    if spec.kind == "rules":
        Shapes(worker.model(spec.source, spec.domain).rules_text)
    else:
        pipeline_query.check(spec)


def advance(worker: Worker, job: Job, singly: bool) -> Step:
    """Run a job on the next entries of its domain, or with `singly` on just one."""
    evaluator, spec = JobEvaluator(worker, job), job.spec
    deadline = time.monotonic() + STEP_SHARE * worker.limits.rule_seconds
    size = 1 if singly else STEP_BYTES
    for entry in evaluator.log.domain_after(spec.source, spec.domain, job.position, size):
        evaluator.read(entry)
        if time.monotonic() > deadline:
            break
    evaluator.step.products = list(map(prepacked, evaluator.step.products))
    return evaluator.step


class JobEvaluator:
    """Computes one step of a job."""

    def __init__(self, worker: Worker, job: Job) -> None:
        self.log = Log(worker.db)
        self.windows = Windows(worker.db)
        self.results = StoredResults(worker.db, worker.identity, job.spec)
        self.step = Step(job.position)
        if self.results.was_restored:
            self.step.head = self.log.head().position
        self._worker = worker
        self._id = job.id
        self._spec = job.spec
        self._seen_results: set[str] = set()

    def read(self, entry: Entry) -> None:
        if (target := entry.assertion.header.retracts) and not self.log.position_of(target):
            self._retract_results_of(target)
        try:
            if self._spec.window:
                self._place(entry)
            elif entry.is_live and self._takes(entry):
                self.step.finished = True
                self._derive(entry)
        except Refused as error:
            self.step.failures.append(StepFailure(entry.assertion.cid, str(error)))
        self.step.position = entry.cursor.position

    def split(self, entry: Entry) -> dict[int, Assertion]:
        """The part of an input that each window reads, by the window's start."""
        assertion = origin = entry.assertion
        header, length = assertion.header, self._spec.window or 1
        if header.kind in _INFERRED and len(header.derived_from) == 1:
            message = self.log.get(header.derived_from[0])
            origin = message.assertion if message and not message.hidden else assertion
        cuts = [instant for last, instant in self._spec.cuts if entry.cursor.position <= last]
        earliest = max(cuts, default=-times.FOREVER)
        parts = window_inputs.split(
            assertion, origin, lambda t: t - t % length if t >= earliest else -times.FOREVER
        )
        parts.pop(-times.FOREVER, None)
        if (
            header.transient
            and max(parts, default=0) > (header.valid_until or 0) + _TRANSIENT_AHEAD
        ):
            raise Refused("It is transient, and is not kept for a window so far in the future.")
        return parts

    def run_query(
        self, inputs: list[Assertion], header: Header, window: tuple[int, int] | None = None
    ) -> list[Assertion]:
        """Run the query and seal its result, if any. A continuous query adds a response instead."""
        spec, limits = self._spec, self._worker.limits
        if spec.kind == "continuous":
            if result := pipeline_query.as_json(spec, inputs, limits):
                self.step.responses.append(QueryResponse(header.derived_from, result, window))
            return []
        graph = pipeline_query.as_graph(spec, inputs, limits)
        return (
            [self._seal(header, graph, annotations.of_result(spec.name, window))] if graph else []
        )

    def header(
        self, kind: str, inputs: list[Assertion], issued: int, old: str | None, *window: int
    ) -> Header:
        """A result's header. Its nonce names its nodes, so it depends on the window too."""
        identity, cids = self._worker.identity, tuple(sorted(item.cid for item in inputs))
        origin = msgspec.msgpack.encode(("nonce", self._spec, kind, cids, old, *window))
        nonce = hmac.digest(identity.key.seed, origin, "sha256")[:16].hex()
        domain = self._spec.domain
        return Header(
            identity.site, domain, nonce, issued, revision_of=old, derived_from=cids, kind=kind
        )

    def replace(self, old: list[StoredResult], new: list[Assertion]) -> list[Assertion]:
        """Replace `old` results with `new` unless they are equal, and return the current ones."""
        if old and same(old, new):
            return [item.assertion for item in old]
        superseded = {item.header.revision_of for item in new}
        self.step.products += new
        self.step.retracted += [o.assertion.cid for o in old if o.assertion.cid not in superseded]
        return new

    def _retract_results_of(self, lost: str) -> None:
        """Retract the results of a withdrawn input that a restore has lost."""
        for result in self.results.of(lost):
            if result.assertion.header.domain == self._spec.domain:
                self.step.retracted.append(result.assertion.cid)
                if result.window and self._fits(result):
                    self.step.touched.add(result.window[0])

    def _takes(self, entry: Entry) -> bool:
        """Whether the job reads this entry. A copy of a record that it has read is skipped."""
        spec = self._spec
        return spec.takes(entry.assertion.header) and not any(
            spec.first < twin.cursor.position and twin.is_live and spec.takes(twin.assertion.header)
            for twin in originals.earlier_duplicates(self._worker.db, entry)
        )

    def _place(self, entry: Entry) -> None:
        header, position, step = entry.assertion.header, entry.cursor.position, self.step
        if header.retracts:
            if (target := self.log.get(header.retracts)) and target.notice is not None:
                step.touched |= self.windows.starts_of(self._id, target.cursor.position)
        elif header.kind == "result":
            # After a restore, a partner gives back results that the windows do not know of.
            result = self.results.get(entry.assertion.cid)
            if result and result.window and self._fits(result):
                known = self.windows.result(self._id, result.window[0])
                if known and known != entry.assertion.cid:
                    step.touched.add(result.window[0])
        elif entry.assertion.data and entry.notice is None and self._takes(entry):
            for result in self._earlier(entry):
                if result.window and result.assertion.cid not in self._seen_results:
                    self._seen_results.add(result.assertion.cid)
                    step.placed.append((result.window[0], position))
            step.placed += [(start, position) for start in self.split(entry)]

    def _fits(self, result: StoredResult) -> bool:
        return (result.window and result.window[1] - result.window[0]) == self._spec.window

    def _earlier(self, entry: Entry) -> list[StoredResult]:
        """The stored results of an input that is read again. Other window lengths are retracted."""
        # After a restore, a partner returns an input with its results. Windows settle their own.
        may_have_returned = self.results.was_restored and not self._spec.window
        if entry.cursor.position > self._spec.again and not may_have_returned:
            return []
        results = self.results.of(entry.assertion.cid)
        for result in results:
            if not self._fits(result) and result.assertion.cid not in self._seen_results:
                self._seen_results.add(result.assertion.cid)
                if not self.results.lost(result.assertion.header.derived_from):
                    self.step.retracted.append(result.assertion.cid)
        return list(filter(self._fits, results))

    def _derive(self, entry: Entry) -> None:
        """Derive one input's results, except for those that the operator has withdrawn."""
        message, old = entry.assertion, self._earlier(entry)
        again = entry.cursor.position <= self._spec.again or self.results.was_restored
        withdrawn = self.results.withdrawn_kinds(message.cid) if again else set()
        withdrawn -= {result.assertion.header.kind for result in old}
        if self._spec.kind == "rules":
            if "inference" in withdrawn:
                return
            new = self._run_rules(message, old)
        else:
            new = self.run_query([message], self._header_after("result", message, old))
        new = [item for item in new if item.header.kind not in withdrawn]
        both = [*new, *(item.assertion for item in old)]
        if not old or _are_linked(both):
            self.replace(old, new)
            return
        for kind in sorted({item.header.kind or "" for item in both}):
            before = [item for item in old if item.assertion.header.kind == kind]
            self.replace(before, [item for item in new if item.header.kind == kind])

    def _run_rules(self, message: Assertion, old: list[StoredResult]) -> list[Assertion]:
        inferred = self._worker.model(self._spec.source, self._spec.domain).infer(message.content())
        if not inferred:
            return []
        headers = [self._header_after(kind, message, old) for kind in _INFERRED]
        graphs = inferences.parted(inferred, message.origin, headers[0].node, self._worker.limits)
        return [
            self._seal(header, graph)
            for header, graph in zip(headers, graphs, strict=True)
            if graph
        ]

    def _header_after(self, kind: str, message: Assertion, old: list[StoredResult]) -> Header:
        """A deterministic header, so that a replay after a restore gives the same CID."""
        original = message.header
        last = next(
            (item.assertion.cid for item in old if item.assertion.header.kind == kind), None
        ) or self.results.retracted_as_orphan(message.cid, kind)
        new = self.header(kind, [message], max(original.issued, self._spec.since), last)
        if original.transient:
            return new
        return replace(new, valid_from=original.valid_from, valid_until=original.valid_until)

    def _seal(
        self, header: Header, content: list[Quad], terms: Sequence[Annotation] = ()
    ) -> Assertion:
        assertion, limits = seal(self._worker.identity, header, content, terms), self._worker.limits
        if len(assertion.data) > limits.assertion_bytes:
            raise limits.exceeded("assertion_bytes", "The result")
        return assertion


def _are_linked(results: list[Assertion]) -> bool:
    """Whether a result names another's blank node, so that they must be replaced together."""
    return any(
        item is not other and item.header.node.encode() in other.data
        for item in results
        for other in results
    )
