"""Labels rows by time, using episodes such as a participant's visits to places."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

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
from factmesh.ndn.ingest.episode_store import Episode, EpisodeStore, json_of, parent_of, source_of
from factmesh.ndn.ingest.sensor_csv import OPEN_END, SensorRow, SensorTable, is_moment, window_of
from factmesh.ndn.producer.state import StateFile
from factmesh.ndn.wire.names import Words, begins

_MAX_VALUE_LENGTH = 200
_MAX_LABELS = 40  # Their pseudonyms must fit in a name.


def _latest_labels(episodes: list[Episode], time: int) -> set[Label]:
    """Return the labels that a row gets from the episodes that cover it."""
    top = {(one.reach, one.kind): one for one in sorted(episodes, key=attrgetter("rank"))}
    return {
        Label(one.kind, one.value)
        for one in episodes
        if not one.yields_to(top[one.reach, one.kind]) and one.kept_from <= time
    }


class EpisodeIndex(EpisodeStore):
    """Reads episodes from the rows of their streams, and looks up the labels of other rows."""

    def __init__(
        self, store: StateFile, mapping: AttributeMapping, participant_component: int
    ) -> None:
        super().__init__(store)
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
        reach = self.reach(stream, user)
        episodes, origin = [], (user, json_of(*owner), json_of(*stream), until == OPEN_END)
        for kind, column, name in columns:
            if column is None or column >= len(row.cells):
                raise Refused(f"It has no column {excerpt(name)!r} to take a label from.")
            if len(value := plain(row.cells[column])) > _MAX_VALUE_LENGTH:
                raise Refused(f"Its {kind} is longer than {_MAX_VALUE_LENGTH} characters.")
            episodes.append(Episode(reach, until, since, kind, value, *origin))
        return episodes

    def implied_user(self, stream: Words, named: set[str]) -> str:
        """Return whose a stream's stays are if they name nobody, given a payload's users."""
        users = [one for one in named | self.users_of(stream) if one and self._owner(stream, one)]
        return users[0] if len(users) == 1 else ""

    def with_user(self, stream: Words, stay: Episode, user: str) -> Episode:
        """Return a stay as its stream gives it with another user, or with none."""
        owner = json_of(*self._owner(stream, user))
        reach, source = self.reach(stream, user), json_of(*stream)
        return stay._replace(reach=reach, user=user, owner=owner, source=source)

    def reach(self, stream: Words, user: str) -> str:
        if stream in self._mapping.columns:
            return json_of("of", stream)
        return json_of(*self._owner(stream, user) or parent_of(stream))

    def _owner(self, stream: Words, user: str) -> Words:
        """Return the participant's prefix, or () if unsure: a wide guess would mislabel others."""
        parent = parent_of(stream)
        if self._participant:
            return parent[: self._participant] if self._participant <= len(parent) else ()
        return parent[: parent.index(user) + 1] if user in parent else ()

    def stale(self, stream: Words) -> tuple[int, int] | None:
        """Return the times between which a stream's rows may have outdated labels."""
        return self.stale_under(self._reaches(stream))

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
        reaches = {json_of(*stream[:depth]): depth for depth in range(len(stream))}
        for source in self._mapping.applied.get(stream, ()):
            common = (n for n in range(len(source)) if begins(stream, source[:n]))
            reaches[json_of("of", source)] = max(common)
        return reaches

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
                others = stream[depth : len(parent_of(source_of(episode))) + 1]
            is_contested = any(are_rivals(episode.user, other) for other in others)
            return is_owner and not is_contested and bool(self.sole_user(episode.reach))

        return is_about

    def _overlapping(self, stream: Words, first: int, last: int) -> list[Episode]:
        def under(reach: str) -> Iterator[Episode]:
            return self.between(reach, first, last)

        episodes = [e for depth in range(len(stream)) for e in under(json_of(*stream[:depth]))]
        for source, labels in self._mapping.applied.get(stream, {}).items():
            kinds = {label.kind for label in labels}
            # A value that is not mapped still makes the row's place one of several.
            for episode in under(json_of("of", source)):
                if episode.kind in kinds:
                    mapped = (episode.kind, episode.value) in labels
                    episodes.append(episode if mapped else episode._replace(value=UNKNOWN))
        return episodes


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
