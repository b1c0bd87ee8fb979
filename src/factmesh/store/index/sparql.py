"""Answering a SPARQL query from the index, in the format that the caller accepts."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyoxigraph as ox

from factmesh.api.reading import GRAPHS, TABLES
from factmesh.assertion import quads
from factmesh.errors import BadRequest, NotAcceptable, TooLarge
from factmesh.formats import media_types
from factmesh.formats.buffers import BoundedBuffer
from factmesh.sparql import algebra, parse
from factmesh.sparql.evaluation import instantiate
from factmesh.store.index.queries import SparqlQuery


def parsed(query: SparqlQuery) -> algebra.Query:
    """The query's algebra. The protocol's dataset replaces the query's own."""
    found = parse(query.text, query.prefixes)
    if found.form == "ASK":
        limit = 1 if found.select.limit is None else min(found.select.limit, 1)
        found = replace(found, select=replace(found.select, names=(), order=(), limit=limit))
    if not (query.default_graphs or query.named_graphs):
        return found
    try:
        default, named = (
            tuple(map(quads.iri, g)) for g in (query.default_graphs, query.named_graphs)
        )
    except ValueError as error:
        raise BadRequest(f"A graph's name is not an IRI: {error}") from None
    return replace(found, dataset=(default, named))


def media_type_for(query: algebra.Query, accept: tuple[str, ...]) -> str:
    is_graph = query.form in ("CONSTRUCT", "DESCRIBE")
    offered = GRAPHS if is_graph else TABLES
    if media_type := media_types.choose(accept, offered):
        return media_type
    kind, styles = ("a graph", "turtle or json") if is_graph else ("a table", "table, json or csv")
    raise NotAcceptable(
        f"The query's result is {kind}. Use --format {styles}, or accept: {', '.join(offered)}."
    )


def write_result(
    query: algebra.Query, batches: Iterable[list[Any]], media_type: str, output: BoundedBuffer
) -> None:
    """Serialize the rows that the query's SQL gives, as they come."""
    try:
        _write(query, batches, media_type, output)
    except MemoryError as error:
        if "buffer maximal size" not in str(error):  # Oxigraph's own limit, which is fixed.
            raise
        raise TooLarge(
            "A row of the result is over 16 MiB. Select less of it, such as with SUBSTR."
        ) from None


def _write(
    query: algebra.Query, batches: Iterable[list[Any]], media_type: str, output: BoundedBuffer
) -> None:
    rows: Iterable[Any] = (row for batch in batches for row in batch)
    names = query.select.names
    if query.form in ("CONSTRUCT", "DESCRIBE"):
        if query.form == "CONSTRUCT":
            solutions = (
                {n: term for n, term in zip(names, row, strict=False) if term} for row in rows
            )
            rows = _distinct(instantiate(query.template, solutions))
        source: Any = _Reader(f"{s} {p} {o} .\n" for s, p, o in rows)
        triples = ox.parse(source, ox.RdfFormat.N_TRIPLES, lenient=True)
        try:
            ox.serialize(triples, output, ox.RdfFormat.from_media_type(media_type))
        except OSError as error:
            if "RDF/XML" not in str(error):
                raise
            raise NotAcceptable(f"{error}. Ask for another format.") from None
        return
    if query.form == "ASK":
        source = b"true" if list(rows) else b"false"
    else:
        lines = ("\t".join([cell or "" for cell in row[: len(names)]]) + "\n" for row in rows)
        source = _Reader(chain(["\t".join(names) + "\n"], lines))
    results = ox.parse_query_results(source, ox.QueryResultsFormat.TSV)
    results.serialize(output, ox.QueryResultsFormat.from_media_type(media_type))


def _distinct(triples: Iterable[tuple[str, str, str]]) -> Iterator[tuple[str, str, str]]:
    seen = set()
    for triple in triples:
        if triple not in seen:
            seen.add(triple)
            yield triple


class _Reader(io.RawIOBase):
    """A file that reads from lines as they are made."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._buffer = io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        if not (data := self._buffer.read(size)):
            self._buffer = io.BytesIO("".join(islice(self._lines, 256)).encode())
            data = self._buffer.read(size)
        return data
