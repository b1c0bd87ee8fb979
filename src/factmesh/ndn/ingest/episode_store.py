"""Stores episodes, such as a participant's visits to places, and lets later ones correct them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec

from factmesh.ndn.access.attributes import UNKNOWN
from factmesh.ndn.ingest.sensor_csv import OPEN_END
from factmesh.ndn.producer.state import StateFile
from factmesh.ndn.wire.names import Words
from factmesh.store.sqlite.tables import own_ndn_tables

_REMOVED = ""
"""The value of an episode that ended by a cutoff. No label is empty."""


class Episode(NamedTuple):
    """A time interval in which a label applies to a participant's rows."""

    reach: str
    """The prefix of the streams to label, or the source stream if a mapping file applies."""
    until: int
    since: int
    kind: str
    value: str
    user: str
    owner: str
    """The prefix of the participant's streams, if the source stream's name shows it."""
    source: str
    is_open: bool
    """Whether it came with no end, and so lasts until the participant's next episode."""
    upload: bytes = b""
    """The digest of its payload. The episodes of one payload do not correct each other."""
    rank: int = 0
    """Its payload's place in the order of those with this reach. A higher rank overrides it."""
    kept_from: int = 0
    """The end of the last purged episode that overrode it. It labels no earlier row."""


_COLUMNS = ", ".join(Episode._fields)
_SAME_PARTICIPANT = "reach = ?1 AND user IN (?2, ?3) AND kind = ?4"


def json_of(*parts: object) -> str:
    return msgspec.json.encode(parts).decode()


def _words(text: str) -> Words:
    return tuple(msgspec.json.decode(text))


def parent_of(source: Words) -> Words:
    """Return the name above a source stream, and above mGuard's `data_analysis`."""
    return source[:-2] if source[-2:-1] == ("data_analysis",) else source[:-1]


def _whose(episode: Episode) -> tuple[str, str, str, str]:
    """Return the values for `_SAME_PARTICIPANT`. Under study/p7, no user is the same as p7."""
    named = "".join(one for one in _words(episode.reach)[-1:] if isinstance(one, str))
    users = ("", named) if episode.user in ("", named) else (episode.user, episode.user)
    return episode.reach, *users, episode.kind


def _overrides(later: Episode, earlier: Episode) -> bool:
    overlaps = max(later.since, earlier.since) < min(later.until, earlier.until)
    return overlaps and later.rank > earlier.rank


def _blanked(episode: Episode, cutoff: int) -> Episode:
    return episode if episode.until > cutoff else episode._replace(value=_REMOVED)


def source_of(episode: Episode) -> Words:
    """Return an episode's stream. One that was stored without it is known by its reach."""
    match msgspec.json.decode(episode.reach):
        case ["of", list(source)]:
            return tuple(source)
        case reach:
            return _words(episode.source) or (*reach, "semantic_location")


