"""Erasure among sites in memory, with random faults, judged by what each site's disk holds.

Run more seeds than CI does: `python -m tests.simulator.erasure FIRST COUNT`.
"""

import random
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from unittest.mock import patch

from factmesh.errors import Conflict, FactmeshError, Refused
from factmesh.exchange.core import notices
from factmesh.exchange.retention import purge
from factmesh.federation.contracts import commands
from factmesh.federation.contracts.contract import Offer
from factmesh.federation.contracts.criteria import Criteria
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.contracts.terms_of_use import TermsOfUse
from factmesh.federation.erasure.holders import Holders
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.federation.erasure.status import purge_status
from factmesh.federation.erasure.steps import ErasureSteps
from factmesh.federation.sync import restore_gaps, wire
from factmesh.federation.sync.recovery import RecoveryState
from factmesh.formats import times
from factmesh.store import Log, purge_counts
from tests.simulator.caches import cached_signatures
from tests.simulator.model import Breach, require
from tests.simulator.runner import run_seeds
from tests.simulator.scenes import about
from tests.simulator.sites import Site, connect

GRACE = 40 * times.SECOND


class ErasingSite(Site):
    """A site with the daemon's erasure service as steps. A `released` site lacks the service."""

    def __init__(self, name, *, released=False):
        self.runs_writes_twice = False
        super().__init__(name)
        self.released = released
        self.features = () if released else (*self.features, wire.ERASURE)

    def write(self, work):
        if self.runs_writes_twice:  # As a cluster's member does after a conflict.
            self.db.execute("BEGIN")
            try:
                work(self.db)
            finally:
                self.db.rollback()
        return super().write(work)

    def steps(self):
        recovering = bool(RecoveryState(self.db).awaited())
        return ErasureSteps(self.db, self.identity, GRACE, recovering=recovering)

    def step(self, method, *arguments):
        self.write(lambda _: method(self.steps(), *arguments))
        self.tell_sessions()

    def tell_sessions(self):
        """The daemon does this after each write of a report, whichever session has brought it."""
        for end in self.ends:
            end.protocol.inquiries.refresh()

    def work(self):
        """One step of the background tasks. Returns whether there was anything to do."""
        head = Log(self.db).head()
        self.do(notices.settle)
        while self.shared.index.advance():
            pass
        self.tell_sessions()
        if self.released:
            return head != Log(self.db).head()
        if self.steps().is_behind():
            self.step(ErasureSteps.catch_up)
        elif (self.steps().next_due() or times.FOREVER) <= times.now():
            self.step(ErasureSteps.erase_due, times.now())
        else:
            return False
        return True

    def scrub(self):
        """Returns whether a request was waiting for it."""
        if waiting := ErasureRequests(self.db).awaits_clearing():
            ErasureRequests(self.db).note_cleared(purge_counts(self.db).purges)
        return waiting

    def confirm_restore(self, views=()):
        restore = restore_gaps.require_no_gap(self.db, self.id, views)
        self.write(partial(restore_gaps.confirm, restore))

    def content(self):
        query = """SELECT cid FROM log
            WHERE length(data) AND position NOT IN (SELECT position FROM notices)"""
        return {cid for (cid,) in self.db.execute(query)}


