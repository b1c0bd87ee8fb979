"""The query operation of the SPARQL 1.1 Protocol."""

import re
from urllib.parse import parse_qsl

from starlette.responses import Response

from factmesh import times
from factmesh.assertion import domain_name
from factmesh.errors import BadRequest
from factmesh.exchange.plain_json import vocabulary
from factmesh.node.api.boundary import Call, reply
from factmesh.node.api.terms import DEFAULT_DOMAIN
from factmesh.store import Query

_FORM = "application/x-www-form-urlencoded"
_DIRECT = "application/sparql-query"
_AS_OF = re.compile("as[-_]?of", re.IGNORECASE)


def _pairs(text: str) -> list[tuple[str, str]]:
    return parse_qsl(text, keep_blank_values=True, errors="strict")


async def _fields(call: Call) -> dict[str, list[str]]:
    pairs = _pairs(call.request.scope["query_string"].decode())
    if call.request.method == "POST":
        direct = call.media_type((_DIRECT, _FORM)) == _DIRECT
        body = (await call.body("query_bytes")).decode("utf-8-sig")
        pairs += [("query", body)] if direct else _pairs(body)
    fields: dict[str, list[str]] = {}
    for name, value in pairs:
        # Clients add parameters of their own and send unused ones empty. But to pass over a time
        # would be to answer another question.
        if _AS_OF.fullmatch(name):
            fields.setdefault("as_of", []).append(value)
        elif value:
            fields.setdefault(name, []).append(value)
    return fields


async def query(call: Call) -> Response:
    try:
        fields = await _fields(call)
    except UnicodeDecodeError:
        raise BadRequest("The query is not UTF-8.") from None
    if "update" in fields:
        raise BadRequest("The endpoint is read-only: change data with `publish` and `retract`.")
    if len(fields.get("query", ())) != 1:
        raise BadRequest("Give one query, in the parameter `query` or as the body.")
    domain = fields.get("domain", [DEFAULT_DOMAIN])[-1]
    as_of = times.read(fields["as_of"][-1]) if "as_of" in fields else None
    await call.site.exchange.derivation.catch_up()
    media_type, body = await call.site.index.query(
        Query(
            fields["query"][0],
            call.accept(),
            tuple(fields.get("default-graph-uri", ())),
            tuple(fields.get("named-graph-uri", ())),
            as_of,
            vocabulary(domain_name(domain)),
        )
    )
    return reply(body, media_type, {"Vary": "Accept"})


ROUTES = [("GET", "/sparql", query), ("POST", "/sparql", query)]
