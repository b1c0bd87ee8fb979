"""Routes for views of datasets, exports of versions and purges by key."""

import sqlite3

from starlette.responses import Response

from factmesh.api import dataset_views as api
from factmesh.api.datasets import Synced
from factmesh.api.maintenance import Purge
from factmesh.datasets import versions
from factmesh.datasets.records import Sync
from factmesh.datasets.search import Matches, find_records
from factmesh.datasets.service import Revert
from factmesh.datasets.view_definitions import DatasetName, ViewDefinition, ViewDefinitions
from factmesh.datasets.views import refuse_view
from factmesh.errors import BadRequest, Conflict, FactmeshError, NotFound, excerpt
from factmesh.exchange.retention import purge as purging
from factmesh.federation.erasure.content import check_holds, held_content
from factmesh.node.api.handlers import handles
from factmesh.node.api.request import Call
from factmesh.node.api.routes.datasets import check_recovered, own_dataset, readable_dataset
from factmesh.node.api.routes.maintenance import archive_response, is_scrubbed
from factmesh.node.maintenance.dataset_export import exported_version
from factmesh.store import Log
from factmesh.store.datasets import StoredDataset


@handles(api.SetView)
async def set_view(call: Call, op: api.SetView) -> Synced:
    own = own_dataset(call, op.domain, op.name)
    domain, slash, name = op.of.partition("/")
    if not slash:
        raise BadRequest(f"{excerpt(op.of)!r} is not DOMAIN/NAME, such as geo/countries.")
    of = readable_dataset(call, domain, name, op.source)
    view = ViewDefinition(
        DatasetName(own.source, own.domain, own.name),
        DatasetName(of.source, of.domain, versions.dataset_name(name)),
        op.columns,
        op.where,
        rows=op.rows,
    )
    if not op.dry_run:
        check_recovered(call.site)
    return await call.site.views.define(view, dry_run=op.dry_run, force=op.force)


@handles(api.ListViews)
async def list_views(call: Call) -> list[api.ViewInfo]:
    views = ViewDefinitions(call.site.database.reader)
    listed = [
        api.ViewInfo(
            str(view.own),
            str(view.of),
            view.of.source,
            view.columns,
            view.where,
            views.error(view.own.iri),
            None if view.rows is None else len(view.rows),
        )
        for view in views.all()
    ]
    return sorted(listed, key=lambda view: view.name)


@handles(api.ExportDataset)
async def export_dataset(call: Call, op: api.ExportDataset) -> Response:
    site, dataset = call.site, readable_dataset(call, op.domain, op.name, op.source)
    held = versions.version_of(site.log, dataset, op.version)
    return await archive_response(site, exported_version(site.home.log, held), op.format)


@handles(api.PurgeRecords)
async def purge_records(call: Call, op: api.PurgeRecords) -> api.RecordPurge:
    site, dataset = call.site, readable_dataset(call, op.domain, op.name, op.source)
    refuse_view(site.database.reader, dataset.iri)
    await site.views.trace_rows(dataset)
    found = await site.datasets.in_worker(find_records, dataset, op.key, op.where, op.record)
    cids, lost, warnings = _chosen(found, op.unsearchable)
    unsearchable = len(found.unsearchable.cids) + len(found.unsearchable.lost)
    if not (cids or lost):
        missing = f"No version of {op.domain}/{op.name} has such a record, or it is purged already."
        raise NotFound(" ".join([missing, *warnings]))

    def plan(db: sqlite3.Connection) -> tuple[Purge, list[str]]:
        ended = check_holds(db, cids, named=[op.record] if op.record else [])
        planned = purging.plan(db, site.keyring.identity, cids, held=held_content(db))
        kept = (
            f"A partner's {cid} is derived from it, and stays on hold." for cid in planned.on_hold
        )
        return planned, [*warnings, *ended, *kept]

    if op.dry_run:
        planned, warnings = plan(site.database.reader)
        return api.RecordPurge(
            planned.purged, planned.derived, None, tuple(warnings), False, unsearchable
        )

    def purge(db: sqlite3.Connection) -> tuple[Purge, list[str]]:
        if Log(db).datasets.find(dataset.source, dataset.domain, dataset.iri) != dataset:
            raise Conflict(
                "The dataset changed during the search, so nothing was purged. Repeat it."
            )
        done, notes = plan(db)
        purging.purge_lost(db, site.keyring.identity, lost)
        purging.purge_exactly(db, site.keyring.identity, [*done.purged, *done.derived])
        return done, notes

    (done, warnings), version = await site.database.write(purge), None
    try:
        await site.views.empty_lost_views()
        version = await _version_without(call, dataset)
        warnings += await site.views.follow(dataset.iri)
    except FactmeshError as error:
        warnings.append(f"The records are purged, but copies are partial until a sync. {error}")
    scrubbed = await is_scrubbed(site)
    return api.RecordPurge(
        done.purged, done.derived, version, tuple(warnings), scrubbed, unsearchable
    )


def _chosen(
    found: Matches, choice: str | None
) -> tuple[list[str], list[tuple[str, str]], list[str]]:
    """The CIDs to purge, the lost assertions to purge at their holders, and the warnings."""
    more, lost, causes = found.unsearchable
    if not causes:
        return found.cids, [], found.warnings
    said = f"Some assertions may hold the record, but cannot be searched. {' '.join(causes)}"
    matching = f"Of the records that can be searched, {len(found.cids):,} match."
    if choice is None:
        raise Conflict(
            f"Nothing was purged. {said} {matching} To purge the others too, wherever they are "
            "held, give --unsearchable purge. To leave them, give --unsearchable keep."
        )
    if choice == "keep":
        return found.cids, [], [*found.warnings, f"{said} They stay."]
    return found.cids + more, lost, [*found.warnings, f"{said} This purges them all. {matching}"]


async def _version_without(call: Call, dataset: StoredDataset) -> str | None:
    """Make a version without the purged records, so that later subscribers get a whole one."""
    site, held = call.site, versions.current(call.site.log, dataset)
    if held is None or dataset.source != site.id:
        return None
    if not versions.described(site.log, held).partial:
        return None
    check_recovered(site)
    sync = Sync(site.id, dataset.domain, held.version.name, force=True)
    return (await site.datasets.sync(sync, Revert(None))).cid
