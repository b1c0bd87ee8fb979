"""A view as the source of a sync, in a worker: the chosen cells of another dataset.

Nothing that a view signs depends on the other cells. Its rows are sorted by their own cells, its
schema has no constraints, and its headers name no input. Which row came from which record is known
only to this site, in `store/derivations`, along which purges and restrictions reach the view.
"""

import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from factmesh.api.datasets import Column
from factmesh.assertion.dataset import VIEW_READING, Version
from factmesh.datasets import reading, versions
from factmesh.datasets.conditions import Retyped, Row, row_filter, sort_key
from factmesh.datasets.records import BadLine, Contents, Fingerprints, SourceRecord, Sync
from factmesh.datasets.rows import TableRecords
from factmesh.datasets.versions import HeldVersion
from factmesh.datasets.view_definitions import DatasetName, ViewDefinition
from factmesh.errors import Conflict, Refused, excerpt
from factmesh.exchange.workers.process import Worker
from factmesh.federation.contracts.delegation import Delegations
from factmesh.formats import times
from factmesh.formats.tables import Field, Schema
from factmesh.store import Log
from factmesh.store.datasets import Role, StoredDataset
from factmesh.store.restore_record import Restore

_BATCH_CELLS = 20_000
_SAMPLES = 3


class InputPurged(Conflict):
    """A record was purged while a view was being made from it."""


def stored(log: Log, name: DatasetName) -> StoredDataset | None:
    return log.datasets.find(name.source, name.domain, name.iri)


def is_dropped(log: Log, dataset: StoredDataset | None) -> bool:
    commits = log.datasets.history(dataset, Role.COMMIT) if dataset else []
    return bool(commits) and log.at(commits[0]).assertion.header.replaced_by is None


def table_of(log: Log, name: DatasetName) -> tuple[HeldVersion, dict[str, Any]]:
    """The current version of a dataset that must be a table, and its schema."""
    held = versions.version_of(log, versions.find(log, name.domain, name.name, {name.source}), None)
    if held.version.schema is None:
        raise Refused(f"{name} is no table, so it has no columns to make a view of.")
    reading.properties_of(name.domain, held.version.schema)
    return held, held.version.schema


class ViewRows(NamedTuple):
    """Reads a view's rows, and writes the file `links` for `link_rows`."""

    view: ViewDefinition
    links: Path

    def read(self, worker: Worker, sync: Sync, previous: Version | None) -> Contents | None:
        log, view = Log(worker.db), self.view
        self.links.write_text("")
        if is_dropped(log, stored(log, view.of)):
            return None
        held, whole = table_of(log, view.of)
        names = [field["name"] for field in whole["fields"]]
        if missing := view.missing_column(names):
            raise Refused(
                f"{view.of} has no column {excerpt(missing)!r}, which the view needs. "
                f"Its columns are: {excerpt(', '.join(names), 1000)}."
            )
        indexes = [names.index(name) for name in view.columns]
        key = whole.get("primaryKey", ())
        schema = Schema(
            tuple(_released(whole["fields"][index]) for index in indexes),
            tuple(key) if set(key) <= set(view.columns) else (),
        )
        filled: list[dict[str, None]] = [{} for _ in indexes]
        rows = reading.sorted_rows(
            _sampled(self._selected(log, held, whole, indexes), filled),
            sort_key(msgspec.to_builtins(schema)),
            sync.folder / "view",
        )
        first = [*itertools.islice(rows, 1)]  # Sorting has then read them all.
        schema = _with_own_types(schema, filled, previous)
        maker = TableRecords(worker, sync, schema)
        return Contents(
            replace(maker.description, reading=VIEW_READING),
            self._linked(log, sync, held, _records(maker, itertools.chain(first, rows))),
            [
                Column(f.name, f.type, (*seen,))
                for f, seen in zip(schema.fields, filled, strict=True)
            ],
            [f"This site's copy of {view.of} is partial."] * versions.described(log, held).partial,
        )

    def _selected(
        self, log: Log, held: HeldVersion, schema: dict[str, Any], indexes: list[int]
    ) -> Iterator[Row]:
        """The view's cells of each row that it takes, and last the CID of that row's record."""
        read = reading.row_reader(held.dataset.domain, schema)
        types = {name: {"type": kind} for name, kind in self.view.types}
        compared = {"fields": [field | types.get(field["name"], {}) for field in schema["fields"]]}
        now = {field["name"]: Retyped(field.get("type", "string")) for field in schema["fields"]}
        meets, barred = row_filter(compared, self.view.where, now), _barred(log, self.view.own)
        members = held.members(log, self.view.rows)
        for record in reading.visible(log, (member.position for member in members)):
            if record.cid not in barred and meets(row := read(record)):
                yield [*(row[index] for index in indexes), record.cid]

    def _linked(
        self,
        log: Log,
        sync: Sync,
        held: HeldVersion,
        made: Iterable[tuple[SourceRecord | BadLine, str]],
    ) -> Iterator[SourceRecord | BadLine]:
        """Pass records on, and write the links that the log lacks, to keep the commit short."""
        fingerprints, old = (
            Fingerprints(sync.iri),
            versions.current(log, stored(log, self.view.own)),
        )
        members = [*old.members(log)] if old else []
        is_kept = old and versions.can_build_on(log, old.dataset, old, len(members))
        positions = {one.fingerprint: one.position for one in members} if is_kept else {}
        del members
        with self.links.open("w") as links:
            links.write(f"{held.cid} version\n")
            for record, cid in made:
                if isinstance(record, SourceRecord):
                    key, digest, _ = fingerprints.of(record)
                    if not _is_linked(log, cid, positions.pop(key + digest, None)):
                        links.write(f"{cid} {key.hex()}\n")
                yield record


