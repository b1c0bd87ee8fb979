"""Finding the records to purge in all versions of a dataset, in a worker.

Cells are compared, not the hashes of keys, since earlier versions may have had another key.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from factmesh.assertion import Assertion
from factmesh.assertion.dataset import Version, row_id
from factmesh.datasets import reading, versions
from factmesh.datasets.conditions import Retyped, Row, equals, row_filter
from factmesh.datasets.key_values import SEVERAL_SPELLINGS
from factmesh.datasets.restored_views import rows_of_lost_views, taken_along
from factmesh.datasets.sources.json_lines import key_cells, key_fields
from factmesh.datasets.sources.rdf_file import base_of
from factmesh.datasets.unsearchable import Unsearchable, unsearchable
from factmesh.datasets.versions import HeldVersion
from factmesh.errors import BadRequest, NotFound, excerpt
from factmesh.exchange.workers.process import Worker
from factmesh.formats.tables import ReadOptions, Schema
from factmesh.formats.tables.cells import CellReader
from factmesh.formats.tables.dates import find_zone
from factmesh.store import Log, annotations
from factmesh.store.datasets import Role, StoredDataset

_Test = Callable[[Assertion], bool]


class Matches(NamedTuple):
    """The records that were found, the warnings of their purge, and what could not be searched."""

    cids: list[str]
    warnings: list[str]
    unsearchable: Unsearchable


def find_records(
    worker: Worker,
    dataset: StoredDataset,
    key: Sequence[str],
    where: Sequence[str],
    record: str | None,
) -> Matches:
    """The records with the latest version's `key`, that meet `where`, or of `record`'s row."""
    if bool(key) + bool(where) + bool(record) != 1:
        raise BadRequest("Give either a key or conditions, or else a record.")
    log, site = Log(worker.db), worker.identity.site
    entries = log.each(log.datasets.ever(dataset.id, Role.RECORD))
    records = (entry.assertion for entry in entries if entry.assertion.data)
    if not (history := [*versions.history(log, dataset)][::-1]):
        return Matches([], [], unsearchable(log, site, dataset, [one.cid for one in records]))
    latest = history[-1].version
    instants = [held.at for held in history[:-1]]
    example = None
    if record:
        chosen = _record_in(log, dataset, record)
        home = history[bisect_left(instants, chosen.header.issued)]
        cells = _key_as_written(home, latest, chosen)
        key = () if None in cells else [*map(str, cells)]
        example = None if key else _identity(home)(chosen)
    if example is None:
        where = where or _conditions(latest, key)
    tests: list[_Test | BadRequest] = []
    near: list[str] = []
    for held in history:
        try:
            if example is None:
                tests.append(_test(dataset, held.version, latest, key, where, near))
            else:
                tests.append(_same_as(held, example))
        except BadRequest as error:
            tests.append(error)
    errors = [test for test in tests if isinstance(test, BadRequest)]
    if len(errors) == len(tests):
        raise errors[-1]
    found: dict[str, Row] = {}
    for one in records:
        test = tests[index := bisect_left(instants, one.header.issued)]
        if callable(test) and test(one):
            found[one.cid] = _key_as_written(history[index], latest, one) if key else ()
    others = _other_keys(log, history, found, tuple(key))
    cids = [cid for cid, spelled in found.items() if spelled not in others]
    skipped = [held.cid for held, test in zip(history, tests, strict=True) if not callable(test)]
    warnings = [
        f"{len(skipped):,} of the versions, such as {cid}, have other columns and were not "
        "searched. Purge their rows with --where."
        for cid in skipped[-1:]
    ]
    if near:
        warnings.append(
            f"Records that differ from the value only in case or spacing are not purged: "
            f"{len(near):,}, such as {near[0]}. Purge them by their own spelling, or with --record."
        )
    if dataset.source == site and (
        rows := taken_along(log, dataset).union(*rows_of_lost_views(log, site).values())
    ):
        warnings.append(
            "1 row of a view cannot be traced to its records since a restore. It may hold this "
            "record, so this purges it too, wherever it is held."
            if len(rows) == 1
            else f"{len(rows):,} rows of views cannot be traced to their records since a "
            "restore. Any may hold this record, so this purges them too, wherever they are held."
        )
    return Matches(cids, warnings, unsearchable(log, site, dataset, []))


def _record_in(log: Log, dataset: StoredDataset, cid: str) -> Assertion:
    found = entry.assertion if (entry := log.get(cid)) else None
    if not (found and found.header.record and log.datasets.of(found.header) == dataset):
        raise NotFound(f"The dataset has no record {excerpt(cid, 70)!r}, or it is purged already.")
    return found


def _identity(held: HeldVersion) -> Callable[[Assertion], object]:
    """A function that gives a row's filled cells, or the id of a record that is no row."""
    if (schema := held.version.schema) is None:
        return lambda record: row_id(record.header)
    read, names = (
        reading.row_reader(held.dataset.domain, schema),
        [f["name"] for f in schema["fields"]],
    )
    return lambda record: {
        name: cell for name, cell in zip(names, read(record), strict=True) if cell is not None
    }


