"""Routes for the check, purges, age limits, export, import and recovery after a restore."""

import os
import sqlite3
import tempfile
from collections.abc import AsyncIterator, Generator
from contextlib import ExitStack, closing
from functools import partial
from typing import IO

import trio
from msgspec.structs import replace
from starlette.responses import Response, StreamingResponse

from factmesh.api import maintenance as api
from factmesh.assertion import domain_name
from factmesh.datasets.forks import unsettled
from factmesh.datasets.restored_views import lost_views, restored_records
from factmesh.datasets.view_definitions import ViewDefinitions
from factmesh.errors import Conflict, Unavailable
from factmesh.exchange.retention import expiry
from factmesh.exchange.retention import purge as purging
from factmesh.exchange.retention.scrub import wait_until_scrubbed
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.erasure.content import check_holds, held_content
from factmesh.federation.sync import restore_gaps
from factmesh.federation.sync.recovery import RecoveryState
from factmesh.formats import media_types, times
from factmesh.ipfs.car import MEDIA_TYPE
from factmesh.node.api.handlers import handles
from factmesh.node.api.request import Call
from factmesh.node.api.responses import HEADERS
from factmesh.node.cluster.status import want
from factmesh.node.maintenance import archives
from factmesh.node.maintenance.export_import import Import, exported
from factmesh.node.maintenance.repair import Check
from factmesh.node.site import Site
from factmesh.node.tokens import disabled_tokens
from factmesh.store import Log, connect
from factmesh.store.recovery.forks import Forks
from factmesh.store.restore_record import Restore

_SCRUB_SECONDS = 60
_CHUNK_BYTES = 1 << 20
_WRITERS = {
    "car": (archives.write_car, MEDIA_TYPE),
    "jsonl": (archives.write_lines, media_types.JSON_LINES),
}

_checking: set[str] = set()


@handles(api.CheckStore)
async def check(call: Call) -> api.Checkup:
    site = call.site
    if site.id in _checking:
        raise Conflict("A check is already under way.")
    _checking.add(site.id)
    try:
        members = [member.name for member in site.member.others.serving()] if site.member else []
        ask = partial(want, site)
        return await Check(site.home, site.database, site.limits, ask, members).run()
    finally:
        _checking.remove(site.id)


@handles(api.PurgeAssertions)
async def purge(call: Call, op: api.PurgeAssertions) -> api.Purge:
    site = call.site

    def plan(db: sqlite3.Connection) -> api.Purge:
        versions, held = op.with_earlier_versions, held_content(db)
        planned = purging.plan(db, site.keyring.identity, op.cids, versions=versions, held=held)
        check_holds(db, planned.purged, named=op.cids)
        return planned

    def carry_out(db: sqlite3.Connection) -> api.Purge:
        done = plan(db)
        purging.purge_exactly(db, site.keyring.identity, [*done.purged, *done.derived])
        return done

    if op.dry_run:
        return plan(site.database.reader)
    purged = await site.database.write(carry_out)
    return replace(purged, scrubbed=await is_scrubbed(site))


async def is_scrubbed(site: Site) -> bool:
    """Wait a while for the last trace of all purges to leave the disk, and say whether it has."""
    with trio.move_on_after(_SCRUB_SECONDS) as waiting:
        await wait_until_scrubbed(site.database)
        await site.ndn.wait_until_purged()
    return not waiting.cancelled_caught


@handles(api.ListPurgedBySource)
async def purged_by_source(call: Call) -> list[str]:
    def listed() -> list[str]:
        with closing(connect(call.site.home.log)) as db:
            return purging.purged_by_source(db, held_content(db))

    return await trio.to_thread.run_sync(listed)


@handles(api.ListAgeLimits)
async def age_limits(call: Call) -> list[api.AgeLimit]:
    rows = call.site.log.visibility.age_limits()
    return [api.AgeLimit(source, domain, span / times.SECOND) for source, domain, span in rows]


@handles(api.SetAgeLimit)
async def set_age_limit(call: Call, op: api.SetAgeLimit) -> None:
    await _limit(call, op.source, op.domain, times.read_duration(op.age))


