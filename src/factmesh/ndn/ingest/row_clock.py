"""Reads the time of each row of a payload, from the columns that give it."""

from collections.abc import Callable, Collection, Sequence
from datetime import tzinfo
from functools import cache
from operator import itemgetter

from factmesh.formats.tables.clock_columns import RowTimeFinder
from factmesh.formats.tables.options import DateOrder
from factmesh.formats.tables.time_columns import (
    TimeColumns,
    check_utc,
    find_unclear_zones,
    two_zones,
    zone_in,
)
from factmesh.formats.tables.time_of_day import RowTimeColumns, with_colons
from factmesh.ndn.ingest.timestamps import read_moment


class RowClock:
    """The columns that give a table's times. `samples` are a few cells of each column."""

    def __init__(
        self,
        names: Sequence[str],
        samples: Sequence[Sequence[str]],
        found: TimeColumns,
        given: tzinfo | None,
    ) -> None:
        self.given = given
        """The payload's zone, for the times that have none."""
        self._fixed: tuple[str | None, tzinfo | None] | None = None
        """The zones to read every row with, if the name of the time's column gives one."""
        self._is_unclear = False
        """Whether a column may give zones that cannot be read."""
        self._names, self._samples = names, samples
        self._use(RowTimeColumns(*found))

    def _use(self, parts: RowTimeColumns) -> None:
        self.parts = parts
        is_plain = parts.clock is None and all(
            cell == with_colons(cell) for cell in self._samples[parts.time]
        )
        self.text: Callable[[list[str]], str] = itemgetter(parts.time) if is_plain else parts.joined
        """Gives a row's date and time as one text."""

    def settle(self, cells: Callable[[int], Collection[str]], *, published: bool) -> None:
        """Find the time of day and the zone, and refuse columns that may misdate the rows.

        `cells` gives all distinct cells of a column. If the rows are `published`, a time such as
        18.30 has been found to be no decimal number, which one row alone cannot show.
        """
        names, (time, clock), cells = self._names, self.parts[:2], cache(cells)
        finder = RowTimeFinder(names, self._samples, cells, texts=names if published else ())
        self._use(finder.around(time if clock is None else clock))
        time, clock = self.parts[:2]
        if label := zone_in(names, clock, time):
            self._fixed = (None, None) if label.upper() in ("UTC", "GMT") else (label, self.given)
        elif not self.given and self.parts.zone is None:
            check_utc(names, cells, time, clock)
            self._is_unclear = bool(find_unclear_zones(names, cells))

    @property
    def columns(self) -> set[int]:
        """The indexes of the columns that give a row's time and zone."""
        return {index for index in self.parts if index is not None}

    def zone(self, cells: list[str]) -> str | None:
        """Return a row's time zone, or None if no column gives it, by its name or its cells.

        An unclear zone is empty text.
        """
        if self._is_unclear:
            return ""
        if self._fixed and self._fixed[0]:
            return self._fixed[0]
        return None if self.parts.zone is None else cells[self.parts.zone]

    def read(self, cells: list[str], order: DateOrder | None) -> int:
        if not self._fixed:
            zone = None if self.parts.zone is None else cells[self.parts.zone]
            return read_moment(self.text(cells), zone, order, self.given)
        text, (label, given) = self.text(cells), self._fixed
        instant = read_moment(text, label, order, given)
        if label and given and instant != read_moment(text, None, order, given):
            raise two_zones(label)
        return instant