def _is_linked(log: Log, source: str, position: int | None) -> bool:
    """Whether the view's record at a position has this input, and is not to be signed again."""
    if position is None or log.why_hidden(position) or not (row := log.row(position)):
        return False
    return row.cid in log.derivations.of(source) and not log.has_notice(row.cid)


def link_rows(db: sqlite3.Connection, view: ViewDefinition, links: Path) -> None:
    """Record the input of each row of a view, in the transaction that brings it in step."""
    log = Log(db)
    if (held := versions.current(log, stored(log, view.own))) is None:
        return
    cids = {hashes[:16].hex(): cid for _, cid, hashes in held.members(log) if hashes}
    cids["version"] = held.cid
    purged = _purged_in(log, view.of)

    def pairs() -> Iterator[tuple[str, str]]:
        with links.open() as lines:
            for source, key in map(str.split, lines):
                if source in purged:
                    raise InputPurged(f"A record of {view.of} was purged meanwhile. Try again.")
                yield source, cids[key]

    unlinked = _unlinked(log, held) if Restore.read(db) else []
    log.derivations.link(pairs())
    Delegations(db).regrant(unlinked, times.now())


def _unlinked(log: Log, held: HeldVersion) -> list[int]:
    """The positions of a version and its rows that have no inputs, and that feeds may withhold."""
    cids = {cid for cid, _ in log.datasets.without_inputs(held.dataset.id)}
    positions = [member.position for member in held.members(log) if member.cid in cids]
    if not log.derivations.inputs_of(held.cid):
        positions.append(log.position_of(held.cid) or 0)
    return positions


def _purged_in(log: Log, name: DatasetName) -> set[str]:
    """The CIDs in a dataset's domain that this site or their source has purged."""
    positions = {
        *log.positions(name.source, name.domain, purged=True),
        *log.positions(name.source, name.domain, among=log.purged_by_sources(0)),
    }
    return {row.cid for row in map(log.row, positions) if row}


def purged_alone(log: Log, view: DatasetName) -> Iterator[str]:
    """The CIDs in the view's domain that were purged, though none of their inputs was.

    The operator has purged the row alone, or a restore has brought back a purged record.
    """
    for cid in _purged_in(log, view):
        inputs = log.derivations.inputs_of(cid)
        if not any(log.is_purged(one) or log.has_purge_notice(one) for one in inputs):
            yield cid


def _barred(log: Log, view: DatasetName) -> set[str]:
    """The records that stay out of the view, because their rows in its domain were purged."""
    return {cid for row in purged_alone(log, view) for cid in log.derivations.inputs_of(row)}


def _released(field: dict[str, Any]) -> Field:
    kept = field.keys() & {"name", "type", "floatNumber", "title", "description"}
    try:
        return msgspec.convert({name: field[name] for name in kept}, Field)
    except msgspec.ValidationError as error:
        raise Refused(f"The version's schema cannot be used: {error}.") from None


def _sampled(rows: Iterable[Row], samples: list[dict[str, None]]) -> Iterator[Row]:
    """Pass rows on, and collect the first few distinct cells of each column."""
    wanting = list(enumerate(samples))
    for row in rows:
        for index, seen in wanting:
            if (cell := row[index]) is not None:
                seen[cell] = None
        wanting = [column for column in wanting if len(column[1]) < _SAMPLES]
        yield row


def _with_own_types(
    schema: Schema, samples: list[dict[str, None]], previous: Version | None
) -> Schema:
    """A column that is empty in the view keeps its type, whatever is in the other rows."""
    old = {
        f["name"]: _released(f) for f in ((previous and previous.schema) or {}).get("fields", ())
    }
    fields = (
        field if seen else old.get(field.name, field)
        for field, seen in zip(schema.fields, samples, strict=True)
    )
    return replace(schema, fields=tuple(fields))


def _records(
    maker: TableRecords, rows: Iterator[Row]
) -> Iterator[tuple[SourceRecord | BadLine, str]]:
    line = 1
    for row in rows:
        batch = [row, *itertools.islice(rows, _BATCH_CELLS // len(row))]
        *columns, cids = zip(*batch, strict=True)
        yield from zip(maker.records(range(line, line + len(batch)), columns), cids, strict=True)
        line += len(batch)
