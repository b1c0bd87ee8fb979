"""What the site says of itself."""

from importlib.metadata import version

from starlette.responses import Response

from factmesh.federation.ledger import Ledger
from factmesh.node.api.boundary import Call, json_reply
from factmesh.replies import Status

_VERSION = version("factmesh")


async def status(call: Call) -> Response:
    site = call.site
    addresses = site.federation.addresses
    contracts, refused = Ledger(site.database.reader).totals()
    return json_reply(
        Status(
            id=site.identity.site,
            address=addresses[0] if addresses else "",
            addresses=addresses,
            api=site.api_url,
            assertions=site.database.head,
            contracts=contracts,
            refused=refused,
            version=_VERSION,
        )
    )


ROUTES = [("GET", "/v1/status", status)]
