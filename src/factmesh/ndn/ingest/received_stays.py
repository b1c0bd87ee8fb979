"""The stays that have been sent, so that an old export cannot undo a correction."""

from collections.abc import Callable, Iterable

import msgspec

from factmesh.ndn.ingest.episode_store import Episode
from factmesh.ndn.producer.context import ProducerContext
from factmesh.ndn.wire.names import Words
from factmesh.store.sqlite.tables import own_ndn_tables


class ReceivedStays:
    """Knows a stay by its participant, times and label, however its row is written."""

    def __init__(self, context: ProducerContext) -> None:
        self._state = context.state
        self._keychain = context.keychain

    def has(self, stay: Episode, payload_id: str) -> bool:
        """Whether a stay has come before. Under a new payload id, it has not."""
        query = "SELECT 1 FROM received_stays WHERE digest = ?"
        return bool(self._state.scalar(query, self._digest(stay, payload_id)))

    def add(self, stays: Iterable[Episode], payload_id: str) -> None:
        rows = [
            (self._digest(stay, id_), stay.source, stay.user, stay.until)
            for stay in stays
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
        facts = stay.reach, stay.user, stay.since, stay.until, stay.kind, stay.value, payload_id
        return self._keychain.derive("stay", msgspec.msgpack.encode(facts))


own_ndn_tables(__name__, "received_stays")
