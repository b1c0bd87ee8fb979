"""Building replies, and turning errors into problem documents."""

from http import HTTPStatus

import msgspec
from starlette.responses import Response

from factmesh.formats import media_types

HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_PROBLEM_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def reply(body: bytes, media_type: str, headers: dict[str, str] | None = None) -> Response:
    return Response(body, 200, {**HEADERS, **(headers or {})}, media_type)


def json_reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, HEADERS, media_types.JSON)


def problem(status: int, detail: str, **members: object) -> Response:
    """An RFC 9457 problem document."""
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    detail = detail.encode(errors="replace").decode()
    body = msgspec.json.encode({**document, "detail": detail, **members})
    headers = {**HEADERS, **_PROBLEM_HEADERS.get(status, {})}
    return Response(body, status, headers, "application/problem+json")
