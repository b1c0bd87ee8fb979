"""A worker's part in rules and pipelines: from inputs in the log to sealed results."""

import hmac
import time
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from factmesh import times
from factmesh.assertion import Assertion, Header, Quad, seal
from factmesh.assertion.signed import Remark
from factmesh.errors import Refused
from factmesh.exchange import inferences, standing_queries
from factmesh.exchange.derivers import Deriver, Spec, Window
from factmesh.exchange.models import Model
from factmesh.exchange.steps import Failure, Product, Response, Step
from factmesh.keys import Identity
from factmesh.limits import Limits
from factmesh.store import Entry, Log, remarks

_STEP_BYTES = 4 << 20
_STEP_SHARE = 0.05  # Of the time limit: a step takes no new input after that.


class Deriving:
    def __init__(
        self, identity: Identity, log: Log, model: Callable[[str, str], Model], limits: Limits
    ) -> None:
        self._identity = identity
        self._log = log
        self._model = model
        self._limits = limits

    def advance(self, deriver: Deriver, *, singly: bool) -> Step:
        spec, step = deriver.spec, Step(deriver.position)
        enough = time.monotonic() + _STEP_SHARE * self._limits.rule_seconds
        size = 1 if singly else _STEP_BYTES
        for entry in self._log.domain_after(spec.source, spec.domain, deriver.position, size):
            if spec.window:
                if changed := self._input_changed_by(spec, entry):
                    step.touched.add(changed.issued - changed.issued % spec.window)
            elif _is_input(spec, entry):
                self._derive(spec, entry.assertion, step)
            step.position = entry.cursor.position
            if time.monotonic() > enough:
                break
        return step

    def close_window(self, deriver: Deriver, window: Window) -> Step:
        spec, products = deriver.spec, []
        if inputs := self._inputs_in(deriver, window):
            header = self._header(spec, "result", inputs, times.now(), window.result)
            products = self._run_query(spec, inputs, header, window)
        return Step(deriver.position, products, closed=window, finished=True)

    def _input_changed_by(self, spec: Spec, entry: Entry) -> Header | None:
        """The header of the input that `entry` adds or withdraws."""
        header = entry.assertion.header
        if header.retracts:
            target = self._log.get(header.retracts)
            if not target or target.notice != entry.cursor.position:
                return None
            entry, header = target, target.assertion.header
        ours = (header.source, header.domain) == (spec.source, spec.domain)
        return (
            header if ours and entry.cursor.position > spec.first and spec.takes(header) else None
        )

    def _inputs_in(self, deriver: Deriver, window: Window) -> list[Assertion]:
        spec = deriver.spec
        inputs: list[Assertion] = []
        for at in self._log.issued_in(window.start, window.end, (spec.source, spec.domain)):
            if spec.first < at <= deriver.position and _is_input(spec, entry := self._log.at(at)):
                if len(inputs) == self._limits.window_messages:
                    raise self._limits.exceeded("window_messages", "The window")
                inputs.append(entry.assertion)
        return inputs

    def _derive(self, spec: Spec, given: Assertion, step: Step) -> None:
        try:
            if spec.kind == "rules":
                step.products += self._run_rules(spec, given)
            else:
                header = self._header_after(spec, "result", given)
                step.products += self._run_query(spec, [given], header)
        except Refused as error:
            step.failures.append(Failure(given.cid, str(error)))
        step.finished = True

    def _run_rules(self, spec: Spec, given: Assertion) -> list[Assertion]:
        found = self._model(spec.source, spec.domain).infer(given.content())
        if not found:
            return []
        headers = [self._header_after(spec, kind, given) for kind in ("inference", "provenance")]
        graphs = inferences.parted(found, given.header.node, headers[0].node, self._limits)
        return [
            self._seal(header, graph)
            for header, graph in zip(headers, graphs, strict=True)
            if graph
        ]

    def _run_query(
        self, spec: Spec, inputs: list[Assertion], header: Header, window: Window | None = None
    ) -> list[Product]:
        if spec.kind == "continuous":
            result = standing_queries.as_json(spec, inputs, self._limits)
            return [Response(tuple(one.cid for one in inputs), result)] if result else []
        graph = standing_queries.as_graph(spec, inputs, self._limits)
        noted = remarks.of_result(spec.name, window and (window.start, window.end))
        return [self._seal(header, graph, noted)] if graph else []

    def _header_after(self, spec: Spec, kind: str, given: Assertion) -> Header:
        """With this time and a keyed nonce, a replay after a restore gives the very same CID."""
        old = given.header
        new = self._header(spec, kind, [given], max(old.issued, spec.since))
        if old.transient:
            return new
        return replace(new, valid_from=old.valid_from, valid_until=old.valid_until)

    def _header(
        self, spec: Spec, kind: str, inputs: list[Assertion], issued: int, old: str | None = None
    ) -> Header:
        cids = tuple(sorted(one.cid for one in inputs))
        origin = msgspec.msgpack.encode(("nonce", spec, kind, cids, old))
        nonce = hmac.digest(self._identity.key.seed, origin, "sha256")[:16].hex()
        site = self._identity.site
        return Header(
            site, spec.domain, nonce, issued, revision_of=old, derived_from=cids, kind=kind
        )

    def _seal(self, header: Header, content: list[Quad], noted: Sequence[Remark] = ()) -> Assertion:
        assertion = seal(self._identity, header, content, noted)
        if len(assertion.data) > self._limits.assertion_bytes:
            raise self._limits.exceeded("assertion_bytes", "The result")
        return assertion


def _is_input(spec: Spec, entry: Entry) -> bool:
    return entry.stands and spec.takes(entry.assertion.header)
