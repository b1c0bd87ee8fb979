"""Scheduling rules and pipelines: a task for each job, and backpressure when jobs fall behind."""

from functools import partial

import trio

from factmesh.api import models as replies
from factmesh.errors import Busy
from factmesh.exchange.context import ExchangeContext
from factmesh.exchange.core import notices
from factmesh.exchange.rules.jobs import Jobs, JobSpec
from factmesh.exchange.rules.runner import JobRunner
from factmesh.formats import times
from factmesh.runtime.tasks import Signal, supervise
from factmesh.store import Derivations

_CATCH_UP_SECONDS = 1


class JobScheduler:
    """Runs a task for each stored job, and withdraws what was derived from withdrawn inputs."""

    def __init__(self, context: ExchangeContext) -> None:
        self._changed = Signal()
        self._context = context
        self._database = context.database
        self._jobs = Jobs(context.database.reader)
        # One worker is left for new messages, however many rules run away.
        self._slots = trio.Semaphore(max(1, context.workers.count - 1))
        self._domains = {job.spec.domain for job in self._jobs.all()}
        """Those that have or had a job."""
        self._database.on_row_change("derivers", ("id",), lambda _: self._changed.notify())

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            settle = partial(self._database.leases.hold, "notices", self._settle_notices)
            nursery.start_soon(supervise, "Withdrawing what was derived", settle)
            nursery.start_soon(supervise, "Starting rules and pipelines", self._start_runners)

    def check_room(self, domain: str) -> None:
        """Raise `Busy` if a domain's jobs lag too far. What they read again does not count."""
        if domain not in self._domains:
            return
        most = self._context.limits.stage_items
        for job in self._jobs.reading(self._context.keyring.identity.site, domain):
            new = job._replace(position=max(job.position, job.spec.again))
            may_lag = not job.paused and self._database.head - new.position > most
            if may_lag and self._jobs.lag(new) > most:
                raise Busy(f"The rules stage of {domain} is full. Try again in a moment.")

    async def catch_up(self) -> None:
        """Wait briefly for the jobs, so that a query also sees what follows from the last write."""
        head = self._database.head
        with trio.move_on_after(_CATCH_UP_SECONDS):
            while True:
                committed = self._database.committed.next_event
                behind = any(self._jobs.is_behind(job, head) for job in self._jobs.all())
                if not behind and not Derivations(self._database.reader).unsettled():
                    return
                await committed.wait()

    def listed(self) -> list[replies.Deriver]:
        return [
            replies.Deriver(
                name=job.name,
                source=job.spec.source,
                domain=job.spec.domain,
                kind=job.spec.kind,
                query=job.spec.query,
                stream=job.spec.stream,
                window_seconds=job.spec.window / times.SECOND if job.spec.window else None,
                state="paused" if job.paused else "running",
                lag=self._jobs.lag(job),
                produced=job.produced,
                last_error=job.error,
            )
            for job in self._jobs.all()
        ]

    async def _start_runners(self) -> None:
        scopes: dict[int, trio.CancelScope] = {}
        async with trio.open_nursery() as nursery:
            while True:
                changed = self._changed.next_event
                wanted = {job.id: job.spec for job in self._jobs.all()}
                self._domains.update(spec.domain for spec in wanted.values())
                for id_ in scopes.keys() - wanted.keys():
                    scopes.pop(id_).cancel()
                for id_ in wanted.keys() - scopes.keys():
                    scopes[id_] = trio.CancelScope()
                    nursery.start_soon(self._run_job, id_, wanted[id_], scopes[id_])
                await changed.wait()

    async def _run_job(self, id_: int, spec: JobSpec, scope: trio.CancelScope) -> None:
        lease = f"{spec.kind} {spec.domain}" + ("" if spec.kind == "rules" else f"/{spec.name}")
        run = JobRunner(self._context, id_, self._slots).run
        with scope:
            hold = partial(self._database.leases.hold, f"{lease} #{id_}", run, spec.domain)
            await supervise("A rule or pipeline", hold)

    async def _settle_notices(self) -> None:
        """Settle partners' notices. This site's own are settled as they are made."""
        while True:
            grown = self._database.grown.next_event
            if Derivations(self._database.reader).unsettled():
                await self._database.write(
                    lambda db: notices.settle(db, self._context.keyring.identity)
                )
            await grown.wait()
