"""Labels rows by time, using episodes such as a participant's visits to places."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec

from factmesh.errors import Refused, excerpt
from factmesh.ndn.access.attributes import LOCATION, UNKNOWN, Label, plain
from factmesh.ndn.ingest.attribute_mapping import AttributeMapping
from factmesh.ndn.ingest.columns import (
    USERS,
    are_rivals,
    check_one_participant,
    place_column,
    user_of,
)
from factmesh.ndn.ingest.sensor_csv import OPEN_END, SensorRow, SensorTable, is_moment, window_of
from factmesh.ndn.producer.state import StateFile
from factmesh.ndn.wire.names import Words, begins
from factmesh.store.sqlite.tables import own_ndn_tables

_MAX_VALUE_LENGTH = 200
_MAX_LABELS = 40  # Their pseudonyms must fit in a name.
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


def _text(*parts: object) -> str:
    return msgspec.json.encode(parts).decode()


def _words(text: str) -> Words:
    return tuple(msgspec.json.decode(text))


def _parent(source: Words) -> Words:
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


def _latest_labels(episodes: list[Episode], time: int) -> set[Label]:
    """Return the labels that a row gets from the episodes that cover it."""
    top = {(one.reach, one.kind): one.rank for one in sorted(episodes, key=attrgetter("rank"))}
    return {
        Label(one.kind, one.value)
        for one in episodes
        if one.rank == top[one.reach, one.kind] and one.kept_from <= time
    }


class EpisodeIndex:
    """Stores episodes in the table `episodes`, and looks up the labels of rows.

    An episode is never cut into pieces, as a later one may replace it or the one that overrides it.
    Of a participant's removed episodes only the last start stays, to end an open one that is late.
    """

    def __init__(
        self, store: StateFile, mapping: AttributeMapping, participant_component: int
    ) -> None:
        self.store = store
        self._mapping = mapping
        self._participant = participant_component

    def is_source(self, stream: Words) -> bool:
        return stream in self._mapping.columns or plain(stream[-1]).endswith("semantic-location")

    def own_kinds(self, stream: Words) -> set[str]:
        """Return the kinds of label that a stream's rows give to themselves."""
        if stream in self._mapping.columns:
            return {kind for kind, _ in self._mapping.columns[stream]}
        return {LOCATION} if self.is_source(stream) else set()

    def check(self, stream: Words, table: SensorTable) -> None:
        """Refuse a table of places that may hold several participants without saying so."""
        is_places = self.is_source(stream) and stream not in self._mapping.columns
        if is_places and not self._owner(stream, ""):
            check_one_participant(table)

    def episodes(self, stream: Words, table: SensorTable, row: SensorRow) -> list[Episode]:
        """Return the episodes that a row of a source stream describes."""
        since, until, window = window_of(table, row)
        if stream in self._mapping.columns:
            columns = [
                (kind, table.column(name), name) for kind, name in self._mapping.columns[stream]
            ]
        else:
            columns = [(LOCATION, place_column(table, window), "semantic_location")]
        user_column = table.column(*USERS)
        if not table.columns and window + 2 < len(row.cells):
            user_column = window + 2
        user = user_of(row.cells, user_column)
        owner = self._owner(stream, user)
        is_mapped = stream in self._mapping.columns
        may_be_shared = user_column is not None or (self._participant and not is_mapped)
        if not table.columns:  # A cell before the window may be a user.
            may_be_shared = may_be_shared or not all(map(is_moment, row.cells[:window]))
        if may_be_shared and not user and not owner:
            raise Refused("It does not say whose it is. Fill in its user.")
        reach = _text("of", stream) if is_mapped else _text(*owner or _parent(stream))
        episodes, origin = [], (user, _text(*owner), _text(*stream), until == OPEN_END)
        for kind, column, name in columns:
            if column is None or column >= len(row.cells):
                raise Refused(f"It has no column {excerpt(name)!r} to take a label from.")
            if len(value := plain(row.cells[column])) > _MAX_VALUE_LENGTH:
                raise Refused(f"Its {kind} is longer than {_MAX_VALUE_LENGTH} characters.")
            episodes.append(Episode(reach, until, since, kind, value, *origin))
        return episodes

    def _owner(self, stream: Words, user: str) -> Words:
        """Return the participant's prefix, or () if unsure: a wide guess would mislabel others."""
        parent = _parent(stream)
        if self._participant:
            return parent[: self._participant] if self._participant <= len(parent) else ()
        return parent[: parent.index(user) + 1] if user in parent else ()

    def add(
        self, episodes: Sequence[Episode], upload: bytes, cutoff: Callable[[str], int] = lambda _: 0
    ) -> list[Episode]:
        """Store a payload's episodes, which correct those of earlier payloads.

        Return those that outlast their user's `cutoff`. The others only correct, and their values
        are never written: open ones go last and latest first, so that their ends are known.
        """
        kept = []
        with self.store.writing():
            sole = {reach: self._sole_user(reach) for reach in {one.reach for one in episodes}}
            ranks = {reach: self._rank(reach, upload) for reach in sole}
            for one in sorted(episodes, key=lambda e: (e.is_open, -e.since * e.is_open)):
                if self._add(one._replace(upload=upload, rank=ranks[one.reach]), cutoff(one.user)):
                    kept.append(one)
            for reach, before in {(one.reach, cutoff(one.user)) for one in episodes}:
                condition = "reach = ? AND until <= ? AND value = ?"
                self._remove(list(self._select(condition, reach, before, _REMOVED)))
            for reach, user in sole.items():
                if user and not self._sole_user(reach):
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
            chosen = [one for one in ended if is_about(_source_of(one), one.user)]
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
            self._mark_stale(_text(*stream[:-1]), min(moments), max(moments) + 1)

    def mark_all_stale(self) -> None:
        with self.store.writing() as db:
            for (reach,) in db.execute("SELECT DISTINCT reach FROM episodes").fetchall():
                self._mark_stale(reach, 0, OPEN_END)

    def has_stale(self) -> bool:
        return bool(self.store.scalar("SELECT 1 FROM stale_spans LIMIT 1"))

    def stale(self, stream: Words) -> tuple[int, int] | None:
        """Return the times between which a stream's rows may have outdated labels."""
        query = """SELECT min(since), max(until) FROM stale_spans
            WHERE reach IN (SELECT value FROM json_each(?))"""
        ((since, until),) = self.store.db.execute(query, [_text(*self._reaches(stream))])
        return None if since is None else (since, until)

    def clear_stale(self) -> None:
        with self.store.writing() as db:
            db.execute("DELETE FROM stale_spans")

    def labels(self, stream: Words, rows: Sequence[tuple[int, str]]) -> list[frozenset[Label]]:
        """Return the labels of each row, given the row's time and user."""
        labels = [frozenset[Label]()] * len(rows)
        order = sorted(range(len(rows)), key=rows.__getitem__)
        upcoming = self._overlapping(stream, rows[order[0]][0], rows[order[-1]][0]) if rows else []
        upcoming.sort(key=lambda episode: -episode.since)
        is_about = self._matcher(stream)
        current: list[tuple[int, Episode]] = []
        known: dict[str, frozenset[Label]] = {}
        resumptions = sorted((one.kept_from for one in upcoming if one.kept_from), reverse=True)
        for index in order if upcoming else ():
            time, user = rows[index]
            while resumptions and resumptions[-1] <= time:
                resumptions.pop()
                known.clear()
            while upcoming and upcoming[-1].since <= time:
                heapq.heappush(current, (upcoming[-1].until, upcoming.pop()))
                known.clear()
            while current and current[0][0] <= time:
                heapq.heappop(current)
                known.clear()
            if user not in known:
                matching = [episode for _, episode in current if is_about(episode, user)]
                known[user] = bounded(_latest_labels(matching, time))
            labels[index] = known[user]
        return labels

    def _reaches(self, stream: Words) -> dict[str, int]:
        """Return the reaches that include a stream, each with the length of their common prefix."""
        reaches = {_text(*stream[:depth]): depth for depth in range(len(stream))}
        for source in self._mapping.applied.get(stream, ()):
            common = (n for n in range(len(source)) if begins(stream, source[:n]))
            reaches[_text("of", source)] = max(common)
        return reaches

    def _sole_user(self, reach: str) -> str | None:
        """Return the user that a reach's episodes name, unless they name none or several."""
        query = "SELECT user FROM episodes WHERE reach = ? AND user > ? ORDER BY user LIMIT 1"
        first: str | None = self.store.scalar(query, reach, "")
        return None if first and self.store.scalar(query, reach, first) else first

    def _matcher(self, stream: Words) -> Callable[[Episode, str], bool]:
        """Return a test of whether an episode is about a row of the stream, given the row's user.

        Only one component of the name can be the participant. Another may be a visit's number.
        """
        reaches = self._reaches(stream)

        def is_about(episode: Episode, user: str) -> bool:
            depth, position = reaches[episode.reach], self._participant
            if user and episode.user:
                return user == episode.user
            if not episode.user:
                # The episode is for whoever its name stands for, and a row may name another.
                is_declared = 0 < position <= depth or episode.reach.startswith('["of",[')
                return not user or is_declared or user in stream[:depth]
            index = position - 1 if position else depth
            if stream[index : index + 1] == (episode.user,):
                return True
            if position:
                is_owner, others = position <= depth, stream[index:position]
            else:  # In wave/1/2/pulse, the user 1 of wave/1/semantic_location is not the owner.
                is_owner = episode.user in stream[:depth]
                others = stream[depth : len(_parent(_source_of(episode))) + 1]
            is_contested = any(are_rivals(episode.user, other) for other in others)
            return is_owner and not is_contested and bool(self._sole_user(episode.reach))

        return is_about

    def _overlapping(self, stream: Words, first: int, last: int) -> list[Episode]:
        def under(reach: str) -> Iterator[Episode]:
            return self._select("reach = ? AND until > ? AND since <= ?", reach, first, last)

        episodes = [e for depth in range(len(stream)) for e in under(_text(*stream[:depth]))]
        for source, labels in self._mapping.applied.get(stream, {}).items():
            kinds = {label.kind for label in labels}
            # A value that is not mapped still makes the row's place one of several.
            for episode in under(_text("of", source)):
                if episode.kind in kinds:
                    mapped = (episode.kind, episode.value) in labels
                    episodes.append(episode if mapped else episode._replace(value=UNKNOWN))
        return episodes


def _source_of(episode: Episode) -> Words:
    """Return an episode's stream. One that was stored without it is known by its reach."""
    match msgspec.json.decode(episode.reach):
        case ["of", list(source)]:
            return tuple(source)
        case reach:
            return _words(episode.source) or (*reach, "semantic_location")


def bounded(labels: set[Label]) -> frozenset[Label]:
    """Limit a row's labels. Above the limit, a kind with several values becomes unknown."""
    if len(labels) > _MAX_LABELS:
        counts = Counter(label.kind for label in labels)
        labels = {
            label if counts[label.kind] == 1 else Label(label.kind, UNKNOWN) for label in labels
        }
    return frozenset(sorted(labels)[:_MAX_LABELS])


def with_own(own: set[Label], looked_up: frozenset[Label]) -> frozenset[Label]:
    """Label a source row with its own place. Otherwise it would reveal visits to a denied place."""
    kinds = {label.kind for label in own}
    return bounded(own | {label for label in looked_up if label.kind not in kinds})


own_ndn_tables(__name__, "episodes", "stale_spans")
