"""Computing windows in a worker: which inputs count, and what happens to the last result."""

import time
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from factmesh.assertion import Assertion, Header
from factmesh.errors import Refused
from factmesh.exchange.rules.derive import STEP_BYTES, STEP_SHARE, JobEvaluator
from factmesh.exchange.rules.jobs import Job
from factmesh.exchange.rules.steps import Closed, Step, StepFailure
from factmesh.exchange.rules.stored_results import StoredResult, is_lost
from factmesh.exchange.rules.windows import Window
from factmesh.exchange.workers.process import Worker
from factmesh.formats import times

# A pause for each input, or a large window would be signed again as each input expires.
_PAUSE_PER_INPUT = times.SECOND // 100


class _Input(NamedTuple):
    header: Header
    lost: bool
    parts: dict[int, Assertion]
    """By the start of each of the step's windows."""
    is_live: bool
    results: dict[tuple[int, int] | None, list[StoredResult]]
    """By window."""


def close(worker: Worker, job: Job, windows: list[Window]) -> Step:
    """Compute the first window, and as many more as fit in a step's time and size."""
    closing = _Closing(worker, job, windows)
    step, deadline, size = closing.evaluator.step, None, 0
    for window in windows:
        signed = len(step.products)
        closing.close(window)
        size += sum(len(item.data) for item in step.products[signed:])
        deadline = deadline or time.monotonic() + STEP_SHARE * worker.limits.window_seconds
        if time.monotonic() > deadline or size > closing.most_bytes:
            break
    step.finished = True
    return step


def name_of(window: Window) -> str:
    return f"the window from {times.write(window.start)}"


def _counts(header: Header, now: int) -> bool:
    """Whether an input is valid. A transient input's end only says when it is discarded."""
    if header.transient:
        return (header.valid_from or now) <= now and header.issued < (header.valid_until or 0)
    return header.valid_at(now)


def _next_validity_change(header: Header, now: int) -> int:
    bounds = (header.valid_from, None if header.transient else header.valid_until)
    return min(
        (instant for instant in bounds if instant is not None and instant > now),
        default=times.FOREVER,
    )


