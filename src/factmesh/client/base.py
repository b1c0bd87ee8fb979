"""The core of the client: connecting to a site, and sending it a declared operation."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Concatenate, Literal, ParamSpec, Self, cast
from urllib.parse import quote, urlencode

import msgspec

from factmesh.api.operation import PATH_VARIABLE, Operation, ReplyType
from factmesh.client.connection import Connection, Reply
from factmesh.client.documents import encoded
from factmesh.client.transport import Body
from factmesh.errors import Refused
from factmesh.formats import media_types

Fields = ParamSpec("Fields")


class Base:
    """A connection to a site. Its subclasses each add the methods of one subject."""

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        if home is None and url is None:
            url = os.environ.get("FACTMESH_URL") or None
            token = os.environ.get("FACTMESH_TOKEN") if token is None else token
        if url and token is None:
            raise Refused("With a site's URL, give a token for it too, as in FACTMESH_TOKEN.")
        self._connection = Connection(home, url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def call(self, operation: Operation[ReplyType], body: Body = None) -> ReplyType:
        """Send an operation of `factmesh.api`, and return its decoded reply."""
        data, kind = self._send(operation, body).checked().body, operation.reply_type()
        reply = data if kind is bytes else msgspec.json.decode(data or b"null", type=kind)
        return cast(ReplyType, reply)

    def _send(
        self, operation: Operation[Any], body: Body = None, headers: Mapping[str, str] = {}
    ) -> Reply:
        route = operation.route
        if operation.fields_in("body"):
            body = encoded(_changed_fields(operation, "body"))
        headers = {"Content-Type": route.takes[0] if route.takes else media_types.JSON, **headers}
        return self._connection.request(route.method, target_of(operation), body, headers)


def method(
    operation: Callable[Fields, Operation[ReplyType]],
) -> Callable[Concatenate[Base, Fields], ReplyType]:
    """A client method that takes an operation's fields as its arguments and sends it."""

    def send(self: Base, /, *args: Fields.args, **kwargs: Fields.kwargs) -> ReplyType:
        return self.call(operation(*args, **kwargs))

    struct, argument = cast(Any, operation), inspect.Parameter
    parameters, defaults = [argument("self", argument.POSITIONAL_OR_KEYWORD)], _defaults(struct)
    for name, hint in inspect.get_annotations(struct).items():
        kind = argument.KEYWORD_ONLY if name in defaults else argument.POSITIONAL_OR_KEYWORD
        default = defaults.get(name, argument.empty)
        parameters.append(argument(name, kind, default=default, annotation=hint))
    reply = None if struct.reply_type() is type(None) else struct.reply_type()
    vars(send)["__signature__"] = inspect.Signature(parameters, return_annotation=reply)
    send.__doc__ = operation.__doc__
    return send


def target_of(operation: Operation[Any]) -> str:
    """The path and query string of an operation."""

    def fill(name: str, converter: str | None) -> str:
        text = str(getattr(operation, name))
        if converter not in (None, "int"):
            return quote(text, errors="surrogateescape")
        return segment(text.replace("ipfs://", "") if name == "cid" else text)

    path = PATH_VARIABLE.sub(lambda match: fill(*match.groups()), operation.route.path)
    parameters = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in _changed_fields(operation, "query").items()
        if value is not None
    }
    query = urlencode(parameters, doseq=True, errors="replace")
    return f"{path}?{query}" if query else path


def segment(text: str) -> str:
    """Quote text as one segment of a path, and refuse text that would name another route."""
    if "/" in text or not text.strip("."):
        raise Refused(f"{text!r} is neither a CID nor a name that this site could know.")
    return quote(text, "", errors="replace")


def _defaults(struct: type[msgspec.Struct]) -> dict[str, Any]:
    return dict(zip(struct.__struct_fields__[::-1], struct.__struct_defaults__[::-1], strict=False))


@cache
def _fields(
    operation: type[Operation[Any]], place: Literal["query", "body"]
) -> list[tuple[str, str, Any]]:
    """The name, the name in HTTP and the default of each field in a place."""
    defaults, names = _defaults(operation), operation.fields_in(place)
    pairs = zip(operation.__struct_fields__, operation.__struct_encode_fields__, strict=True)
    return [
        (name, wire_name, defaults.get(name, msgspec.NODEFAULT))
        for name, wire_name in pairs
        if name in names
    ]


def _changed_fields(operation: Operation[Any], place: Literal["query", "body"]) -> dict[str, Any]:
    """The fields in a place that differ from their defaults, under their names in HTTP."""
    return {
        wire_name: value
        for name, wire_name, default in _fields(type(operation), place)
        if (value := getattr(operation, name)) != default
    }
