"""Gives stays their user, so that those sent with and without one correct each other."""

from collections.abc import Sequence

import trio

from factmesh.ndn.ingest.episode_store import Episode, as_sent, whose
from factmesh.ndn.ingest.episodes import EpisodeIndex
from factmesh.ndn.ingest.received_stays import ReceivedStays
from factmesh.ndn.wire.names import Words

_STEP = 2000


class StayUsers:
    """Keeps all of a participant's stays from one stream under the same user and reach."""

    def __init__(self, lookup: EpisodeIndex, received: ReceivedStays) -> None:
        self._lookup = lookup
        self._received = received

    def filled(self, stream: Words, stay: Episode, user: str) -> Episode:
        """Return a stay with this user, unless it has one or its reach already stands for it."""
        named = stay if stay.user else self._lookup.with_user(stream, stay, user)
        return stay if whose(named) == whose(stay) else named

    async def settle(self, stream: Words, sent: Sequence[Episode]) -> str:
        """Give stored stays the user that a payload shows. Return the stream's implied user."""
        lookup, named = self._lookup, {one.user for one in sent if one.user}
        user = lookup.implied_user(stream, named)
        users = dict.fromkeys(lookup.without_user(stream), user) if user else {}
        # The first release overlooked user columns such as `subject`.
        if named and (old := lookup.from_first_release(lookup.reach(stream, ""))):
            by_form = {as_sent(one): one for one in old}
            for one in sent:
                if one.user and (same := by_form.get(as_sent(lookup.with_user(stream, one, "")))):
                    users[same] = one.user
        pairs = [(one, self.filled(stream, one, users[one])) for one in users]
        pairs = [(before, after) for before, after in pairs if before != after]
        for first in range(0, len(pairs), _STEP):
            step = pairs[first : first + _STEP]
            moved = [after for _, after in step if after.value]
            self._received.add(moved, moved, "")
            lookup.move(step)
            await trio.lowlevel.checkpoint()
        return user
