"""Routes that create and leave a cluster, and show its members."""

from starlette.responses import Response

from factmesh.api import cluster as api
from factmesh.cluster.member import LocalMember
from factmesh.errors import Conflict, NotFound
from factmesh.formats import media_types
from factmesh.node.api.handlers import handles
from factmesh.node.api.request import Call
from factmesh.node.api.responses import reply
from factmesh.node.cluster import recovery, setup


def _member(call: Call) -> LocalMember:
    if call.site.member is None:
        raise NotFound(setup.NO_CLUSTER)
    return call.site.member


@handles(api.GetCluster)
async def status(call: Call) -> api.Cluster:
    return await _member(call).status()


@handles(api.CreateCluster)
async def create(call: Call, op: api.CreateCluster) -> Response:
    invitation = await setup.create(call.site.home, op.nats, op.name, op.replicas)
    call.site.restarting.set()
    return reply(invitation, media_types.JSON)


@handles(api.InviteMember)
async def invite(call: Call) -> Response:
    return reply(setup.invite(call.site.home), media_types.JSON)


@handles(api.LeaveCluster)
async def leave(call: Call) -> None:
    cluster = await _member(call).status()
    setup.check_answered(_member(call).journal.outage)
    others = [member for member in cluster.members if member.name != cluster.member]
    if any(member.state == "diverged" for member in others):
        raise Conflict(f"{cluster.reason} Or stop the other members, and `cluster forget` each.")
    setup.check_alone([member.name for member in others if member.state in ("up", "joining")])
    setup.leave(call.site.home)
    call.site.restarting.set()


@handles(api.RecoverCluster)
async def recover(call: Call) -> api.Recovered:
    return await recovery.recover(call.site, _member(call))


@handles(api.ForgetMember)
async def forget(call: Call, op: api.ForgetMember) -> None:
    await _member(call).forget(op.name.lower())
