"""What the tests of erasure between sites in memory repeat."""

from msgspec.structs import replace

from factmesh.federation.contracts import commands
from factmesh.federation.contracts.terms_of_use import TermsOfUse
from factmesh.federation.erasure.status import purge_status
from factmesh.formats import times
from tests.simulator.scenes import accept, terms
from tests.simulator.sites import connect, flow


def agree(publisher, subscriber, *sources, forwarding=True):
    offer = terms(publisher, subscriber, forwarding=forwarding, share_derived=True)
    ids = tuple(site.id for site in sources or [publisher])
    offer = replace(offer, sources=ids, nonce=TermsOfUse(erasure=True).nonce())
    accept(publisher.do(commands.offer, offer), publisher, subscriber)


def settle(*sites):
    while flow(*sites) + [site for site in sites if site.work() or site.scrub()]:
        pass


def states(site, cid):
    return [holder.state for holder in purge_status(site.db, site.id, cid).holders]


def restore(site, backup, *partners):
    site.restore(backup, (times.now(), site.identity.key.did))
    for partner in partners:
        connect(site, partner)
