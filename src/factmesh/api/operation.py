"""How an operation of the HTTP API is declared.

An operation is a subclass of `Operation[ReplyType]` with a `route` and typed fields. The daemon's
routing, rights check and input validation, the OpenAPI description and `Client.call` all follow
from that class. To add an operation, declare it in this package and give it a function marked
`@handles` in `node/api/routes/`.
"""

import re
from collections.abc import Sequence
from datetime import date
from functools import cache
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    TypeVar,
    get_args,
    get_origin,
)

from msgspec import Meta, Struct, defstruct

ReplyType = TypeVar("ReplyType")
Right = Literal["read", "publish", "monitor"]
Need = Right | Literal["nothing", "token", "owner"]
"""Who may call a route: a token with this right, anyone, any token, or only the owner."""
Texts = str | Sequence[str]
Time = str | date
"""ISO 8601 text, a date, or a `datetime` with a zone."""

DEFAULT_DOMAIN = "default"
PATH_VARIABLE = re.compile(r"\{(\w+)(?::(\w+))?\}")
"""Matches {name} and {name:converter} in a route's path."""


class Route(NamedTuple):
    """Where an operation is served, who may call it, and what it exchanges besides its fields."""

    method: str
    path: str
    needs: Need = "owner"
    """Unless this is "owner", the handler must check each domain and file with `call.rights`."""
    query: tuple[str, ...] = ()
    """Fields that go in the query string although the method has a body."""
    takes: Sequence[str] = ()
    """The media types of a body that the handler reads itself."""
    body_type: Any = None
    """The type of that body, if it is JSON of a known shape."""
    gives: Sequence[str] = ()
    """The media types of a reply that the handler writes itself."""
    headers: tuple[str, ...] = ()
    """The request headers that the handler reads."""
    status: int = 200


class Operation(Struct, Generic[ReplyType], frozen=True, forbid_unknown_fields=True):
    """A request to the API. Its reply is `ReplyType` as JSON, nothing for None, or raw `bytes`."""

    route: ClassVar[Route]

    @classmethod
    def reply_type(cls) -> Any:
        return get_args(cls.__orig_bases__[-1])[0]  # type: ignore[attr-defined]

    @classmethod
    @cache
    def fields_in(cls, place: Literal["path", "query", "body"]) -> tuple[str, ...]:
        """The fields that are sent in the path, in the query string or in the JSON body."""
        route = cls.route
        in_path = [name for name, _ in PATH_VARIABLE.findall(route.path)]
        rest = [name for name in cls.__struct_fields__ if name not in in_path]
        has_json_body = route.method not in ("GET", "DELETE") and not route.takes
        in_body = [name for name in rest if has_json_body and name not in route.query]
        in_query = [name for name in rest if name not in in_body]
        return tuple({"path": in_path, "query": in_query, "body": in_body}[place])


class Problem(Struct, frozen=True):
    """An error reply: an RFC 9457 problem document."""

    type: str
    title: str
    status: int
    detail: str


class Option(NamedTuple):
    """Annotates a key of a TypedDict, which is then also an HTTP field and a command's option."""

    help: str
    metavar: str | None = None
    flag: str | None = None
    """The command's option, if it is not the key with hyphens."""
    wire: Any = None
    """The type in HTTP, if it is stricter than the type in Python."""


def options_in(arguments: type) -> dict[str, Option]:
    """The `Option` of each annotated key of a TypedDict, with `wire` filled in."""
    usual = {Texts: tuple[str, ...], Sequence[str]: tuple[str, ...], Time | None: str | None}
    options = {}
    for name, hint in arguments.__annotations__.items():
        if hasattr(hint, "__metadata__"):
            kind, option = get_args(hint)
            options[name] = option._replace(wire=option.wire or usual.get(kind, kind))
    return options


def is_list(kind: Any) -> bool:
    """Whether a field of this type takes several values."""
    return get_origin(kind) is tuple or any(map(is_list, get_args(kind)))


def struct_of(arguments: type) -> Any:
    """A base struct with an optional field for each `Option` in a TypedDict."""
    fields = [
        (name, Annotated[wire, Meta(description=text)], _default(wire))
        for name, (text, _, _, wire) in options_in(arguments).items()
    ]
    return defstruct(arguments.__name__, fields, frozen=True, forbid_unknown_fields=True)


def _default(kind: Any) -> object:
    return False if kind is bool else () if is_list(kind) else None
