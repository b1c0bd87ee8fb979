"""The key files in a site's home."""

import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

from factmesh.errors import Refused
from factmesh.home import Home, read_secret, rename_durably, write_private
from factmesh.keys.did import Key
from factmesh.keys.history import Identity, KeyHistory


@dataclass
class Keyring:
    """The keys that a running site needs. The next key is not among them: it may be offline."""

    identity: Identity
    transport: Key

    @classmethod
    def create(cls, home: Home) -> None:
        """Write all the keys or none. The final rename fails rather than replace a key."""
        draft = home.path / "keys.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700)
        key, following = Key.generate(), Key.generate()
        for name, content in {
            "site.key": key.seed,
            "next.key": following.seed,
            "transport.key": Key.generate().seed,
            "history": Identity.found(key, following.public).history.data,
            home.token.name: secrets.token_bytes(32),
        }.items():
            write_private(draft / name, f"{content.hex()}\n")
        rename_durably(draft, home.keys)

    @classmethod
    def load(cls, home: Home) -> "Keyring":
        key = _read_key(home.keys / "site.key")
        path = home.keys / "history"
        try:
            history = KeyHistory.read(bytes.fromhex(path.read_text()))
        except (ValueError, Refused):
            raise Refused(f"{path} is damaged. Restore it from a backup.") from None
        if history.current != key.did:
            raise Refused(f"site.key and history in {home.keys} do not belong together.")
        return cls(Identity(key, history), _read_key(home.keys / "transport.key"))


def _read_key(path: Path) -> Key:
    try:
        return Key(bytes.fromhex(read_secret(path)))
    except ValueError:
        raise Refused(f"{path} is damaged. Restore it from a backup.") from None