class Run:
    """The sites, the events, and what really happened, which the sites' own tables do not tell."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 1_800_000_000 * times.SECOND
        self.tally = Counter()
        self.sources = {}
        self.inputs = {}
        self.purged_at = {}
        self.backups = {}

    def begin(self):
        old = self.random.choice("CDXXXX")
        names = "ABCDE"[: self.random.randint(4, 5)]
        self.sites = [ErasingSite(name, released=name == old) for name in names]
        self.stored = {site: set() for site in self.sites}
        self.on_disk = {site: set() for site in self.sites}
        self.holds = {site: set() for site in self.sites}
        self.approved = {site: set() for site in self.sites}
        self.agreed = {site: set() for site in self.sites}
        self.checked = dict.fromkeys(self.sites, 0)
        for publisher, subscriber in zip(self.sites, self.sites[1:], strict=False):
            self.agree(publisher, subscriber)
        self.agree(*self.random.sample(self.sites, 2))

    def pick(self, options):
        if not (options := sorted(options, key=lambda one: getattr(one, "name", one))):
            raise Refused("There is none to pick.")
        return self.random.choice(options)

    def agree(self, publisher, subscriber=None):
        subscriber = subscriber or self.pick(set(self.sites) - {publisher})
        sources = tuple(site.id for site in self.sites if site is not subscriber)
        use = TermsOfUse(erasure=self.random.random() < 0.7)
        terms = Offer(
            *(publisher.id, subscriber.id, sources, ("water",), use.nonce(), self.now),
            forwarding=self.random.random() < 0.9,
            share_derived=True,
        )
        subscriber.do(commands.accept, publisher.do(commands.offer, terms), Criteria(), self.now)
        self.agreed[subscriber] |= set(sources) if use.erasure else set()
        for site in (publisher, subscriber):  # A contract that a restore loses may stay lost.
            self.backups.pop(site, None)
            site.contracts_changed()

    def end(self, site):
        site.do(commands.end, self.pick(ContractRepository(site.db).ids()), self.now)
        site.contracts_changed()

    def publish(self, site, inputs=()):
        self.signed(site, site.publish("water", about(), derived_from=inputs).cid, inputs)

    def publish_at_first(self, _):
        self.publish(self.sites[0])

    def signed(self, site, cid, inputs):
        self.sources[cid], self.inputs[cid] = site, inputs

    def live(self, site):
        return [cid for cid in site.content() if Log(site.db).get(cid).is_live]

    def derive(self, site):
        self.publish(site, tuple(sorted({self.pick(self.live(site)) for _ in "12"})))

    def republish(self, site):
        original = self.pick(self.live(site))
        self.signed(site, site.do(commands.republish, original, None, self.now), (original,))

    def purge(self, _):
        site = self.sources[cid := self.pick(self.sources)]
        if not site.released:
            done = site.do(purge.purge, [cid])
            self.purged_at.setdefault(cid, self.now)
            self.approved[site] |= {*done.purged, *done.derived}

    def forge(self, site):
        """A site signs a purge notice for another site's assertion."""
        cid = self.pick(cid for cid in site.content() if self.sources[cid] is not site)
        target = Log(site.db).get(cid).assertion
        Log(site.db).append([notices.notice_for(site.identity, target, self.now, purged=True)])

    def open_request(self, site):
        requests = ErasureRequests(site.db).listed(site.id)
        return self.pick(request.cid for request in requests if request.state != "deleting")

    def approve(self, site, cid=None):
        cid, before = cid or self.open_request(site), site.content()
        site.step(ErasureSteps.approve, [cid])
        if cid not in self.purged_at and not Log(site.db).position_of(cid):
            # A restored site cannot tell that the request is forged. Its operator takes the risk.
            for own in (one for one in before - site.content() if self.stems(site, one, cid)):
                self.purged_at.setdefault(own, self.now)
                self.approved[site].add(own)
        self.approved[site].add(cid)
        self.holds[site].discard(cid)

    def hold(self, site):
        """Or release."""
        cid = self.open_request(site)
        site.step(ErasureSteps.hold, [cid], None if cid in self.holds[site] else "A court order")
        self.holds[site] ^= {cid}

    def work(self, site):
        return site.work()

    def scrub(self, site):
        self.on_disk[site] = site.content()
        return site.scrub()

    def dial(self, site, other=None):
        other = other or self.pick(set(self.sites) - {site})
        is_linked = any(end.other.site is other for end in site.ends)
        if not is_linked and ContractRepository(site.db).is_partner(other.id):
            connect(site, other)

    def partition(self, site):
        site.hang_up()

    def change_member(self, site):
        """Another member takes over. It has the log and no session, and may lose conflicts."""
        site.restore(site.backup())
        site.runs_writes_twice = not site.runs_writes_twice

    def rotate(self, site):
        site.rotate(stolen=self.random.random() < 0.3)

    def back_up(self, site):
        state = self.now, site.identity.key.did
        self.backups[site] = site.backup(), state, set(self.holds[site])

    def restore(self, site):
        if site not in self.backups:
            return self.back_up(site)
        backup, state, holds = self.backups[site]
        site.restore(backup, state)
        self.holds[site], self.checked[site] = set(holds), Holders(site.db).last_serial()
        self.stored[site] = site.content()
        self.on_disk[site] = site.content()
        return None

    def confirm_restores(self):
        """The operators may do so at any time, since no restore here loses a contract."""
        for site in self.sites:
            if (restore := RecoveryState(site.db).restore()) and not restore.confirmed:
                with suppress(Conflict):
                    site.confirm_restore()
                    self.tally["confirmed restore"] += 1

    def carry(self, end):
        """One step of a session. Returns whether there was one."""
        try:
            if end.done:
                end.finish()
            elif end.pending:
                end.commit()
            elif end.inbox:
                end.read()
            else:
                return end.send()
        except Refused as error:
            require("is retired" in str(error), str(error))
            end.drop()
        return True

    def traffic(self, _):
        for _ in range(self.random.randint(1, 60)):
            if ends := [end for site in self.sites for end in site.ends]:
                self.carry(self.random.choice(ends))

    def calm(self, _=None):
        """Let all links and tasks fall quiet. Each source must then know of every copy."""
        for _ in range(200):
            busy = False
            for site in self.sites:
                for other in self.sites:
                    self.dial(site, other)
                site.tell_sessions()
                for end in list(site.ends):
                    while end in site.ends and self.carry(end):
                        busy = True
                self.check(site)
                while site.work() or self.scrub(site):
                    busy = True
                    self.check(site)
            if not busy:
                return self.check_statuses()
        raise Breach("The links never fall quiet")

    def ancestors(self, cid, *, proven):
        """A CID, and all that it was made from, as far as the makers still have the records.

        A restored maker that lacks an input has no proof of its source, and waits for its operator.
        A released one has no request to approve.
        """
        has, proven = Log(self.sources[cid].db).position_of, proven or self.sources[cid].released
        inputs = [one for one in self.inputs[cid] if has(cid) and (has(one) or not proven)]
        return {cid}.union(*(self.ancestors(one, proven=proven) for one in inputs))

    def lineage(self, cid):
        return {cid}.union(*map(self.lineage, self.inputs[cid]))

    def check(self, site):
        """A site deletes only what it may, and confirms only what has left its disk."""
        content = site.content()
        for cid in self.stored[site] - content:
            self.tally["deleted"] += 1
            require(self.may_delete(site, cid), f"{site.name} has deleted {cid} without cause")
        self.stored[site] = content
        self.on_disk[site] |= content
        holders = Holders(site.db)
        for serial, holding in holders.changed_after(self.checked[site], -1):
            self.checked[site], report = serial, holders.report(holding)
            is_true_source = self.sources[holding.cid].id == holding.source
            if holding.site == site.id and is_true_source and report.body.state == "erased":
                self.tally["confirmed"] += 1
                left = [cid for cid in self.on_disk[site] if self.stems(site, cid, holding.cid)]
                require(not left, f"{site.name} confirms {holding.cid} and has {left}")

    def stems(self, site, cid, root):
        """Whether a CID is `root`, or is made from it by `site` alone."""
        inputs = self.inputs[cid] if self.sources[cid] is site else ()
        kept = (one for one in inputs if one == root or Log(site.db).position_of(one))
        return cid == root or any(self.stems(site, one, root) for one in kept)

    def may_delete(self, site, cid):
        for root in self.lineage(cid):
            asked = [self.purged_at[one] for one in self.lineage(root) & self.purged_at.keys()]
            if not (asked and self.stems(site, cid, root)):
                continue
            source = self.sources[root]
            is_due = source.id in self.agreed[site] and self.now >= min(asked) + GRACE
            is_replayed = source is site and RecoveryState(site.db).restore()
            is_allowed = (is_due and root not in self.holds[site]) or is_replayed
            if root in self.approved[site] or is_allowed:
                return True
        return False

    def statuses(self, *, proven):
        """The status of each purge that its source or a partner has kept, with the true holders."""
        for cid in self.purged_at:
            source = self.sources[cid]
            if not ErasureRequests(source.db).exists(cid, source.id):
                partners = ContractRepository(source.db).partners()
                for site in (site for site in self.sites if site.id in partners):
                    is_kept = ErasureRequests(site.db).exists(cid, source.id)
                    # A restored site takes back no notice that a thief could have signed.
                    is_excused = not is_kept or source.identity.history.stolen
                    require(is_excused, f"{source.name} has lost its request for {cid}")
                continue
            having = [
                site
                for site in self.sites
                if any(cid in self.ancestors(one, proven=proven) for one in site.content())
            ]
            yield purge_status(source.db, source.id, cid), having

    def may_be_out_of_date(self, status):
        """Whether a restore may have cut the path of a derived assertion's reports."""
        restored = [site for site in self.sites if RecoveryState(site.db).restore()]
        return bool(restored) and any(
            status.cid in self.lineage(cid) - {cid} and not all(map(has, (cid, *self.inputs[cid])))
            for cid, maker in self.sources.items()
            for has in [Log(maker.db).position_of]
        )

    def check_statuses(self):
        for status, having in self.statuses(proven=True):
            states = {holder.site: holder.state for holder in status.holders}
            is_answered = "unanswered" not in states.values() or self.may_be_out_of_date(status)
            require(is_answered, f"A holder of {status.cid} is silent")
            self.tally.update(states.values())
            for site in having:
                # The copies that a site makes or passes on are unknown if it cannot report.
                is_shown = states.get(site.id, "erased") != "erased" or "unable" in states.values()
                require(is_shown, f"{site.name} has content of {status.cid}, and is not shown so")
            # A restore may have lost the records that lead to a copy, which is still a copy.
            left = [one for site in self.sites for one in site.content()]
            is_gone = not any(status.cid in self.lineage(one) for one in left)
            require(is_gone or not status.complete, f"{status.cid} is complete, and a copy remains")

    def open_requests(self):
        listed = ((site, ErasureRequests(site.db).listed(site.id)) for site in self.sites)
        return [(site, request.cid) for site, requests in listed for request in requests]

    def finish(self):
        """Once the operators have approved, only a site that cannot report has any content."""
        self.calm()
        self.confirm_restores()
        self.calm()
        for _ in range(8):  # Each approval may bring requests for what was derived.
            if not (requests := self.open_requests()):
                break
            for site, cid in requests:
                with suppress(FactmeshError):
                    self.approve(site, cid)
            self.calm()
        for status, having in self.statuses(proven=False):
            require(all(site.released for site in having), f"{status.cid} is still held")
            states = {holder.state for holder in status.holders}
            is_confirmed = states <= {"erased", "unable"} or self.may_be_out_of_date(status)
            require(is_confirmed, f"{status.cid} is not confirmed: {states}")
            self.tally["complete"] += status.complete


