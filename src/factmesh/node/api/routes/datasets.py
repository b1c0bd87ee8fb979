"""Routes that sync, read, compare, revert and drop datasets."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing
from typing import IO

import msgspec
import trio
from starlette.responses import Response, StreamingResponse

from factmesh.api import datasets as api
from factmesh.api.tables import read_options
from factmesh.assertion import domain_name
from factmesh.datasets import reading, versions
from factmesh.datasets.graph_output import write_graphs
from factmesh.datasets.records import RecordSource, Sync
from factmesh.datasets.restored_views import is_lost_view
from factmesh.datasets.selection import Selection
from factmesh.datasets.service import Drop, Revert
from factmesh.datasets.sources.any_file import AnyFile
from factmesh.datasets.sources.correction import Correction
from factmesh.datasets.sources.rdf_file import RDF
from factmesh.datasets.sources.table_file import TableFile
from factmesh.datasets.view_definitions import ViewDefinitions
from factmesh.datasets.view_rows import is_dropped
from factmesh.datasets.views import refuse_view, stall_warnings
from factmesh.errors import Conflict, NotFound, Refused, excerpt
from factmesh.federation.sync.recovery import RecoveryState
from factmesh.formats import times
from factmesh.formats.tables import Schema, read_schema
from factmesh.node.api.handlers import handles
from factmesh.node.api.request import Call
from factmesh.node.api.responses import HEADERS
from factmesh.node.site import Site
from factmesh.store import Log, Objects, connect
from factmesh.store.datasets import StoredDataset

_CHUNK_BYTES = 1 << 20


def own_dataset(call: Call, domain: str, name: str) -> Sync:
    """A sync of a dataset of this site's, which the caller's token must cover."""
    call.rights.require_domain(call.site.id, domain := domain_name(domain))
    return Sync(call.site.id, domain, versions.dataset_name(name))


def readable_dataset(call: Call, domain: str, name: str, source: str | None) -> StoredDataset:
    sources = call.rights.sources(domain := domain_name(domain), source and call.site_id(source))
    return versions.find(call.site.log, domain, versions.dataset_name(name), sources)


def check_recovered(site: Site) -> None:
    if awaited := RecoveryState(site.database.reader).awaited():
        raise Conflict(
            f"This site was restored from a backup or its cluster recovered, and {awaited[0]} may "
            "hold later versions. "
            "Wait until it has connected, or give up waiting with `factmesh recovery --finish`."
        )


async def _change(call: Call, sync: Sync, source: RecordSource) -> api.Synced:
    """Carry out a sync. It is given up if the client goes before it is stored."""
    site = call.site
    if not sync.dry_run:
        check_recovered(site)
    site.exchange.scheduler.check_room(sync.domain)

    def within(db: sqlite3.Connection) -> None:
        if isinstance(source, Drop):
            ViewDefinitions(db).remove(sync.iri)
        refuse_view(db, sync.iri)

    if not isinstance(source, Drop):
        refuse_view(site.database.reader, sync.iri)
        dataset = site.log.datasets.find(sync.source, sync.domain, sync.iri)
        if dataset and is_lost_view(site.log, dataset):
            raise Conflict(
                f"{sync.domain}/{sync.name} is a view whose definition a restore has lost. Make it "
                "again with `factmesh dataset view`, or end it with `factmesh dataset drop`."
            )
    elif is_dropped(site.log, site.log.datasets.find(sync.source, sync.domain, sync.iri)):
        await site.database.write(within)  # A view is dropped with its dataset, and would return.
    synced = await call.while_connected(site.datasets.sync, sync, source, within)
    if sync.dry_run:
        columns = [column.name for column in synced.columns]
        warnings = stall_warnings(site.database.reader, sync.iri, columns)
        warnings += _purge_warnings(site.log, sync) if synced.added else []
    else:
        warnings = await site.views.follow(sync.iri)
    shown = warnings if call.rights.token.owner else []
    return msgspec.structs.replace(synced, warnings=(*synced.warnings, *shown))


def _purge_warnings(log: Log, sync: Sync) -> list[str]:
    """A purge keeps no hash of a row's key, so the site can tell only that a row may come back."""
    dataset = log.datasets.find(sync.source, sync.domain, sync.iri)
    if not (purged := dataset and log.datasets.last_purged_record(dataset.id)):
        return []
    return [
        f"Rows were purged from this dataset, last on {times.write(purged)[:10]}. The site cannot "
        "recognise them, so check that none is among the added rows: it would come back."
    ]


