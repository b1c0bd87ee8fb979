"""Running the query of a pipeline over some assertions, and nothing else."""

import msgspec
import pyoxigraph as ox

from factmesh import formats
from factmesh.assertion import Assertion, Quad, quads
from factmesh.assertion.header import FM
from factmesh.assertion.quads import TYPE
from factmesh.errors import BadRequest
from factmesh.exchange.derivers import Spec
from factmesh.exchange.plain_json import term, vocabulary
from factmesh.exchange.rdf_text import read_rdf
from factmesh.limits import Limits
from factmesh.store import Query
from factmesh.store.sparql import answer, check_syntax, row_vocabulary


def check(spec: Spec) -> None:
    query = _query(spec)
    if isinstance(check_syntax(query.text, query.prefixes), ox.QueryBoolean):
        raise BadRequest("A standing query is a SELECT or a CONSTRUCT, not an ASK.")


def as_graph(spec: Spec, inputs: list[Assertion], limits: Limits) -> list[Quad]:
    is_graph, result = _run(spec, inputs, limits)
    text = result.decode() if is_graph else _rows_as_triples(spec.domain, result)
    return read_rdf(text, formats.N_TRIPLES, f"{FM}base", limits) if text else []


def as_json(spec: Spec, inputs: list[Assertion], limits: Limits) -> bytes | None:
    """SPARQL Results JSON, or N-Triples as a string. None if nothing was found."""
    is_graph, result = _run(spec, inputs, limits)
    if not (result if is_graph else _rows_as_triples(spec.domain, result)):
        return None
    if len(result) > limits.event_bytes:
        raise limits.exceeded("event_bytes", "The query's result")
    return msgspec.json.encode(result.decode()) if is_graph else result


def _query(spec: Spec) -> Query:
    accept = (formats.RESULTS_JSON, formats.N_TRIPLES)
    return Query(spec.query or "", accept, vocabulary=vocabulary(spec.domain))


def _run(spec: Spec, inputs: list[Assertion], limits: Limits) -> tuple[bool, bytes]:
    store = ox.Store()
    for one in inputs:
        content = quads.triples(quad for quad in one.signed_quads() if quad[3])
        store.load(content, ox.RdfFormat.N_TRIPLES, lenient=True)
    media_type, result = answer(store, _query(spec), limits)
    return media_type == formats.N_TRIPLES, result


def _rows_as_triples(domain: str, results: bytes) -> str:
    """Each row is a node. With the messages' own terms, a query would count their values twice."""
    columns = row_vocabulary(vocabulary(domain))
    solutions = ox.parse_query_results(results, ox.QueryResultsFormat.JSON)
    assert isinstance(solutions, ox.QuerySolutions)
    names = [(one, f"<{term(columns, one.value)}>") for one in solutions.variables]
    lines = []
    for number, row in enumerate(solutions):
        if cells := [(name, row[one]) for one, name in names if row[one] is not None]:
            lines += [
                f"_:row{number} {name} {value} .\n"
                for name, value in [(TYPE, f"<{FM}Row>"), *cells]
            ]
    return "".join(lines)
