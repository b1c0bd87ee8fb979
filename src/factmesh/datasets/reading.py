"""Reading a version's records from the log, in a worker: as a table, or as their differences."""

import json
import mmap
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from factmesh.api import datasets as api
from factmesh.assertion import Assertion, Quad, quads
from factmesh.assertion.dataset import ROW, Description, root_of
from factmesh.datasets.conditions import Row, row_filter, sort_key
from factmesh.datasets.versions import HeldVersion
from factmesh.errors import Refused, Unavailable
from factmesh.exchange.workers.process import Worker
from factmesh.formats import times
from factmesh.formats.search_words import word_test
from factmesh.formats.table_output import write_table
from factmesh.ipfs import file_cid
from factmesh.rdf import plain_json
from factmesh.store import Log

PROPERTY = "rdfProperty"
"""The member of a schema's field that names its property, if a context has chosen that."""

_CELL = re.compile(rf'\n<{ROW}\w+> <([^>]*)> (?:"(.*)"|<([^>]*)>)')

Side = tuple[Description | None, list[Quad] | None]
"""A record before or after a change, with the description of its version."""


class _Field(msgspec.Struct):
    """What reading needs of a column."""

    name: str
    type: str = "string"
    rdf_property: str | None = msgspec.field(default=None, name=PROPERTY)


class _Schema(msgspec.Struct, rename="camel"):
    fields: list[_Field]
    primary_key: list[str] = []


def properties_of(domain: str, schema: dict[str, Any]) -> dict[str, str]:
    """The IRI of each column, by its name. It checks the schema, which may be a partner's."""
    try:
        checked = msgspec.convert(schema, _Schema)
    except msgspec.ValidationError as error:
        raise Refused(f"The version's schema cannot be used: {error}.") from None
    vocabulary = plain_json.vocabulary(domain)
    found = {f.name: f.rdf_property or plain_json.term(vocabulary, f.name) for f in checked.fields}
    if not 0 < len(found) == len(checked.fields) or not found.keys() >= {*checked.primary_key}:
        raise Refused("The version's schema cannot be used: its columns or its key are amiss.")
    return found


def visible(log: Log, positions: Iterable[int]) -> Iterator[Assertion]:
    """The assertions at these positions, in the log's order, except those that are hidden."""
    now = times.now()
    for entry in log.each(sorted(filter(None, positions))):
        if not entry.why_hidden(now):
            _intact(entry.assertion.cid, entry.assertion.data)
            yield entry.assertion


def visible_files(log: Log, positions: Sequence[int]) -> Iterator[tuple[int, bytes]]:
    """The same for ascending positions, as each position with its file, which costs less."""
    return ((at, _intact(cid, data)) for at, cid, data in log.visible_files(positions))


def _intact(cid: str, data: bytes) -> bytes:
    if file_cid(data) != cid:
        raise Unavailable(f"{cid} is damaged. Run `factmesh check`.")
    return data


def row_reader(domain: str, schema: dict[str, Any]) -> Callable[[Assertion], Row]:
    """A function that gives a record's cells, in the order of the columns."""
    read = file_reader(domain, schema)
    return lambda record: read(record.data)


def file_reader(domain: str, schema: dict[str, Any]) -> Callable[[bytes], Row]:
    """A function that gives the cells of a record's file, in the order of the columns."""
    properties, start = list(properties_of(domain, schema).values()), f"\n<{ROW}".encode()
    order = sorted(range(len(properties)), key=lambda index: f"{properties[index]}>")
    ends = [f"> <{properties[index]}> " for index in order]
    places = [2 * order.index(index) + 1 for index in range(len(order))]

    def read(data: bytes) -> Row:
        text = data[data.find(start) : data.rfind(b"#content> .")].decode()
        parts = text.split('"')
        is_full = len(parts) == 2 * len(ends) + 1 and "\\" not in text
        if is_full and all(map(str.endswith, parts[::2], ends)):
            return [parts[place] for place in places]
        cells = {p: value or iri for p, value, iri in _CELL.findall(text)}
        row = [*map(cells.get, properties)]
        return [cell and json.loads(f'"{cell}"') for cell in row] if "\\" in text else row

    return read


class VersionRecords:
    """The records of a version that this site may show. `copy` counts those that were read."""

    def __init__(self, log: Log, held: HeldVersion) -> None:
        self._log, self._held, self._count = log, held, 0
        self._positions, cids = array("q"), []
        self._purged = 0
        for position, cid, fingerprint in held.members(log):
            self._purged += fingerprint is None
            self._positions.append(position)
            cids.append(cid)
        self._is_whole = root_of(cids) == held.version.root and not held.is_outdated

    def __iter__(self) -> Iterator[Assertion]:
        for record in visible(self._log, self._positions):
            self._count += 1
            yield record

    def files(self) -> Iterator[bytes]:
        """The records' files, which cost less than the records."""
        for _, data in visible_files(self._log, array("q", sorted(self._positions))):
            self._count += 1
            yield data

    def copy(self) -> api.DatasetCopy:
        records = self._held.version.records
        is_whole = self._is_whole and self._count == records
        return api.DatasetCopy(self._held.cid, records, self._count, not is_whole, self._purged)


