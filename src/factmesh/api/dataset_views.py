"""Views of datasets, exports that prove a version, and purges by key."""

from typing import Literal

from msgspec import Struct

from factmesh.api.datasets import RowId, Synced
from factmesh.api.ipfs import CAR_TYPE
from factmesh.api.operation import Operation, Route
from factmesh.formats import media_types

_PATH = "/v1/datasets/{domain}/{name}"


class ViewInfo(Struct, frozen=True):
    """A view: some columns and rows of the dataset `of`, which is from the site `source`."""

    name: str
    of: str
    source: str
    columns: tuple[str, ...]
    where: tuple[str, ...]
    error: str | None
    """Why the view is not in step."""
    rows: int | None = None
    """How many rows it is limited to, if they were chosen one by one."""


class RecordPurge(Struct, frozen=True):
    """What a purge of a dataset's records removes."""

    purged: tuple[str, ...]
    """The records, in all versions."""
    derived: tuple[str, ...]
    """Their rows in views, and all else that this site derived from them."""
    version: str | None = None
    """The new version, if the current one had any of the records."""
    warnings: tuple[str, ...] = ()
    scrubbed: bool = False
    """Whether the last trace has left the disk. If not, the daemon keeps trying."""
    unsearchable: int = 0
    """How many assertions may hold the record, but cannot be searched."""


class SetView(Operation[Synced], frozen=True):
    """Keep a dataset in step with some columns and rows of the dataset `of`, as DOMAIN/NAME.

    With no `columns`, it has those that `of` has today. `force` replaces a dataset that is no view.
    `rows` limits it to the rows with these ids.
    """

    route = Route("PUT", f"{_PATH}/view")
    domain: str
    name: str
    of: str
    source: str | None = None
    columns: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    dry_run: bool = False
    force: bool = False
    rows: tuple[RowId, ...] | None = None


class ListViews(Operation[list[ViewInfo]], frozen=True):
    """List this site's views."""

    route = Route("GET", "/v1/views")


class ExportDataset(Operation[bytes], frozen=True):
    """One file that proves every record of a version, and that none is missing."""

    route = Route("GET", f"{_PATH}/export", "read", gives=[CAR_TYPE, media_types.JSON_LINES])
    domain: str
    name: str
    source: str | None = None
    version: str | None = None
    format: Literal["car", "jsonl"] = "car"


class PurgeRecords(Operation[RecordPurge], frozen=True):
    """Purge the record with a key, or the rows that meet conditions, in all versions and views.

    `key` has a value for each column of the dataset's key, or the IRI of an RDF subject.
    `record` names a row by the CID of one of its records. With no key, that takes all equal rows.
    A record under an erasure hold is refused, unless `record` is the CID of the held request.
    If an age limit or a restore has left anything that may hold the record but cannot be searched,
    `unsearchable` must say whether to purge all of that or to keep it.
    """

    route = Route("POST", f"{_PATH}/purge")
    domain: str
    name: str
    key: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    source: str | None = None
    dry_run: bool = False
    record: str | None = None
    unsearchable: Literal["purge", "keep"] | None = None
