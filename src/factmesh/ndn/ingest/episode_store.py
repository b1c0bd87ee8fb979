"""Stores episodes, such as a participant's visits to places, and lets later ones correct them."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import lru_cache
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
    """Its payload's place in the order of all payloads. A higher rank overrides it."""
    kept_from: int = 0
    """The end of the last purged episode that overrode it. It labels no earlier row."""
    listed_in: str = ""
    """Marks of the later payloads that overlap it and list it again. They do not override it."""

    def yields_to(self, other: "Episode") -> bool:
        """Whether another episode counts instead of this one, where both apply."""
        return other.rank > self.rank and _mark(other.upload) not in self.listed_in


_COLUMNS = ", ".join(Episode._fields)
_LENGTHS = ", ".join(f"({digits}, {10**digits})" for digits in range(1, len(str(OPEN_END)) + 1))
_NEAR = f"""WITH lengths (digits, longest) AS (VALUES {_LENGTHS})
    SELECT {_COLUMNS} FROM lengths CROSS JOIN episodes INDEXED BY episodes_by_length
    WHERE reach = ?1 AND user IN (?2, ?3) AND kind = ?4 AND length(until - since) = digits
    AND since BETWEEN ?5 - longest AND ?6 AND until >= ?5"""
"""Finds the episodes that touch a time span. An episode's length bounds how early it can start."""
_NEXT_START = """SELECT since FROM episodes INDEXED BY episodes_by_user
    WHERE reach = ? AND user = ? AND kind = ? AND since > ? ORDER BY since LIMIT 1"""


def json_of(*parts: object) -> str:
    return msgspec.json.encode(parts).decode()


def _words(text: str) -> Words:
    return tuple(msgspec.json.decode(text))


def parent_of(source: Words) -> Words:
    """Return the name above a source stream, and above mGuard's `data_analysis`."""
    return source[:-2] if source[-2:-1] == ("data_analysis",) else source[:-1]


def _mark(upload: bytes) -> str:
    return f"{upload[:8].hex()};"


@lru_cache(4096)
def _named_user(reach: str) -> str:
    """Return the user that a reach's name stands for."""
    match msgspec.json.decode(reach):
        case ["of", list(source)]:
            return "".join(parent_of(tuple(source))[-1:])
        case words:
            return "".join(words[-1:])


def whose(episode: Episode) -> tuple[str, str, str, str]:
    """Return the reach, both forms of the user, and the kind. Under study/p7, no user is p7."""
    named = _named_user(episode.reach)
    users = ("", named) if episode.user in ("", named) else (episode.user, episode.user)
    return episode.reach, *users, episode.kind


def as_sent(episode: Episode) -> tuple[object, ...]:
    """Return what is equal for a stay in any two payloads, however its row is written."""
    until = OPEN_END if episode.is_open else episode.until
    return *whose(episode), episode.since, until, episode.value


def in_order(episodes: Iterable[Episode]) -> list[Episode]:
    """Sort episodes for adding. Open ones go last and latest first, so their ends are known."""
    return sorted(episodes, key=lambda one: (one.is_open, -one.since * one.is_open))


def _overrides(later: Episode, earlier: Episode) -> bool:
    overlaps = max(later.since, earlier.since) < min(later.until, earlier.until)
    return overlaps and earlier.yields_to(later)


