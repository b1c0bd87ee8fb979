"""Publishing messages, and the files that are attached to them."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Annotated, Literal

import trio
from msgspec import Meta, Struct
from starlette.responses import Response

from factmesh import formats, times
from factmesh.assertion import domain_name
from factmesh.errors import BadRequest, Refused, excerpt
from factmesh.exchange import Options, notices
from factmesh.exchange.suspended import Suspended
from factmesh.ipfs import FILE_CID, file_cid
from factmesh.node.api.boundary import Call, json_reply, problem
from factmesh.node.api.terms import DEFAULT_DOMAIN, absolute_iri, instant
from factmesh.replies import Result, Results
from factmesh.store import Objects

_LONGEST_KEY = 255


class _Publishing(Struct, forbid_unknown_fields=True):
    domain: str | None = None
    base: str | None = None
    valid_from: str | None = None
    valid_until: str | None = None
    supersedes: str | None = None
    lenient: bool = False
    dry_run: bool = False
    series: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    transient: bool = False
    attach: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    text: tuple[str, ...] = ()


def attachments(given: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Each is a CID, or CID/NAME."""
    pairs = tuple(text.partition("/")[::2] for text in given)
    for cid, _ in pairs:
        if not FILE_CID.fullmatch(cid):
            raise BadRequest(f"{excerpt(cid)!r} is not a CID that /v1/objects has given.")
    return pairs


def idempotency_key(call: Call) -> str | None:
    key = call.request.headers.get("Idempotency-Key")
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise BadRequest(f"An Idempotency-Key has from 1 to {_LONGEST_KEY} characters.")
    return key


@asynccontextmanager
async def reporting(call: Call, options: Callable[[], Options]) -> AsyncIterator[None]:
    """A request that is refused as a whole lands on the response stream too."""
    try:
        yield
    except Refused as error:
        await call.site.exchange.entry.report(
            options(), [Result(error=str(error), status=error.status)]
        )
        raise


def results_reply(results: list[Result]) -> Response:
    """200 if any message is in, 202 if any is suspended, and else the first one's problem."""
    first = results[0]
    if not all(result.error for result in results):
        return json_reply(Results(results))
    if any(result.suspended for result in results):
        return json_reply(Results(results), HTTPStatus.ACCEPTED)
    place = f"No line was accepted. Line {first.line}: " if first.line else ""
    return problem(first.status or 500, f"{place}{first.error}", results=results)


def _options(call: Call) -> Options:
    given = call.parameters(_Publishing)
    old = None
    if given.supersedes is not None:
        old = notices.withdrawable(call.site.log, call.site.id, given.supersedes)
        if given.dry_run:
            notices.check_replaceable(call.site.log, old)
    usual = old.header.domain if old else DEFAULT_DOMAIN
    return Options(
        call.media_type(formats.INPUT.values()),
        usual if given.domain is None else domain_name(given.domain),
        base=None if given.base is None else absolute_iri(given.base, "base"),
        valid_from=instant(given.valid_from),
        valid_until=instant(given.valid_until),
        supersedes=old.cid if old else None,
        lenient=given.lenient,
        dry_run=given.dry_run,
        measurement=given.series is not None,
        transient=given.transient,
        attachments=attachments(given.attach),
        labels={"name": given.series} if given.series else {},
        decimal=given.decimal,
        text_columns=given.text,
    )


def _likely_options(call: Call) -> Options:
    given, domain = call.request.query_params, DEFAULT_DOMAIN
    with suppress(BadRequest):
        domain = domain_name(given.get("domain", domain))
    return Options("", domain, dry_run=given.get("dry_run", "").lower() in ("true", "1"))


async def publish(call: Call) -> Response:
    async with reporting(call, lambda: _likely_options(call)):
        options = _options(call)
        call.site.exchange.stages.disclosure.check_room(1)
        body = await call.body(
            "request_bytes" if options.media_type in formats.MANY else "message_bytes"
        )
        return results_reply(await call.site.exchange.publish(body, options, idempotency_key(call)))


async def add_object(call: Call) -> Response:
    data = await call.body()
    cid = await trio.to_thread.run_sync(file_cid, data)
    await call.site.database.write(lambda db: Objects(db).put(cid, data, times.now()))
    return json_reply({"cid": cid})


async def suspended(call: Call) -> Response:
    return json_reply(Suspended(call.site.database.reader).listed())


async def drop_suspended(call: Call) -> Response:
    await call.site.exchange.drop_suspended(min(call.request.path_params["number"], 1 << 62))
    return Response(status_code=HTTPStatus.NO_CONTENT)


ROUTES = [
    ("POST", "/v1/publish", publish),
    ("POST", "/v1/objects", add_object),
    ("GET", "/v1/suspended", suspended),
    ("DELETE", "/v1/suspended/{number:int}", drop_suspended),
]
