"""The options that settle how a table is read, wherever a table is taken."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

from msgspec import Meta

from factmesh.api.operation import Option
from factmesh.formats.tables import ReadOptions
from factmesh.formats.tables.options import DateOrder


class TableArguments(TypedDict, total=False):
    """The fields of `ReadOptions`: in Python, as parameters in HTTP, and of commands."""

    encoding: Annotated[str | None, Option("Table: such as windows-1252. Default: UTF-8.", "NAME")]
    sheet: Annotated[str | None, Option("Table: the sheet of a workbook.", "NAME")]
    header: Annotated[
        int | None,
        Option(
            "Table: the line that names the columns, if in doubt.",
            "LINE",
            wire=Annotated[int, Meta(ge=1, le=1 << 31)] | None,
        ),
    ]
    decimal: Annotated[Literal[".", ","] | None, Option("Table: the decimal mark, if in doubt.")]
    text: Annotated[Sequence[str], Option("Table: a column to keep as written.", "COLUMN")]
    number: Annotated[Sequence[str], Option("Table: a column to read as numbers.", "COLUMN")]
    na: Annotated[Sequence[str], Option("Table: a cell that means a missing value.", "TEXT")]
    date_order: Annotated[DateOrder | None, Option("Table: the order of day, month and year.")]
    time_column: Annotated[str | None, Option("Table: the column of each row's time.", "COLUMN")]
    zone: Annotated[
        str | None, Option("Table: the zone of times without one, such as Europe/Berlin.", "ZONE")
    ]


def read_options(arguments: Mapping[str, Any]) -> ReadOptions:
    """The `TableArguments` among a call's arguments. For a struct, pass `structs.asdict` of it."""
    given: dict[str, Any] = {}
    for name, default in zip(
        ReadOptions.__struct_fields__, ReadOptions.__struct_defaults__, strict=True
    ):
        if value := arguments.get(name):
            is_one = isinstance(value, str)
            given[name] = value if default is None else (value,) if is_one else tuple(value)
    return ReadOptions(**given)
