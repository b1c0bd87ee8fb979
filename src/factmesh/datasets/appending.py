"""Checking that the rows which `--append` keeps still fit the table's schema."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from factmesh.assertion.dataset import Version
from factmesh.datasets import reading, versions
from factmesh.datasets.conditions import Row
from factmesh.datasets.records import BadLine, Sync
from factmesh.errors import Refused, excerpt
from factmesh.formats.tables import Field, Schema
from factmesh.formats.tables.values import one_spelling
from factmesh.store import Log


def check_columns(domain: str, before: dict[str, Any], after: dict[str, Any]) -> None:
    """Refuse a change to the key, or to a column's type, property or constraints."""
    old, new = (msgspec.convert(schema, Schema) for schema in (before, after))
    old_iris, new_iris = (reading.properties_of(domain, schema) for schema in (before, after))
    fields = {field.name: field for field in new.fields}
    for was in old.fields:
        now = fields.pop(was.name, None)
        if (
            now is None
            or old_iris[was.name] != new_iris[was.name]
            or (was.type != "any" and was.datatype != now.datatype)
            or now.constraints not in (None, was.constraints)
        ):
            raise _must_stay(f"the column {excerpt(was.name)!r}")
    for added in fields.values():
        if added.constraints and added.constraints.required:
            raise _must_stay(f"the column {excerpt(added.name)!r}")
    if old.key != new.key:
        raise _must_stay("the key")


def _must_stay(what: str) -> Refused:
    return Refused(
        f"With --append, {what} must stay as it is in the rows that are kept. "
        "To change it, sync the whole table."
    )


class KeptRows:
    """The current rows that an appended file does not replace.

    They are read only for a unique column, or for one that gets its first type from this file.
    """

    def __init__(self, log: Log, sync: Sync, schema: Schema, previous: Version | None) -> None:
        self._log, self._sync, self._schema = log, sync, schema
        self._old = (sync.append and previous and previous.schema) or {"fields": []}
        untyped = {field["name"] for field in self._old["fields"] if field["type"] == "any"}
        self._typed = [f.name for f in schema.fields if f.name in untyped and not f.is_text]
        self._key = schema.key or schema.names
        self._is_read = self._old["fields"] and (self._typed or any(map(_is_unique, schema.fields)))
        self._replaced: set[Row] = set()

    def see(self, columns: Sequence[Row]) -> None:
        """Note a batch of the file's rows, given column by column."""
        if self._is_read:
            by_name = dict(zip(self._schema.names, columns, strict=True))
            self._replaced.update(zip(*(by_name[name] for name in self._key), strict=True))

    def conflicts(self, unique: dict[int, dict[str, int]]) -> Iterator[BadLine]:
        """The file's lines that repeat a unique cell. `unique` is that of its `TableRecords`."""
        spellings = {index: one_spelling(self._schema.fields[index]) for index in unique}
        for row in self._rows() if self._is_read else ():
            for name in self._typed:
                if row[name] is not None:
                    raise _must_stay(f"the column {excerpt(name)!r}, which holds text,")
            for index, lines in unique.items():
                name = self._schema.fields[index].name
                if (cell := row.get(name)) and (line := lines.get(spellings[index](cell))):
                    yield BadLine(
                        line, f"{name!r} must be unique, and is as in a row that is kept."
                    )

    def _rows(self) -> Iterator[dict[str, str | None]]:
        log, sync = self._log, self._sync
        held = versions.current(log, log.datasets.find(sync.source, sync.domain, sync.iri))
        read = reading.row_reader(sync.domain, self._old)
        names = [field["name"] for field in self._old["fields"]]
        for record in reading.visible(log, (m.position for m in held.members(log)) if held else ()):
            row = dict(zip(names, read(record), strict=True))
            if tuple(map(row.get, self._key)) not in self._replaced:
                yield row


def _is_unique(field: Field) -> bool:
    return bool(field.constraints and field.constraints.unique)
