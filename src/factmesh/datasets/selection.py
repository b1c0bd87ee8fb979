"""Which rows and columns of a table a reader wants, and in which order."""

from array import array
from typing import Any, NamedTuple

from factmesh.api.datasets import DatasetCopy
from factmesh.datasets import reading
from factmesh.datasets.versions import HeldVersion
from factmesh.errors import BadRequest, Refused, excerpt


class Selection(NamedTuple):
    """Some rows and columns of a table, in some order. `ReadRows` describes the fields."""

    search: str = ""
    where: tuple[str, ...] = ()
    rows: tuple[str, ...] | None = None
    columns: tuple[str, ...] = ()
    sort: str | None = None
    descending: bool = False


class Selected(NamedTuple):
    """The log positions of a selection's rows, in order."""

    positions: "array[int]"
    copy: DatasetCopy
    until: int
    """When an age limit may next hide one of the dataset's rows."""


def shown_columns(held: HeldVersion, wanted: Selection) -> tuple[dict[str, Any], list[int]]:
    """The schema of the selected columns, and the index of each in the whole table."""
    if (schema := held.version.schema) is None:
        raise Refused("The dataset is no table, so it has no rows. Download it instead.")
    indexes = {name: n for n, name in enumerate(reading.properties_of(held.dataset.domain, schema))}
    names = dict.fromkeys(wanted.columns or indexes)
    for name in (*names, *([] if wanted.sort is None else [wanted.sort])):
        if name not in indexes or name not in names:
            raise BadRequest(f"The table has no column {excerpt(name)!r}.")
    key, chosen = schema.get("primaryKey", []), [indexes[name] for name in names]
    fields = [schema["fields"][index] for index in chosen]
    return {"fields": fields, "primaryKey": key if names.keys() >= set(key) else []}, chosen
