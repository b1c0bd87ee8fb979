"""Setting message models and pinning contexts."""

from msgspec import Struct
from starlette.responses import Response

from factmesh import formats
from factmesh.assertion import domain_name
from factmesh.node.api.boundary import Call


class _Pinning(Struct, forbid_unknown_fields=True):
    url: str


async def set_shapes(call: Call) -> Response:
    domain = domain_name(call.request.path_params["domain"])
    media_type = call.media_type(
        [one for one in formats.INPUT.values() if one != formats.JSON_LINES]
    )
    await call.site.exchange.set_shapes(domain, await call.body("message_bytes"), media_type)
    return Response(status_code=204)


async def add_context(call: Call) -> Response:
    url = call.parameters(_Pinning).url
    await call.site.exchange.add_context(url, await call.body("fetch_bytes"))
    return Response(status_code=204)


ROUTES = [("PUT", "/v1/models/{domain}/shapes", set_shapes), ("PUT", "/v1/contexts", add_context)]