def _schema(call: Call, cid: str) -> Schema:
    call.rights.require_object(cid, reading=True)
    if (data := Objects(call.site.database.reader).get(cid)) is None:
        raise NotFound(f"The schema {excerpt(cid)} is not here. Send it to /v1/objects first.")
    try:
        return read_schema(data)
    except Refused as error:
        raise Refused(f"The schema is refused. {error}") from None


@handles(api.SyncDataset)
async def sync_dataset(call: Call, op: api.SyncDataset) -> api.Synced:
    site, may_read = call.site, "read" in call.rights.token.rights
    sync = own_dataset(call, op.domain, op.name)._replace(
        append=op.append,
        dry_run=op.dry_run,
        force=op.force,
        preview=op.dry_run and may_read,
        base=op.base,
    )
    schema = None if op.schema is None else _schema(call, op.schema)
    with site.exchange.stages.disclosure.admitting(1):
        async with site.datasets.folder() as folder:
            with (folder / "file").open("wb") as file:
                await call.spool(file, "dataset_bytes")
            call.rights.require("publish")  # The token may have been revoked while the file came.
            options = read_options(msgspec.structs.asdict(op))
            table = TableFile(folder / "file", options, op.key, schema)
            return await _change(call, sync, AnyFile(table, op.format))


@handles(api.RevertDataset)
async def revert(call: Call, op: api.RevertDataset) -> api.Synced:
    sync = own_dataset(call, op.domain, op.name)._replace(force=True, base=op.base)
    return await _change(call, sync, Revert(op.version))


@handles(api.CorrectCell)
async def correct(call: Call, op: api.CorrectCell) -> api.Synced:
    call.rights.require("read")  # A refusal may tell of the row's other cells.
    sync = own_dataset(call, op.domain, op.name)._replace(force=True)
    return await _change(call, sync, Correction(op.record, op.column, op.value))


@handles(api.DropDataset)
async def drop(call: Call, op: api.DropDataset) -> api.Synced:
    sync = own_dataset(call, op.domain, op.name)._replace(force=True, base=op.base)
    return await _change(call, sync, Drop())


@handles(api.GetDataset)
async def get_dataset(call: Call, op: api.GetDataset) -> Response:
    site, dataset = call.site, readable_dataset(call, op.domain, op.name, op.source)
    held = versions.version_of(site.log, dataset, op.version)
    own = "turtle" if held.version.reading == RDF else "csv" if held.version.schema else "jsonl"
    format = op.format or own
    async with site.datasets.folder() as folder:
        output = reading.Output(format, op.where, folder / "table", op.search)
        is_table = held.version.schema is not None and format != "turtle"
        write = reading.write_version if is_table else write_graphs
        copy = await call.while_connected(site.datasets.in_worker, write, held, output)
        headers = {
            **HEADERS,
            "Content-Length": str(output.path.stat().st_size),
            api.COPY_HEADER: msgspec.json.encode(copy).decode(),
        }
        chunks = _chunks(output.path.open("rb"))
        return StreamingResponse(chunks, 200, headers, api.FORMATS[format])


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    with file:
        while chunk := await trio.to_thread.run_sync(file.read, _CHUNK_BYTES):
            yield chunk


@handles(api.ReadRows)
async def read_rows(call: Call, op: api.ReadRows) -> api.RowPage:
    dataset = readable_dataset(call, op.domain, op.name, op.source)
    held = versions.version_of(call.site.log, dataset, op.version)
    wanted = Selection(op.search, op.where, op.rows, op.columns, op.sort, op.descending)
    return await call.while_connected(call.site.pages.read, held, wanted, op.offset, op.limit)


@handles(api.ListDatasets)
async def list_datasets(call: Call) -> list[api.DatasetInfo]:
    def listed() -> list[api.DatasetInfo]:
        with closing(connect(call.site.home.log)) as db:
            log = Log(db)
            return [
                call.site.datasets.described(log, held)
                for dataset in log.datasets.all()
                if call.rights.covers(dataset.source, dataset.domain)
                if (held := versions.current(log, dataset))
            ]

    return sorted(await trio.to_thread.run_sync(listed), key=lambda info: (info.name, info.source))


@handles(api.ListVersions)
async def list_versions(call: Call, op: api.ListVersions) -> list[api.VersionInfo]:
    dataset = readable_dataset(call, op.domain, op.name, op.source)
    return list(versions.listed(call.site.log, dataset))


@handles(api.DiffDataset)
async def diff(call: Call, op: api.DiffDataset) -> api.Diff:
    log, dataset = call.site.log, readable_dataset(call, op.domain, op.name, op.source)
    new = versions.version_of(log, dataset, op.new)
    old = versions.version_of(log, dataset, cid) if (cid := op.old or new.previous) else None
    in_worker = call.site.datasets.in_worker
    return await call.while_connected(in_worker, reading.differences, old, new, op.limit)
