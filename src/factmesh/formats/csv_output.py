"""Writing query results and datasets as CSV for spreadsheets."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO

_FORMULA = re.compile(r"(?![+-]?[0-9.]+([eE][+-]?[0-9]+)?\Z)(\s*[=+\-@]|[\t\r])")
_NEEDS_QUOTES = re.compile(r'[",\r\n]|\A\s|\s\Z')


def guarded(cell: str) -> str:
    """A cell that looks like a formula gets a ', or a spreadsheet would run it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def stream_csv(names: Sequence[str], rows: Iterable[Sequence[str | None]], out: BinaryIO) -> None:
    """Write CSV with each cell `guarded`. None is an empty cell.

    A cell with outer spaces is quoted, since readers drop those of other cells.
    """
    text = io.TextIOWrapper(out, "utf-8", newline="")
    write, is_formula = csv.writer(text).writerow, _FORMULA.match
    try:
        for row in itertools.chain([names], rows):
            cells = [(f"'{cell}" if is_formula(cell) else cell) if cell else "" for cell in row]
            if [*map(str.strip, cells)] == cells:
                write(cells)
            else:
                text.write(",".join(map(_quoted, cells)) + "\r\n")
    finally:
        text.detach()


def write_csv(names: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    stream_csv(names, rows, out := io.BytesIO())
    return out.getvalue()