def _same_as(held: HeldVersion, example: object) -> _Test:
    identity = _identity(held)
    return lambda record: identity(record) == example


def _key_as_written(held: HeldVersion, latest: Version, record: Assertion) -> Row:
    """A row's cells in the columns of the latest key. Other records have none."""
    if (schema := held.version.schema) is None:
        return ()
    row = reading.row_reader(held.dataset.domain, schema)(record)
    cells = {field["name"]: cell for field, cell in zip(schema["fields"], row, strict=True)}
    return tuple(map(cells.get, (latest.schema or {}).get("primaryKey", ())))


def _other_keys(log: Log, history: list[HeldVersion], found: dict[str, Row], key: Row) -> set[Row]:
    """The spellings of a key's value that are other rows' keys, as 2.10 may be beside 2.1."""
    schema = history[-1].version.schema or {"fields": []}
    types = {f.get("type") for f in schema["fields"] if f["name"] in schema.get("primaryKey", ())}
    if not key:
        return set()
    if found and key not in found.values() and not types.isdisjoint(SEVERAL_SPELLINGS):
        listed = " or ".join(sorted({", ".join(map(str, spelled)) for spelled in found.values()}))
        raise NotFound(f"No row has the key as written. Of equal value: {excerpt(listed)}.")
    others: set[Row] = set()
    for held in history if len(set(found.values())) > 1 else ():
        together = {found[member.cid] for member in held.members(log) if member.cid in found}
        others |= together if key in together else set()
    return others - {key}


def _conditions(version: Version, key: Sequence[str]) -> list[str]:
    if version.schema is None and not key_fields(version):
        return []
    names = key_fields(version) or (version.schema or {}).get("primaryKey", ())
    if not names:
        raise BadRequest("The dataset has no key. Choose the rows with --where.")
    if len(names) != len(key):
        raise BadRequest(f"The key is {', '.join(names)}. Give --key once for each, in that order.")
    return [equals(name, value) for name, value in zip(names, key, strict=True)]


def _retyped(latest: Version) -> dict[str, Retyped]:
    """The latest version's typed columns, each with the reader that its sync had."""
    try:
        schema = msgspec.convert(latest.schema, Schema)
        options = msgspec.convert(latest.reading.get("table", {}), ReadOptions)
    except msgspec.ValidationError:  # It is no table, or a partner's.
        return {}
    zone, retyped = find_zone(options.zone) if options.zone else None, {}
    for field in schema.fields:
        if not field.is_text:
            missing = frozenset(
                (*options.na, *(field.missing_values or schema.missing_values or ()))
            )
            bare = msgspec.structs.replace(field, constraints=None)
            reader = CellReader(bare, missing, options.decimal or ".", options.date_order, zone)
            retyped[field.name] = Retyped(field.type, reader.read)
    return retyped


def _test(
    dataset: StoredDataset,
    version: Version,
    latest: Version,
    key: Sequence[str],
    where: Sequence[str],
    near: list[str],
) -> _Test:
    """A test of the records of one version. It raises `BadRequest` if there can be none.

    The test adds to `near` the CIDs of the rows that fail it only by case or spacing.
    """
    if version.schema is not None and where:
        read = reading.row_reader(dataset.domain, version.schema)
        meets = row_filter(version.schema, where, retyped := _retyped(latest))
        nearly = meets if key else row_filter(version.schema, where, retyped, loosely=True)

        def test(record: Assertion) -> bool:
            if not nearly(row := read(record)):
                return False
            if not (is_found := meets(row)):
                near.append(record.cid)
            return is_found

        return test
    if version.schema is not None or not key:
        raise BadRequest("The dataset is no table. Choose a record with --key.")
    if names := key_fields(latest):
        return lambda record: key_cells(annotations.json_of(record) or "{}", names) == list(key)
    subjects = {f"<{base}{iri.strip('<>')}>" for iri in key for base in ("", base_of(dataset.iri))}
    starts = [f"{subject} ".encode() for subject in subjects]
    return lambda record: (
        any(start in record.data for start in starts)
        and any(quad[0] in subjects for quad in record.content())
    )