class _Closing:
    def __init__(self, worker: Worker, job: Job, windows: list[Window]) -> None:
        self.evaluator = JobEvaluator(worker, job)
        self.evaluator.step.distrusted = self.evaluator.log.visibility.distrusted()
        self.most_bytes = STEP_BYTES
        """The limit on this step's results. A large input raises it, as each step reads it."""
        self._job = job
        self._limits = worker.limits
        self._starts = {window.start for window in windows}
        self._inputs: dict[int, _Input] = {}
        """A message with points in many windows is read once for all of them."""

    def close(self, window: Window) -> None:
        evaluator, now = self.evaluator, times.now()
        by_position, inputs = {}, []
        for position in window.inputs:
            by_position[position] = item = self._input(position)
            if window.start in item.parts and _counts(item.header, now):
                inputs.append(item.parts[window.start])
                if len(inputs) > self._limits.window_messages:
                    break
        here = [item for item in by_position.values() if window.start in item.parts]
        change = min(
            (_next_validity_change(item.header, now) for item in here), default=times.FOREVER
        )
        old = self._results(window, list(by_position.values()))
        cids = {item.cid for item in inputs}
        named = {cid for item in old for cid in item.assertion.header.derived_from}
        try:
            lost = evaluator.results.lost(named - cids)
            if lost or any(item.lost for item in by_position.values()):
                current = self._keep(window, old, cids, lost)
            elif not old and self._is_withdrawn(window, cids):
                current = []
            else:
                current = evaluator.replace(old, self._run(window, inputs, old, now, change))
        except Refused as error:
            evaluator.step.failures.append(StepFailure(name_of(window), str(error)))
            # A query that fails does not make the last result for the same inputs wrong.
            current = [old[0].assertion] if old and named == cids else []
            evaluator.replace(old[len(current) :], [])
        again = None if change == times.FOREVER else max(change, now + len(here) * _PAUSE_PER_INPUT)
        evaluator.step.closed.append(
            Closed(window.start, current[0].cid if current else None, again)
        )
        evaluator.step.displaced += [
            (window.start, position)
            for position, item in by_position.items()
            if item.is_live and window.start not in item.parts
        ]

    def _is_withdrawn(self, window: Window, cids: set[str]) -> bool:
        """Whether the operator has withdrawn or purged the window's result for these inputs."""
        if not cids:
            return False
        log, results = self.evaluator.log, self.evaluator.results
        if results.is_slot_withdrawn("result", tuple(cids), (window.start, window.end)):
            return True
        by_window = results.withdrawn_by_operator(min(cids))
        headers: list[Header | None] = [
            result.assertion.header for result in by_window[window.start, window.end]
        ]
        if window.result and log.is_purged(window.result):
            headers.append(log.header(window.result))
        return any(header and set(header.derived_from) == cids for header in headers)

    def _run(
        self, window: Window, inputs: list[Assertion], old: list[StoredResult], now: int, until: int
    ) -> list[Assertion]:
        if not inputs:
            return []
        if len(inputs) > self._limits.window_messages:
            raise self._limits.exceeded("window_messages", "The window")
        last = old[0].assertion.cid if old else window.result
        header = self.evaluator.header("result", inputs, now, last, window.start)
        header = replace(header, valid_until=None if until == times.FOREVER else until)
        return self.evaluator.run_query(inputs, header, (window.start, window.end))

    def _keep(
        self, window: Window, old: list[StoredResult], cids: set[str], lost: set[str]
    ) -> list[Assertion]:
        """Keep a window's last result if still true. With inputs lost, a new one is wrong."""
        cause = "Some inputs were transient or too old and are gone, so it is not computed again."
        named = set(old[0].assertion.header.derived_from) if old else set()
        # With a distrusted input the result stays hidden, and returns if the key is trusted again.
        missing = map(self.evaluator.log.get, named - cids - lost)
        if not old or not all(entry and entry.distrusted for entry in missing):
            raise Refused(cause)
        if not cids <= named:
            cause += " Its result leaves out what came later."
            self.evaluator.step.failures.append(StepFailure(name_of(window), cause))
        self.evaluator.replace(old[1:], [])
        return [old[0].assertion]

    def _results(self, window: Window, inputs: list[_Input]) -> list[StoredResult]:
        """The window's current results, the last known one first."""
        last = self.evaluator.results.get(window.result) if window.result else None
        results = [last] if last else []
        results += [r for item in inputs for r in item.results.get((window.start, window.end), ())]
        return list({item.assertion.cid: item for item in results}.values())

    def _input(self, position: int) -> _Input:
        if position not in self._inputs:
            self._inputs[position] = self._read(position)
        return self._inputs[position]

    def _read(self, position: int) -> _Input:
        evaluator, step = self.evaluator, self.evaluator.step
        entry = evaluator.log.at(position)
        header, parts, results = entry.assertion.header, {}, defaultdict(list)
        if not self._job.spec.takes(header):
            return _Input(header, False, {}, False, {})
        for result in evaluator.results.of(entry.assertion.cid):
            results[result.window].append(result)
        self.most_bytes = max(self.most_bytes, len(entry.assertion.data))
        if entry.is_live:
            try:
                parts = evaluator.split(entry)
            except Refused as error:
                step.failures.append(StepFailure(entry.assertion.cid, str(error)))
        # A log of format version 1 has each measurement in the window of its issue time.
        starts = evaluator.windows.starts_of(self._job.id, position)
        step.placed += [(start, position) for start in parts.keys() - starts]
        aged_out = entry.purged and entry.notice is None and bool(starts)
        parts = {start: part for start, part in parts.items() if start in self._starts}
        return _Input(header, aged_out or is_lost(entry), parts, entry.is_live, results)
