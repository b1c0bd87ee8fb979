"""A program that writes the workbook or Parquet file on stdin as JSON Lines of text cells.

It runs as a process of its own, because a small file can make either library exhaust memory or
abort. The first line is a `Heading`, and each other line is a chunk of rows.
"""

import itertools
import resource
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables.displayed import Displayed
from factmesh.formats.tables.schema import Field, FieldType
from factmesh.formats.tables.sources import REFUSED, Heading

_MEMORY_BYTES = 4 << 30
_CPU_SECONDS = 600
_CHUNK_CELLS = 20_000
_PARQUET_TYPES: dict[str, FieldType] = {
    "INT": "integer",
    "DECIMAL": "number",
    "DOUBLE": "number",
    "FLOAT": "number",
    "BOOLEAN": "boolean",
    "DATE": "date",
    "TIMESTAMP": "datetime",
    "TIME": "time",
}


def _workbook(sheet: str, mark: str) -> tuple[Heading, Iterator[list[str]]]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum  # noqa: PLC0415

    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    book = CalamineWorkbook.from_filelike(sys.stdin.buffer)
    names = ", ".join(repr(excerpt(name)) for name in book.sheet_names[:20])
    if not sheet:
        shown = [
            one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible
        ]
        if len(shown) > 1:
            shown = [
                name
                for name in shown
                if book.get_sheet_by_name(name, load_merged_cells=False).height
            ] or shown[:1]
        if len(shown) != 1:
            raise Refused(f"The workbook has the sheets {names}. Choose one with --sheet.")
        sheet = shown[0]
    elif sheet not in book.sheet_names:
        raise Refused(f"There is no sheet {excerpt(sheet)!r}. The workbook has {names}.")
    found = book.get_sheet_by_name(sheet, load_merged_cells=False)
    left = found.start[1] if found.start else 0
    rows = found.to_python(skip_empty_area=False)
    with zipfile.ZipFile(sys.stdin.buffer) as archive:
        displayed = Displayed(archive, sheet, mark)
    for number, cells in displayed.cells.items():
        for column, text in cells.items():
            rows[number][column] = text
    heading = Heading(sheet=sheet, notes=tuple(_hidden(displayed, rows)))
    return heading, ([_text(cell, mark) for cell in row[left:]] for row in rows)


def _hidden(displayed: Displayed, rows: list[list[Any]]) -> Iterator[str]:
    """Yield a warning of hidden rows that have values, and one of such columns."""
    lines = [
        number
        for hidden in displayed.hidden_rows
        for number, row in enumerate(rows[hidden.start : hidden.stop], hidden.start + 1)
        if any(cell != "" for cell in row)
    ]
    if lines:
        yield f"Hidden rows are read too: {len(lines):,}, from line {lines[0]} on."
    width = len(rows[0]) if rows else 0
    tops = (
        next((str(row[column]) for row in rows if row[column] != ""), "")
        for hidden in displayed.hidden_columns
        for column in range(hidden.start, min(hidden.stop, width))
    )
    if names := ", ".join(map(repr, filter(None, tops))):
        yield f"Hidden columns are read too: {excerpt(names, 300)}."


def _text(cell: Any, mark: str) -> str:
    match cell:
        case str():
            return cell.strip().replace("\0", "\ufffd")
        case bool():
            return str(cell).lower()
        case float():
            text = repr(cell).removesuffix(".0")
            is_short = 1e-12 < abs(cell) < 1e21
            return (format(Decimal(text), "f") if is_short else text).replace(".", mark)
        case datetime():
            return cell.isoformat().removesuffix("T00:00:00")
        case timedelta():
            minutes, millis = divmod(round(abs(cell) / timedelta(milliseconds=1)), 60_000)
            seconds = f"{millis / 1000:06.3f}".rstrip("0").removesuffix(".")
            return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds}"
    return str(cell)


def _parquet() -> tuple[Heading, Iterator[Any]]:
    import duckdb  # noqa: PLC0415

    settings: Any = {"threads": 1, "memory_limit": "512MB", "temp_directory": ""}
    db = duckdb.connect(config=settings | {"autoinstall_known_extensions": False})
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    file = db.read_parquet("/dev/stdin")
    fields, cells = [], []
    for number, (name, sql_type) in enumerate(zip(file.columns, file.types, strict=True), 1):
        kind, cell = sql_type.id.upper(), f"#{number}"
        if kind in ("LIST", "ARRAY", "STRUCT", "MAP"):
            cell = f"to_json({cell})"
        found = (one for part, one in _PARQUET_TYPES.items() if part in kind)
        field_type: FieldType = "string" if kind == "INTERVAL" else next(found, "string")
        fields.append(Field(name, field_type, float_number=kind in ("DOUBLE", "FLOAT")))
        cells.append(f"coalesce({cell}::VARCHAR, '')")
    result = db.execute(f"SELECT {', '.join(cells)} FROM read_parquet('/dev/stdin')")
    rows = itertools.chain.from_iterable(iter(lambda: result.fetchmany(500), []))
    return Heading(fields=tuple(fields)), itertools.chain([file.columns], rows)


def main(kind: str, sheet: str, mark: str) -> None:
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        heading, rows = _parquet() if kind == "parquet" else _workbook(sheet, mark)
        sys.stdout.buffer.write(msgspec.json.encode(heading) + b"\n")
        for row in rows:
            chunk = [row, *itertools.islice(rows, _CHUNK_CELLS // max(len(row), 1))]
            sys.stdout.buffer.write(msgspec.json.encode(chunk) + b"\n")
    except Exception as error:  # noqa: BLE001  Both libraries raise many classes for a bad file.
        cause = excerpt(str(error).partition("\n")[0].replace("/dev/stdin", "the file"))
        what = "Parquet" if kind == "parquet" else "an .xlsx or .ods workbook"
        message = error if isinstance(error, Refused) else f"It cannot be read as {what}: {cause}"
        sys.stderr.buffer.write(str(message).encode(errors="replace"))
        sys.exit(REFUSED)


if __name__ == "__main__":
    main(*sys.argv[1:])
