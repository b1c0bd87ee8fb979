"""The ASGI application: it finds a request's operation, and turns errors into replies."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from starlette.datastructures import URL
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from factmesh.api.site import GetHealth
from factmesh.errors import FactmeshError
from factmesh.node.api.handlers import OperationType
from factmesh.node.api.middleware import Middleware
from factmesh.node.api.request import ApiRequest
from factmesh.node.api.responses import problem
from factmesh.store.sqlite.database import NotCurrent

_logger = logging.getLogger(__name__)

_Match = tuple[dict[str, OperationType], dict[str, object]]
"""A path's operations by method, and the values of its variables."""


class Router:
    """Passes each request, except the health check, to the middleware with its operation."""

    def __init__(self, middleware: Middleware, operations: Iterable[OperationType]) -> None:
        self._middleware = middleware
        paths: dict[str, dict[str, OperationType]] = defaultdict(dict)
        served: list[OperationType] = [GetHealth, *operations]
        for operation in served:
            method, path = operation.route.method, operation.route.path
            paths[path][method] = operation
            if method == "GET":
                paths[path]["HEAD"] = operation
        self._fixed = {path: methods for path, methods in paths.items() if "{" not in path}
        # The first match wins, so a fixed segment must come before a variable in the same place.
        ordered = sorted(paths, key=lambda path: ["{" in segment for segment in path.split("/")])
        self._patterns = [(*compile_path(path), paths[path]) for path in ordered if "{" in path]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(ApiRequest(scope, receive))
        except FactmeshError as error:
            response = problem(error.status, str(error))
        except ClientDisconnect:
            response = problem(400, "The request was cut short.")
        except Exception:
            _logger.exception("A request has failed.")
            response = problem(500, "The site met a fault of its own. Its log has the details.")
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        path, method = request.scope["path"], request.method
        matches = self._matches(path)
        if (first := next(matches, None)) is None:
            other = path.rstrip("/") if path.endswith("/") else f"{path}/"
            if any(self._matches(other)):
                return RedirectResponse(URL(scope={**request.scope, "path": other}))
            return problem(404, f"There is no {method} {path}.")
        for operations, values in chain([first], matches):
            if (operation := operations.get(method)) is GetHealth:
                return await self._health()
            if operation:
                request.scope["path_params"] = values
                return await self._middleware.serve(request, operation)
        response = problem(405, f"There is no {method} {path}.")
        response.headers["Allow"] = ", ".join(first[0])
        return response

    def _matches(self, path: str) -> Iterator[_Match]:
        if path in self._fixed:
            yield self._fixed[path], {}
        for pattern, _, convertors, operations in self._patterns:
            if match := pattern.match(path):
                texts = match.groupdict().items()
                try:
                    values = {name: convertors[name].convert(text) for name, text in texts}
                except ValueError:  # Python refuses a number of thousands of digits.
                    continue
                yield operations, values

    async def _health(self) -> Response:
        if (member := self._middleware.site.member) and await member.replica.doubt():
            raise NotCurrent
        return PlainTextResponse("ok\n")
