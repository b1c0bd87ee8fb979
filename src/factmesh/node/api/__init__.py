"""The HTTP API. Each module has the routes of one subject. See docs/http.md."""

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from factmesh.node.api import (
    assertions,
    console,
    contracts,
    crawls,
    disclose,
    ipfs,
    keys,
    models,
    ndn,
    pipelines,
    publish,
    series,
    sparql,
    status,
    streams,
    upkeep,
)
from factmesh.node.api.boundary import ERROR_HANDLERS, Gate
from factmesh.node.site import Site

_SUBJECTS = (
    publish,
    disclose,
    assertions,
    sparql,
    series,
    streams,
    models,
    pipelines,
    contracts,
    keys,
    ipfs,
    crawls,
    ndn,
    upkeep,
    console,
    status,
)
ROUTES = [route for module in _SUBJECTS for route in module.ROUTES]


def application(site: Site, token: str) -> Starlette:
    gate = Gate(site, token)
    routes = [
        Route(path, gate.guard(handler), methods=[method]) for method, path, handler in ROUTES
    ]
    routes.append(Route("/healthz", PlainTextResponse("ok\n"), methods=["GET"]))
    return Starlette(routes=routes, exception_handlers=ERROR_HANDLERS)