@handles(api.RemoveAgeLimit)
async def remove_age_limit(call: Call, op: api.RemoveAgeLimit) -> None:
    await _limit(call, op.source, op.domain, None)


async def _limit(call: Call, source: str | None, domain: str, span: int | None) -> None:
    key = call.source_of(source), domain_name(domain)
    await call.site.database.write(partial(expiry.set_age_limit, *key, span))


@handles(api.GetRecovery)
async def recovery(call: Call) -> api.Recovery:
    db = call.site.database.reader
    restore = RecoveryState(db).restore()
    return api.Recovery(
        backup_taken=times.write(restore.taken) if restore else None,
        restored=times.write(restore.at) if restore else None,
        taken_back=restore.returned if restore else 0,
        awaited=RecoveryState(db).awaited(),
        held_domains=PublicDomains(db).listed(held=True),
        held_tokens=disabled_tokens(db),
        key_outdated=call.site.keyring.later is not None,
        forks=[api.SettledFork(*fork) for fork in Forks(db).settled()],
        forked_datasets=list(unsettled(call.site.log, call.site.id)),
        confirmed=bool(restore and restore.confirmed),
        restored_records=restored_records(call.site.log),
        lost_views=[*map(str, lost_views(call.site.log, call.site.id))],
    )


@handles(api.FinishRecovery)
async def finish_recovery(call: Call) -> api.Recovery | Response:
    await call.site.database.write(lambda db: RecoveryState(db).waive())
    return await recovery(call)


@handles(api.ConfirmRecovery)
async def confirm_recovery(call: Call, op: api.ConfirmRecovery) -> api.Recovery | Response:
    def checked() -> Restore:
        with closing(connect(call.site.home.log)) as db:
            for view in lost_views(Log(db), call.site.id):
                raise Conflict(
                    f"The restore cannot be confirmed. The view {view} has lost its definition. "
                    "Make it again with `factmesh dataset view`."
                )
            views = {view.own.iri for view in ViewDefinitions(db).all()}
            return restore_gaps.require_no_gap(db, call.site.id, views)

    restore = await trio.to_thread.run_sync(checked)
    if not op.dry_run:
        await call.site.database.write(partial(restore_gaps.confirm, restore))
    return await recovery(call)


@handles(api.ExportArchive)
async def export(call: Call, op: api.ExportArchive) -> Response:
    source = None if op.source is None else call.site_id(op.source)
    items = exported(call.site.home.log, source, tuple(map(domain_name, op.domain)))
    return await archive_response(call.site, items, op.format)


async def archive_response(
    site: Site, items: Generator[archives.ArchiveItem, None, None], format: str
) -> Response:
    write, media_type = _WRITERS[format]
    # Write it all before sending, so that an error has a status and no snapshot is kept open.
    try:
        with ExitStack() as stack, closing(items):
            file = stack.enter_context(tempfile.TemporaryFile(dir=site.home.data))
            await trio.to_thread.run_sync(write, items, file)
            headers = {**HEADERS, "Content-Length": str(file.seek(0, os.SEEK_END))}
            return StreamingResponse(_chunks(file, stack.pop_all()), 200, headers, media_type)
    except OSError as error:
        raise _no_space(error) from None


async def _chunks(file: IO[bytes], closer: ExitStack) -> AsyncIterator[bytes]:
    with closer:
        file.seek(0)
        while chunk := await trio.to_thread.run_sync(file.read, _CHUNK_BYTES):
            yield chunk


@handles(api.ImportArchive)
async def import_(call: Call) -> api.Imported:
    site = call.site
    try:
        with tempfile.TemporaryFile(dir=site.home.data) as file:
            await call.spool(file, "import_bytes")
            job = Import(site.database, site.keyring, site.exchange.context.workers, site.limits)
            return await job.run(file)
    except (OSError, sqlite3.OperationalError) as error:
        raise _no_space(error) from None


def _no_space(error: Exception) -> Unavailable:
    return Unavailable(f"The site cannot write a temporary file: {error}. Check its disk.")
