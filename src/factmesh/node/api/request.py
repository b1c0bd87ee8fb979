"""Reading a request: its fields, its size-limited body and the media types that it accepts."""

import io
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import IO, TYPE_CHECKING, Any, Literal, TypeVar, cast

import msgspec
import outcome
import trio
from starlette.datastructures import Headers, QueryParams
from starlette.requests import ClientDisconnect, Request

from factmesh.api.operation import Operation, is_list
from factmesh.errors import BadRequest, Busy, Unauthorized, Unavailable, UnsupportedType, excerpt
from factmesh.federation.directory.names import Directory
from factmesh.formats.http import media_type_in
from factmesh.node.api.authorization import Rights
from factmesh.node.api.params import site_id

if TYPE_CHECKING:
    from factmesh.node.api.middleware import Middleware

Shape = TypeVar("Shape")
Requested = TypeVar("Requested", bound=Operation[Any])


Reply = TypeVar("Reply")

_LARGEST_ID = 1 << 62  # SQLite refuses a much larger number.
_KEPT_QUERY_BYTES = 256


@cache
def fields_struct(operation: type[Operation[Any]], place: Literal["query", "body"]) -> Any:
    """A struct of an operation's fields in the query string or the body, or None if it has none."""
    names, strict = operation.fields_in(place), operation.__struct_config__.forbid_unknown_fields
    fields = [
        (field.name, field.type, msgspec.field(default=field.default, name=field.encode_name))
        for field in msgspec.structs.fields(operation)
        if field.name in names
    ]
    struct = msgspec.defstruct(operation.__name__, fields, forbid_unknown_fields=strict)
    return struct if fields else None


@cache
def _repeatable(shape: Any) -> set[str]:
    return {field.encode_name for field in msgspec.structs.fields(shape) if is_list(field.type)}


def by_field(parameters: dict[str, list[str]], shape: Any) -> dict[str, Any]:
    """Map each parameter to its one value, or to all of them if `shape` lets it repeat."""
    repeatable = _repeatable(shape)
    for name, values in parameters.items():
        if name not in repeatable and len(values) > 1:
            raise BadRequest(f"The parameter {excerpt(name)} is given twice.")
    return {
        name: values if name in repeatable else values[0] for name, values in parameters.items()
    }


def _parameters(query_string: bytes, shape: Any) -> dict[str, Any]:
    """Decode a query string. A misspelt name is an error: ignoring `dry-run` publishes."""
    query = QueryParams(query_string)
    values = by_field({name: query.getlist(name) for name in query}, shape)
    try:
        return msgspec.structs.asdict(msgspec.convert(values, shape, strict=False))
    except msgspec.ValidationError as error:
        raise BadRequest(f"The parameters are not as this route expects: {error}.") from None


_kept_parameters = lru_cache(256)(_parameters)
"""A sensor sends the same query string with every message."""


class _Headers(Headers):
    """Headers that `get` finds by a dictionary, as each request is asked for several."""

    def __init__(self, raw: list[tuple[bytes, bytes]]) -> None:
        super().__init__(raw=raw)
        self._first = dict(reversed(raw))

    def get(self, key: str, default: Any = None) -> Any:
        value = self._first.get(key.lower().encode())
        return default if value is None else value.decode("latin-1")


class ApiRequest(Request):
    """A Starlette request with quicker headers."""

    @cached_property
    def headers(self) -> Headers:
        return _Headers(self.scope["headers"])


