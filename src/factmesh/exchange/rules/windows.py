"""The stored windows of pipelines: their inputs, their results and when they are due."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from factmesh.formats import times
from factmesh.store import PurgeBatch, Repository, own_tables

LATE = times.SECOND // 2
"""How long a window waits for messages that are on their way in."""
RECENT = 60 * times.SECOND
"""An input for a window that ended longer ago than this is backfill."""

# The column `stale`: 0 if the window is up to date, or else why it is computed at `due`.
_CHANGED = 1
_VALIDITY_CHANGES = 2

_BATCH_WINDOWS = 5000
_BATCH_INPUTS = 20_000


class Window(NamedTuple):
    """One time window of a pipeline."""

    start: int
    end: int
    result: str | None
    """The CID of its last result."""
    inputs: list[int]
    """Positions in the log."""


def batch(windows: Iterable[Window]) -> list[Window]:
    """The first of these windows, up to the number that a worker computes in one step."""
    taken, inputs = [], 0
    for window in windows:
        taken.append(window)
        inputs += len(window.inputs)
        if len(taken) == _BATCH_WINDOWS or inputs >= _BATCH_INPUTS:
            break
    return taken


class Windows(Repository):
    """The tables of windows. `job` is the id of a pipeline, and `length` that of its windows."""

    def get(self, job: int, length: int, start: int) -> Window:
        query = "SELECT position FROM window_inputs WHERE deriver = ? AND start = ? ORDER BY 1"
        inputs = self._column(query, (job, start))
        return Window(start, start + length, self.result(job, start), inputs)

    def result(self, job: int, start: int) -> str | None:
        query = "SELECT result FROM windows WHERE deriver = ? AND start = ?"
        return self._value(query, (job, start))

    def starts_of(self, job: int, position: int) -> set[int]:
        query = """SELECT start FROM window_inputs INDEXED BY window_inputs_position
            WHERE position = ? AND deriver = ?"""
        return set(self._column(query, (position, job)))

    def next_due(self, job: int, after: int = -times.FOREVER) -> int:
        query = "SELECT min(due) FROM windows WHERE deriver = ? AND stale AND due > ?"
        (due,) = self._db.execute(query, (job, after)).fetchone()
        return times.FOREVER if due is None else int(due)

    def due(self, job: int, length: int, after: int, until: int, *, singly: bool) -> list[Window]:
        query = """SELECT start FROM windows INDEXED BY windows_due
            WHERE deriver = ? AND stale AND due > ? AND due <= ? ORDER BY due LIMIT ?"""
        values = (job, after, until, 1 if singly else _BATCH_WINDOWS)
        starts = self._db.execute(query, values).fetchall()
        return batch(self.get(job, length, start) for (start,) in starts)

    def add_inputs(self, job: int, placed: Iterable[tuple[int, int]]) -> None:
        """Add pairs of a window's start and an input's position."""
        rows = ((job, start, position) for start, position in placed)
        self._db.executemany(
            "INSERT OR IGNORE INTO window_inputs (deriver, start, position) VALUES (?, ?, ?)", rows
        )

    def remove_inputs(self, job: int, placed: Iterable[tuple[int, int]]) -> None:
        query = "DELETE FROM window_inputs WHERE (deriver, start, position) = (?, ?, ?)"
        self._db.executemany(query, ((job, start, position) for start, position in placed))

    def touch(self, job: int, length: int, starts: Iterable[int]) -> None:
        """Note that the inputs of these windows have changed."""
        now = times.now()

        def due(end: int) -> int:
            return (end if end < now - RECENT else max(end, now)) + LATE

        self._db.executemany(
            f"""INSERT INTO windows (deriver, start, stale, due) VALUES (?, ?, {_CHANGED}, ?)
            ON CONFLICT DO UPDATE SET stale = {_CHANGED}, due = excluded.due""",
            ((job, start, due(start + length)) for start in starts),
        )

    def close(self, job: int, start: int, result: str | None, again: int | None) -> None:
        """Record a window's result. `again` is when an input's validity next begins or ends."""
        self._db.execute(
            """UPDATE windows SET stale = ?, due = coalesce(?, due), result = coalesce(?, result)
            WHERE deriver = ? AND start = ?""",
            (0 if again is None else _VALIDITY_CHANGES, again, result, job, start),
        )

    def set_result(self, job: int, start: int, result: str) -> None:
        """Record a result that the window has not computed here, and leave it due if it is."""
        self._db.execute(
            """INSERT INTO windows (deriver, start, stale, due, result) VALUES (?, ?, 0, 0, ?)
            ON CONFLICT DO UPDATE SET result = excluded.result""",
            (job, start, result),
        )

    def is_waiting(self, job: int, start: int) -> bool:
        """Whether a window's inputs have changed since it was computed."""
        query = f"SELECT 1 FROM windows WHERE deriver = ? AND start = ? AND stale = {_CHANGED}"
        return self._exists(query, (job, start))

    def first_waiting(self, job: int) -> int | None:
        query = f"SELECT min(start) FROM windows WHERE deriver = ? AND stale = {_CHANGED}"
        return self._value(query, (job,))

    def first_input_from(self, job: int, start: int) -> int:
        """The lowest log position of an input of the windows from `start` on, or FOREVER."""
        query = "SELECT min(position) FROM window_inputs WHERE deriver = ? AND start >= ?"
        return int(self._value(query, (job, start)) or times.FOREVER)

    def results_from(self, job: int, start: int) -> list[str]:
        query = "SELECT result FROM windows WHERE deriver = ? AND start >= ? AND result NOT NULL"
        return self._column(query, (job, start))

    def results(self, job: int) -> list[tuple[int, str]]:
        """The start and the last result of each window that is not due."""
        query = (
            "SELECT start, result FROM windows WHERE deriver = ? AND result NOT NULL AND stale != ?"
        )
        return self._db.execute(query, (job, _CHANGED)).fetchall()

    def hand_over(self, job: int, successor: int) -> None:
        self._db.execute("UPDATE windows SET deriver = ? WHERE deriver = ?", (successor, job))
        self._db.execute("UPDATE window_inputs SET deriver = ? WHERE deriver = ?", (successor, job))

    def remove(self, job: int) -> None:
        self._db.execute("DELETE FROM windows WHERE deriver = ?", (job,))
        self._db.execute("DELETE FROM window_inputs WHERE deriver = ?", (job,))


def _on_purge(db: sqlite3.Connection, batch: PurgeBatch) -> None:
    """Forget the windows of a purged input, and compute them again from the other inputs.

    An input that has aged out stays listed, which shows that its windows are incomplete.
    """
    for entry in [] if batch.aged else batch.entries:
        query = "DELETE FROM window_inputs WHERE position = ? RETURNING deriver, start"
        for window in db.execute(query, (entry.position,)).fetchall():
            which = "(deriver, start) = (?1, ?2)"
            db.execute(
                f"""DELETE FROM windows WHERE {which}
                AND NOT EXISTS (SELECT 1 FROM window_inputs WHERE {which})""",
                window,
            )
            db.execute(
                f"""UPDATE windows SET stale = {_CHANGED},
                due = iif(stale = {_VALIDITY_CHANGES}, 0, due) WHERE {which}""",
                window,
            )


own_tables(__name__, "windows", "window_inputs", on_purge=_on_purge)
