"""The checks that every request passes before its handler: host, origin and token."""

import base64
import ipaddress
import time
from contextlib import suppress

import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from factmesh.api import cluster, console
from factmesh.api.site import GetMetrics, GetStatus
from factmesh.errors import FactmeshError, Forbidden, Misdirected, excerpt
from factmesh.node.api.authorization import Rights
from factmesh.node.api.handlers import HANDLERS, OperationType
from factmesh.node.api.request import Call
from factmesh.node.browsing.catalogue import Catalogue
from factmesh.node.metrics import Requests
from factmesh.node.sessions import Sessions
from factmesh.node.site import Site
from factmesh.node.tokens import Tokens
from factmesh.store.sqlite.database import NotCurrent

_DIAGNOSTIC = {cluster.GetCluster, GetMetrics, console.GetConsole, console.GetConsoleFile}
_DIAGNOSTIC_FOR_OWNER = {
    GetStatus,
    cluster.LeaveCluster,
    cluster.ForgetMember,
    cluster.RecoverCluster,
}
_DIAGNOSTIC_SECONDS = 2


class Middleware:
    """Admits requests, and keeps what they share: tokens, sessions and counters."""

    def __init__(self, site: Site, token: str) -> None:
        self.site = site
        self.pending_bytes = 0
        self.tokens = Tokens(site.database, token)
        self.sessions = Sessions()
        self.requests = Requests()
        self.catalogue = Catalogue(site)

    async def serve(self, request: Request, operation: OperationType) -> Response:
        """Answer a request for an operation, and count it in the metrics."""
        route = operation.route
        began, status = time.perf_counter(), 500
        try:
            response = await self._answer(request, operation)
            status = response.status_code
        except (FactmeshError, ClientDisconnect) as error:
            status = getattr(error, "status", 400)
            raise
        finally:
            self.requests.count(request.method, route.path, status, time.perf_counter() - began)
        return response

    async def _answer(self, request: Request, operation: OperationType) -> Response:
        need, rights = operation.route.needs, None
        self._check_host(request)
        if need != "nothing" or request.method not in ("GET", "HEAD"):
            _check_origin(request)
        await self._catch_up(request, operation)
        if need != "nothing":
            secret = secret_of(request)
            rights = Rights(self.site, self.sessions.bearer(secret) or self.tokens.bearer(secret))
        call = Call(self, request, rights)
        try:
            if rights:
                rights.require(need)
            response = await HANDLERS[operation](call)
            if rights and need == "read":
                rights.require(need)  # It may have been revoked while a query ran.
            return response
        finally:
            self.pending_bytes -= call.pending_bytes

    async def _catch_up(self, request: Request, operation: OperationType) -> None:
        """Have a cluster's member apply what others have committed, such as a revocation.

        One that cannot does only what helps to diagnose and repair it. The owner's token is not
        in the log, so it holds regardless, and only the owner is told the cause.
        """
        if not self.site.member:
            return
        is_owner = self.tokens.is_owner(secret_of(request))
        if operation in _DIAGNOSTIC or (is_owner and operation in _DIAGNOSTIC_FOR_OWNER):
            with trio.move_on_after(_DIAGNOSTIC_SECONDS), suppress(NotCurrent):
                await self.site.database.barrier()
            return
        try:
            await self.site.database.barrier()
        except NotCurrent as error:
            raise (error if is_owner else NotCurrent()) from None

    def _check_host(self, request: Request) -> None:
        """Refuse an unknown Host, against DNS rebinding.

        A web page cannot rebind an IP address or localhost, nor pass the check of a certificate.
        """
        host, api = request.headers.get("Host", "localhost").lower(), self.site.settings.api
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name in ("127.0.0.1", "localhost") or request.scope["scheme"] == "https":
            return
        with suppress(ValueError):
            ipaddress.ip_address(name)
            return
        if name.removesuffix(".") not in map(str.lower, (*api.hosts, api.host_and_port()[0])):
            raise Misdirected(
                f"This site does not answer as {excerpt(name)!r}. If it should, add that name to "
                "api.hosts in node.toml and reload."
            )


def _check_origin(request: Request) -> None:
    """Refuse requests from other web pages. Only browsers send these headers."""
    headers = request.headers
    if fetched_by := headers.get("Sec-Fetch-Site"):
        foreign = fetched_by not in ("same-origin", "none")
    else:
        origin = headers.get("Origin")
        foreign = origin is not None and origin.partition("://")[2] != headers.get("Host")
    if foreign:
        raise Forbidden("Other web pages may not use this API.")


def secret_of(request: Request) -> str:
    """The request's token. /sparql also takes it as a password: many clients can send no more."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic" and request.scope["path"] == "/sparql":
        with suppress(ValueError):
            return base64.b64decode(credentials).decode().partition(":")[2]
    return credentials.strip() if scheme.lower() == "bearer" else ""
