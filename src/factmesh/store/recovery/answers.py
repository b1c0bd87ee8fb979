"""The peers that have answered this site's `Recall` since its last restore."""

from collections.abc import Iterable

from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables


class RecallAnswers(Repository):
    """Stores who has answered, and whether the answer was whole on every page."""

    def all(self) -> dict[str, bool]:
        return dict(self._db.execute("SELECT site, whole FROM heard"))

    def add(self, site: str, *, whole: bool) -> None:
        self._db.execute("INSERT OR IGNORE INTO heard (site, whole) VALUES (?, ?)", (site, whole))

    def has(self, site: str) -> bool:
        return self._exists("SELECT 1 FROM heard WHERE site = ?", (site,))

    def forget(self, sites: Iterable[str]) -> None:
        self._db.executemany("DELETE FROM heard WHERE site = ?", zip(sites))


own_tables(__name__, "heard", on_purge=None)
