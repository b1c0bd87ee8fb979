"""A table's file as the source of a sync, read as the dataset's earlier files were."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from factmesh.api.datasets import Column
from factmesh.assertion.dataset import Version
from factmesh.datasets.appending import KeptRows, check_columns
from factmesh.datasets.key_values import KeyValues
from factmesh.datasets.records import BadLine, Contents, SourceRecord, Sync
from factmesh.datasets.rows import TableRecords, Vocabulary
from factmesh.datasets.spelling import HeldSpelling
from factmesh.errors import Refused, excerpt
from factmesh.exchange.workers.process import Worker
from factmesh.formats.table_output import is_as_written
from factmesh.formats.tables import Field, ReadOptions, Schema, Table
from factmesh.formats.tables.dates import is_date
from factmesh.store import Log

_NOT_REMEMBERED = {"number", "time_column", "encoding"}
"""The options that hold for one sync. The first two leave their mark in the schema. An encoding
such as windows-1252 fits nearly any bytes, so it would garble a file that is saved otherwise."""
_OF_THE_FILE = {"header", "sheet"}
"""The options that do not apply to a file that `get` has written."""
_OF_THE_VALUES = {"date_order", "zone", "text"}
"""The options that apply to Parquet too."""
_DECLARED = "declared_text"
"""The member of a `reading` that lists the columns which a schema has made text despite dates."""
_PARQUET = b"PAR1"


class TableFile(NamedTuple):
    """A file, and what the user has said about it in this sync."""

    path: Path
    options: ReadOptions = ReadOptions()
    key: tuple[str, ...] = ()
    schema: Schema | None = None
    fields: tuple[Field, ...] = ()
    """The types that the file gives its columns. They count only for new columns."""

    def read(self, worker: Worker, sync: Sync, previous: Version | None) -> Contents:
        old = msgspec.convert(previous.schema, Schema) if previous and previous.schema else None
        stored = previous.reading.get("table", {}) if previous else {}
        applying = remembered = {
            n: value for n, value in stored.items() if n not in _NOT_REMEMBERED
        }
        if old and is_as_written(self.path, old.names):
            applying = {n: remembered[n] for n in remembered.keys() - _OF_THE_FILE}
        table = self._open(worker, known := self._known(worker, sync, old), applying)
        declared = self._declared(table, previous)
        if self.options.date_order and not (sync.append and old):
            fixed = {*declared, *table.options.text, *Vocabulary(worker, sync).typed_fields()}
            if dated := _with_dates(table, known, fixed):
                table.close()
                table = self._open(worker, dated, applying)
        try:
            key = self.key or (self.schema and self.schema.key) or (old and old.key) or ()
            schema = replace(table.schema, primary_key=tuple(dict.fromkeys(key)), fields_match=None)
            warnings = self._compare(schema, old)
            rows = TableRecords(worker, sync, schema)
            if sync.append and previous and previous.schema:
                check_columns(sync.domain, previous.schema, rows.description.schema or {})
        except Refused:
            table.close()
            raise
        options = remembered | msgspec.json.decode(msgspec.json.encode(table.options))
        options = {name: value for name, value in options.items() if name not in _NOT_REMEMBERED}
        if not table.options.text:
            options.pop("text", None)
        if table.decimal == "," and table.how["format"] == "csv":
            options["decimal"] = ","  # A later file may have only numbers such as 1.234.
        elif table.decimal == "." != options.get("decimal") and table.records.separator in ";\t|":
            options.pop("decimal", None)  # The source has changed to points.
        samples = table.samples
        format = None if self.fields else table.how["format"]
        spelling = HeldSpelling(Log(worker.db), sync, schema, format, table.timestamps_as_text)
        columns = [Column(f.name, f.type, tuple(samples[f.name])) for f in schema.fields]
        kept = KeptRows(Log(worker.db), sync, schema, previous)
        keys = KeyValues(schema)
        return Contents(
            replace(
                rows.description,
                reading={"table": options} | ({_DECLARED: declared} if declared else {}),
            ),
            chain(
                _records(table, rows, spelling, kept, keys, warnings), keys.among_kept(worker, sync)
            ),
            columns,
            warnings,
            {"format": "jsonl"} if self.fields else table.how,
        )

    def _known(self, worker: Worker, sync: Sync, old: Schema | None) -> Schema:
        """The columns whose types are settled: by the context, earlier files or a given schema."""
        fields = {field.name: field for field in self.fields}
        fields |= Vocabulary(worker, sync).typed_fields()
        fields |= {
            f.name: f
            for f in (old.fields if old else ())
            if f.type != "any" or f.name not in fields
        }
        fields |= {field.name: field for field in (self.schema.fields if self.schema else ())}
        return replace(self.schema or old or Schema(()), fields=tuple(fields.values()))

    def _declared(self, table: Table, previous: Version | None) -> list[str]:
        """The columns that may hold dates, and that this or an earlier schema has made text."""
        if self.schema:
            texts = (f.name for f in self.schema.fields if f.type == "string")
            doubtful = {
                n for n, cells in table.samples.items() if not cells or any(map(is_date, cells))
            }
            return [name for name in texts if name in doubtful]
        listed = previous.reading.get(_DECLARED, ()) if previous else ()
        return [name for name in table.names if name in listed]

    def _open(self, worker: Worker, known: Schema, remembered: dict[str, object]) -> Table:
        with self.path.open("rb") as file:
            if file.read(len(_PARQUET)) == _PARQUET:
                remembered = {n: remembered[n] for n in remembered.keys() & _OF_THE_VALUES}
        retyped = {*self.options.number, *(self.schema.names if self.schema else ())}
        inherited = msgspec.convert(remembered, ReadOptions)
        options = replace(inherited, **msgspec.to_builtins(self.options))
        kept = [name for name in inherited.text if name not in retyped]
        most = worker.limits.dataset_bytes
        if kept:
            try:
                text = tuple(dict.fromkeys([*kept, *self.options.text]))
                return Table(self.path, replace(options, text=text), known, most_bytes=most)
            except Refused:
                pass  # The file may lack one of those columns.
        return Table(self.path, replace(options, text=self.options.text), known, most_bytes=most)

    def _compare(self, schema: Schema, old: Schema | None) -> list[str]:
        """Refuse columns that do not fit, and return warnings about those that have changed."""
        names = set(schema.names)
        if self.schema:
            self.schema.check_columns(schema.names)
        if old is None:
            return []
        gone = [name for name in old.names if name not in names]
        new = [name for name in schema.names if name not in old.names]
        types = {field.name: field.type for field in old.fields if field.type != "any"}
        return [
            *(
                f"The column {excerpt(field.name)!r} changes its type from {types[field.name]} to "
                f"{field.type}, so rows may count as changed that read the same."
                for field in schema.fields
                if types.get(field.name, field.type) != field.type
            ),
            *(f"The column {excerpt(name)!r} is not in the file, and is removed." for name in gone),
            *(f"The column {excerpt(name)!r} is new." for name in new),
        ]


def _with_dates(table: Table, known: Schema, fixed: set[str]) -> Schema | None:
    """The known schema with a date type for each text column that has only dates, if any has."""
    fields, samples = table.schema.fields, table.samples
    asked = (
        index
        for index, field in enumerate(fields)
        if field.type == "string" and not field.constraints and field.name not in fixed
        if any(map(is_date, samples[field.name]))
    )
    dated = {
        fields[index].name: replace(fields[index], type=kind)
        for index, kind in table.date_types(*asked).items()
        if kind != "string"
    }
    merged = {field.name: field for field in known.fields} | dated
    return replace(known, fields=tuple(merged.values())) if dated else None


def _records(
    table: Table,
    rows: TableRecords,
    spelling: HeldSpelling,
    kept: KeptRows,
    keys: KeyValues,
    warnings: list[str],
) -> Iterator[SourceRecord | BadLine]:
    with table:
        for lines, columns, refused in table.batches():
            yield from (BadLine(line, str(error)) for line, error in refused)
            kept.see(restored := spelling.restored(columns))
            yield from keys.checked(rows.records(lines, restored), restored)
        warnings += table.notes
    yield from kept.conflicts(rows.unique)
    if spelling.count:
        warnings.append(
            "1 cell differs only as this format writes it, and is kept."
            if spelling.count == 1
            else f"{spelling.count:,} cells differ only as this format writes them, and are kept."
        )
