"""Splitting a batch of assertions into statements in DuckDB, on their way into a segment.

It gives the same rows as `Rows.statements`, which needs no engine but costs far more for each.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from factmesh.assertion.proof import signed_length
from factmesh.sparql.sql import SqlStatement, kind_of, number_of
from factmesh.store.index.engine import Engine
from factmesh.store.index.statements import ASSERTION_IRI, PROVENANCE, UNINDEXED, Rows, Subjects

_COLUMNS = "position, s, p, o, g, kind, number"
CONTENT = f"SELECT {_COLUMNS} FROM staged WHERE in_content"
HEADERS = f"SELECT {_COLUMNS} FROM staged WHERE NOT in_content"

_PIECE_BYTES = 64 << 10
_SCAN_BYTES = 24 << 20
_SMALL_SCAN_PART = 6
"""A batch that needs several scans anyway gets scans this many times smaller, to save memory."""
_LONG_LINE_BYTES = 1024
"""A longer line's literal counts as two words, as each word takes 16 bytes of memory."""
# Only a literal has spaces, and its last word has its closing quote, which no graph's name has.
_STATEMENTS = f"""WITH
    lines AS (SELECT position, own, graph, unnest(string_split(text, chr(10))) AS line FROM pieces),
    words AS (SELECT *, string_split(if(strlen(line) < {_LONG_LINE_BYTES}, line,
        regexp_replace(line, '".*"', '" "')), ' ') AS words FROM lines),
    ends AS (SELECT position, own, graph, line, words[1] AS s, words[2] AS p, words[3] AS third,
        words[-2] AS last, len(words) AS count FROM words),
    placed AS (SELECT *, count > 4 AND NOT contains(last, '"') AS in_content FROM ends),
    quads AS (SELECT position, if(in_content OR s != own, s, '') AS s, p,
        if(count = 4 + in_content::INTEGER, third,
            line[length(s) + length(p) + 3 : -3 - if(in_content, length(last) + 1, 0)]) AS o,
        if(NOT in_content OR last = graph OR last = '{PROVENANCE}'
            OR regexp_full_match(last, '{ASSERTION_IRI.pattern}'), '', last) AS g,
        in_content, in_content AND last != graph AS in_named_graph FROM placed),
    kinds AS (SELECT *, {kind_of("o")} AS kind FROM quads
        WHERE in_content OR p NOT IN {tuple(sorted(UNINDEXED))})
    SELECT *, {number_of("o", "kind")} AS number FROM kinds"""
_SUBJECTS = """SELECT list(position), list(s), list(position) FILTER (WHERE has_graphs) FROM (
    SELECT position, s, bool_or(in_named_graph) AS has_graphs FROM staged WHERE in_content
    GROUP BY ALL)"""


@contextmanager
def staged(engine: Engine, batch: list[Rows]) -> Iterator[Subjects]:
    """Hold the batch's statements for `CONTENT` and `HEADERS`, and give their subjects."""
    statement = SqlStatement()
    try:
        for number, pieces in enumerate(_pieces(batch)):
            start = "INSERT INTO staged" if number else "CREATE OR REPLACE TEMP TABLE staged AS"
            positions, *texts = zip(*pieces, strict=True)
            arrays = np.array(positions), *(np.array(column, object) for column in texts)
            columns = dict(zip(("position", "own", "graph", "text"), arrays, strict=True))
            engine.scan("pieces", columns, f"{start} {_STATEMENTS}")
        lists = engine.rows(statement, _SUBJECTS)[0] if batch else [None] * 3
        yield Subjects(*(column or [] for column in lists))
    finally:
        engine.rows(statement, "DROP TABLE IF EXISTS staged")


def _pieces(batch: list[Rows]) -> Iterator[list[tuple[int, str, str, str]]]:
    """An assertion's position, own IRI, default graph and some lines, as many as one scan takes."""
    pieces, size, most = [], 0, _SCAN_BYTES
    if sum(rows.size for rows in batch) > most:
        most //= _SMALL_SCAN_PART
    for rows in batch:
        data, node, start = rows.assertion.data, rows.header.node, 0
        own, graph, last = f"<{node}>", f"<{node}#content>", signed_length(data) - 1
        iri_row = f"\n{own}  <ipfs://{rows.assertion.cid}> ."  # It has no predicate.
        while start < last:
            end = last if last - start < _PIECE_BYTES else data.index(b"\n", start + _PIECE_BYTES)
            pieces.append((rows.position, own, graph, data[start:end].decode() + iri_row))
            size, start, iri_row = size + end - start, end + 1, ""
            if size > most:
                yield pieces
                pieces, size = [], 0
    if pieces:
        yield pieces
