"""The query operation of the SPARQL 1.1 Protocol."""

from urllib.parse import parse_qs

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


async def _fields(call: Call) -> dict[str, list[str]]:
    fields = parse_qs(call.request.scope["query_string"].decode(), errors="strict")
    if call.request.method == "POST":
        direct = call.media_type((_DIRECT, _FORM)) == _DIRECT
        body = (await call.body("query_bytes")).decode("utf-8-sig")
        for name, values in (
            {"query": [body]} if direct else parse_qs(body, errors="strict")
        ).items():
            fields.setdefault(name, []).extend(values)
    return fields


async def query(call: Call) -> Response:
    try:
        fields = await _fields(call)
    except UnicodeDecodeError:
        raise BadRequest("The query is not UTF-8.") from None
    fields["as_of"] = fields.get("as-of", []) + fields.get("as_of", []) or [""]
    if "update" in fields:
        raise BadRequest("The endpoint is read-only: change data with `publish` and `retract`.")
    if len(fields.get("query", ())) != 1:
        raise BadRequest("Give one query, in the parameter `query` or as the body.")
    (domain,), (as_of,) = (fields.get(name, [""])[-1:] for name in ("domain", "as_of"))
    await call.site.exchange.derivation.catch_up()
    media_type, body = await call.site.index.query(
        Query(
            fields["query"][0],
            call.accept(),
            tuple(fields.get("default-graph-uri", ())),
            tuple(fields.get("named-graph-uri", ())),
            times.read(as_of) if as_of else None,
            vocabulary(domain_name(domain or DEFAULT_DOMAIN)),
        )
    )
    return reply(body, media_type, {"Vary": "Accept"})


ROUTES = [("GET", "/sparql", query), ("POST", "/sparql", query)]