class Call:
    """One request that the middleware has admitted, as its handler sees it."""

    def __init__(self, middleware: "Middleware", request: Request, rights: Rights | None) -> None:
        self.site = middleware.site
        self.request = request
        self.pending_bytes = 0
        self.middleware = middleware
        self._rights = rights
        self._unread = True

    @property
    def rights(self) -> Rights:
        """What the caller's token may access. A route that needs no token has no rights."""
        if self._rights is None:
            raise Unauthorized("This needs a token.")
        return self._rights

    def directory(self) -> Directory:
        """The known sites. A named token learns only of the sources that it may read."""
        site, rights, visible = self.site, self.rights, None
        if not rights.token.owner:
            pairs = rights.domains or site.log.domains() if "read" in rights.token.rights else ()
            visible = {site.id, *(source for source, _ in pairs)}
        return Directory(site.database.reader, site.id, visible)

    def site_id(self, text: str) -> str:
        """The id of the site that `text` gives by its id or by its name."""
        return site_id(text) if text.strip().startswith("did:") else self.directory().find(text)

    def source_of(self, text: str | None) -> str:
        """The id of the site in `text`, or this site's own if there is none."""
        return self.site.id if text is None else self.site_id(text)

    async def spool(self, file: IO[bytes], limit: str) -> None:
        """Write a body that is too large for memory to a file, and rewind the file."""
        limits = self.site.limits
        size, max_size = int(self.request.headers.get("Content-Length", 0)), getattr(limits, limit)
        while self._unread and max(size, file.tell()) <= max_size:
            with trio.move_on_after(limits.request_seconds) as waiting:
                chunk = await self._receive()
            if waiting.cancelled_caught:
                raise limits.exceeded("request_seconds", "A pause in the request")
            try:
                file.write(chunk)
                file.flush()
            except OSError as error:
                with suppress(OSError):  # Closing it later would flush, and fail, again.
                    file.close()
                raise Unavailable(f"The site cannot store the upload: {error.strerror}.") from None
        if max(size, file.tell()) > max_size:
            raise limits.exceeded(limit, "The request")
        file.seek(0)

    async def _receive(self) -> bytes:
        message = await self.request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self._unread = message.get("more_body", False)
        return cast(bytes, message.get("body", b""))

    async def body(self, limit: str = "request_bytes") -> bytes:
        """The body, which counts against `pending_bytes` until the request is answered."""
        limits = self.site.limits
        self._reserve(int(self.request.headers.get("Content-Length", 0)), limit)
        body = io.BytesIO()
        with trio.move_on_after(limits.request_seconds):
            while self._unread:
                body.write(await self._receive())
                self._reserve(body.tell(), limit)
            if self._rights:
                self._rights.require("token")  # It may have been revoked while the body came.
            return body.getvalue()
        raise limits.exceeded("request_seconds", "The time taken to send the request")

    async def while_connected(
        self, work: Callable[..., Awaitable[Reply]], *arguments: Any
    ) -> Reply:
        """Run `work`, and cancel it if the client disconnects. The body must have been read."""
        results: list[outcome.Outcome[Reply]] = []

        async def run() -> None:
            try:
                results.append(outcome.Value(await work(*arguments)))
            except Exception as error:  # noqa: BLE001 (A nursery would wrap it in a group.)
                results.append(outcome.Error(error))
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            with suppress(ClientDisconnect):
                while True:
                    await self._receive()
            nursery.cancel_scope.cancel()
        if not results:
            raise ClientDisconnect
        return results[0].unwrap()

    def _reserve(self, size: int, limit: str) -> None:
        limits = self.site.limits
        if size > getattr(limits, limit):
            raise limits.exceeded(limit, "The request")
        if size > self.pending_bytes:
            others = self.middleware.pending_bytes - self.pending_bytes
            if others and others + size > limits.pending_bytes:
                raise Busy(
                    "The site is full of work (limits.pending_bytes). Try again in a moment."
                )
            self.middleware.pending_bytes, self.pending_bytes = others + size, size

    async def json(self, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.decode(await self.body(), type=shape)
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"The body is not as this route expects: {error}.") from None

    async def read(self, operation: type[Requested]) -> Requested:
        """Decode and validate an operation from the path, the query string and the JSON body."""
        fields: dict[str, Any] = {
            name: min(value, _LARGEST_ID) if isinstance(value, int) else value
            for name, value in self.request.path_params.items()
        }
        if query := fields_struct(operation, "query"):
            text = self.request.scope["query_string"]
            decode = _parameters if len(text) > _KEPT_QUERY_BYTES else _kept_parameters
            fields |= decode(text, query)
        if body := fields_struct(operation, "body"):
            fields |= msgspec.structs.asdict(await self.json(body))
        return operation(**fields)

    def media_type(self, known: Collection[str]) -> str:
        sent = media_type_in(self.request.headers)
        if sent not in known:
            raise UnsupportedType(
                f"Content-Type is {excerpt(sent) or 'missing'}. Use one of: {', '.join(known)}."
            )
        return sent

    def ranges(self) -> list[tuple[str, list[str], float]]:
        """Each media range of Accept with its parameters and weight, the most wanted first."""
        ranges = []
        for item in (self.request.headers.get("Accept") or "*/*").lower().split(","):
            media_range, *parameters = (part.strip() for part in item.split(";"))
            with suppress(ValueError):
                weight = float(next((p[2:] for p in parameters if p.startswith("q=")), 1))
                ranges.append((media_range, parameters, weight))
        return sorted(ranges, key=lambda item: (-item[2], item[0].count("*")))

    def accept(self) -> tuple[str, ...]:
        """The media ranges in Accept, the most wanted first. ! marks a refused range."""
        return tuple(kind if weight > 0 else f"!{kind}" for kind, _, weight in self.ranges())
