"""Writing and merging segments. Each has a Parquet file for each table that has rows in it."""

import glob
import io
import shutil
import uuid
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from factmesh.assertion import FM
from factmesh.config.home import sync
from factmesh.sparql.sql import SqlStatement
from factmesh.store.index import staging
from factmesh.store.index.assertions import Array, Columns
from factmesh.store.index.engine import Engine
from factmesh.store.index.manifest import SegmentFiles, checksum
from factmesh.store.index.statements import Rows, Subjects

_ARRAYS = "assertions.npz"
_POINTS = """SELECT c[1]::BIGINT AS position, c[2] AS series, c[3] AS source, c[4]::BIGINT AS time,
    c[5]::DOUBLE AS value, c[6]::BIGINT AS origin, c[7]::INTEGER AS number FROM cells"""
# The order lets a query skip the row groups of other predicates and series. Predicates start
# alike, so their hashes sort sooner, and a group's Bloom filter tells which ones it has.
_ORDERS = {"content": "hash(p), position", "headers": "hash(p), position", "points": "series, time"}
_FORMAT = "FORMAT parquet, PARQUET_VERSION v2, COMPRESSION zstd, COMPRESSION_LEVEL 1"
_SMALL_GROUPS = "ROW_GROUP_SIZE 16384"
# The subject of a table's row is a hash, which every small group would store again.
_ONE_GROUP = """ROW_GROUP_SIZE 1048576, DICTIONARY_SIZE_LIMIT {},
    STRING_DICTIONARY_PAGE_SIZE_LIMIT 16777216"""
_DICTIONARY_ENTRIES = 1 << 17
_LONGEST_RECORD = 8 << 20
"""A longer one fills small groups alone, and one large group would take far more memory."""
_RECORD_LINE_BYTES = 128
"""About the shortest line of a record. Room for each entry of a dictionary takes time to make."""


def points_in_memory(statement: SqlStatement, batch: Iterable[Rows]) -> str:
    """A SELECT of these assertions' points. One text is far cheaper to pass than many cells."""
    texts = [
        f"{rows.position}\t" + f"\n{rows.position}\t".join(map("\t".join, rows.points))
        for rows in batch
        if rows.points
    ]
    lines = f"""SELECT unnest(string_split(text, chr(10))) AS line
        FROM (SELECT unnest({statement.parameter(texts)}::VARCHAR[]) AS text)"""
    return f"WITH cells AS (SELECT string_split(line, chr(9)) AS c FROM ({lines})) {_POINTS}"


def read(
    statement: SqlStatement, folder: Path, table: str, segments: Iterable[SegmentFiles]
) -> str | None:
    """A SELECT of one table's rows in these segments, if any has some."""
    name = f"{table}.parquet"
    paths = [f"{folder}/{segment.name}/{name}" for segment in segments if name in segment.files]
    patterns = list(map(glob.escape, paths))
    return (
        f"FROM read_parquet({statement.parameter(patterns)}, hive_partitioning = false)"
        if paths
        else None
    )


def masked(statement: SqlStatement, mask: Array) -> str:
    """The condition that a row's position is set in the mask."""
    return (
        f"get_bit({statement.parameter(np.packbits(mask).tobytes())}::BIT, position::INTEGER) = 1"
    )


def stored_columns(folder: Path, segment: SegmentFiles) -> Columns:
    with np.load(folder / segment.name / _ARRAYS) as arrays:
        return dict(arrays)


def _save(path: Path, columns: Columns) -> None:
    """As `np.savez_compressed`, which has no choice of a quicker level."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, column in columns.items():
            np.save(saved := io.BytesIO(), column, allow_pickle=False)
            archive.writestr(f"{name}.npy", saved.getbuffer())


def write(
    engine: Engine,
    folder: Path,
    first: int,
    batch: list[Rows],
    subjects: Subjects,
    columns: Columns,
) -> SegmentFiles:
    """Write a batch that `engine` has staged."""
    statement = SqlStatement()
    tables = {"content": staging.CONTENT} if subjects.terms else {}
    if batch:
        tables["headers"] = staging.HEADERS
    if any(rows.points for rows in batch):
        tables["points"] = points_in_memory(statement, batch)
    records = _records(subjects)
    short = [r.size for r in batch if r.position in records and r.size <= _LONGEST_RECORD]
    sizes = sum(r.size for r in batch), sum(short)
    return _write(engine, statement, folder, first, tables, sizes, columns)


def _records(subjects: Subjects) -> set[int]:
    """The positions of the assertions with one subject, whose IRI the site has made from a hash."""
    counts, start = Counter(subjects.positions), f"<{FM}"
    pairs = zip(subjects.positions, subjects.terms, strict=True)
    return {at for at, term in pairs if term.startswith(start) and counts[at] == 1}


def merge(
    engine: Engine, folder: Path, segments: list[SegmentFiles], columns: Columns
) -> SegmentFiles:
    """One segment in place of some neighbours, with only the positions that `columns` still has."""
    statement, first = SqlStatement(), segments[0].first
    kept = masked(statement, np.pad(columns["domain"] != 0, (first, 0)))
    sources = {table: read(statement, folder, table, segments) for table in _ORDERS}
    tables = {table: f"{source} WHERE {kept}" for table, source in sources.items() if source}
    sizes = sum(s.size for s in segments), sum(s.record_size for s in segments)
    return _write(engine, statement, folder, first, tables, sizes, columns)


def _write(
    engine: Engine,
    statement: SqlStatement,
    folder: Path,
    first: int,
    tables: dict[str, str],
    sizes: tuple[int, int],
    columns: Columns,
) -> SegmentFiles:
    size, record_size = sizes
    last = first + len(columns["domain"]) - 1
    one_group = _ONE_GROUP.format(min(_DICTIONARY_ENTRIES, size // _RECORD_LINE_BYTES + 1))
    (place := folder / f"{first}-{last}-{uuid.uuid4().hex[:8]}").mkdir()
    try:
        for table, rows in tables.items():
            path = statement.parameter(str(place / f"{table}.parquet"))
            groups = one_group if table == "content" and 2 * record_size > size else _SMALL_GROUPS
            ordered = f"{rows} ORDER BY {_ORDERS[table]}"
            engine.rows(statement, f"COPY ({ordered}) TO {path} ({_FORMAT}, {groups})")
        _save(place / _ARRAYS, columns)
        for written in (*place.iterdir(), place):
            sync(written)
    except OSError:
        shutil.rmtree(place)
        raise
    files = {path.name: checksum(path) for path in place.iterdir()}
    return SegmentFiles(place.name, first, last, size, files, record_size)