class EpisodeStore:
    """The table `episodes`, and the times at which it has changed.

    An episode is never cut into pieces, as a later one may replace it or the one that overrides it.
    Of a participant's removed episodes only the last start stays, to end an open one that is late.
    """

    def __init__(self, store: StateFile) -> None:
        self.store = store

    def add(
        self, episodes: Sequence[Episode], upload: bytes, cutoff: Callable[[str], int] = lambda _: 0
    ) -> list[Episode]:
        """Store a payload's episodes, which correct those of earlier payloads.

        Return those that outlast their user's `cutoff`. The others only correct, and their values
        are never written: open ones go last and latest first, so that their ends are known.
        """
        kept = []
        with self.store.writing():
            sole = {reach: self.sole_user(reach) for reach in {one.reach for one in episodes}}
            ranks = {reach: self._rank(reach, upload) for reach in sole}
            for one in sorted(episodes, key=lambda e: (e.is_open, -e.since * e.is_open)):
                if self._add(one._replace(upload=upload, rank=ranks[one.reach]), cutoff(one.user)):
                    kept.append(one)
            for reach, before in {(one.reach, cutoff(one.user)) for one in episodes}:
                condition = "reach = ? AND until <= ? AND value = ?"
                self._remove(list(self._select(condition, reach, before, _REMOVED)))
            for reach, user in sole.items():
                if user and not self.sole_user(reach):
                    self._mark_stale(reach, 0, OPEN_END)
        return kept

    def _rank(self, reach: str, upload: bytes) -> int:
        """Return the rank of the latest payload, whose episodes may come in several steps."""
        tops = list(self._select("reach = ? ORDER BY rank DESC LIMIT 1", reach))
        return max((top.rank + (top.upload != upload) for top in tops), default=1)

    def _add(self, new: Episode, cutoff: int) -> bool:
        """Store an episode, replace those with the same start, and end the open ones before it."""
        whose = _whose(new)
        if new.is_open:
            query = f"SELECT min(since) FROM episodes WHERE {_SAME_PARTICIPANT} AND until > ?5"
            following = self.store.scalar(f"{query} AND since > ?5", *whose, new.since)
            new = new._replace(until=following or OPEN_END)
        condition = "until >= ?5 AND (since = ?5 OR is_open AND since < ?5 AND until > ?5)"
        others = list(self._select(f"{_SAME_PARTICIPANT} AND {condition}", *whose, new.since))
        closed = {old.value for old in others if not old.is_open}
        if new.is_open and new.value in closed:
            return True  # The stay's end arrived first.
        # A removed episode with the same start may have been its end, or another stay.
        if is_in_doubt := new.is_open and (_REMOVED in closed or new.until <= cutoff):
            new = new._replace(value=UNKNOWN)
        for old in others:
            if old.since < new.since:
                self._delete(old)
                self._insert(_blanked(old._replace(until=new.since), cutoff))
            elif is_in_doubt:
                self._delete(old)
                self._insert(old._replace(value=old.value and UNKNOWN))
            elif old.rank < new.rank or (old.is_open and old.value == new.value):
                self._delete(old)
        self._insert(_blanked(new, cutoff))
        self._mark_stale(new.reach, new.since, max(one.until for one in (new, *others)))
        return new.until > cutoff

    def holds(self, stay: Episode) -> bool:
        """Whether a stay is as it was sent, but for an open one's end or its successor's start."""
        condition = f"{_SAME_PARTICIPANT} AND until >= ?5 AND since <= ?6"
        near = list(self._select(condition, *_whose(stay), stay.since, stay.until))
        same = (one for one in near if (one.since, one.value) == (stay.since, stay.value))
        if not (kept := next((e for e in same if stay.is_open or e.until == stay.until), None)):
            return False
        later = sorted(
            (one.since, one.until)
            for one in near
            if one.value != kept.value and _overrides(one, kept)
        )
        reached = later[0][0] if later else kept.until
        if later and reached <= kept.since:
            return False
        for since, until in later:
            if since <= reached:
                reached = max(reached, until)
        return reached >= kept.until

    def remove(self, is_about: Callable[[Words, str], bool], before: int) -> int:
        """Remove the episodes that ended by `before`, chosen by their source stream and user."""
        with self.store.writing():
            ended = self._select("until <= ?", before)
            chosen = [one for one in ended if is_about(source_of(one), one.user)]
            self._remove(chosen, keeps_start=before < OPEN_END)
        return sum(one.value != _REMOVED for one in chosen)

    def _remove(self, chosen: list[Episode], *, keeps_start: bool = True) -> None:
        last = {_whose(one): one for one in sorted(chosen, key=attrgetter("since", "rank"))}
        starts = {
            one._replace(until=one.since, value=_REMOVED, is_open=False, kept_from=0)
            for one in last.values()
            if keeps_start
        }
        gone = [one for one in chosen if one not in starts]
        for episode in gone:
            self._delete(episode)
            self._mark_stale(episode.reach, episode.since, episode.until)
        self._keep_overridden(gone)
        for start in starts.difference(chosen):
            self._insert(start)

    def _keep_overridden(self, removed: list[Episode]) -> None:
        """Keep the episodes that the removed ones corrected from labelling those times again."""
        groups = defaultdict[tuple[str, str, str], list[Episode]](list)
        for one in removed:
            groups[one.reach, one.kind, one.user].append(one)
        for whose, group in groups.items():
            users = "user IN (?3, '')" if whose[2] else "user >= ?3"
            condition = f"reach = ?1 AND kind = ?2 AND {users} AND since < ?4"
            for old in list(self._select(condition, *whose, max(one.until for one in group))):
                end = max((one.until for one in group if _overrides(one, old)), default=0)
                if end > old.kept_from:
                    self._insert(old._replace(kept_from=end))
                    self._mark_stale(old.reach, old.since, end)

    def _select(self, condition: str, *values: object) -> Iterator[Episode]:
        query = f"SELECT {_COLUMNS} FROM episodes WHERE {condition}"
        return map(Episode._make, self.store.db.execute(query, values))

    def _insert(self, episode: Episode) -> None:
        marks = ", ".join("?" * len(episode))
        self.store.db.execute(f"REPLACE INTO episodes ({_COLUMNS}) VALUES ({marks})", episode)

    def _delete(self, episode: Episode) -> None:
        query = """DELETE FROM episodes
            WHERE (reach, until, since, kind, value, user, owner) = (?, ?, ?, ?, ?, ?, ?)"""
        self.store.db.execute(query, episode[:7])

    def _mark_stale(self, reach: str, since: int, until: int) -> None:
        query = """INSERT INTO stale_spans (reach, since, until) VALUES (?1, ?2, ?3)
            ON CONFLICT DO UPDATE SET since = min(since, ?2), until = max(until, ?3)"""
        self.store.db.execute(query, (reach, since, until))

    def mark_rows_stale(self, stream: Words, moments: Sequence[int]) -> None:
        with self.store.writing():
            self._mark_stale(json_of(*stream[:-1]), min(moments), max(moments) + 1)

    def mark_all_stale(self) -> None:
        with self.store.writing() as db:
            for (reach,) in db.execute("SELECT DISTINCT reach FROM episodes").fetchall():
                self._mark_stale(reach, 0, OPEN_END)

    def has_stale(self) -> bool:
        return bool(self.store.scalar("SELECT 1 FROM stale_spans LIMIT 1"))

    def stale_under(self, reaches: Iterable[str]) -> tuple[int, int] | None:
        """Return the times between which the rows under some reaches may have outdated labels."""
        query = """SELECT min(since), max(until) FROM stale_spans
            WHERE reach IN (SELECT value FROM json_each(?))"""
        ((since, until),) = self.store.db.execute(query, [json_of(*reaches)])
        return None if since is None else (since, until)

    def clear_stale(self) -> None:
        with self.store.writing() as db:
            db.execute("DELETE FROM stale_spans")

    def sole_user(self, reach: str) -> str | None:
        """Return the user that a reach's episodes name, unless they name none or several."""
        query = "SELECT user FROM episodes WHERE reach = ? AND user > ? ORDER BY user LIMIT 1"
        first: str | None = self.store.scalar(query, reach, "")
        return None if first and self.store.scalar(query, reach, first) else first

    def between(self, reach: str, first: int, last: int) -> Iterator[Episode]:
        """Yield a reach's episodes that cover any time from `first` to `last`, inclusive."""
        return self._select("reach = ? AND until > ? AND since <= ?", reach, first, last)


own_ndn_tables(__name__, "episodes", "stale_spans")