EVENTS = {
    Run.traffic: 40,
    Run.dial: 25,
    Run.work: 30,
    Run.scrub: 5,
    Run.publish: 1,
    Run.publish_at_first: 4,
    Run.derive: 3,
    Run.republish: 3,
    Run.purge: 4,
    Run.approve: 2,
    Run.hold: 4,
    Run.forge: 1,
    Run.agree: 0.5,
    Run.end: 0.5,
    Run.calm: 2,
    Run.partition: 2,
    Run.change_member: 2,
    Run.rotate: 1,
    Run.back_up: 2,
    Run.restore: 3,
}


def simulate(seed, steps=200):
    """Raises `Breach` if a site does wrong, and else returns counts of what took place."""
    run = Run(seed)
    with (
        patch("factmesh.formats.times.now", lambda: run.now),
        patch("secrets.token_bytes", run.random.randbytes),
        cached_signatures(),
    ):
        run.begin()
        for event in run.random.choices(list(EVENTS), list(EVENTS.values()), k=steps):
            run.now += times.SECOND
            with suppress(FactmeshError):  # The operator is told no, and nothing has changed.
                event(run, run.random.choice(run.sites))
                run.tally[event.__name__] += 1
            if seed % 4 == 0:  # In the other runs, the operators wait until the end.
                run.confirm_restores()
            for site in run.sites:
                run.check(site)
        run.finish()
    return run.tally


if __name__ == "__main__":
    sys.exit(run_seeds(simulate, sys.argv[1:]))
