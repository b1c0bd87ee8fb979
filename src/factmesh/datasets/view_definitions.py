"""The definitions of this site's views. They never leave the site."""

import sqlite3
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from factmesh.assertion.dataset import dataset_iri, row_id
from factmesh.datasets.conditions import unknown_column
from factmesh.store import Repository, own_tables
from factmesh.store.sqlite.tables import PurgeBatch


class DatasetName(Struct, frozen=True):
    """The full name of a dataset."""

    source: str
    domain: str
    name: str

    @property
    def iri(self) -> str:
        return dataset_iri(self.source, self.domain, self.name)

    def __str__(self) -> str:
        return f"{self.domain}/{self.name}"


class ViewDefinition(Struct, frozen=True):
    """The dataset `own` has these columns of the rows of `of` that meet all conditions."""

    own: DatasetName
    of: DatasetName
    columns: tuple[str, ...]
    where: tuple[str, ...]
    types: tuple[tuple[str, str], ...] = ()
    """Each column's type when the view was made. The conditions compare by these, but text
    that has become numbers or dates is ordered as those."""
    rows: tuple[str, ...] | None = None
    """The ids of the only rows that it may have, if they were chosen one by one."""

    def missing_column(self, names: Sequence[str]) -> str | None:
        """A column that the view shows or tests, and that is not among `names`."""
        missing = [name for name in self.columns if name not in names]
        missing += filter(None, (unknown_column(names, text) for text in self.where))
        return next(iter(missing), None)


_decode = msgspec.msgpack.Decoder(ViewDefinition).decode


class ViewDefinitions(Repository):
    """Stores each view under its dataset's IRI, with the reason if it is not in step."""

    def all(self) -> list[ViewDefinition]:
        return [*map(_decode, self._column("SELECT definition FROM dataset_views"))]

    def get(self, iri: str) -> ViewDefinition | None:
        data = self._value("SELECT definition FROM dataset_views WHERE iri = ?", (iri,))
        return _decode(data) if data else None

    def error(self, iri: str) -> str | None:
        return self._value("SELECT error FROM dataset_views WHERE iri = ?", (iri,))

    def put(self, view: ViewDefinition, error: str | None = None) -> None:
        if (view, error) != (self.get(view.own.iri), self.error(view.own.iri)):
            self._db.execute(
                "INSERT OR REPLACE INTO dataset_views (iri, definition, error) VALUES (?, ?, ?)",
                (view.own.iri, msgspec.msgpack.encode(view), error),
            )

    def remove(self, iri: str) -> None:
        self._db.execute("DELETE FROM dataset_views WHERE iri = ?", (iri,))

    def downstream(self, iri: str) -> list[ViewDefinition]:
        """The views of a dataset, and the views of those, each after the one that it reads."""
        views = self.all()
        found = [view for view in views if view.of.iri == iri]
        for parent in found:
            found += [view for view in views if view.of == parent.own]
        return found


def _forget_rows(db: sqlite3.Connection, batch: PurgeBatch) -> None:
    """Remove the ids of purged rows, by which a guess at their keys could be confirmed.

    An age limit takes old records of rows that are still in use, so it removes no id.
    """
    purged = {row_id(entry.header) for entry in batch.entries if entry.header.record}
    views = ViewDefinitions(db)
    for view in views.all() if purged and not batch.aged else ():
        if view.rows and not purged.isdisjoint(view.rows):
            kept = tuple(row for row in view.rows if row not in purged)
            views.put(msgspec.structs.replace(view, rows=kept), views.error(view.own.iri))


own_tables(__name__, "dataset_views", on_purge=_forget_rows)
