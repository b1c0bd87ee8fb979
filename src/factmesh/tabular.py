"""CSV as spreadsheets save it, read as one JSON object for each row.

The whole file is looked at before any row is given, since a later cell can show what an earlier
one means: that 1,234 has a decimal comma, or that 12345 is a postcode like 01234.
"""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from factmesh.errors import Refused, excerpt

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 50
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_CODE = re.compile(r"0[0-9]+|\+[0-9]{7,}")
_SPACES = " \u00a0\u202f'"
_BOOLEANS = ("true", "false")


def _number(mark: str, groupers: str) -> re.Pattern[str]:
    whole = f"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{groupers}][0-9]{{3}})+"
    return re.compile(
        rf"([+\-−]?)(?=[{mark}]?[0-9])({whole})?(?:[{mark}]([0-9]+))?([eE][+-]?[0-9]{{1,3}})?"
    )


_NUMBERS = {".": _number(".", f",{_SPACES}"), ",": _number(",", f".{_SPACES}")}

csv.field_size_limit(1 << 30)


class Table:
    """`lines` gives the file's lines from the top each time that it is called.

    `decimal` is ".", "," or None to work it out. The columns in `text` are never read as numbers.
    """

    def __init__(
        self,
        lines: Callable[[], Iterable[str]],
        decimal: str | None = None,
        text: Iterable[str] = (),
    ) -> None:
        self._lines = lines
        self._separator = self._find_separator()
        self.warning: str | None = None
        self._header_line, self._names = self._find_header()
        if unknown := set(text) - set(self._names):
            raise Refused(f"There is no column {excerpt(unknown.pop())!r} to keep as text.")
        self._text = {at for at, name in enumerate(self._names) if name in text}
        self._decimal = self._survey(decimal)

    def rows(self) -> Iterator[tuple[int, bytes | Refused]]:
        """Each row's line, and its JSON or why it has none."""
        keys = [json.dumps(name, ensure_ascii=False) for name in self._names]
        for line, cells in self._body():
            if not self._fits(cells):
                cause = f"The row has {len(cells)} cells and the header {len(keys)}."
                yield line, Refused(f"{cause} Quote each cell that holds {self._separator!r}.")
                continue
            members = (f"{key}: {self._value(at, cells[at])}" for at, key in enumerate(keys))
            yield line, f"{{{', '.join(members)}}}".encode()

    def _fits(self, cells: list[str]) -> bool:
        width = len(self._names)
        return len(cells) >= width and not "".join(cells[width:]).strip()

    def _value(self, column: int, cell: str) -> str:
        bare = cell.strip()
        if not bare:
            return "null"
        if column not in self._text:
            if bare.lower() in _BOOLEANS:
                return bare.lower()
            if match := _NUMBERS[self._decimal].fullmatch(bare):
                sign, whole, fraction, exponent = match.groups("")
                digits = re.sub(r"\D", "", whole) or "0"
                return f"{'-' * (sign in ('-', '−'))}{digits}{fraction and '.'}{fraction}{exponent}"
        return json.dumps(cell, ensure_ascii=False)

    def _records(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._lines(), delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise Refused(f"Not CSV at line {line}: {error}. Check its quotes.") from None
        except UnicodeDecodeError:
            raise Refused('The file is not UTF-8. Save it as "CSV UTF-8".') from None

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        return (row for row in self._records(self._separator) if row[0] > self._header_line)

    def _find_separator(self) -> str:
        """The one that splits the most of the first rows alike. A tie means decimal commas."""

        def fit(separator: str) -> tuple[int, bool, int]:
            widths: Counter[int] = Counter()
            try:
                for line, cells in itertools.islice(self._records(separator), _SAMPLE_ROWS):
                    if line == 1 and _DECLARED.fullmatch(text := separator.join(cells)):
                        return (2 * _SAMPLE_ROWS if separator in text else 0), True, 0
                    widths[len(cells)] += len(cells) > 1
            except Refused:
                pass  # It is raised again if this separator is chosen.
            width, rows = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
            return (
                (rows if 2 * rows >= sum(widths.values()) else 0),
                rows > 0 and separator != ",",
                width * bool(rows),
            )

        return max(_SEPARATORS, key=fit)

    def _find_header(self) -> tuple[int, list[str]]:
        sample = list(itertools.islice(self._records(self._separator), _SAMPLE_ROWS))
        if len(sample) < 2:
            raise Refused("There is no row below a header.")
        filled = [_trimmed(cells) for _, cells in sample]
        width = Counter(map(len, reversed(filled))).most_common(1)[0][0]
        for (line, _), cells in zip(sample, filled, strict=True):
            if len(cells) >= width and not cells[0].startswith("# "):
                break
            if len(cells) > 2 and not cells[0].startswith("#"):
                break  # Too wide for a title: the rows below it are at fault.
            self.warning = f"What stands above the header, up to line {line}, is not published."
        names = [cell or f"column{at}" for at, cell in enumerate(cells, 1)]
        numbers = sum(
            bool(_NUMBERS["."].fullmatch(name) or _NUMBERS[","].fullmatch(name)) for name in names
        )
        if numbers == len(names) or (numbers and self.warning):
            raise Refused(f"Line {line} should name the columns, but holds numbers. Add a header.")
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise Refused(f"Line {line} names two columns {excerpt(name)!r}. Rename one.")
        return line, names

    def _survey(self, decimal: str | None) -> str:
        """Find the columns of codes, and which decimal mark the numbers show."""
        seen: dict[tuple[int, tuple[str, ...]], tuple[int, str]] = {}
        words: set[int] = set()
        for line, cells in self._body():
            for at, cell in enumerate(cells[: len(self._names)] if self._fits(cells) else ()):
                if _CODE.fullmatch(bare := cell.strip()):
                    self._text.add(at)
                elif "." in bare or "," in bare:
                    marks = tuple(mark for mark, form in _NUMBERS.items() if form.fullmatch(bare))
                    seen.setdefault((at, marks), (line, bare))
                    words.update(() if marks else (at,))
        cases = {
            marks: found for (at, marks), found in seen.items() if at not in self._text | words
        }
        point, comma, either = (cases.get(marks) for marks in ((".",), (",",), (".", ",")))
        if decimal or not (point or comma or either):
            return decimal or "."
        if bool(point) != bool(comma):
            return "." if point else ","
        doubtful = [
            found for (at, marks), found in seen.items() if len(marks) == 2 and "," in found[1]
        ]
        if not point and not doubtful and self._separator != ";":
            return "."
        line, cell = comma or next(iter(doubtful), None) or either or (0, "")
        raise Refused(
            f"Line {line}: {excerpt(cell)} is ambiguous. Say which mark is the decimal one with "
            "--decimal, or keep its column as it is with --text."
        )


def _trimmed(cells: list[str]) -> list[str]:
    stripped = [cell.strip() for cell in cells]
    while not stripped[-1]:
        stripped.pop()
    return stripped
