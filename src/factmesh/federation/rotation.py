"""Changing a running site's working key."""

import logging
import sqlite3
from collections.abc import Callable

from factmesh.config.home import Home
from factmesh.errors import Conflict, Unavailable
from factmesh.federation.contracts import commands
from factmesh.federation.sync.recovery import RecoveryState
from factmesh.keys import KeyHistory, Keyring
from factmesh.keys.keyring import OUTDATED
from factmesh.store import Database
from factmesh.store.slots import Slots

_logger = logging.getLogger(__name__)


class KeyRotation:
    """Rotates the working key, reissues notices under the new key, and calls `on_change`."""

    def __init__(
        self, home: Home, keyring: Keyring, database: Database, on_change: Callable[[], None]
    ) -> None:
        self._home = home
        self._keyring = keyring
        self._database = database
        self._on_change = on_change
        self._key = keyring.identity.key.did
        database.on_change({"shared_key"}, self._note_key)

    async def rotate(self, seed: str | None, *, stolen: bool) -> str:
        if not self._keyring.later and (unheard := RecoveryState(self._database.reader).awaited()):
            raise Conflict(
                f"This site was restored, and {unheard[0]} has yet to say whether the key has "
                "changed since. Partners would refuse a second rotation from the same key. Wait, "
                "or if you are sure that there was none: `factmesh recovery --finish`."
            )
        return await self._change_key(lambda: self._keyring.rotate(self._home, seed, stolen=stolen))

    async def catch_up(self, history: bytes) -> None:
        """Adopt this site's key history from a peer, if a restore has undone a rotation."""
        shown, keyring = KeyHistory.read(history), self._keyring
        if shown.extends(keyring.later or keyring.identity.history):
            await self._change_key(lambda: keyring.catch_up(self._home, shown))
            if keyring.later:
                _logger.warning("%s", OUTDATED)
                self._on_change()
            else:
                _logger.info("The key has caught up with a rotation that followed the backup.")

    async def _change_key(self, change: Callable[[], None]) -> str:
        """Change the key between two transactions, so that the old key signs no later notice."""

        def write(db: sqlite3.Connection) -> None:
            Slots(db, before).keep_key()
            try:
                if self._keyring.identity is before:  # In a cluster, this may be a second try.
                    change()
            except OSError as error:
                raise Unavailable(f"The key files cannot be written: {error.strerror}.") from None
            commands.reissue_notices(db, self._keyring.identity)

        before = self._keyring.identity
        try:
            await self._database.write(write)
        except Unavailable as error:
            if self._keyring.identity is before:
                raise
            raise Unavailable(
                f"The key has changed to {self._keyring.identity.key.did}, so do not rotate again. "
                f"Connections resume when the site can write. {error}"
            ) from None
        finally:
            self._note_key()
        return self._key

    def _note_key(self) -> None:
        if self._key != (key := self._keyring.identity.key.did):
            self._key = key
            self._on_change()

    async def finish(self) -> None:
        """Reissue notices if the key changed but a crash or a full disk kept them from the log."""
        if not commands.rotation_finished(self._database.reader, self._keyring.identity):
            await self._database.write(
                lambda db: commands.reissue_notices(db, self._keyring.identity)
            )
