"""A table's records as text: the rows below its header that have a cell for each column."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables import summaries
from factmesh.formats.tables.delimited import (
    NO_SEPARATOR,
    SAMPLE_ROWS,
    TextChunk,
    TextRow,
    filled_rows,
    swallows_rows,
)
from factmesh.formats.tables.header import TableHeader, check_row_names, find_header
from factmesh.formats.tables.options import ReadOptions
from factmesh.formats.tables.sources import TableSource

_TAIL_ROWS = 30
_MOST_NOTES = 20


class TextBatch(NamedTuple):
    """A batch whose cells are as written."""

    lines: Sequence[int]
    columns: Sequence[Sequence[str]]
    refused: list[tuple[int, Refused]]


class Records:
    """The records of a source. `known` has the names that its header is expected to have."""

    def __init__(self, source: TableSource, options: ReadOptions, known: set[str]) -> None:
        self._source = source
        self.separator = source.text.separator if source.text else NO_SEPARATOR
        self._is_parquet = source.format == "parquet"
        self.left_out: set[int] = set()
        """The lines of totals and notes."""
        self._doubtful: list[int] = []
        """The lines that may be notes or records."""
        self.units_line = 0
        self.unlabelled_line = 0
        """The line of a last row that has numbers but no label, and so may be a total."""
        self.last_line = 1
        self.header = self._find_header(options.header, known)
        self.names, self._notes = self.header.names, [*source.heading.notes, *self.header.notes]
        if not self._is_parquet:
            self._find_notes(is_text=self.names[0] in options.text)

    @property
    def notes(self) -> list[str]:
        """Warnings for the user about what was left out, renamed or kept as text."""
        rest = len(self._notes) - _MOST_NOTES
        return self._notes[:_MOST_NOTES] + [f"There are {rest:,} more warnings."] * (rest > 0)

    def batches(self) -> Iterator[TextBatch]:
        for chunk in self._source.chunks():
            self.last_line = max(self.last_line, chunk.lines[-1])
            yield self._by_column(chunk)

    def _by_column(self, chunk: TextChunk) -> TextBatch:
        lines, rows, width = chunk.lines, chunk.rows, len(self.names)
        is_regular = (
            lines[0] > max(self.header.line, self.units_line)
            and not chunk.spans
            and set(map(len, rows)) == {width}
            and (self._is_parquet or all(map(any, rows)))
            and self.left_out.isdisjoint(lines)
            and not any(line in lines for line in self._doubtful)
            and self.header.cells not in rows
        )
        refused = []
        if not is_regular:
            lines, rows = [], []
            for line, cells in zip(chunk.lines, chunk.rows, strict=True):
                if line <= self.header.line or line in self.left_out:
                    continue
                if not self._is_parquet and (not any(cells) or self._repeats_header(cells)):
                    continue
                if problem := self._problem(line, cells, chunk.spans.get(line)):
                    refused.append((line, Refused(problem)))
                else:
                    lines.append(line)
                    rows.append(cells[:width])
        return TextBatch(lines, list(zip(*rows, strict=True)) or [()] * width, refused)

    def _repeats_header(self, cells: list[str]) -> bool:
        """Whether a row is the header again, as in files that were joined."""
        names = self.header.cells
        if len(names) < 2 or cells[1 : len(names)] != names[1:]:
            return False
        if is_repeat := cells[0].removeprefix("\ufeff") == names[0]:
            self.note("Repeats of the header are left out.")
        return is_repeat

    def _problem(self, line: int, cells: list[str], span: list[str] | None) -> str | None:
        width = len(self.names)
        if line == self.units_line:
            return "The row holds units, not data. Remove it."
        if span and swallows_rows(span, self.separator, width):
            return (
                f"A quote spans lines {line} to {line + len(span) - 1}, which look like rows of "
                'their own. Write a cell that is a quotation mark as """".'
            )
        if len(cells) < width or "".join(cells[width:]).strip():
            quote = f", and quote each cell that holds {self.separator!r}" * bool(self._source.text)
            count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
            return f"The row has {count} and the header {width}. Name every column{quote}."
        if line in self._doubtful:
            return (
                "The row may be a note or a record. Remove it or, to keep it, give --text "
                f"{excerpt(self.names[0])!r}."
            )
        return None

    def note(self, text: str) -> None:
        if text not in self._notes[:_MOST_NOTES]:
            self._notes.append(text)

    def _find_header(self, line: int | None, known: set[str]) -> TableHeader:
        if self._is_parquet:
            names = [field.name for field in self._source.heading.fields]
            return TableHeader(1, names, names, [])
        rows = (row for row in filled_rows(self._source.chunks()) if row.line >= (line or 0))
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        if self._source.text:
            check_row_names(sample, self.separator)
        return find_header(sample, line, known)

    def _find_notes(self, *, is_text: bool) -> None:
        tail, span = deque[TextRow](maxlen=_TAIL_ROWS), None
        for chunk in self._source.chunks():
            last = TextChunk(chunk.lines[-_TAIL_ROWS:], chunk.rows[-_TAIL_ROWS:])
            tail.extend(row for row in filled_rows(iter([last])) if row.line > self.header.line)
            span = span or next(iter(chunk.spans.items()), None)
        if span:
            self.note(f"Line {span[0]}: a quote spans {len(span[1])} lines, which make one row.")
        lines, doubtful = summaries.trailing_notes(list(tail), len(self.names), is_text=is_text)
        if not is_text:
            self._doubtful = doubtful
        elif doubtful:
            self.note(f"Line {doubtful[0]} looks like a note, and is kept as a record.")
        if lines:
            self.left_out.update(lines)
            self.note(f"The notes below the table, from line {lines[0]}, are left out.")
        final = [row for row in tail if row.line not in (*lines, *doubtful)][-3:]
        if summaries.ends_unlabelled(final):
            self.unlabelled_line = final[-1].line
