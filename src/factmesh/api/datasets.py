"""Datasets: syncing a table, and reading its versions."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from factmesh.api.operation import Operation, Option, Route, Texts, struct_of
from factmesh.api.tables import TableArguments

ChangeKind = Literal["added", "changed", "removed"]
Format = Literal["csv", "jsonl", "parquet", "xlsx", "turtle"]
InputFormat = Literal["csv", "jsonl", "turtle", "trig", "ntriples", "nquads", "rdfxml", "jsonld"]

FORMATS = {
    "csv": "text/csv",
    "jsonl": "application/jsonl",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "turtle": "text/turtle",
}
COPY_HEADER = "Factmesh-Copy"
"""The header of a dataset's content that holds a `DatasetCopy` as JSON."""
NO_VERSION = "none"
"""The `base` of a dataset that does not exist, or is dropped."""

RowId = Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
Base = Annotated[
    str | None, Meta(description="Change nothing unless this `base` of a dry run is still current.")
]

_PATH = "/v1/datasets/{domain}/{name}"


class Column(Struct, frozen=True):
    """A column of a synced file, with its type and its first few cells as they are written."""

    name: str
    type: str
    samples: tuple[str, ...]


class RowChange(Struct, frozen=True):
    """One record that differs. `before` and `after` have its filled cells, by column."""

    change: ChangeKind
    key: dict[str, str]
    before: dict[str, str] | None
    after: dict[str, str] | None


class Synced(Struct, frozen=True):
    """What a sync, a revert or a drop has done, or on a dry run would do."""

    cid: str | None
    """The current version. A drop has none, and nor has a dry run that finds a difference."""
    new: bool
    """Whether a version was made."""
    records: int
    added: int
    changed: int
    removed: int
    key: tuple[str, ...]
    columns: tuple[Column, ...]
    preview: tuple[RowChange, ...]
    """On a dry run by a token that may read, the first few changes of each kind."""
    warnings: tuple[str, ...]
    base: str = NO_VERSION
    """The version that the changes are counted from."""
    read_as: dict[str, str | int] = {}
    """For a table's file: its format, encoding, separator, sheet, header and decimal mark."""


class VersionInfo(Struct, frozen=True):
    """A version of a dataset. `root` is the Merkle root of its records' CIDs."""

    cid: str
    number: int
    issued: str
    records: int
    added: int
    changed: int
    removed: int
    root: str
    previous: str | None
    lost: bool = False
    """Whether it is on a branch that a later sync has won over, after a restore or a recovery."""


class DatasetInfo(Struct, frozen=True):
    """A dataset at its current version. Of its `records`, this site has `held`."""

    name: str
    source: str
    cid: str
    number: int
    issued: str
    records: int
    held: int
    partial: bool
    schema: dict[str, Any] | None


class DatasetCopy(Struct, frozen=True):
    """How much of a version this site could read: `held` of its `records`."""

    cid: str
    records: int
    held: int
    partial: bool
    """False only if the records match the version's Merkle root, and none is hidden."""
    purged: int = 0
    """For a download, how many of the missing records this site has purged."""


class TypeChange(Struct, frozen=True):
    """A column whose type differs between two versions."""

    column: str
    before: str
    after: str


class Diff(Struct, frozen=True):
    """The records that differ between two versions."""

    old: str | None
    new: str
    changes: list[RowChange]
    partial: bool
    """Whether this site lacks records of either version, whose changes are then unknown."""
    more: bool = False
    """Whether `limit` has left changes out."""
    retyped: tuple[TypeChange, ...] = ()
    """If there are any, `changes` leaves out the rows whose cells read the same."""


class TableRow(Struct, frozen=True):
    """A row's cells. `id` ends its IRI, and stays while its key does. `cid` is its record."""

    id: str
    cid: str
    cells: list[str | None]


