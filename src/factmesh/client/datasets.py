"""The client's calls for datasets. A dataset is named as DOMAIN/NAME."""

import io
import json
import os
import warnings
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import IO, Any, Unpack

import msgspec

from factmesh.api import datasets as api
from factmesh.api.operation import Texts
from factmesh.api.publishing import AddObject
from factmesh.client.base import Base, target_of
from factmesh.client.documents import Document, encoded, syntax_of, texts
from factmesh.client.frames import Frame, FrameLibrary, frame_as_parquet, frame_of_parquet, is_frame
from factmesh.config.home import private_draft
from factmesh.errors import Refused, excerpt
from factmesh.formats import media_types

_LISTS = ("key", "text", "number", "na")


class PartialCopy(UserWarning):
    """The site does not hold, or may not show, all records of a dataset's version."""


def split_name(dataset: str) -> tuple[str, str]:
    domain, _, name = dataset.partition("/")
    if not domain or not name:
        raise Refused(f"{excerpt(dataset)!r} is not DOMAIN/NAME, such as geo/countries.")
    return domain, name


def partial_note(copy: api.DatasetCopy) -> str:
    if copy.purged and copy.held + copy.purged == copy.records:
        return (
            f"This copy is partial: {copy.purged:,} of the version's {copy.records:,} records "
            f"{'has' if copy.purged == 1 else 'have'} been purged."
        )
    if copy.held < copy.records:
        return (
            f"This copy is partial: it has {copy.held:,} of the version's {copy.records:,} "
            "records. The others are barred by a contract, refused by shapes, hidden or purged."
        )
    return "This copy is partial: its records are not exactly those of the source's version."


def _format_of(path: Path) -> str | None:
    """The format that a file's suffix names, also before .gz."""
    syntax = media_types.syntax_by_suffix(path.name)
    if syntax == "rdfxml" and path.is_file() and path.suffix.lower() != ".gz":
        with path.open("rb") as file:
            syntax = syntax_of(path.name, file.read(4096))
    if syntax == "json":
        raise Refused("A .json file may be JSON Lines or JSON-LD. Give --format jsonl or jsonld.")
    return "csv" if syntax and media_types.INPUT[syntax] in media_types.TABLES else syntax


class DatasetCalls(Base):
    """Syncing, reading, comparing, reverting and dropping datasets."""

    def sync_dataset(
        self,
        dataset: str,
        table: Path | bytes | str | IO[bytes] | Frame,
        *,
        schema: Document | None = None,
        **options: Unpack[api.SyncArguments],
    ) -> api.Synced:
        """Make a dataset equal to a table: a file, its contents, or a frame of pandas, Polars or
        Arrow. A `str` is text, not a name."""
        domain, name = split_name(dataset)
        given: dict[str, Any] = dict(options)
        given |= {option: texts(given[option]) for option in _LISTS if option in given}
        if isinstance(table, io.TextIOBase):
            raise Refused("The file is open as text. Open it with 'rb', or give its Path.")
        if is_frame(table):
            table = frame_as_parquet(table)
        elif isinstance(table, Path) and not given.get("format"):
            given["format"] = _format_of(table)
        if schema is not None:
            given["schema"] = self.call(AddObject(), encoded(schema))["cid"]
        with ExitStack() as stack:
            body = stack.enter_context(table.open("rb")) if isinstance(table, Path) else table
            operation = api.SyncDataset(domain=domain, name=name, **given)
            synced: api.Synced = self.call(
                operation, encoded(body) if isinstance(body, str) else body
            )
        return synced

    def save_dataset(
        self,
        dataset: str,
        file: str | os.PathLike[str] | IO[bytes],
        *,
        format: api.Format | None = None,
        source: str | None = None,
        version: str | None = None,
        where: Texts = (),
    ) -> api.DatasetCopy:
        """Write a dataset to a stream, or to a path, which gets it whole or not at all."""
        target = target_of(
            api.GetDataset(*split_name(dataset), source, version, texts(where), format)
        )
        headers: dict[str, str] = {}
        with ExitStack() as stack:
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(private_draft(Path(file)))
            file.writelines(self._connection.download(target, headers))
        return msgspec.json.decode(headers[api.COPY_HEADER.lower()], type=api.DatasetCopy)

    def get_dataset(
        self,
        dataset: str,
        *,
        source: str | None = None,
        version: str | None = None,
        where: Texts = (),
        frame: FrameLibrary | None = None,
    ) -> Any:
        """A dataset's rows as dicts with exact numbers, or as a table of the library `frame`.

        If any rows are missing, it warns of a `PartialCopy`.
        """
        format: api.Format = "parquet" if frame else "jsonl"
        out = io.BytesIO()
        copy = self.save_dataset(
            dataset, out, format=format, source=source, version=version, where=where
        )
        if copy.partial:
            warnings.warn(partial_note(copy), PartialCopy, stacklevel=2)
        if frame:
            return frame_of_parquet(out.getvalue(), frame)
        return [json.loads(line, parse_float=Decimal) for line in out.getvalue().splitlines()]

    def datasets(self) -> list[api.DatasetInfo]:
        """This site's datasets and its copies of partners' datasets."""
        return self.call(api.ListDatasets())

    def dataset_log(self, dataset: str, *, source: str | None = None) -> list[api.VersionInfo]:
        """The versions that this site holds, the latest first."""
        return self.call(api.ListVersions(*split_name(dataset), source))

    def diff_dataset(
        self,
        dataset: str,
        old: str | None = None,
        new: str | None = None,
        *,
        source: str | None = None,
    ) -> api.Diff:
        """Compare two versions: by default the current one with the one before it."""
        return self.call(api.DiffDataset(*split_name(dataset), old, new, source))

    def revert_dataset(self, dataset: str, version: str) -> api.Synced:
        """Make a new version that has the records of an earlier one."""
        return self.call(api.RevertDataset(*split_name(dataset), version))

    def drop_dataset(self, dataset: str) -> api.Synced:
        """Withdraw a dataset with all its records. A revert brings it back."""
        return self.call(api.DropDataset(*split_name(dataset)))
