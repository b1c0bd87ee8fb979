"""A site's home folder, and private, durable writes of the files in it."""

import fcntl
import os
import secrets
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import platformdirs

from factmesh.errors import Conflict, Refused

_DELAYED = "delayed: "


class Home:
    """The paths in a site's home folder, and the lock that its daemon holds."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("FACTMESH_HOME") or platformdirs.user_data_dir("factmesh")
        self.path = Path(chosen).expanduser().absolute()
        self.settings = self.path / "node.toml"
        self.keys = self.path / "keys"
        self.token = self.keys / "api.token"
        self.data = self.path / "data"
        self.log = self.data / "log.sqlite"
        self.index = self.data / "index"
        self.tables = self.data / "tables"
        self.scratch = self.data / "scratch"
        self._lock = self.path / "daemon.lock"

    def command(self, name: str) -> str:
        """A command to suggest. It has --home if it would otherwise use another site."""
        option = "" if self.path == Home().path else f"--home {shlex.quote(str(self.path))} "
        return f"`factmesh {option}{name}`"

    @contextmanager
    def lock(self, *, transient: bool = False) -> Iterator[None]:
        """Lock the home for this process. The kernel releases the lock when the process dies.

        With `transient`, a lock file that was not there is not left behind.
        """
        transient = transient and not self._lock.exists()
        # A client that looks for the daemon holds the lock for an instant, so try a few times.
        for _ in range(20):
            with open(os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o600), "wb") as file:
                if _try_lock(file.fileno(), fcntl.LOCK_EX) and os.fstat(file.fileno()).st_nlink:
                    self.announce("")
                    try:
                        yield
                    finally:
                        if transient:
                            self._lock.unlink()
                    return
            time.sleep(0.025)
        raise Conflict(
            self.delay() or f"A daemon already runs in {self.path}. Stop it, or use another --home."
        )

    def announce(self, api_url: str) -> None:
        """Tell clients where the daemon that holds the lock listens."""
        # Pad rather than truncate: on a full disk, a freed block might not be available again.
        with self._lock.open("r+") as file:
            file.write(api_url.ljust(os.fstat(file.fileno()).st_size))

    def announce_delay(self, reason: str) -> None:
        """Tell clients why the daemon that holds the lock does not answer yet."""
        self.announce(_DELAYED + reason)

    def api_url(self) -> str | None:
        """The running daemon's URL, or None. A dead daemon's port must never get the token."""
        text = self._announced()
        return None if text.startswith(_DELAYED) else text or None

    def delay(self) -> str | None:
        """A message for the user, if a daemon runs and has said why it does not answer yet."""
        if not (text := self._announced()).startswith(_DELAYED):
            return None
        reason = text.removeprefix(_DELAYED)
        return f"A daemon already runs in {self.path}, but does not answer yet. {reason}"

    def _announced(self) -> str:
        try:
            with self._lock.open(errors="replace") as file:
                return "" if _try_lock(file.fileno(), fcntl.LOCK_SH) else file.read().strip()
        except FileNotFoundError:
            return ""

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
    """Replace a file atomically and durably. Only its owner may read it."""
    draft = path.with_name(f"{path.name}.new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    rename_durably(draft, path)


@contextmanager
def private_draft(path: Path) -> Iterator[IO[bytes]]:
    """Open a private temporary file that replaces `path` on success and is deleted on error."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        with open(descriptor, "r+b") as file:
            yield file
        sync(draft)
        rename_durably(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def rename_durably(old: Path, new: Path) -> None:
    old.rename(new)
    sync(new.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
