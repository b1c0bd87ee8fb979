"""The daemon's side of datasets. Workers prepare a whole sync, and one transaction stores it."""

import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import trio

from factmesh.api import datasets as api
from factmesh.assertion.dataset import Version
from factmesh.datasets import signing, versions
from factmesh.datasets.plan import Plan, make_plan
from factmesh.datasets.records import Contents, RecordSource, Sync
from factmesh.datasets.versions import HeldVersion
from factmesh.errors import Conflict, FactmeshError, NotFound, Unavailable
from factmesh.exchange.context import ExchangeContext
from factmesh.exchange.core import notices
from factmesh.exchange.ingest.context_fetch import ContextFetcher
from factmesh.exchange.workers.process import Worker
from factmesh.formats import times
from factmesh.rdf import contexts
from factmesh.rdf.pyld_adapter import MissingContext
from factmesh.store import Log
from factmesh.store.datasets import NEVER, StoredDataset

Result = TypeVar("Result")
Within = Callable[[sqlite3.Connection], None]
Write = Callable[[Within], Awaitable[None]]

_ATTEMPTS = 5
_JITTER = 10_000
"""In microseconds. A sync is known by its time, which a sync that a restore lost must not share."""


class _Overtaken(Exception):
    """The dataset or the site's key has changed since the sync was planned."""


class Revert(NamedTuple):
    """The source that has the records of an earlier version, or for None the current one."""

    cid: str | None

    def read(self, worker: Worker, sync: Sync, previous: Version | None) -> Contents:
        log = Log(worker.db)
        dataset = versions.find(log, sync.domain, sync.name, {sync.source}, own=True)
        held = versions.version_of(log, dataset, self.cid)
        if self.cid and held.version.is_view:  # No purge or contract could trace the new rows.
            raise Conflict("That version is a view's. Make it again with `factmesh dataset view`.")
        missing = held.version.records - sum(1 for _ in held.members(log))
        warning = f"{missing:,} of that version's records are not at this site, and stay out."
        return Contents(held.version, held.members(log), warnings=[warning] * (missing > 0))


class Drop:
    """The source that ends a dataset."""

    def read(self, worker: Worker, sync: Sync, previous: Version | None) -> None:
        versions.find(Log(worker.db), sync.domain, sync.name, {sync.source}, own=True)


class _Described(NamedTuple):
    info: api.DatasetInfo
    state: Hashable
    until: int
    """When an age limit may next hide one of the dataset's rows."""
    head: int
    """The log position up to which purge notices are taken into account."""


