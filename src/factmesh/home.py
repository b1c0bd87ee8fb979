"""A site's folder: what lies where, and who may read it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from factmesh.errors import Conflict, Refused


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("FACTMESH_HOME") or platformdirs.user_data_dir("factmesh")
        self.path = Path(chosen).expanduser().absolute()
        self.settings = self.path / "node.toml"
        self.keys = self.path / "keys"
        self.token = self.keys / "api.token"
        self.data = self.path / "data"
        self.log = self.data / "log.sqlite"
        self.index = self.data / "index"
        self._lock = self.path / "daemon.lock"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the home for this process. The kernel lets go when the process dies."""
        with open(os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o600), "wb") as file:
            # A client that looks for the daemon holds the lock for an instant, so try a few times.
            for _ in range(20):
                if _try_lock(file.fileno(), fcntl.LOCK_EX):
                    file.truncate()
                    yield
                    return
                time.sleep(0.025)
        raise Conflict(f"A daemon already runs in {self.path}. Stop it, or use another --home.")

    def announce(self, api_url: str) -> None:
        """Tell clients where the daemon that holds the lock listens."""
        self._lock.write_text(api_url)

    def api_url(self) -> str | None:
        """Where the running daemon listens. A dead daemon's port must never get the token."""
        try:
            with self._lock.open() as file:
                return None if _try_lock(file.fileno(), fcntl.LOCK_SH) else file.read() or None
        except FileNotFoundError:
            return None

    def read_token(self) -> str:
        if not self.keys.exists():
            raise Refused(f"There is no site in {self.path}. Make one with `factmesh init`.")
        return read_secret(self.token)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read_secret(path: Path) -> str:
    if path.stat().st_mode & 0o077:
        raise Refused(f"Other users may read the secret in {path}. Run: chmod 600 {path}")
    if not (secret := path.read_text("utf-8-sig", "replace").strip()):
        raise Refused(f"{path} is empty. Restore it from a backup.")
    return secret


def write_private(path: Path, text: str) -> None:
    """Replace a file whole and durably, readable by its owner alone."""
    draft = path.with_name(f"{path.name}.new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    rename_durably(draft, path)


def rename_durably(old: Path, new: Path) -> None:
    old.rename(new)
    folder = os.open(new.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