class Output(NamedTuple):
    """What `get` is to write, and where."""

    format: str
    where: Sequence[str]
    path: Path
    search: str = ""

    def row_test(self, schema: dict[str, Any]) -> Callable[[Row], bool] | None:
        """Whether a row is to be written, or None if all are."""
        meets, has_words = row_filter(schema, self.where), word_test(self.search)
        if self.search:
            return lambda row: meets(row) and has_words(row)
        return meets if self.where else None


def write_version(worker: Worker, held: HeldVersion, output: Output) -> api.DatasetCopy:
    schema = held.version.schema or {}
    read, meets = file_reader(held.dataset.domain, schema), output.row_test(schema)
    records = VersionRecords(Log(worker.db), held)
    rows: Iterable[Row] = map(read, records.files())
    rows = filter(meets, rows) if meets else rows
    with output.path.open("wb") as file:
        in_order = sorted_rows(rows, sort_key(schema), output.path.with_suffix(".rows"))
        write_table(output.format, schema, in_order, file, output.path.parent)
    return records.copy()


def sorted_rows(rows: Iterable[Row], key: Callable[[Row], Any], path: Path) -> Iterator[Row]:
    """Sort rows with only their keys in memory. The rows wait in the file at `path`."""
    keys, offsets, encode = [], array("q", [0]), msgspec.msgpack.Encoder().encode
    with path.open("w+b") as file:
        for row in rows:
            keys.append(key(row))
            offsets.append(offsets[-1] + file.write(encode(row)))
        if not keys:
            return
        file.flush()
        order = array("q", sorted(range(len(keys)), key=keys.__getitem__))
        keys.clear()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stored:
            for index in order:
                yield msgspec.msgpack.decode(stored[offsets[index] : offsets[index + 1]])


def shown_change(domain: str, kind: api.ChangeKind, before: Side, after: Side) -> api.RowChange:
    old, new = _shown(domain, *before), _shown(domain, *after)
    description = after[0] if new else before[0]
    names = ((description and description.schema) or {}).get("primaryKey", ())
    return api.RowChange(kind, {name: (new or old or {}).get(name, "") for name in names}, old, new)


def _shown(
    domain: str, description: Description | None, content: list[Quad] | None
) -> dict[str, str] | None:
    """A row's filled cells, or the objects of any other record by their subject and predicate."""
    if content is None:
        return None
    if description is None or description.schema is None:
        shown: dict[str, str] = {}
        for s, p, o, _ in content:
            name = f"{s} {p}"
            shown[name] = f"{shown[name]}, {o}" if name in shown else o
        return shown
    cells = {
        p[1:-1]: quads.literal_parts(o)[0] if o[0] == '"' else o[1:-1] for _, p, o, _ in content
    }
    properties = properties_of(domain, description.schema)
    return {name: cells[iri] for name, iri in properties.items() if iri in cells}


def differences(
    worker: Worker, old: HeldVersion | None, new: HeldVersion, limit: int | None = None
) -> api.Diff:
    """The records that differ between two versions, or for no `old` all of the new one's."""
    log, limits, domain = Log(worker.db), worker.limits, new.dataset.domain
    before, after = _by_key(log, old), _by_key(log, new)
    partial = len(after) < new.version.records or bool(old and len(before) < old.version.records)
    changes, size, more = list[api.RowChange](), 0, False
    retyped = _type_changes(old.version, new.version) if old else ()
    for key in {**before, **after}:
        was, now = before.get(key), after.get(key)
        if was and now and was[0] == now[0]:
            continue
        records = [next(visible(log, [side[1]]), None) if side else None for side in (was, now)]
        if records.count(None) > (was, now).count(None):
            partial = True
            continue
        first, second = (record.content() if record else None for record in records)
        kind: api.ChangeKind = "changed" if was and now else "added" if now else "removed"
        change = shown_change(domain, kind, (old and old.version, first), (new.version, second))
        if retyped and change.before == change.after:
            continue
        if more := len(changes) == limit:
            break
        if (size := size + len(msgspec.json.encode(change))) > limits.query_result_bytes:
            raise limits.exceeded("query_result_bytes", "The difference")
        changes.append(change)
    if (schema := new.version.schema) and schema.get("primaryKey"):
        order, names = sort_key(schema), list(properties_of(domain, schema))
        changes.sort(key=lambda change: order([*map(change.key.get, names)]))
    return api.Diff(old and old.cid, new.cid, changes, partial or new.is_outdated, more, retyped)


def _type_changes(old: Description, new: Description) -> tuple[api.TypeChange, ...]:
    try:
        before, after = (
            {field.name: field.type for field in msgspec.convert(one.schema, _Schema).fields}
            for one in (old, new)
        )
    except msgspec.ValidationError:  # One of them is no table.
        return ()
    return tuple(
        api.TypeChange(name, before[name], kind)
        for name, kind in after.items()
        if before.get(name, kind) not in (kind, "any")
    )


def _by_key(log: Log, held: HeldVersion | None) -> dict[bytes, tuple[bytes, int]]:
    members = held.members(log) if held else ()
    return {hashes[:16]: (hashes[16:], position) for position, _, hashes in members if hashes}
