"""A table as plain JSON messages, one for each row, with the types that its domain has.

In a series every string is a tag. So a cell that is neither a point nor a tag, such as <0.05, is
written as an array of one string. That gives the same triple, and no site takes it for a tag.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables.clock_columns import RowTimeFinder
from factmesh.formats.tables.column_types import NUMERIC, ColumnType, DomainTypes, pack
from factmesh.formats.tables.dates import WrittenTime
from factmesh.formats.tables.header import distinct_names
from factmesh.formats.tables.numbers import is_number
from factmesh.formats.tables.options import ReadOptions
from factmesh.formats.tables.row_times import RowTimes
from factmesh.formats.tables.schema import Field, FieldType
from factmesh.formats.tables.sources import CheckRows
from factmesh.formats.tables.survey import ColumnSurvey
from factmesh.formats.tables.table import Table
from factmesh.formats.tables.time_columns import (
    SHORT_COUNT,
    TIME_KEYS,
    read_portable_time,
)
from factmesh.formats.tables.time_of_day import RowTimeColumns

Recall = Callable[[list[str]], DomainTypes]
_FIELD_TYPES: dict[ColumnType, FieldType] = {
    "text": "string",
    "boolean": "boolean",
    "date": "date",
    "dateTime": "datetime",
}
_COLUMN_TYPES = {field_type: kind for kind, field_type in _FIELD_TYPES.items()}
_LABEL_NAME = re.compile(
    r"(^|[\W_])(id|no|nr|num)($|[\W_])|code|number|nummer|station|site|sensor|probe|device|zip"
)
_ANGLE_NAME = re.compile("dir|wind|heading|bearing|azimuth|course|deg|richtung|^wd$")
_YEAR_OR_CLOCK = re.compile("[0-9](?:[0-9]{3}|:[0-9]{2}|/[0-9]+/)")
_BARE = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?|true|false")
_string = json.JSONEncoder(ensure_ascii=False).encode


class MessageTable(Table):
    """A table to publish. `recall` gives what its domain knows about the columns of some names."""

    def __init__(
        self,
        origin: Path | bytes | IO[bytes],
        options: ReadOptions,
        recall: Recall,
        *,
        series: bool = False,
        most_bytes: int | None = None,
        check_rows: CheckRows | None = None,
    ) -> None:
        self._recall, self._is_series = recall, series
        super().__init__(origin, options, most_bytes=most_bytes, check_rows=check_rows)

    @property
    def warning(self) -> str | None:
        return " ".join(self.notes) or None

    @property
    def types(self) -> str:
        """The packed type of each key of the messages."""
        types = list(map(self._column_type, self.schema.fields, self.surveys))
        added: ColumnType = "text" if self._domain.json_only else "dateTime"
        return pack([added, *types] if self._adds_timestamp else types)

    def messages(self) -> Iterator[tuple[int, bytes | Refused]]:
        """Yield each row's line number, and its JSON or the error that refuses it."""
        keys = [f"{_string(name)}: " for name in self._keys]
        for lines, texts, refused in self.records.batches():
            errors = dict(refused)
            columns = [self._column(n, lines, cells, errors) for n, cells in enumerate(texts)]
            rows: dict[int, bytes | Refused] = {}
            for line, cells, values in zip(
                lines, zip(*texts, strict=True), map(list, zip(*columns, strict=True)), strict=True
            ):
                try:
                    self._add_time(cells, values)
                except Refused as error:
                    errors[line] = error
                rows[line] = f"{{{', '.join(map(str.__add__, keys, values))}}}".encode()
            yield from sorted((rows | errors).items())

    def _is_text(self, name: str) -> bool:
        return name in self.options.text  # The domain may overrule the types of a Parquet file.

    def _survey(self) -> None:
        super()._survey()
        if not any(survey.samples for survey in self.surveys) and not any(
            batch.lines or batch.refused for batch in self.records.batches()
        ):
            raise Refused("There is no row below a header.")
        self._times = RowTimes(self, self._time_columns) if self._time_columns else None
        self._readers = [
            self.reader(field, zoned=index not in (self._time_columns or ()))
            for index, field in enumerate(self.schema.fields)
        ]
        self._beside = {n for n, name in enumerate(self.names) if name.lower() in TIME_KEYS[1:]}
        self._keys = self.names
        if self._adds_timestamp:
            names = ["timestamp" if name.lower() == "timestamp" else name for name in self.names]
            notes: list[str] = []
            self._keys = distinct_names(["timestamp", *names], notes)
            for note in notes:
                self.records.note(note)

    @cached_property
    def _domain(self) -> DomainTypes:
        return self._recall([survey.name for survey in self.surveys if survey.samples])

    @cached_property
    def _time_columns(self) -> RowTimeColumns | None:
        samples = [survey.samples for survey in self.surveys]
        if not self._is_series or not any(samples):
            return None
        name, options = self.options.time_column, self.options
        finder = RowTimeFinder(self.names, samples, self._cells, options.number, options.text)
        found = finder.find(self.names.index(name) if name else None)
        if found is None:
            raise Refused("The table has no time. Name the column of times with --time-column.")
        return found

    def _cells(self, index: int) -> list[str]:
        """The distinct filled cells of a column."""
        cells = dict[str, None]()
        for batch in self.records.batches():
            cells |= dict.fromkeys(batch.columns[index])
        missing = self.missing(self.names[index])
        return [cell for cell in cells if cell not in missing]

    @cached_property
    def _adds_timestamp(self) -> bool:
        """Whether the columns' own names would not lead every site to the time."""
        if not (columns := self._time_columns):
            return False
        lower = [name.lower() for name in self.names]
        first = next((key for key in TIME_KEYS if key in lower), None)
        own = [lower[index] for index in columns[:2] if index is not None]
        is_found = own == [first] or (own == ["date", "time"] and first == "time")
        return not is_found or any(lower.count(key) > 1 for key in own)

    def _settled(self, index: int, field: Field) -> Field:
        survey, name = self.surveys[index], field.name
        known = self._domain.types.get(name)
        if name in self.options.text or name in self.options.number or not survey.samples:
            return super()._settled(index, field)
        if self._time_columns and index in self._time_columns:
            if index == self._time_columns.clock and field.type == "number":  # Such as 18.30.
                return Field(name, "string")
            is_text = known == "text" or (known is None and self._domain.json_only)
            return Field(name, "string") if is_text and not field.is_numeric else field
        if known in _FIELD_TYPES and (known != "boolean" or not self._domain.json_only):
            return Field(name, _FIELD_TYPES[known])
        keeps_words = self._is_series or known == "number" or self._domain.json_only
        has_codes = survey.first("padded", "code") or (survey.first("12E3") and not known)
        if not known and not has_codes and (doubt := survey.code_or_number):
            if self._is_series and survey.is_mostly_numbers:
                raise Refused(
                    f"Line {doubt[0]}: {excerpt(doubt[1])!r} may be a reading (--number "
                    f"{excerpt(name)!r}) or a tag (--text {excerpt(name)!r}). Say which."
                )
            return field
        if self._is_series and field.is_text and self._is_reading(index, known in NUMERIC):
            return replace(survey.as_number(), bare_number=len(survey.units) > 1)
        if known in NUMERIC and not (known == "number" and has_codes):
            found = field if field.is_numeric else Field(name, "number")
            is_float = known in ("double", "number") or (known == "integer" and found.float_number)
            return replace(found, float_number=is_float)
        if keeps_words and field.is_text and survey.is_mostly_numbers and not has_codes:
            return survey.as_number()
        field = super()._settled(index, field)
        is_asked = self.options.date_order or self.options.zone or self.options.time_column
        if self._domain.json_only and field.type in ("date", "datetime") and not is_asked:
            return Field(name, "string")
        return field

    def _is_reading(self, index: int, is_known: bool) -> bool:
        """Whether a column with cells like 090, 45% or <0.05 holds readings, and not labels."""
        survey = self.surveys[index]
        odd = survey.first("padded", "unit", "limit", "fraction")
        is_words = survey.counts["word"] > survey.numbers and not survey.first("fraction")
        if not odd or is_words or survey.first("code"):
            return False
        name = re.sub("(?<=[a-z])(?=[A-Z])", " ", survey.name).lower()
        if not is_known and survey.first("padded", "unit"):
            is_plain = survey.first("fraction") or survey.units & {"%", "°", "°C", "°F"}
            is_code = _LABEL_NAME.search(name) or (odd[1].isdigit() and len(odd[1]) > 4)
            if is_code or not (is_plain or _ANGLE_NAME.search(name) or self._varies(index)):
                return False
        if odd := survey.first("padded", "unit"):
            self.records.note(
                f"Line {odd[0]}: {excerpt(odd[1])!r} in the column {excerpt(survey.name)!r} is "
                "taken for a reading. To make the column a tag, name it with --text."
            )
        return True

    def _varies(self, index: int) -> bool:
        """Whether a column changes with time as a reading does, judged by the first rows."""
        columns, times_differ = self._first_rows
        return times_differ and len(set(columns[index])) > max(1, len(columns[index]) // 2)

    @cached_property
    def _first_rows(self) -> tuple[Sequence[Sequence[str]], bool]:
        """The first batch by column, and whether each of its rows has a time of its own."""
        columns = next(batch.columns for batch in self.records.batches() if batch.lines)
        parts = (columns[index] for index in self._time_columns or () if index is not None)
        return columns, len(set(zip(*parts, strict=True))) == len(columns[0])

    def _finished(self, field: Field, survey: ColumnSurvey) -> Field:
        field = super()._finished(field, survey)
        word = survey.first("word", "limit", "boolean", "date", "datetime")
        if word and self._keeps_words(field):
            self.records.note(
                f"Line {word[0]}: {excerpt(word[1])!r} stays text in the column of numbers "
                f"{excerpt(field.name)!r}{', and is no point' * self._is_series}."
            )
        return field

    def _keeps_words(self, field: Field) -> bool:
        """Whether a word in a column of numbers is kept as text, or else refuses its row."""
        is_json = self._domain.json_only or self._domain.types.get(field.name) == "number"
        return field.is_numeric and (self._is_series or is_json)

    def _column_type(self, field: Field, survey: ColumnSurvey) -> ColumnType | None:
        known = self._domain.types.get(field.name)
        if not survey.samples or field.type == "any":
            return None
        if not field.is_numeric:
            return _COLUMN_TYPES.get(field.type, "text")
        if known == "number" or (known not in NUMERIC and self._domain.json_only):
            return "number"
        if known in ("decimal", "double"):
            return known
        return (
            "double" if field.float_number else "integer" if field.type == "integer" else "decimal"
        )

    def _column(
        self, index: int, lines: Sequence[int], cells: Sequence[str], errors: dict[int, Refused]
    ) -> list[str]:
        """The JSON of each cell of a column. Adds to `errors` the rows that a cell refuses."""
        field = self.schema.fields[index]
        values, bad = self._readers[index].read_all(cells)
        distinct = dict(zip(cells, values, strict=True))
        is_time, is_aside = index in (self._time_columns or ()), self._is_aside(index)
        for cell in list(bad):
            if is_time or (self._keeps_words(field) and not is_number(cell)):
                distinct[cell] = cell
                del bad[cell]
        is_bare = (field.is_numeric or field.type == "boolean") and not is_aside
        is_wrapped = is_aside or (is_bare and self._is_series and not is_time)

        def as_json(value: str | None) -> str:
            if value is None or (is_bare and _BARE.fullmatch(value)):
                return value or "null"
            return f"[{_string(value)}]" if is_wrapped else _string(value)

        for line, cell in zip(lines, cells, strict=True) if bad else ():
            if cell in bad:
                errors.setdefault(line, bad[cell])
        written = dict(zip(distinct, map(as_json, distinct.values()), strict=True))
        return list(map(written.__getitem__, cells))

    def _is_aside(self, index: int) -> bool:
        """Whether a column of a series holds times, which as tags would split the series."""
        if not self._time_columns or index in self._beside:
            return False
        if index == self._time_columns.time and not self._adds_timestamp:
            return False
        return index in self._time_columns or bool(self.surveys[index].first("datetime"))

    def _add_time(self, cells: Sequence[str], values: list[str]) -> None:
        """Make a row's values give its time at every site, changing them only if they do not."""
        if not (self._times and self._time_columns):
            return
        moment = self._times.read(cells)
        time, clock = self._time_columns[:2]
        if self._adds_timestamp:
            if self.names[time].lower() in TIME_KEYS and not values[time].startswith(("[", '"')):
                values[time] = f'"{moment}"'
            # Only what every site knows for a date or a time is no tag.
            if time in self._beside and not _YEAR_OR_CLOCK.search(values[time]):
                values[time] = f'"{str(moment)[:10]}"'
            if clock is not None and clock in self._beside and ":" not in values[clock]:
                values[clock] = f'"{str(moment)[11:]}"'
            values.insert(0, f'"{moment}"')
            return
        text = self._times.text([value.strip('"') for value in values])
        is_day_number = self.names[time].lower() == "date" and SHORT_COUNT.fullmatch(text)
        if is_day_number or read_portable_time(text) != moment.instant:
            self._rewrite(moment, values, time, clock)

    def _rewrite(
        self, moment: WrittenTime, values: list[str], time: int, clock: int | None
    ) -> None:
        day, _, rest = str(moment).partition("T")
        is_day = clock is not None or not (moment.has_clock or moment.value.tzinfo)
        values[time] = f'"{day if is_day else moment}"'
        if clock is not None:
            values[clock] = f'"{rest}"'
