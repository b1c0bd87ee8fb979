"""A table: its schema, which takes one pass over the file to find, and then its rows."""

import heapq
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from msgspec.structs import replace

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables import dates, summaries
from factmesh.formats.tables.cells import CellReader
from factmesh.formats.tables.delimited import (
    NO_SEPARATOR,
    TextRow,
)
from factmesh.formats.tables.options import NO_OPTIONS, ReadOptions
from factmesh.formats.tables.records import Records
from factmesh.formats.tables.schema import Field, FieldType, Schema
from factmesh.formats.tables.sources import CheckRows, TableSource
from factmesh.formats.tables.survey import MISSING, ColumnSurvey, find_decimal, overrides_comma

_MOST_SUSPECTS = 10_000
_MIDNIGHT = re.compile(r" 00:00:00(\+00)?$")


class RowBatch(NamedTuple):
    """Consecutive rows by column, and the errors of the rows among them that were refused."""

    lines: Sequence[int]
    columns: Sequence[Sequence[str | None]]
    refused: list[tuple[int, Refused]]


class Table:
    """An open table. Close it, or use it as a context manager.

    Columns that `known` names keep its types, and the others' types are inferred. `most_bytes`
    bounds what a compressed file may unpack to. A problem of the whole file raises `Refused` here.
    Only one iteration over the rows may run at a time.
    """

    schema: Schema
    """The file's columns, in the file's order."""
    options: ReadOptions
    """The options to read the next such file with: those given, and the order of its dates."""

    def __init__(
        self,
        origin: Path | bytes | IO[bytes],
        options: ReadOptions = NO_OPTIONS,
        known: Schema | None = None,
        *,
        most_bytes: int | None = None,
        check_rows: CheckRows | None = None,
    ) -> None:
        self.options = options
        self.zone = dates.find_zone(options.zone) if options.zone else None
        if options.zone and not self.zone:
            raise Refused(
                f"There is no time zone {excerpt(options.zone)!r}. Give one such as Europe/Berlin, "
                "UTC or +01:00."
            )
        self._known = known or Schema(())
        self._source = TableSource(origin, options, most_bytes, check_rows)
        self._is_parquet = self._source.format == "parquet"
        self._has_points = False
        with ExitStack() as stack:
            stack.callback(self.close)
            self.records = Records(self._source, options, set(self._known.names))
            self.names = self.records.names
            self._given = self._given_fields()
            self.surveys = [
                ColumnSurvey(name, self.missing(name), self._is_text(name)) for name in self.names
            ]
            self._survey()
            stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._source.close()

    @property
    def notes(self) -> list[str]:
        """Warnings for the user about what was left out, renamed or kept as text."""
        return self.records.notes

    @property
    def samples(self) -> dict[str, list[str]]:
        """The first few distinct cells of each column, as written."""
        return {survey.name: survey.samples for survey in self.surveys}

    @property
    def how(self) -> dict[str, str | int]:
        """How the file was read, to show to the user."""
        text = self._source.text
        found = {
            "format": self._source.format,
            "encoding": text and text.encoding.removesuffix("-sig"),
            "separator": self.records.separator.strip(NO_SEPARATOR),
            "sheet": self._source.heading.sheet,
            "header": None if self._is_parquet else self.records.header.line,
            "decimal": self.decimal,
            "date_order": self.options.date_order,
        }
        return {
            key: value for key, value in found.items() if isinstance(value, str | int) and value
        }

    def rows(self) -> Iterator[tuple[int, tuple[str | None, ...] | Refused]]:
        """Yield each row's line, with its cells or the error that refuses it, in order."""
        for batch in self.batches():
            rows = zip(batch.lines, zip(*batch.columns, strict=True), strict=True)
            if batch.refused:
                merged: Iterable[Any] = heapq.merge(rows, batch.refused, key=itemgetter(0))
                yield from merged
            else:
                yield from rows

    def batches(self) -> Iterator[RowBatch]:
        """Yield the rows in batches. A cell is a lexical form of its field's datatype, or None."""
        readers, days = list(map(self.reader, self.schema.fields)), self._days_as_text
        for lines, texts, refused in self.records.batches():
            columns, errors = [], dict[int, Refused]()
            for index, (reader, written) in enumerate(zip(readers, texts, strict=True)):
                cells = [_MIDNIGHT.sub("", c) for c in written] if index in days else written
                values, bad = reader.read_all(cells)
                columns.append(values)
                for line, cell in zip(lines, cells, strict=True) if bad else ():
                    if cell in bad:
                        errors.setdefault(line, bad[cell])
            if not errors:
                yield RowBatch(lines, columns, refused)
                continue
            keep = [line not in errors for line in lines]
            yield RowBatch(
                list(itertools.compress(lines, keep)),
                [list(itertools.compress(values, keep)) for values in columns],
                sorted([*refused, *errors.items()], key=itemgetter(0)),
            )

    @property
    def timestamps_as_text(self) -> set[int]:
        """The indexes of the text columns that a Parquet file fills with timestamps."""
        pairs = enumerate(zip(self._source.heading.fields, self.schema.fields, strict=False))
        return {index for index, (own, field) in pairs if own.type == "datetime" and field.is_text}

    @cached_property
    def _days_as_text(self) -> set[int]:
        """Those of them in which all times are midnight, which is how pandas holds dates."""
        cells = self.distinct(*(indexes := self.timestamps_as_text))
        return indexes - {index for index, _, cell in cells if not _MIDNIGHT.search(cell)}

    def reader(self, field: Field, *, zoned: bool = True) -> CellReader:
        if self._has_points:
            field = _unmarked(field)
        missing, order = self.missing(field.name), self.options.date_order
        return CellReader(
            field,
            missing,
            self.decimal or ".",
            order,
            self.zone if zoned else None,
            only_missing=self._listed_missing(field.name) is not None,
            any_words=field.name in self._with_words,
        )

    @cached_property
    def _with_words(self) -> set[str]:
        """The columns of which the known schema says that their numbers need not be bare."""
        return {field.name for field in self._known.fields if not field.bare_number}

    def missing(self, name: str) -> frozenset[str]:
        """The cells that mean a missing value in a column, whatever its type."""
        listed, field = self._listed_missing(name), self._given.get(name, Field(name))
        spellings = (*(field.true_values or ()), *(field.false_values or ()))
        is_blank_a_value = listed is not None and field.type == "boolean" and "" in spellings
        return frozenset((*self.options.na, *(listed or ()), *[""] * (not is_blank_a_value)))

    def _listed_missing(self, name: str) -> tuple[str, ...] | None:
        own = self._given[name].missing_values if name in self._given else None
        return self._known.missing_values if own is None else own

    def distinct(self, *indexes: int) -> Iterator[tuple[int, int, str]]:
        """Yield the column, line and text of these columns' cells, less gaps and most repeats."""
        missing = {index: self.missing(self.names[index]) for index in indexes}
        for lines, columns, _ in self.records.batches() if indexes else ():
            for index in indexes:
                first = dict(zip(reversed(columns[index]), reversed(lines), strict=True))
                yield from sorted(
                    (index, first[cell], cell) for cell in first.keys() - missing[index]
                )

    def _given_fields(self) -> dict[str, Field]:
        """The fields that need no inference, from the file, the known schema and the options."""
        options, names = self.options, set(self.names)
        for name in (*options.text, *options.number, *filter(None, [options.time_column])):
            if name not in names:
                listed = excerpt(", ".join(self.names), 300)
                raise Refused(f"There is no column {excerpt(name)!r}. The columns are: {listed}.")
        fields = {field.name: field for field in self._source.heading.fields}
        for field in self._known.fields:
            if field.type != "any" or field.name not in fields:
                fields[field.name] = field
        if not self._source.text:  # Such a file's numbers are not written as the schema says.
            fields = {name: _unmarked(field) for name, field in fields.items()}
        fields |= {name: Field(name, "string") for name in options.text}
        for name in options.number:
            if name not in fields or not fields[name].is_numeric:
                fields[name] = Field(name, "number", bare_number=False)
            elif self._source.text:
                fields[name] = replace(fields[name], bare_number=False)
        return {name: field for name, field in fields.items() if name in names}

    def _is_text(self, name: str) -> bool:
        field = self._given.get(name)
        return field is not None and field.type != "any" and field.is_text

    def _survey(self) -> None:
        """Find the types. Rows that may not be records are held back until that is settled."""
        first, suspects = self._survey_records()
        is_typed = [not self._field(survey).is_text for survey in self.surveys]
        if first and summaries.is_units(first.cells, is_typed):
            self.records.units_line = first.line
        elif first:
            self._see([first])
        if suspects:
            self._settle_totals(suspects)
        fields = [self._settled(index, self._field(one)) for index, one in enumerate(self.surveys)]
        self.decimal = self._find_decimal(fields)
        self.schema = replace(self._known, fields=tuple(map(self._finished, fields, self.surveys)))
        self.settle_order([n for n, field in enumerate(fields) if self._needs_order(n, field)])

    def _survey_records(self) -> tuple[TextRow | None, dict[int, TextRow]]:
        """Survey all rows but the first, the notes and the suspected totals, and return those."""
        first, suspects = None, dict[int, TextRow]()
        for lines, columns, _ in self.records.batches():
            has_total = summaries.may_hold_total(columns) and len(suspects) < _MOST_SUSPECTS
            has_total = has_total or self.records.unlabelled_line in lines
            if self._is_parquet or (first and not has_total):
                for survey, cells in zip(self.surveys, columns, strict=True):
                    survey.see(lines, cells)
                continue
            rows = []
            for row in map(TextRow, lines, map(list, zip(*columns, strict=True))):
                label = summaries.total_label(row.cells) if has_total else None
                label = 0 if row.line == self.records.unlabelled_line else label
                if label is not None and self.names[label] not in self.options.text:
                    suspects[row.line] = row
                elif first:
                    rows.append(row)
                else:
                    first = row
            self._see(rows)
        return first, suspects

    def _see(self, rows: list[TextRow]) -> None:
        lines = [row.line for row in rows]
        columns = zip(*(row.cells for row in rows), strict=True)
        for survey, cells in zip(self.surveys, columns, strict=False):
            survey.see(lines, cells)

    def _settle_totals(self, suspects: dict[int, TextRow]) -> None:
        mark = self._find_decimal(list(map(self._field, self.surveys))) or "."
        marks = [mark if survey.is_mostly_numbers else None for survey in self.surveys]
        rows = (
            TextRow(line, list(cells))
            for lines, columns, _ in self.records.batches()
            for line, cells in zip(lines, zip(*columns, strict=True), strict=True)
        )
        totals = summaries.find_totals(rows, suspects, marks)
        self.records.left_out |= totals
        self._see([row for line, row in suspects.items() if line not in totals])
        for line in sorted(totals):
            name = self.names[summaries.total_label(suspects[line].cells) or 0]
            self.records.note(
                f"Line {line} sums up other rows and is left out. To keep it, give --text "
                f"{excerpt(name)!r}."
            )

    def _field(self, survey: ColumnSurvey) -> Field:
        given = self._given.get(survey.name, Field(survey.name))
        if given.type != "any":
            return given
        found = survey.inferred()
        return replace(given, type=found.type, float_number=found.float_number)

    def _find_decimal(self, fields: list[Field]) -> str | None:
        mark = None if self._is_parquet else self.options.decimal
        separator = self.records.separator
        pairs = zip(self.surveys, fields, strict=True)
        marks = {one: field.decimal_char or mark for one, field in pairs if field.is_numeric}
        grouped = {field.name for field in fields if field.type == "integer" and field.group_char}
        self._has_points = overrides_comma(
            (one for one in marks if marks[one] == "," and one.name not in grouped), separator, mark
        )
        certain = {name for name, field in self._given.items() if field.is_numeric}
        found = find_decimal((one for one in marks if not marks[one]), separator, certain)
        return "." if self._has_points else mark or found

    def _is_given(self, name: str) -> bool:
        return name in self._given and self._given[name].type != "any"

    def _settled(self, index: int, field: Field) -> Field:
        """A column's final type. Dates in any form make a date column, if an option asks that."""
        if field.name in self.options.number and len(units := self.surveys[index].units) > 1:
            listed = excerpt(", ".join(sorted(units)))
            raise Refused(f"The column {excerpt(field.name)!r} mixes the units {listed}. Use one.")
        if field.type == "string" and not self._is_given(field.name):
            return replace(field, type=self._date_types.get(index, "string"))
        return field

    @cached_property
    def _date_types(self) -> dict[int, FieldType]:
        """The type of each column of dates in any form, if an option asks for such dates."""
        asked = (
            index
            for index, survey in enumerate(self.surveys)
            if (self.options.date_order or survey.name == self.options.time_column)
            and survey.first("word")
            and any(map(dates.is_date, survey.samples))
        )
        return self.date_types(*asked)

    def date_types(self, *indexes: int) -> dict[int, FieldType]:
        """The type of each of these columns that has cells: `string`, unless all are dates."""
        types: dict[int, FieldType] = {}
        for index, _, cell in self.distinct(*indexes):
            if types.get(index) != "string" and not MISSING.fullmatch(cell):
                has_time = ":" in cell or types.get(index) == "datetime"
                types[index] = (
                    ("datetime" if has_time else "date") if dates.is_date(cell) else "string"
                )
        return types

    def _needs_order(self, index: int, field: Field) -> bool:
        is_iso = not self.surveys[index].first("word")
        return field.type in ("date", "datetime") and not is_iso and "%" not in (field.format or "")

    def settle_order(self, indexes: list[int]) -> None:
        """Find the order of day and month in these columns, unless it is known."""
        if not self.options.date_order:
            cells = (found[1:] for found in self.distinct(*indexes))
            self.options = replace(self.options, date_order=dates.find_order(cells))

    def _finished(self, field: Field, survey: ColumnSurvey) -> Field:
        """Complete an inferred field, given the decimal mark, and note what may surprise."""
        name = excerpt(field.name)
        is_guessed = not field.is_text and self._listed_missing(field.name) is None
        if is_guessed and (gap := survey.first("missing")) and gap[1].strip():
            self.records.note(
                f"Line {gap[0]}: {gap[1]!r} in the column {name!r} is a missing value."
            )
        is_settled = field.name in self.options.number or field.group_char or not field.bare_number
        if field.is_numeric and not is_settled and (doubt := survey.list_or_number):
            raise Refused(
                f"Line {doubt[0]}: {excerpt(doubt[1])!r} is ambiguous among numbers that have no "
                f"spaces. It may be one number (--number {name!r}) or several (--text {name!r})."
            )
        if self._is_given(field.name):
            return field
        if field.is_numeric:
            return replace(field, type=survey.as_number(self.decimal).type)
        if field.is_text and survey.is_mostly_numbers and (word := survey.non_number):
            self.records.note(
                f"Line {word[0]}: {excerpt(word[1])!r} is not a number, so the column {name!r} is "
                "text. If it means a missing value, say so with --na."
            )
        elif field.is_text and (word := survey.odd_date):
            self.records.note(
                f"Line {word[0]}: {excerpt(word[1])!r} is not a date, so the column {name!r} is "
                "text. If it means a missing value, say so with --na."
            )
        elif not survey.non_number and (code := survey.code_or_number):
            self.records.note(
                f"Line {code[0]}: {excerpt(code[1])!r} may be a code, so the column {name!r} is "
                "text. If it holds quantities, say so with --number."
            )
        return field


def _unmarked(field: Field) -> Field:
    return replace(field, decimal_char=None, group_char=None)
