"""Publishing, reading and retracting assertions."""

import trio
from msgspec import Struct
from starlette.responses import Response

from factmesh import formats, times
from factmesh.assertion import Assertion, domain_name, export, export_content, quads
from factmesh.errors import BadRequest, NotAcceptable, Unavailable, excerpt
from factmesh.exchange import Options, notices
from factmesh.ipfs import file_cid
from factmesh.node.api.boundary import Call, json_reply, problem, reply
from factmesh.replies import Results

DEFAULT_DOMAIN = "default"

_LONGEST_KEY = 255
_EXPORTS = (*formats.EXPORT.values(), formats.JSON)


class _Publishing(Struct, forbid_unknown_fields=True):
    domain: str | None = None
    base: str | None = None
    valid_from: str | None = None
    valid_until: str | None = None
    supersedes: str | None = None
    lenient: bool = False
    dry_run: bool = False


class _Getting(Struct, forbid_unknown_fields=True):
    content: bool = False


def absolute_iri(text: str, role: str) -> str:
    try:
        return quads.iri(text)[1:-1]
    except ValueError as error:
        raise BadRequest(f"The {role} {excerpt(text)!r} is not an absolute IRI: {error}.") from None


def _options(call: Call) -> Options:
    given = call.parameters(_Publishing)
    old = None
    if given.supersedes is not None:
        old = notices.withdrawable(call.site.log, call.site.identity.site, given.supersedes)
        if given.dry_run:
            notices.check_replaceable(call.site.log, old)
    usual = old.header.domain if old else DEFAULT_DOMAIN
    return Options(
        call.media_type(formats.INPUT.values()),
        usual if given.domain is None else domain_name(given.domain),
        base=None if given.base is None else absolute_iri(given.base, "base"),
        valid_from=None if given.valid_from is None else times.read(given.valid_from),
        valid_until=None if given.valid_until is None else times.read(given.valid_until),
        supersedes=old.cid if old else None,
        lenient=given.lenient,
        dry_run=given.dry_run,
    )


async def publish(call: Call) -> Response:
    options = _options(call)
    key = call.request.headers.get("Idempotency-Key")
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise BadRequest(f"An Idempotency-Key has from 1 to {_LONGEST_KEY} characters.")
    many = options.media_type == formats.JSON_LINES
    body = await call.body("request_bytes" if many else "message_bytes")
    results = await call.site.exchange.publish(body, options, key)
    first = results[0]
    if first.error and first.status and all(result.error for result in results):
        detail = f"No line was accepted. Line {first.line}: {first.error}" if many else first.error
        return problem(first.status, detail, results=results)
    return json_reply(Results(results))


def _find(call: Call) -> Assertion:
    return notices.find(call.site.log, call.request.path_params["cid"]).assertion


async def get(call: Call) -> Response:
    assertion = _find(call)
    write = export_content if call.parameters(_Getting).content else export
    if not (media_type := formats.choose(call.accept(), _EXPORTS)):
        raise NotAcceptable(f"Ask for one of: {', '.join(formats.EXPORT.values())}.")
    media_type = formats.JSON_LD if media_type == formats.JSON else media_type

    def render() -> bytes:
        if file_cid(assertion.data) != assertion.cid:
            raise Unavailable(f"The stored copy of {assertion.cid} is damaged. Check the disk.")
        return write(assertion, media_type)

    return reply(await trio.to_thread.run_sync(render), media_type, {"Vary": "Accept"})


async def get_standing(call: Call) -> Response:
    return json_reply(notices.standing(call.site.log, _find(call)))


async def retract(call: Call) -> Response:
    return json_reply({"cid": await call.site.exchange.retract(call.request.path_params["cid"])})


ROUTES = [
    ("POST", "/v1/publish", publish),
    ("GET", "/v1/assertions/{cid}", get),
    ("GET", "/v1/assertions/{cid}/standing", get_standing),
    ("POST", "/v1/assertions/{cid}/retract", retract),
]
