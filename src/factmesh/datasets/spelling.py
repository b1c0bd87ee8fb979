"""Keeping a cell's spelling when a file that `get` has written is synced back.

CSV gives text that looks like a formula a leading ', and a workbook's text is trimmed. A
workbook or a Parquet file has the value of 7.10, and not its digits. A cell that is what such a
file makes of the same row's current cell stays as it is.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, time
from decimal import Decimal
from functools import cached_property, partial

from factmesh.assertion import Assertion
from factmesh.datasets import reading, versions
from factmesh.datasets.conditions import Row
from factmesh.datasets.records import Sync
from factmesh.formats import times
from factmesh.formats.csv_output import guarded
from factmesh.formats.tables import Field, Schema
from factmesh.store import Log

_MOST_COMPARED = 100
_FINER_THAN_MICROSECONDS = re.compile(r"\.[0-9]{6}0*[1-9]")


def _value(field: Field, format: object, cell: str | None) -> str | None:
    """What a file of this format keeps of a cell."""
    if cell is None or (format == "parquet" if field.is_text else format == "csv"):
        return cell
    if field.is_text:
        return guarded(cell) if format == "csv" else cell.strip() or None
    try:
        if field.is_numeric:
            sign, digits, exponent = Decimal(cell).as_tuple()
            short = (text := "".join(map(str, digits))).rstrip("0")
            return f"{sign} {short} {int(exponent) + len(text) - len(short)}" if short else "0"
        if _FINER_THAN_MICROSECONDS.search(cell):
            return cell
        if field.type == "datetime":
            moment = datetime.fromisoformat(cell)
            return str(times.of(moment) if moment.tzinfo else moment)
        return str(time.fromisoformat(cell)) if field.type == "time" else cell
    except (ValueError, ArithmeticError):
        return cell


class HeldSpelling:
    """Gives the cells of a file's rows the spelling that they have in the current version.

    `format` is "csv", "workbook" or "parquet", or None if the file has lost nothing.
    `timestamps` has the indexes of the text columns that the file fills with timestamps.
    """

    def __init__(
        self, log: Log, sync: Sync, schema: Schema, format: object, timestamps: set[int]
    ) -> None:
        self._log, self._sync, self._schema, self._format = log, sync, schema, format
        self._fields = [
            Field(field.name, "datetime") if index in timestamps else field
            for index, field in enumerate(schema.fields)
        ]
        self._values = [partial(_value, field, format) for field in self._fields]
        self._key = [schema.names.index(name) for name in schema.key or schema.names]
        self.count = 0
        """How many cells have kept their spelling."""

    def restored(self, columns: Sequence[Row]) -> Sequence[Row]:
        """A batch of rows, given column by column."""
        if self._format == "csv" and not any(map(_may_be_guarded, columns)):
            return columns
        if self._format is None or not self._rows:
            return columns
        return [*zip(*map(self._row, zip(*columns, strict=True)), strict=True)] or columns

    def _row(self, row: Row) -> Row:
        if not (alike := self._rows.get(self._key_of(row))):
            return row
        exact = hash(row)
        last = range(len(alike))[::-1][:_MOST_COMPARED]
        seen, position = alike.pop(next((n for n in last if alike[n][0] == exact), -1))
        if seen == exact or not self._read:
            return row
        held = self._read(self._log.at(position).assertion)
        kept = tuple(map(self._cell, self._fields, row, held))
        self.count += sum(new != old for new, old in zip(kept, row, strict=True))
        return kept

    def _cell(self, field: Field, cell: str | None, held: str | None) -> str | None:
        written = cell if field.is_text else _value(field, self._format, cell)
        return held if written == _value(field, self._format, held) else cell

    def _key_of(self, row: Row) -> int:
        return hash(tuple(self._values[index](row[index]) for index in self._key))

    @cached_property
    def _held(self) -> versions.HeldVersion | None:
        log, sync = self._log, self._sync
        return versions.current(log, log.datasets.find(sync.source, sync.domain, sync.iri))

    @cached_property
    def _read(self) -> Callable[[Assertion], Row] | None:
        """Reads a current record's cells for the file's columns, where their types are the same."""
        if self._held is None or (schema := self._held.version.schema) is None:
            return None
        read = reading.row_reader(self._sync.domain, schema)
        old = {
            (f["name"], f["type"], f.get("floatNumber", False)): n
            for n, f in enumerate(schema["fields"])
        }
        places = [old.get((f.name, f.type, f.float_number), -1) for f in self._schema.fields]
        return lambda record: tuple(map([*read(record), None].__getitem__, places))

    @cached_property
    def _rows(self) -> dict[int, list[tuple[int, int]]]:
        """For the hash of each key: the hash and the position of each current row that has it."""
        rows, now = defaultdict(list), times.now()
        if self._held and self._read:
            for entry in self._log.each(sorted(m.position for m in self._held.members(self._log))):
                if not entry.why_hidden(now):
                    row = self._read(entry.assertion)
                    rows[self._key_of(row)].append((hash(row), entry.cursor.position))
        return rows


def _may_be_guarded(cells: Row) -> bool:
    joined = "\0" + "\0".join(filter(None, cells))
    return "\0'" in joined and any(
        cell and cell[0] == "'" and guarded(cell[1:]) == cell for cell in cells
    )
