"""Splitting delimited text into rows of cells, and finding its separator."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

from factmesh.errors import Refused, TooLarge, excerpt
from factmesh.formats.tables.numbers import is_number

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\0"
"""The separator of a table with one column."""
SAMPLE_ROWS = 100
_MOST_COLUMNS = 100_000
_CHUNK_CHARACTERS = 1 << 17
_LONGEST_LINE = 128 << 20
_QUOTED = re.compile('"[^"]*+"?')
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_DOCUMENT = re.compile(r'\s*(?:\{\s*"|\[\s*[\[{"]|<(?:\?xml|!doctype|html)\b)', re.IGNORECASE)
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNDECODED = re.compile("[\udc80-\udcff]")

csv.field_size_limit(1 << 25)  # No such cell can be signed, and an open quote must end somewhere.


class TextChunk(NamedTuple):
    """Consecutive rows as text, each with the line on which it starts."""

    lines: Sequence[int]
    rows: list[list[str]]
    spans: dict[int, list[str]] = {}  # noqa: RUF012
    """The text of each row that takes several lines, by its first line."""


class TextRow(NamedTuple):
    """One row as text."""

    line: int
    cells: list[str]


def encoding_of(start: bytes, given: str | None) -> str:
    """The encoding that a file's byte-order mark names, or else the given one, or else UTF-8."""
    marked = (name for mark, name in _MARKS.items() if start.startswith(mark))
    encoding = next(marked, given or "utf-8")
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise Refused(
            f"There is no encoding {excerpt(encoding)!r}. Give one such as windows-1252."
        ) from None
    return encoding


def check_width(cells: int) -> None:
    if cells > _MOST_COLUMNS:
        raise TooLarge(f"A table can have {_MOST_COLUMNS:,} columns, not more.")


def _check_line_lengths(file: IO[bytes]) -> None:
    length = 0
    while block := file.read(_CHUNK_CHARACTERS):
        length = 0 if b"\n" in block or b"\r" in block else length + len(block)
        if length > _LONGEST_LINE:
            raise TooLarge(f"A line of the table is over {_LONGEST_LINE >> 20} MiB.")


def _most_cells(lines: list[str], separator: str) -> int:
    """The width of the widest row, found without making its cells."""
    bare = _QUOTED.sub("", "".join(lines)).splitlines()
    return max((line.count(separator) for line in bare), default=0) + 1


def split_line(text: str, separator: str) -> list[str]:
    """The cells of one row. Raises `csv.Error` if its quotes are wrong."""
    if '"' not in text:
        return text.split(separator)
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))


def filled_rows(chunks: Iterator[TextChunk]) -> Iterator[TextRow]:
    for chunk in chunks:
        for line, cells in zip(chunk.lines, chunk.rows, strict=True):
            if "".join(cells).strip():
                yield TextRow(line, cells)


def swallows_rows(span: list[str], separator: str, width: int) -> bool:
    """Whether a quoted cell's lines look like rows of their own, as after a ditto mark."""
    rows = [line.strip("\r\n").split(separator) for line in span if line.strip()]
    if len(rows) < 2 or width < 2 or any(len(cells) != width for cells in rows):
        return False
    return '"' in rows[0] or any(all(map(is_number, cells)) for cells in zip(*rows, strict=True))


