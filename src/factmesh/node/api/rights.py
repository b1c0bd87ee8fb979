"""Who may call a route, and what that caller may touch.

A route is for the owner's token alone unless it is marked. A mark lets a named token in, and its
handler must then ask `call.rights` about each domain, assertion and file.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from factmesh.errors import Forbidden, NotFound, Unauthorized, excerpt
from factmesh.exchange import notices
from factmesh.node.site import Site
from factmesh.node.tokens import Bearer, domains_of
from factmesh.replies import Right
from factmesh.store import Entry

Marked = TypeVar("Marked", bound=Callable[..., Any])
Need = Right | Literal["nothing", "token", "owner"]

_NEEDS: dict[object, Need] = {}


def need_of(handler: object) -> Need:
    return _NEEDS.get(handler, "owner")


def needs(need: Need) -> Callable[[Marked], Marked]:
    """Mark a route for tokens with a right, or with "token" for every token."""

    def mark(handler: Marked) -> Marked:
        _NEEDS[handler] = need
        return handler

    return mark


class Rights:
    def __init__(self, site: Site, bearer: Bearer) -> None:
        self.token = bearer.token
        self.domains = domains_of(bearer.token)
        """Each source and name, or None for all."""
        self.revoked = bearer.revoked
        self.uploads = bearer.uploads
        self._site = site

    def require(self, need: Need) -> None:
        token = self.token
        if self.revoked.is_set():
            raise Unauthorized("The token has been revoked.")
        if need == "owner" and not token.owner:
            raise Forbidden(f"Only the owner's token may do this, not the token {token.name}.")
        if need not in ("owner", "token", "nothing", *token.rights):
            raise Forbidden(f"The token {token.name} may not {need}. Ask the site's owner.")

    def covers(self, source: str, name: str) -> bool:
        return self.domains is None or (source, name) in self.domains

    def require_domain(self, source: str, name: str) -> None:
        if not self.covers(source, name):
            raise self._outside(name if source == self._site.id else f"{source}/{name}")

    def sources(self, name: str, source: str | None = None) -> set[str] | None:
        """Whose domains of this name it may read, of `source` or all. None stands for anyone's."""
        if source:
            self.require_domain(source, name)
            return {source}
        if self.domains is None:
            return None
        if not (found := {one for one, other in self.domains if other == name}):
            raise self._outside(name)
        return found

    def find(self, cid: str) -> Entry:
        """An assertion as a user names it. One in another domain is as if it were not here."""
        if self.domains is None:
            return notices.find(self._site.log, cid)
        try:
            entry = notices.find(self._site.log, cid)
            if self.covers(entry.assertion.header.source, entry.assertion.header.domain):
                return entry
        except NotFound:
            pass
        raise NotFound(f"The domains of this token hold no assertion {excerpt(cid)}.")

    def require_object(self, cid: str) -> None:
        """To know a file's CID is not enough. It must be in its domains, or its own upload."""
        if self.domains is None or cid in self.uploads:
            return
        query = "SELECT source, domain FROM attachments CROSS JOIN log USING (position)"
        rows = self._site.database.reader.execute(f"{query} WHERE object = ?", (cid,)).fetchall()
        if self.domains.isdisjoint(rows):
            raise NotFound(f"The domains of this token hold no file {excerpt(cid)}.")

    def _outside(self, domain: str) -> Forbidden:
        return Forbidden(
            f"The token {self.token.name} is not for the domain {domain}. "
            "`factmesh token show` lists its domains."
        )
