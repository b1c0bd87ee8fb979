"""Offering, accepting and listing contracts."""

from msgspec import Struct
from starlette.responses import Response

from factmesh import times
from factmesh.assertion import domain_name
from factmesh.federation.contract import Criteria
from factmesh.node.api.boundary import Call, json_reply
from factmesh.node.api.terms import absolute_iri


class _Offering(Struct, forbid_unknown_fields=True):
    to: str
    domain: str
    types: tuple[str, ...] = ()
    until: str | None = None
    allow_forwarding: bool = False
    addresses: tuple[str, ...] = ()


class _Accepting(Struct, forbid_unknown_fields=True):
    ticket: str
    addresses: tuple[str, ...] = ()


async def offer(call: Call) -> Response:
    given = await call.json(_Offering)
    offered = await call.site.office.offer(
        given.to.strip(),
        domain_name(given.domain),
        criteria=Criteria(tuple(absolute_iri(one.strip("<>"), "type") for one in given.types)),
        until=None if given.until is None else times.read(given.until),
        forwarding=given.allow_forwarding,
        addresses=given.addresses,
    )
    return json_reply(offered)


async def accept(call: Call) -> Response:
    given = await call.json(_Accepting)
    return json_reply(await call.site.office.accept(given.ticket, given.addresses))


async def contracts(call: Call) -> Response:
    return json_reply(call.site.office.contracts())


ROUTES = [
    ("POST", "/v1/contracts/offer", offer),
    ("POST", "/v1/contracts/accept", accept),
    ("GET", "/v1/contracts", contracts),
]
