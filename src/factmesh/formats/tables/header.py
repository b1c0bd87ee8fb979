"""Finding the line that names a table's columns."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

from factmesh.errors import Refused, excerpt
from factmesh.formats.csv_output import guarded
from factmesh.formats.tables.dates import CLOCK, is_date
from factmesh.formats.tables.delimited import TextRow, check_width
from factmesh.formats.tables.numbers import is_number

_YEAR = re.compile("(1[6-9]|2[01])[0-9]{2}")
_COMMENT_MARK = re.compile(r"#+ +(?!of )")


class TableHeader(NamedTuple):
    """The names of the columns, with the line that gives them."""

    line: int
    names: list[str]
    cells: list[str]
    notes: list[str]


def kind_of_value(cell: str) -> str | None:
    """The kind of value that a cell is, or None for a cell that could be a column's name."""
    if is_number(cell):
        return "year" if _YEAR.fullmatch(cell) else "number"
    if cell.lower() in ("true", "false"):
        return "boolean"
    return "date" if is_date(cell) else "time" if CLOCK.fullmatch(cell) else None


def find_header(sample: list[TextRow], line: int | None, known: set[str]) -> TableHeader:
    """Find the header among a file's first rows. `line` is its line, if the user gave that."""
    if not sample:
        raise Refused("There is no row: the file is empty.")
    check_width(max(len(row.cells) for row in sample))
    if line and sample[0].line != line:
        raise Refused(f"Line {line} is empty, so it cannot be the header.")
    rows = [_trimmed(row.cells) for row in sample]
    unguarded = {guarded(name): name for name in known} | {name: name for name in known}
    rows[0] = [unguarded.get(cell, cell) for cell in rows[0]]
    named = (index for index, cells in enumerate(rows) if known and set(cells) == known)
    index = 0 if line else next(named, None)
    if index is None:
        index = _first_below_titles(rows)
        _check_names(sample[index].line, rows[index:])
        _check_title(sample, rows, index)
    cells, line = rows[index], sample[index].line
    notes = [f"What stands above the header, on line {line}, is left out."] if index else []
    names = [cell or f"column{number}" for number, cell in enumerate(cells, 1)]
    if (mark := _COMMENT_MARK.match(names[0])) and names[0] not in known:
        names[0] = names[0][mark.end() :]
    return TableHeader(line, distinct_names(names, notes), cells, notes)


def check_row_names(sample: list[TextRow], separator: str) -> None:
    """Refuse a table whose rows all have a first cell that the header does not name."""
    if len(sample) < 3:
        return
    names, *rows = (row.cells for row in sample)
    firsts = {cells[0] for cells in rows}
    if (
        len(names) > (1 if _are_counts(*firsts) else 2)  # A shorter line may be a title.
        and all(names)
        and not names[0].startswith("#")
        and len(firsts) == len(rows)
        and all(len(cells) == len(names) + 1 for cells in rows)
        and 2 * sum(bool(cells[-1].strip()) for cells in rows) > len(rows)
    ):
        raise Refused(
            f"The rows have {len(names) + 1} cells and the header {len(names)}. They may start "
            "with row names, as R's write.table saves them: add a name at the header's start, or "
            f"save with row.names=FALSE. Otherwise quote each cell that holds {separator!r}, or "
            "if the first line is a title, give --header 2."
        )


def distinct_names(names: list[str], notes: list[str]) -> list[str]:
    """Number the repeats of a name: flag, flag2."""
    taken, seen = set(names), Counter[str]()
    result = []
    for name in names:
        seen[name] += 1
        new = name
        while seen[name] > 1 and (new := f"{name}{seen[name]}") in taken:
            seen[name] += 1
        taken.add(new)
        result.append(new)
    if renamed := [pair for pair in zip(names, result, strict=True) if pair[0] != pair[1]]:
        old, new = map(excerpt, renamed[0])
        notes.append(f"Columns with one name are numbered: the second {old!r} is {new!r}.")
    return result


def _first_below_titles(rows: list[list[str]]) -> int:
    body = [cells for cells in rows if not cells[0].startswith("#")] or rows
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    if width == 1:  # The other columns may be mostly empty.
        width = max(map(len, body[:5]))
    return next((index for index in range(len(rows)) if not _is_title(rows[index:], width)), 0)


def _is_title(rows: list[list[str]], width: int) -> bool:
    """Whether the first of these rows is a title, a comment, or headings over groups of columns."""
    cells, below = rows[0], rows[1] if len(rows) > 1 else []
    if _COMMENT_MARK.match(cells[0]) or (len(cells) < width and cells[0].startswith("#")):
        is_last = below and not below[0].startswith("#") and len(cells) >= width
        return not (is_last and _has_values(below) and not _has_values(cells))
    if len(rows) > 2 and len(below) == width and not all(cells[1:]) and all(below):
        return not _has_values(below) and _has_values(rows[2])
    return len(cells) < min(width, 3)


def _has_values(cells: list[str]) -> bool:
    return any(kind_of_value(cell) not in (None, "year") for cell in cells[:1000])


def _check_names(line: int, rows: list[list[str]]) -> None:
    """Refuse a header with a value of the same kind as the values below it."""
    names = rows[0]
    steps = {int(b) - int(a) for a, b in itertools.pairwise(names[1:]) if _are_counts(a, b)}
    is_scale = len(names) > 3 and _are_counts(*names[1:]) and len(steps) == 1 and steps != {0}
    if is_scale and not kind_of_value(names[0]):  # Such as wavelengths or hours.
        return
    kinds = list(map(kind_of_value, names[:1000]))
    for index, kind in enumerate(kinds):
        if not kind:
            continue
        below = {kind_of_value(row[index]) for row in rows[1:] if len(row) > index and row[index]}
        if kind == "year":
            is_value = below == {"year"} or all(kinds)
        else:
            is_value = not below or kind in below or (kind == "number" and "year" in below)
        if is_value:
            raise Refused(
                f"The file seems to have no header: line {line} holds the value "
                f"{excerpt(names[index])!r}. Add a header or, if this is one, say --header {line}."
            )


def _are_counts(*cells: str) -> bool:
    return all(cell.isdecimal() and len(cell) < 10 for cell in cells)


def _check_title(sample: list[TextRow], rows: list[list[str]], index: int) -> None:
    """Refuse a table of words whose title could as well be its header."""
    if not index or any(kind_of_value(cell) for row in rows[index + 1 :] for cell in row[:1000]):
        return
    above, header = sample[index - 1], sample[index]
    if above.cells[0].startswith("#"):
        could_name = len(rows[index - 1]) == len(rows[index])
    else:
        is_declaration = above.cells[0].lower().startswith("sep=")
        could_name = above.line + 1 == header.line and len(above.cells) == 1 and not is_declaration
    if could_name:
        first = above.line if above.cells[0].startswith("#") else sample[0].line
        raise Refused(
            f"The header is ambiguous: it may be line {first} (--header {first}), or line "
            f"{header.line} below a title (--header {header.line})."
        )


def _trimmed(cells: list[str]) -> list[str]:
    stripped = [cell.strip() for cell in cells]
    while not stripped[-1]:
        stripped.pop()
    return stripped
