"""What the site says of itself."""

from importlib.metadata import version

from starlette.responses import Response

from factmesh.exchange.suspended import Suspended
from factmesh.federation.ledger import Ledger
from factmesh.node.api.boundary import Call, json_reply
from factmesh.node.site import Site
from factmesh.replies import Status

_VERSION = version("factmesh")


def status_of(site: Site) -> Status:
    addresses = site.federation.addresses
    contracts, refused = Ledger(site.database.reader).totals()
    return Status(
        id=site.id,
        address=addresses[0] if addresses else "",
        addresses=addresses,
        peer=site.federation.peer_id,
        api=site.api_url,
        assertions=site.database.head,
        contracts=contracts,
        refused=refused,
        suspended=Suspended(site.database.reader).count(),
        stages=site.exchange.stages.report(),
        version=_VERSION,
    )


async def status(call: Call) -> Response:
    return json_reply(status_of(call.site))


ROUTES = [("GET", "/v1/status", status)]
