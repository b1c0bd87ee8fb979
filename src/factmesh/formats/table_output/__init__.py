"""Writing a table as CSV, JSON Lines, Parquet or a workbook.

A table is a Frictionless Table Schema and rows of cells in XSD's spelling, with None for a missing
value. No format rounds a value: what a format's types cannot hold exactly is written as text.
"""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from factmesh.formats.csv_output import stream_csv, write_csv
from factmesh.formats.table_output.jsonl import write_jsonl
from factmesh.formats.table_output.parquet import write_parquet
from factmesh.formats.table_output.xlsx import MARK, write_xlsx

__all__ = ["is_as_written", "write_table"]


def write_table(
    format: str,
    schema: Mapping[str, Any],
    rows: Iterable[Sequence[str | None]],
    out: BinaryIO,
    spill: Path | None = None,
) -> None:
    """Write "csv", "jsonl", "parquet" or "xlsx". Parquet needs temporary files, under `spill`."""
    types = {field["name"]: field.get("type", "string") for field in schema["fields"]}
    if format == "csv":
        stream_csv(list(types), rows, out)
    elif format == "parquet":
        write_parquet(types, rows, out, spill)
    else:
        {"jsonl": write_jsonl, "xlsx": write_xlsx}[format](types, rows, out)


def is_as_written(path: Path, names: Sequence[str]) -> bool:
    """Whether a file is a workbook from `write_table`, or starts with the header that it writes.

    An editor may have changed the line ends, or added a byte-order mark.
    """
    header = write_csv(names, ()).removesuffix(b"\r\n")
    with path.open("rb") as file:
        start = file.read(len(BOM_UTF8 + header) + 1).removeprefix(BOM_UTF8)
        if start.startswith((header + b"\r", header + b"\n")):
            return True
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(MARK)))
        return file.read() == MARK