class DelimitedText:
    """A CSV file, which can be read from the top any number of times."""

    def __init__(self, file: IO[bytes], encoding: str | None, header: int | None) -> None:
        self.encoding = encoding_of(start := file.read(256), encoding)
        if not header and _DOCUMENT.match(codecs.decode(start, self.encoding, "ignore")):
            raise Refused(
                "The file starts like JSON, XML or a web page. Save it as UTF-8 and name its "
                "--format or, if it is a table, say --header 1."
            )
        _check_line_lengths(file)
        file.seek(0)
        self._text = io.TextIOWrapper(file, self.encoding, "surrogateescape", newline="")
        self.separator = self._find_separator(header or 0)

    def close(self) -> None:
        self._text.close()

    def chunks(self) -> Iterator[TextChunk]:
        return self._chunks(self.separator, _CHUNK_CHARACTERS)

    def _chunks(self, separator: str, size: int) -> Iterator[TextChunk]:
        self._text.seek(0)
        first = 1
        try:
            while lines := self._text.readlines(size):
                if lines[-1].count(separator) >= _MOST_COLUMNS:  # Only the last can be very long.
                    check_width(_most_cells(lines, separator))
                try:
                    rows = list(_reader(lines, separator))
                except csv.Error:
                    rows = []
                cells = list(itertools.chain.from_iterable(rows))
                if len(rows) == len(lines) and list(map(str.strip, cells)) == cells:
                    chunk = TextChunk(range(first, first + len(lines)), rows)
                else:
                    chunk = self._row_by_row(lines, first, separator)
                self._check_decoded(lines, first)
                yield chunk
                first += len(lines)
        except UnicodeError:
            raise Refused(f"The file is not {self.encoding}. Name its --encoding.") from None

    def _row_by_row(self, lines: list[str], first: int, separator: str) -> TextChunk:
        """Read rows that are padded or span lines. Extends `lines` to the end of the last row."""

        def extended() -> Iterator[str]:
            yield from lines
            while line := self._text.readline():
                lines.append(line)
                yield line

        in_quotes = re.compile(rf'(?:^|[{separator}]) *"((?:[^"]++|"")*+)"')
        reader, start = _reader(extended(), separator), 0
        numbers, rows, spans = [], [], {}
        try:
            while start < len(lines):
                cells = next(reader)
                source = lines[start : reader.line_num]
                if list(map(str.strip, cells)) != cells:  # Spaces are kept only inside quotes.
                    quoted = {one.replace('""', '"') for one in in_quotes.findall("".join(source))}
                    cells = [cell if cell in quoted else cell.strip() for cell in cells]
                if len(source) > 1:
                    spans[first + start] = source
                numbers.append(first + start)
                rows.append(cells)
                start = reader.line_num
        except csv.Error as error:
            raise Refused(f"Not CSV at line {first + start}: {error}. Check its quotes.") from None
        return TextChunk(numbers, rows, spans)

    def _check_decoded(self, lines: list[str], first: int) -> None:
        text = "".join(lines)
        if "\0" in text:
            raise Refused("The file holds zero bytes. If it is text, try --encoding utf-16-le.")
        if text.isascii() or not _UNDECODED.search(text):
            return
        number, line = next(one for one in enumerate(lines, first) if _UNDECODED.search(one[1]))
        start = max(0, next(_UNDECODED.finditer(line)).start() - 50)
        data = line[start : start + 100].strip().encode(errors="surrogateescape")
        raise Refused(
            f"Line {number} is not {self.encoding.removesuffix('-sig').upper()}. With --encoding "
            f"windows-1252 it reads {data.decode('cp1252', 'replace')!r}. Give that or the "
            "file's own encoding."
        )

    def _find_separator(self, header: int) -> str:
        """Pick the separator that splits the first rows most evenly. Commas lose a tie."""

        def fit(separator: str) -> tuple[int, bool, int]:
            widths: Counter[int] = Counter()
            try:
                rows = (one for one in filled_rows(self._chunks(separator, 1)) if one[0] >= header)
                for line, cells in itertools.islice(rows, SAMPLE_ROWS):
                    if line == 1 and _DECLARED.fullmatch(text := separator.join(cells)):
                        return (2 * SAMPLE_ROWS if separator in text else 0), True, 0
                    if line == header and len(cells) == 1:
                        break
                    widths[len(cells)] += len(cells) > 1 or not cells[0].startswith("#")
            except TooLarge:
                widths[_MOST_COLUMNS + 1] += 1
            except Refused:
                pass  # It is raised again if this separator is chosen.
            count, width = max(((n, w) for w, n in widths.items() if w > 1), default=(0, 0))
            if 2 * count < widths.total() and next(iter(widths)) == 1:
                count = 0
            return count, count > 0 and separator != ",", width

        fits = {separator: fit(separator) for separator in SEPARATORS}
        best = max(fits, key=fits.__getitem__)
        return best if fits[best][0] else NO_SEPARATOR


def _reader(lines: Iterator[str] | list[str], separator: str) -> "Reader":
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