class RowPage(Struct, frozen=True):
    """Consecutive rows among the `matching` ones of a version."""

    version: VersionInfo
    source: str
    copy: DatasetCopy
    columns: list[tuple[str, str]]
    """The name and type of each column."""
    key: list[str]
    matching: int
    rows: list[TableRow]


class SyncArguments(TableArguments, total=False):
    """The options of a sync: in Python, as parameters in HTTP, and of `factmesh dataset sync`."""

    key: Annotated[Texts, Option("A column that identifies a row. It is remembered.", "COLUMN")]
    format: Annotated[
        InputFormat | None, Option("Default: by the file's suffix or start. csv is any table.")
    ]
    append: Annotated[bool, Option("Add and change rows, and remove none.")]
    dry_run: Annotated[bool, Option("Show the columns and the changes, and store nothing.")]
    force: Annotated[bool, Option("Go ahead even if over half of the rows are removed.")]


class SyncDataset(struct_of(SyncArguments), Operation[Synced], frozen=True, kw_only=True):  # type: ignore[misc]
    """Make a dataset equal to the file in the body. A bad row refuses the whole sync."""

    route = Route("PUT", _PATH, "publish", takes=["application/octet-stream"])
    domain: str
    name: str
    schema: Annotated[str | None, Meta(description="The CID of an object: a Table Schema.")] = None
    base: Base = None


class GetDataset(Operation[bytes], frozen=True):
    """A version's rows, sorted by key. The header Factmesh-Copy says whether any are missing."""

    route = Route("GET", _PATH, "read", gives=[*FORMATS.values()])
    domain: str
    name: str
    source: str | None = None
    version: str | None = None
    where: tuple[str, ...] = ()
    format: Format | None = None
    search: Annotated[str, Meta(max_length=1000, description="Words that a row must have.")] = ""


class ReadRows(Operation[RowPage], frozen=True):
    """A page of a table's rows, in the order of the column `sort` and then of the key.

    A row must have every word of `search` in some cell, whatever its case and accents. It must meet
    all of `where`, and be among `rows` if that is given. With `columns`, the page is as a view of
    those would have it.
    """

    route = Route("POST", f"{_PATH}/rows", "read")
    domain: str
    name: str
    source: str | None = None
    version: str | None = None
    search: Annotated[str, Meta(max_length=1000)] = ""
    where: tuple[str, ...] = ()
    rows: tuple[RowId, ...] | None = None
    columns: tuple[str, ...] = ()
    sort: str | None = None
    descending: bool = False
    offset: Annotated[int, Meta(ge=0, le=1 << 48)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class CorrectCell(Operation[Synced], frozen=True):
    """Make a version in which one cell differs. The row's `record` must still be current."""

    route = Route("POST", f"{_PATH}/correct", "publish")
    domain: str
    name: str
    record: str
    column: str
    value: str


class ListDatasets(Operation[list[DatasetInfo]], frozen=True):
    """List this site's datasets and its copies of partners' datasets."""

    route = Route("GET", "/v1/datasets", "read")


class ListVersions(Operation[list[VersionInfo]], frozen=True):
    """List the versions of a dataset that this site holds, the latest first."""

    route = Route("GET", f"{_PATH}/versions", "read")
    domain: str
    name: str
    source: str | None = None


class DiffDataset(Operation[Diff], frozen=True):
    """Compare two versions. `new` is by default the current one, and `old` the one before it."""

    route = Route("GET", f"{_PATH}/diff", "read")
    domain: str
    name: str
    old: str | None = None
    new: str | None = None
    source: str | None = None
    limit: Annotated[int, Meta(ge=1)] | None = None


class RevertDataset(Operation[Synced], frozen=True):
    """Make a new version that has the records of an earlier one."""

    route = Route("POST", f"{_PATH}/revert", "publish")
    domain: str
    name: str
    version: str
    base: Base = None


class DropDataset(Operation[Synced], frozen=True):
    """Withdraw a dataset with all its records. A revert brings it back."""

    route = Route("DELETE", _PATH, "publish")
    domain: str
    name: str
    base: Base = None
