"""The client's calls for views of datasets, exports of versions and purges by key."""

import os
from pathlib import Path
from typing import Literal

from factmesh.api import dataset_views as api
from factmesh.api.datasets import Synced
from factmesh.api.operation import Texts
from factmesh.client.admin import export_format
from factmesh.client.base import Base, method, target_of
from factmesh.client.datasets import split_name
from factmesh.client.documents import texts
from factmesh.config.home import private_draft


class DatasetViewCalls(Base):
    """Making views, exporting a version and purging records."""

    views = method(api.ListViews)

    def view_dataset(
        self,
        dataset: str,
        of: str,
        *,
        source: str | None = None,
        columns: Texts = (),
        where: Texts = (),
        dry_run: bool = False,
        force: bool = False,
    ) -> Synced:
        """Keep `dataset` in step with some columns and rows of the dataset `of`."""
        domain, name = split_name(dataset)
        return self.call(
            api.SetView(domain, name, of, source, texts(columns), texts(where), dry_run, force)
        )

    def export_dataset(
        self,
        dataset: str,
        path: str | os.PathLike[str],
        *,
        format: Literal["car", "jsonl"] | None = None,
        source: str | None = None,
        version: str | None = None,
    ) -> None:
        """Write a file that proves every record of a version, and that none is missing."""
        format = format or export_format(Path(path))
        target = target_of(api.ExportDataset(*split_name(dataset), source, version, format))
        with private_draft(Path(path)) as file:
            file.writelines(self._connection.download(target))

    def purge_records(
        self,
        dataset: str,
        key: Texts = (),
        *,
        where: Texts = (),
        record: str | None = None,
        unsearchable: Literal["purge", "keep"] | None = None,
        source: str | None = None,
        dry_run: bool = False,
    ) -> api.RecordPurge:
        """Purge rows from all versions and views: by key, by conditions, or by a record's CID."""
        domain, name = split_name(dataset)
        chosen = texts(key), texts(where), source, dry_run, record, unsearchable
        return self.call(api.PurgeRecords(domain, name, *chosen))
