"""One corrected cell as the source of a sync. All other records stay as they are."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from factmesh.assertion.dataset import Version
from factmesh.datasets import reading, versions
from factmesh.datasets.key_values import KeyValues
from factmesh.datasets.records import BadLine, Contents, Fingerprints, SourceRecord, Sync
from factmesh.datasets.rows import TableRecords
from factmesh.datasets.versions import HeldVersion
from factmesh.errors import BadRequest, Conflict, Refused, excerpt
from factmesh.exchange.workers.process import Worker
from factmesh.formats.tables import Field, ReadOptions, Schema
from factmesh.formats.tables.cells import CellReader
from factmesh.formats.tables.dates import find_zone
from factmesh.formats.tables.survey import ColumnSurvey
from factmesh.formats.tables.values import one_spelling
from factmesh.store import Log
from factmesh.store.datasets import DatasetMember

_EXAMPLES = {
    "integer": "1234",
    "number": "1234.5",
    "boolean": "true or false",
    "date": "2027-03-01",
    "datetime": "2027-03-01T09:30:00Z",
    "time": "09:30:00",
    "year": "2027",
    "yearmonth": "2027-03",
}


class Correction(NamedTuple):
    """The current version, with `value` in a column of the row whose record has this CID."""

    record: str
    column: str
    value: str

    def read(self, worker: Worker, sync: Sync, previous: Version | None) -> Contents:
        from factmesh.datasets.cache.key_order import CachedTable  # noqa: PLC0415 (It loads NumPy.)

        log = Log(worker.db)
        dataset = versions.find(log, sync.domain, sync.name, {sync.source}, own=True)
        held = versions.version_of(log, dataset, None)
        if (stored := held.version.schema) is None:
            raise Refused("The dataset is no table, so it has no cells.")
        schema = msgspec.convert(stored, Schema)
        if self.column not in schema.names:
            raise BadRequest(f"The table has no column {excerpt(self.column)!r}.")
        table, position = CachedTable(worker, held), log.position_of(self.record) or 0
        positions = [position] if position in table.positions else []
        if (old := next(reading.visible(log, positions), None)) is None:
            raise Conflict(
                "Nothing was changed, as that row has been changed or removed since you looked. "
                "Look at it again."
            )
        index, fields = schema.names.index(self.column), list(schema.fields)
        fields[index] = _settled(fields[index], self.value)
        maker = TableRecords(worker, sync, replace(schema, fields=tuple(fields)))
        if maker.description.properties != tuple(sorted(held.version.properties)):
            raise Conflict("The domain's context has changed. Sync the whole table once.")
        row = list(reading.row_reader(sync.domain, stored)(old))
        options = msgspec.convert(held.version.reading.get("table", {}), ReadOptions)
        row[index] = cell = _cell(fields[index], self.value, options)
        if cell and index in maker.unique:
            spell = one_spelling(fields[index])
            for (cells,) in table.columns([index], but=position):
                if spell(cell) in map(spell, filter(None, cells)):
                    name = excerpt(self.column)
                    raise Refused(f"{name!r} must be unique, and another row has that.")
        keys, indexes = KeyValues(schema), [*map(schema.names.index, schema.key)]
        if self.column in schema.key and keys.may_vary([row[n] for n in indexes]):
            (wanted,) = keys.of([[row[n]] for n in indexes])
            if any(wanted in keys.of(block) for block in table.columns(indexes, but=position)):
                raise Refused("Another row has that key.")
        (new,) = maker.records([0], [[one] for one in row])
        if isinstance(new, BadLine):
            raise Refused(new.text)
        description = held.version
        if fields[index] != schema.fields[index]:
            description = replace(description, schema=maker.description.schema)
        if table.copy.partial or not _is_alone(log, held):
            others = (one for one in held.members(log) if one.position != position)
            return Contents(description, _with(new, others, sync))
        own = DatasetMember(position, old.cid, bytes.fromhex(old.header.record or ""))
        alike = _alike(log, held, own, new, sync)
        return Contents(description, _with(new, iter(alike), sync), replaced=[own, *alike])


def _is_alone(log: Log, held: HeldVersion) -> bool:
    """Whether the records that no sync has removed are just those of a whole current version."""
    dataset = held.dataset
    return (
        dataset.latest == dataset.committed
        and not log.datasets.has_reinstated(dataset)
        and log.datasets.count_unremoved(dataset.id) == held.version.records
    )


def _alike(
    log: Log, held: HeldVersion, own: DatasetMember, new: SourceRecord, sync: Sync
) -> list[DatasetMember]:
    """The other records that have the new record's key or content."""
    key, digest, _ = Fingerprints(sync.iri).of(new)
    if new.key is not None and (own.fingerprint or b"").startswith(key):
        return []
    found = log.datasets.members_with(held.dataset.id, held.at, [key.hex(), digest.hex()])
    return [one for one in found if one != own]


def _with(
    new: SourceRecord, others: Iterator[DatasetMember], sync: Sync
) -> Iterator[SourceRecord | DatasetMember]:
    key, digest, _ = Fingerprints(sync.iri).of(new)
    for member in others:
        hashes = member.fingerprint or b""
        if new.key is not None and hashes.startswith(key):
            raise Refused("Another row has that key.")
        # With no key, equal rows are told apart by counting, so they must all be counted.
        yield new if hashes.endswith(digest) else member
    yield new


def _settled(field: Field, value: str) -> Field:
    """A column that has no values yet gets its type from the first, as it would in a sync."""
    if field.type != "any" or not value:
        return field
    survey = ColumnSurvey(field.name, frozenset(), False)
    survey.see([0], [value])
    if (found := survey.inferred()).is_numeric:  # One whole number does not rule out fractions.
        return replace(field, type="number", float_number=found.float_number)
    return replace(field, type="string" if found.is_text else found.type)


def _cell(field: Field, value: str, options: ReadOptions) -> str | None:
    """A typed value must be written as it is stored, since `1,234` or `02/03` would be a guess."""
    if not field.is_text and (value := value.strip()):
        bare = Field(field.name, field.type, field.float_number)
        try:
            is_stored_form = CellReader(bare, frozenset(), ".", None, None).read(value) == value
        except Refused:
            is_stored_form = False
        if not is_stored_form:
            raise Refused(
                f"{excerpt(value)!r} does not fit the column {excerpt(field.name)!r}. "
                f"Write it like {_EXAMPLES[field.type]}."
            )
    zone = find_zone(options.zone) if options.zone else None
    CellReader(field, frozenset(), ".", options.date_order, zone).check(value or None, value)
    return value or None