class DatasetService:
    """Changes this site's datasets, and runs the long jobs that read any."""

    def __init__(self, context: ExchangeContext, scratch: Path, get: contexts.Get) -> None:
        self._get = get
        self._context = context
        self._scratch = scratch
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._described: dict[int, _Described] = {}
        # A worker stays free for messages.
        self._long_jobs = trio.Semaphore(max(1, context.workers.count - 1))
        shutil.rmtree(scratch, ignore_errors=True)

    def described(self, log: Log, held: HeldVersion) -> api.DatasetInfo:
        """Describe a current version. Its records are counted once for each state of a dataset."""
        now, head, dataset = times.now(), log.head().position, held.dataset
        state = held, log.visibility.restrictions(0)
        known = self._described.get(dataset.id)
        if (
            known is None
            or known.state != state
            or known.until < now
            or log.datasets.last_purge(dataset.source, dataset.domain, known.head) != NEVER
        ):
            info = versions.described(log, held, versions.count_hidden(log, held))
            known = _Described(info, state, log.datasets.next_ageing(dataset, now), head)
        self._described[dataset.id] = known._replace(head=head)
        return known.info

    @asynccontextmanager
    async def folder(self) -> AsyncIterator[Path]:
        """A folder for temporary files, which workers can open. It is removed at the end."""
        try:
            self._scratch.mkdir(0o700, exist_ok=True)
            path = Path(tempfile.mkdtemp(dir=self._scratch))
        except OSError as error:
            raise _no_space(error) from None
        try:
            yield path
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(shutil.rmtree, path, True)

    async def in_worker(self, job: Callable[..., Result], *arguments: Any) -> Result:
        """Run `job(worker, *arguments)`, which may read a whole dataset."""
        async with self._long_jobs:
            return await self._call(job, *arguments)

    async def _call(self, job: Callable[..., Result], *arguments: Any) -> Result:
        result: Result = await self._context.workers.call("dataset_seconds", _run, job, arguments)
        return result

    async def sync(
        self,
        sync: Sync,
        source: RecordSource,
        within: Within | None = None,
        write: Write | None = None,
    ) -> api.Synced:
        """Make a dataset equal to a source, or change nothing and raise.

        `within` is a write function that ends the sync's transaction, even if nothing differs.
        `write` runs that transaction in place of the database.
        """
        write = write or self._context.database.write
        async with self._locks.setdefault(sync.iri, trio.Lock()):
            for _ in range(_ATTEMPTS):
                async with self.folder() as folder:
                    try:
                        return await self._attempt(
                            sync._replace(folder=folder), source, within, write
                        )
                    except _Overtaken:
                        continue
        raise Conflict("The dataset kept changing during the sync, which did nothing. Try again.")

    async def _attempt(
        self, sync: Sync, source: RecordSource, within: Within | None, write: Write
    ) -> api.Synced:
        key = self._context.keyring.identity.key.did
        plan = await self._plan(sync, source)
        base, previous = plan.base, plan.previous
        if plan.description is None and not (previous or plan.parts or plan.old_versions):
            raise NotFound(f"{sync.domain}/{sync.name} has been dropped already.")
        if sync.base not in (None, plan.base_cid) and not signing.is_unchanged(plan):
            raise Conflict(
                "Nothing was changed, as the dataset has got another version since you looked. "
                "Look at it again."
            )
        issued = _time_of(sync, base)
        removal = None if sync.force else _large_removal(plan)
        is_refused = bool(plan.problems.lines or removal)
        await self._sign(sync._replace(dry_run=sync.dry_run or is_refused), plan, issued)
        if plan.problems.lines:
            raise plan.problems.refusal()
        if sync.dry_run:
            plan.warnings += [removal] if removal else []
            return _reply(plan, previous.cid if previous and signing.is_unchanged(plan) else None)
        if removal:
            raise Conflict(f"Nothing was changed. {removal}")
        closing = await self.in_worker(signing.sign_version, sync, plan, issued)

        def store(db: sqlite3.Connection) -> None:
            log, identity = Log(db), self._context.keyring.identity
            if (
                log.datasets.find(sync.source, sync.domain, sync.iri) != base
                or identity.key.did != key
            ):
                raise _Overtaken
            if closing:
                for part in plan.parts:
                    log.append(signing.signed_part(part))
                log.append(closing)
                notices.settle(db, identity)
            if within:
                within(db)

        await write(store)
        if not closing:
            return _reply(plan, previous and previous.cid)
        return _reply(plan, closing[-1].header.replaced_by, is_new=True)

    async def _plan(self, sync: Sync, source: RecordSource) -> Plan:
        """Plan a sync, and fetch the JSON-LD contexts that its file turns out to need."""
        fetches = ContextFetcher(self._context, self._get)
        while True:
            try:
                return await self.in_worker(make_plan, sync, source)
            except MissingContext as missing:
                if failure := await fetches.pin(missing.url):
                    raise failure from None

    async def _sign(self, sync: Sync, plan: Plan, issued: int) -> None:
        classes = plan.description.classes if plan.description else ()
        failures: list[FactmeshError] = []

        async def sign(parts: Iterator[Path]) -> None:
            try:
                for part in parts:
                    checked = await self._call(signing.sign_part, sync, part, classes, issued)
                    plan.problems.extend(checked.problems)
                    distinct = dict.fromkeys([*plan.warnings, *checked.warnings])
                    plan.warnings = list(distinct)[: plan.problems.most]
            except FactmeshError as error:  # A nursery would wrap it in a group.
                failures.append(error)
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            pending = iter(plan.parts)
            for _ in plan.parts[: self._context.workers.count]:
                nursery.start_soon(sign, pending)
        if failures:
            raise failures[0]


def _time_of(sync: Sync, base: StoredDataset | None) -> int:
    after = base.latest if base else 0
    if sync.backdated is not None:
        after = max(after, sync.backdated)
    elif (now := times.now()) > after:
        return now
    return after + 1 + secrets.randbelow(_JITTER)


def _run(worker: Worker, job: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return job(worker, *arguments)
    except OSError as error:
        raise _no_space(error) from None


def _no_space(error: OSError) -> Unavailable:
    return Unavailable(f"The site cannot write a temporary file: {error.strerror}. Check its disk.")


def _large_removal(plan: Plan) -> str | None:
    held, removed = plan.counts["held"], plan.counts["absent"]
    if 2 * removed <= held:
        return None
    return (
        f"The sync would remove {removed:,} of the {held:,} records. If the file is whole and "
        "the key is right, give --force. To keep them, give --append."
    )


def _reply(plan: Plan, cid: str | None, *, is_new: bool = False) -> api.Synced:
    counts, schema = plan.counts, plan.description and plan.description.schema
    return api.Synced(
        cid,
        is_new,
        plan.records,
        counts["added"],
        counts["changed"],
        counts["removed"],
        tuple((schema or {}).get("primaryKey", ())),
        tuple(plan.columns),
        tuple(plan.preview),
        tuple(plan.warnings),
        plan.base_cid,
        plan.read_as,
    )
