"""Named API tokens: their rights, and revoking them at once. Only a secret's hash is stored."""

import hmac
import re
import secrets
import sqlite3
from dataclasses import dataclass, field
from hashlib import sha256
from operator import itemgetter
from typing import Any

import msgspec
import trio
from cachetools import LRUCache

from factmesh.api.operation import Right
from factmesh.api.tokens import Domain, NewToken, Token
from factmesh.errors import BadRequest, Conflict, NotFound, Unauthorized, excerpt
from factmesh.formats import times
from factmesh.store import Database, own_tables
from factmesh.store.index.queries import Domains

SECRET = re.compile("fmt_[0-9a-f]{64}")

_OWNER = Token("owner", ("read", "publish", "monitor"), None, owner=True)
_NAME = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")
_COLUMNS = "SELECT name, rights, domains, created, held FROM tokens"
_REMEMBERED_UPLOADS = 10_000


@dataclass
class Bearer:
    """The state that all requests with the same token share."""

    token: Token
    revoked: trio.Event = field(default_factory=trio.Event)
    uploads: LRUCache[str, bool] = field(default_factory=lambda: LRUCache(_REMEMBERED_UPLOADS))
    """The files that were uploaded with this token, which it may therefore attach."""


def domains_of(token: Token) -> Domains | None:
    if token.domains is None:
        return None
    return frozenset((domain.source, domain.name) for domain in token.domains)


def new_secret() -> str:
    return f"fmt_{secrets.token_hex(32)}"


def digest_of(secret: str) -> bytes:
    """Hash a secret. It has 256 random bits, so a slow hash would add nothing."""
    return sha256(secret.encode()).digest()


def _token(row: Any) -> Token:
    name, rights, domains, created, held = row
    return Token(
        name,
        msgspec.json.decode(rights, type=tuple[Right, ...]),
        msgspec.json.decode(domains, type=tuple[Domain, ...] | None),
        created=times.write(created),
        held=bool(held),
    )


def disable_tokens(db: sqlite3.Connection) -> None:
    """Turn every token off until the owner confirms it, as after a restore."""
    db.execute("UPDATE tokens SET held = 1")


def disabled_tokens(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM tokens WHERE held")]


def merge_tokens(db: sqlite3.Connection, other: sqlite3.Connection, parted: int) -> None:
    """Take in the tokens of a log that has diverged from this one after the time `parted`.

    A token that only one log has was revoked if either says so, or if it is older than that. A
    newer one may have been, at a member whose log is lost, so it is turned off.
    """
    revoked = other.execute("SELECT digest FROM revoked_tokens")
    db.executemany("INSERT OR IGNORE INTO revoked_tokens (digest) VALUES (?)", revoked)
    query = "SELECT name, digest, rights, domains, created FROM tokens"
    for row in sorted(set(db.execute(query)) ^ set(other.execute(query)), key=itemgetter(4)):
        db.execute("DELETE FROM tokens WHERE name = ?", row[:1])
        is_revoked = db.execute(
            "SELECT 1 FROM revoked_tokens WHERE digest = ?", row[1:2]
        ).fetchall()
        if row[4] > parted and not is_revoked:
            insert = "INSERT INTO tokens (name, digest, rights, domains, created, held) VALUES"
            db.execute(f"{insert} (?, ?, ?, ?, ?, 1)", row)
    db.executemany("UPDATE tokens SET held = 1 WHERE name = ?", zip(disabled_tokens(other)))


class Tokens:
    """Authenticates requests, and creates, lists and revokes tokens."""

    def __init__(self, database: Database, owner_secret: str) -> None:
        self._database = database
        self._owner_digest, self._owner = digest_of(owner_secret), Bearer(_OWNER)
        self._bearers: dict[bytes, Bearer] = {}
        database.on_change({"tokens"}, self._changed)

    def is_owner(self, secret: str) -> bool:
        return hmac.compare_digest(digest_of(secret), self._owner_digest)

    def bearer(self, secret: str) -> Bearer:
        if self.is_owner(secret):
            return self._owner
        digest = digest_of(secret)
        rows = self._database.reader.execute(f"{_COLUMNS} WHERE digest = ?", (digest,)).fetchall()
        if not rows:
            raise Unauthorized(
                "The token is missing, wrong or revoked. "
                "Send `Authorization: Bearer TOKEN`; `factmesh token` prints the owner's."
            )
        if (token := _token(rows[0])).held:
            raise Unauthorized(
                "The token is off, as the site was restored or its cluster recovered. "
                f"The owner can turn it on with `factmesh token confirm {token.name}`."
            )
        if digest not in self._bearers:
            self._bearers[digest] = Bearer(token)
        return self._bearers[digest]

    def set_owner_secret(self, secret: str) -> bool:
        """Replace the owner's secret, and return whether it changed."""
        if changed := digest_of(secret) != self._owner_digest:
            self._owner.revoked.set()
            self._owner_digest, self._owner = digest_of(secret), Bearer(_OWNER)
        return changed

    def listed(self) -> list[Token]:
        rows = self._database.reader.execute(f"{_COLUMNS} ORDER BY name").fetchall()
        return [_token(row) for row in rows]

    async def create(
        self, name: str, rights: tuple[Right, ...], domains: tuple[Domain, ...] | None
    ) -> NewToken:
        if not _NAME.fullmatch(name := name.lower()) or name == _OWNER.name:
            raise BadRequest(
                f"{excerpt(name)!r} cannot name a token. Use up to 64 letters a-z, digits, "
                "'.', '_', '@' and '-', and not 'owner'."
            )
        if domains and "monitor" in rights:
            raise BadRequest("Metrics are of the whole site, so `monitor` takes no domain.")
        secret, now = new_secret(), times.now()
        texts = [msgspec.json.encode(value).decode() for value in (rights, domains)]

        def write(db: sqlite3.Connection) -> None:
            insert = """INSERT INTO tokens (name, digest, rights, domains, created)
                VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
            if not db.execute(insert, (name, digest_of(secret), *texts, now)).rowcount:
                raise Conflict(f"There is a token {name}. Revoke it, or choose another name.")

        await self._database.write(write)
        return NewToken(Token(name, rights, domains, created=times.write(now)), secret)

    async def revoke(self, name: str) -> None:
        remember = "INSERT OR REPLACE INTO revoked_tokens (digest) SELECT digest FROM tokens"
        await self._change(name, remember, "DELETE FROM tokens")

    async def confirm(self, name: str) -> None:
        await self._change(name, "UPDATE tokens SET held = 0")

    async def _change(self, name: str, *statements: str) -> None:
        def write(db: sqlite3.Connection) -> None:
            for statement in statements:
                changed = db.execute(f"{statement} WHERE name = ?", (name.lower(),)).rowcount
            if not changed:
                raise NotFound(f"There is no token {excerpt(name)!r}. See `factmesh token list`.")

        await self._database.write(write)

    def _changed(self) -> None:
        rows = self._database.reader.execute("SELECT digest FROM tokens")
        for digest in self._bearers.keys() - {stored for (stored,) in rows}:
            self._bearers.pop(digest).revoked.set()


own_tables(__name__, "tokens", "revoked_tokens", on_purge=None)
