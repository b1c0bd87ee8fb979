"""The stays that have been sent, so that an old export cannot undo a correction."""

from collections.abc import Callable, Iterable

import msgspec

from factmesh.ndn.ingest.episode_store import Episode, as_sent, json_of, source_of
from factmesh.ndn.ingest.sensor_csv import OPEN_END
from factmesh.ndn.producer.context import ProducerContext
from factmesh.ndn.wire.names import Words
from factmesh.store.sqlite.tables import own_ndn_tables


def _placeless(stay: Episode) -> Episode:
    return stay._replace(value="")


class ReceivedStays:
    """Knows a stay by its participant, times and label, however its row is written.

    Once a stay is removed, it is known by its participant and times alone, until a whole purge.
    """

    def __init__(self, context: ProducerContext) -> None:
        self._state = context.state
        self._keychain = context.keychain

    def has(self, stay: Episode, payload_id: str, cutoff: int) -> bool:
        """Whether a stay has come before. Under a new payload id, it has not."""
        known = stay if stay.until > cutoff else _placeless(stay)
        query = "SELECT 1 FROM received_stays WHERE digest = ?"
        return bool(self._state.scalar(query, self._digest(known, payload_id)))

    def add(self, stays: Iterable[Episode], kept: Iterable[Episode], payload_id: str) -> None:
        """Record the times of some stays, and the labels of those that no cutoff covers."""
        entries = [(_placeless(stay), OPEN_END) for stay in stays if not stay.is_open]
        entries += [(stay, stay.until) for stay in kept]
        rows = [
            (self._digest(stay, id_), json_of(*source_of(stay)), stay.user, until)
            for stay, until in entries
            for id_ in {payload_id, ""}
        ]
        query = "REPLACE INTO received_stays (digest, source, user, until) VALUES (?, ?, ?, ?)"
        with self._state.writing() as db:
            db.executemany(query, rows)

    def remove(self, is_about: Callable[[Words, str], bool], before: int) -> None:
        """Forget the stays that ended by `before`, chosen by their source stream and user."""
        query = "SELECT digest, source, user FROM received_stays WHERE until <= ?"
        with self._state.writing() as db:
            chosen = [
                (digest,)
                for digest, source, user in db.execute(query, (before,))
                if is_about(tuple(msgspec.json.decode(source)), user)
            ]
            db.executemany("DELETE FROM received_stays WHERE digest = ?", chosen)

    def _digest(self, stay: Episode, payload_id: str) -> bytes:
        facts = *as_sent(stay), payload_id
        return self._keychain.derive("stay", msgspec.msgpack.encode(facts))


own_ndn_tables(__name__, "received_stays")
