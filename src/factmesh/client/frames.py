"""Tables of pandas, Polars and Arrow. They travel as Parquet, and each library stays optional."""

import importlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

from factmesh.errors import Refused

FrameLibrary = Literal["pandas", "polars", "arrow"]
Frame = Any
"""A table of pandas or Polars, or anything with Arrow's stream interface."""

_DOUBLE_DIGITS = 15
_QUOTIENT = re.compile(r"[+-]?[0-9]*\.[0-9]{10,}")
_XSD = "http://www.w3.org/2001/XMLSchema#"
_DAY, _CLOCK = "[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?"
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?|[+-]?INF|NaN"
_COLUMN_TYPES = {
    "integer": ("integer|long|int|short|byte|nonNegativeInteger|positiveInteger", "[+-]?[0-9]+"),
    "number": ("integer|long|int|decimal|double|float", _NUMBER),
    "boolean": ("boolean", "true|false|0|1"),
    "date": ("date", _DAY),
    "datetime": ("dateTime", f"{_DAY}T{_CLOCK}(Z|[+-][0-9]{{2}}:[0-9]{{2}})?"),
}
"""For each type of a Table Schema: the XSD datatypes that it covers, and their spelling."""


def is_frame(table: object) -> bool:
    return hasattr(table, "__arrow_c_stream__") or bool(_libraries(table) & {"pandas", "polars"})


def frame_as_parquet(table: Any) -> bytes:
    """A frame as a file. A pandas index becomes a column, unless it is unnamed row numbers."""
    out, libraries = io.BytesIO(), _libraries(table)
    try:
        with _installed():
            if "polars" in libraries:
                table.lazy().collect().write_parquet(out)
            elif "pandas" in libraries:
                levels = [at for at in range(table.index.nlevels) if _is_data(table.index, at)]
                table = table.reset_index(levels) if levels else table
                table.rename(columns=str).to_parquet(out, index=False, engine="pyarrow")
            else:
                arrow = importlib.import_module("pyarrow").table(table)
                importlib.import_module("pyarrow.parquet").write_table(arrow, out)
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        cause = "; ".join(map(str, error.args))
        raise Refused(f"The frame cannot be read as a table: {cause}") from None
    return out.getvalue()


def _is_data(index: Any, at: int) -> bool:
    level = index.get_level_values(at)
    return level.name is not None or level.inferred_type not in ("integer", "empty")


def frame_of_parquet(data: bytes, library: FrameLibrary) -> Any:
    """A file as a frame. In pandas and Polars, decimals of up to 15 digits become floats."""
    if library not in get_args(FrameLibrary):
        raise Refused(f"There is no frame {library!r}. Use 'pandas', 'polars' or 'arrow'.")
    with _installed():
        if library == "polars":
            polars = importlib.import_module("polars")
            frame = polars.read_parquet(io.BytesIO(data))
            return frame.with_columns(
                column.cast(polars.String).cast(polars.Float64)
                for column in frame
                if column.dtype.is_decimal() and column.dtype.precision <= _DOUBLE_DIGITS
            )
        arrow = importlib.import_module("pyarrow")
        table = importlib.import_module("pyarrow.parquet").read_table(io.BytesIO(data))
        if library == "arrow":
            return table
        for index, field in enumerate(table.schema):
            if arrow.types.is_decimal(field.type) and field.type.precision <= _DOUBLE_DIGITS:
                # A direct cast does not always give the nearest double.
                floats = table.column(index).cast("string").cast("float64")
                table = table.set_column(index, field.name, floats)
        pandas = importlib.import_module("pandas")
        nullable = {arrow.int64(): pandas.Int64Dtype(), arrow.bool_(): pandas.BooleanDtype()}
        return table.to_pandas(types_mapper=nullable.get)


def frame_of_results(results: dict[str, Any], library: FrameLibrary) -> Any:
    """SPARQL results as a frame. A column whose values are of several kinds is text.

    In pandas and Polars, a column of numbers with quotients such as averages holds floats.
    """
    from factmesh.formats.table_output import write_table  # noqa: PLC0415

    names, bindings = results["head"]["vars"], results["results"]["bindings"]
    if not names:
        raise Refused("The query selects no variable, so its result has no columns.")
    fields = [
        {"name": name, "type": _column_type([row[name] for row in bindings if name in row])}
        for name in names
    ]
    rows = ([_text(row[name]) if name in row else None for name in names] for row in bindings)
    write_table("parquet", {"fields": fields}, rows, out := io.BytesIO())
    frame = frame_of_parquet(out.getvalue(), library)
    for name in (f["name"] for f in fields if f["type"] == "number" and library != "arrow"):
        cells = [row[name]["value"] if name in row else None for row in bindings]
        if any(map(_QUOTIENT.fullmatch, filter(None, cells))):
            floats = [None if cell is None else float(cell) for cell in cells]
            if library == "polars":
                polars = importlib.import_module("polars")
                frame = frame.with_columns(polars.Series(name, floats, polars.Float64))
            else:
                frame[name] = floats
    return frame


def _text(term: dict[str, str]) -> str:
    return f"_:{term['value']}" if term["type"] == "bnode" else term["value"]


def _column_type(terms: list[dict[str, str]]) -> str:
    datatypes = {term.get("datatype", "") for term in terms}
    for kind, (names, spelling) in _COLUMN_TYPES.items():
        if terms and datatypes <= {_XSD + name for name in names.split("|")}:
            fits = re.compile(spelling).fullmatch
            return kind if all(fits(term["value"]) for term in terms) else "string"
    return "string"


def _libraries(table: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(table).mro()}


@contextmanager
def _installed() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        name = (error.name or "pyarrow").partition(".")[0]
        raise Refused(f"This needs {name}. Install it with: pip install {name}") from None
