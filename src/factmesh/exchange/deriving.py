"""A worker's part in rules and pipelines: from inputs in the log to sealed results."""

import hmac
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import pyoxigraph as ox

from factmesh import formats, times
from factmesh.assertion import Assertion, Header, Quad, quads, seal
from factmesh.assertion.header import FM
from factmesh.assertion.quads import PROV, TYPE, XSD
from factmesh.assertion.signed import Remark
from factmesh.errors import BadRequest, Refused
from factmesh.exchange.derivers import Deriver, Spec
from factmesh.exchange.models import Model
from factmesh.exchange.plain_json import term, vocabulary
from factmesh.exchange.rdf_text import read_rdf
from factmesh.keys import Identity
from factmesh.limits import Limits
from factmesh.store import Entry, Log, Query
from factmesh.store.sparql import answer, check_syntax

_STEP_BYTES = 1 << 20
_STEP_SHARE = 0.05  # Of the time limit: a step takes no new input after that.
_INPUT_LABEL = re.compile("_:(b[0-9]+)")
_ACCEPT = (formats.RESULTS_JSON, formats.N_TRIPLES)


class Response(NamedTuple):
    """What a continuous query found. `result` is SPARQL Results JSON, or N-Triples as a string."""

    inputs: tuple[str, ...]
    result: bytes


Product = Assertion | Response


@dataclass
class Step:
    position: int
    used: int = 0
    """How many of the entries were inputs for this deriver."""
    products: list[Product] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)
    """The CID of an input, and what went wrong."""
    windows: set[int] = field(default_factory=set)
    """The starts of the windows whose inputs have changed."""


def _query(spec: Spec) -> Query:
    return Query(spec.query or "", _ACCEPT, vocabulary=vocabulary(spec.domain))


def check_query(spec: Spec) -> None:
    query = _query(spec)
    if isinstance(check_syntax(query.text, query.prefixes), ox.QueryBoolean):
        raise BadRequest("A standing query is a SELECT or a CONSTRUCT, not an ASK.")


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
            try:
                self._take(spec, entry, step)
            except Refused as error:
                step.failures.append((entry.assertion.cid, str(error)))
            step.position = entry.cursor.position
            if time.monotonic() > enough:
                break
        return step

    def close_window(self, deriver: Deriver, start: int, previous: str | None) -> list[Product]:
        spec = deriver.spec
        end = start + (spec.window or 0)
        positions = self._log.issued_in(start, end, (spec.source, spec.domain))
        if len(positions) > 4 * self._limits.window_messages:
            raise self._limits.exceeded("window_messages", "The window")
        entries = (self._log.at(at) for at in positions if spec.first < at <= deriver.position)
        inputs = [
            one.assertion for one in entries if one.stands and spec.takes(one.assertion.header)
        ]
        if len(inputs) > self._limits.window_messages:
            raise self._limits.exceeded("window_messages", "The window")
        if not inputs:
            return []
        bounds = {"windowStart": start, "windowEnd": end}
        noted = [
            (f"<{FM}{name}>", f'"{times.write(at)}"^^<{XSD}dateTime>')
            for name, at in bounds.items()
        ]
        header = Header(self._identity.site, spec.domain, "", times.now(), revision_of=previous)
        return self._run_query(spec, inputs, header, noted)

    def _take(self, spec: Spec, entry: Entry, step: Step) -> None:
        header: Header | None = entry.assertion.header
        if spec.window:
            if target := entry.assertion.header.retracts:
                header = self._log.header(target)
            if header and not header.is_notice and spec.takes(header):
                step.windows.add(header.issued - header.issued % spec.window)
        elif header and entry.stands and spec.takes(header):
            step.used += 1
            # With this time and a keyed nonce, a replay after a restore gives the very same CID.
            start = Header(self._identity.site, spec.domain, "", max(header.issued, spec.since))
            if not header.transient:
                start = msgspec.structs.replace(
                    start, valid_from=header.valid_from, valid_until=header.valid_until
                )
            if spec.kind == "rules":
                step.products += self._run_rules(spec, entry.assertion, start)
            else:
                step.products += self._run_query(spec, [entry.assertion], start, [])

    def _run_rules(self, spec: Spec, given: Assertion, header: Header) -> list[Product]:
        node = given.header.node

        def joined(term: str) -> str:
            """An input's blank node gets its Skolem IRI back, so that queries can join the two."""
            return f"<{node}#{match[1]}>" if (match := _INPUT_LABEL.fullmatch(term)) else term

        kinds: dict[str, list[Quad]] = {}
        for s, p, o, _ in self._model(spec.source, spec.domain).infer(given.content()):
            is_provenance = (o if p == TYPE else p).startswith(f"<{PROV}")
            kinds.setdefault("provenance" if is_provenance else "inference", []).append(
                (joined(s), p, joined(o), "")
            )
        return [
            self._seal(spec, [given], header, kind, sorted(content), [])
            for kind, content in sorted(kinds.items())
        ]

    def _run_query(
        self, spec: Spec, inputs: list[Assertion], header: Header, noted: list[Remark]
    ) -> list[Product]:
        store = ox.Store()
        for one in inputs:
            content = quads.triples(quad for quad in one.signed_quads() if quad[3])
            store.load(content, ox.RdfFormat.N_TRIPLES, lenient=True)
        media_type, result = answer(store, _query(spec), self._limits)
        is_graph = media_type == formats.N_TRIPLES
        text = result.decode() if is_graph else _rows_as_triples(spec.domain, result)
        if not text:
            return []
        if spec.kind == "continuous":
            if len(result) > self._limits.event_bytes:
                raise self._limits.exceeded("event_bytes", "The query's result")
            return [
                Response(
                    tuple(one.cid for one in inputs),
                    msgspec.json.encode(text) if is_graph else result,
                )
            ]
        graph = read_rdf(text, formats.N_TRIPLES, f"{FM}base", self._limits)
        noted = [*noted, (f"<{FM}pipeline>", quads.literal(spec.name))]
        return [self._seal(spec, inputs, header, "result", graph, noted)]

    def _seal(
        self,
        spec: Spec,
        inputs: list[Assertion],
        header: Header,
        kind: str,
        content: list[Quad],
        noted: list[Remark],
    ) -> Assertion:
        cids = tuple(sorted(one.cid for one in inputs))
        origin = msgspec.msgpack.encode(("nonce", spec, kind, cids, header.revision_of))
        nonce = hmac.digest(self._identity.key.seed, origin, "sha256")[:16].hex()
        header = msgspec.structs.replace(header, nonce=nonce, kind=kind, derived_from=cids)
        assertion = seal(self._identity, header, content, noted)
        if len(assertion.data) > self._limits.assertion_bytes:
            raise self._limits.exceeded("assertion_bytes", "The result")
        return assertion


def _rows_as_triples(domain: str, results: bytes) -> str:
    """Each row is a node with one property of the domain's vocabulary for each variable."""
    solutions = ox.parse_query_results(results, ox.QueryResultsFormat.JSON)
    assert isinstance(solutions, ox.QuerySolutions)
    names = [(one, f"<{term(vocabulary(domain), one.value)}>") for one in solutions.variables]
    lines = []
    for number, row in enumerate(solutions):
        cells = [(name, row[variable]) for variable, name in names if row[variable] is not None]
        if cells:
            lines += [
                f"_:row{number} {name} {value} .\n"
                for name, value in [(TYPE, f"<{FM}Row>"), *cells]
            ]
    return "".join(lines)
