"""The daemon's HTTP server: a route for each operation that `factmesh.api` declares."""

import importlib
import pkgutil
from functools import cache

import msgspec
import trio
from starlette.responses import Response

from factmesh.api.site import GetHealth, GetOpenApi
from factmesh.formats import media_types
from factmesh.node.api import routes
from factmesh.node.api.handlers import HANDLERS, handles
from factmesh.node.api.middleware import Middleware
from factmesh.node.api.openapi import describe
from factmesh.node.api.request import Call
from factmesh.node.api.responses import reply
from factmesh.node.api.routing import Router


@cache
def _description() -> bytes:
    return msgspec.json.encode(describe([*HANDLERS, GetHealth]))


@handles(GetOpenApi)
async def _openapi(_: Call) -> Response:
    return reply(await trio.to_thread.run_sync(_description), media_types.JSON)


for _module in pkgutil.walk_packages(routes.__path__, f"{routes.__name__}."):
    importlib.import_module(_module.name)

ROUTES = [(operation.route.method, operation.route.path, operation) for operation in HANDLERS]
"""Every route that passes the middleware, which is all but the health check."""


def application(middleware: Middleware) -> Router:
    """The ASGI application that serves the API."""
    return Router(middleware, HANDLERS)