def _overlaps(firsts: list[Episode], seconds: list[Episode]) -> Iterator[tuple[Episode, Episode]]:
    """Yield each episode of one list with each that it overlaps in another, in one sweep."""
    current: tuple[list[Episode], list[Episode]] = ([], [])
    sided = [(one, 0) for one in firsts] + [(one, 1) for one in seconds]
    for one, side in sorted(sided, key=lambda pair: pair[0].since):
        others = current[1 - side]
        others[:] = [other for other in others if other.until > one.since]
        yield from ((other, one) if side else (one, other) for other in others)
        current[side].append(one)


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
        self,
        episodes: Sequence[Episode],
        upload: bytes,
        cutoff: Callable[[str], int] = lambda _: 0,
        listed: Container[object] = (),
    ) -> list[Episode]:
        """Store a payload's episodes, which correct those of earlier payloads.

        Return those that outlast their user's `cutoff`. The others only correct, and their values
        are never written. None corrects a stay that the payload has `listed`, by `as_sent`.
        """
        kept = []
        with self.store.writing():
            sole = {reach: self.sole_user(reach) for reach in {one.reach for one in episodes}}
            rank = self._rank(upload)
            for one in in_order(episodes):
                ranked = one._replace(upload=upload, rank=rank)
                if self._add(ranked, cutoff(one.user), listed):
                    kept.append(one)
            for one in {(whose(one), cutoff(one.user)): one for one in episodes}.values():
                early = self._near(one, 0, before := cutoff(one.user))
                self._remove([e for e in early if e.until <= before and e.value == _REMOVED])
            for reach, user in sole.items():
                if user and not self.sole_user(reach):
                    self._mark_stale(reach, 0, OPEN_END)
        return kept

    def _rank(self, upload: bytes) -> int:
        """Return the rank of the latest payload, whose episodes may come in several steps."""
        tops = list(self._select("true ORDER BY rank DESC LIMIT 1"))
        return max((top.rank + (top.upload != upload) for top in tops), default=1)

    def _add(self, new: Episode, cutoff: int, listed: Container[object]) -> bool:
        """Store an episode, replace those with the same start, and end the open ones before it."""
        if new.is_open:
            reach, *users, kind = whose(new)
            starts = (self.store.scalar(_NEXT_START, reach, u, kind, new.since) for u in users)
            new = new._replace(until=min(start or OPEN_END for start in starts))
        others = [
            old
            for old in self._spare(new, listed)
            if old.since == new.since or (old.is_open and old.since < new.since < old.until)
        ]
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
            elif old.yields_to(new) or (old.is_open and old.value == new.value):
                self._delete(old)
        self._insert(_blanked(new, cutoff))
        self._mark_stale(new.reach, new.since, max(one.until for one in (new, *others)))
        return new.until > cutoff

    def _spare(self, new: Episode, listed: Container[object]) -> Iterator[Episode]:
        """Yield the episodes near a new one, having marked those that its payload lists again."""
        for old in self._near(new, new.since, new.until if listed else new.since):
            is_hit = _overrides(new, old) or (old.since == new.since and old.yields_to(new))
            if is_hit and any(as_sent(one) in listed for one in (old, old._replace(is_open=True))):
                self._insert(marked := old._replace(listed_in=old.listed_in + _mark(new.upload)))
                yield marked
            else:
                yield old

    def _near(self, like: Episode, since: int, until: int) -> list[Episode]:
        """Return the episodes of the same participant and kind that overlap or touch a span."""
        return list(map(Episode._make, self.store.db.execute(_NEAR, (*whose(like), since, until))))

    def holds(self, stay: Episode) -> bool:
        """Whether a stay is as it was sent, but for an open one's end or its successor's start."""
        same = (
            one
            for one in self._near(stay, stay.since, stay.since)
            if (one.since, one.value) == (stay.since, stay.value)
        )
        if not (kept := next((e for e in same if stay.is_open or e.until == stay.until), None)):
            return False
        near = self._near(stay, kept.since, kept.until)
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

    def move(self, pairs: Iterable[tuple[Episode, Episode]]) -> None:
        """Store episodes under another user or reach, unless a later one there replaces them."""
        with self.store.writing():
            for old, new in pairs:
                self._delete(old)
                near = self._near(new, new.since, new.since)
                if not any(one.since == new.since and new.yields_to(one) for one in near):
                    self._insert(new)
                for reach in {old.reach, new.reach}:
                    self._mark_stale(reach, old.since, old.until)

    def users_of(self, source: Words) -> set[str]:
        """Return the users that a stream's episodes name."""
        query = "SELECT DISTINCT user FROM episodes WHERE source = ? AND user > ''"
        return {user for (user,) in self.store.db.execute(query, [json_of(*source)])}

    def without_user(self, source: Words) -> list[Episode]:
        return list(self._select("source = ? AND user = ''", json_of(*source)))

    def from_first_release(self, reach: str) -> list[Episode]:
        """Return a reach's episodes with no user and no payload. Their source may be a guess."""
        return list(self._select("reach = ? AND user = '' AND upload = x''", reach))

    def remove(self, is_about: Callable[[Words, str], bool], before: int) -> int:
        """Remove the episodes that ended by `before`, chosen by their source stream and user."""
        with self.store.writing():
            ended = self._select("until <= ?", before)
            chosen = [one for one in ended if is_about(source_of(one), one.user)]
            self._remove(chosen, keeps_start=before < OPEN_END)
        return sum(one.value != _REMOVED for one in chosen)

    def _remove(self, chosen: list[Episode], *, keeps_start: bool = True) -> None:
        last = {whose(one): one for one in sorted(chosen, key=attrgetter("since", "rank"))}
        starts = {
            one._replace(until=one.since, value=_REMOVED, is_open=False, kept_from=0, listed_in="")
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
        for (reach, kind, user), group in groups.items():
            query = f"""SELECT {_COLUMNS} FROM episodes INDEXED BY episodes_by_user
                WHERE reach = ?1 AND kind = ?2 AND since < ?4 AND user """
            query += "IN (?3, '')" if user else ">= ?3"
            found = self.store.db.execute(query, (reach, kind, user, max(e.until for e in group)))
            ends: dict[Episode, int] = {}
            for one, old in _overlaps(group, list(map(Episode._make, found))):
                if _overrides(one, old) and one.until > ends.get(old, old.kept_from):
                    ends[old] = one.until
            for old, end in ends.items():
                self._insert(old._replace(kept_from=end))
                self._mark_stale(old.reach, old.since, end)

    def without_source(self) -> list[Episode]:
        """Return the episodes that the file's first format stored, until they get a source."""
        return list(self._select("source = '[]'"))

    def rewrite(self, old: Iterable[Episode], new: Iterable[Episode]) -> None:
        """Store episodes in place of others, and leave the rows' labels as they are."""
        with self.store.writing():
            for one in old:
                self._delete(one)
            for one in new:
                self._insert(one)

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
