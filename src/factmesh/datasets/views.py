"""Making views, and keeping each in step with the dataset that it reads."""

import logging
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain

import trio
from msgspec.structs import replace

from factmesh.api.datasets import Synced
from factmesh.datasets import versions
from factmesh.datasets.records import Sync
from factmesh.datasets.restored_views import (
    is_lost_view,
    last_purge_since_restore,
    rows_of_lost_views,
    untraceable_rows,
    viewable_domains,
    views_of_domain,
)
from factmesh.datasets.service import DatasetService
from factmesh.datasets.view_definitions import ViewDefinition, ViewDefinitions
from factmesh.datasets.view_rows import (
    InputPurged,
    ViewRows,
    is_dropped,
    link_rows,
    stored,
    table_of,
)
from factmesh.errors import Conflict, Refused, Unavailable, excerpt
from factmesh.exchange.retention.purge import purge
from factmesh.federation.contracts.release_check import ReleaseCheck
from factmesh.federation.erasure.content import held_content
from factmesh.federation.sync.recovery import RecoveryState
from factmesh.formats import times
from factmesh.keys import Keyring
from factmesh.runtime.tasks import Signal
from factmesh.store import Database, Log
from factmesh.store.datasets import StoredDataset

_logger = logging.getLogger(__name__)

_WATCHED = {
    *("datasets", "dataset_views", "models", "heard", "restored"),
    *("restricted", "distrusted", "age_limits"),
}


class _Redefined(Exception):
    """The view was changed or dropped while its rows were read."""


def refuse_view(db: sqlite3.Connection, iri: str) -> None:
    if view := ViewDefinitions(db).get(iri):
        raise Conflict(
            f"{view.own} is a view, and changes only with its source, which `factmesh dataset "
            "views` names. Change that one, or end the view with `factmesh dataset drop`."
        )


def stall_warnings(db: sqlite3.Connection, iri: str, columns: Sequence[str]) -> list[str]:
    """A warning for each view that could not follow a dataset to a version with these columns."""
    definitions, warnings = ViewDefinitions(db), []
    for view in definitions.all():
        if view.of.iri == iri and (missing := view.missing_column(columns)):
            later = ", ".join(str(one.own) for one in definitions.downstream(view.own.iri))
            warnings.append(
                f"The view {view.own} needs the column {excerpt(missing)!r}, which would be gone. "
                "It would stay at its last version, so whoever gets it would keep its old rows."
                + f" So would the views that read it: {later}."
                * bool(later)
            )
    return warnings


def _follows_winner(log: Log, view: ViewDefinition) -> bool:
    """Whether a view is synced while partners are awaited: if its source's fork has a winner.

    Other views wait for their lost versions. So does one that has come back ahead of its source.
    """
    source, own = stored(log, view.of), stored(log, view.own)
    if not (source and own and _has_fork(log, view)):
        return False
    if (held := versions.current(log, source)) and versions.described(log, held).partial:
        return False
    is_made_here = log.derivations.inputs_of(versions.latest_cid(log, own) or "")
    return own.latest <= source.committed or bool(is_made_here and own.latest == own.committed)


def _has_fork(log: Log, view: ViewDefinition) -> bool:
    """Whether the view's source has a lost branch, or is a view of a dataset that has."""
    source = stored(log, view.of)
    if source and log.datasets.syncs.branch(source.id, source.committed).foreign:
        return True
    upstream = ViewDefinitions(log.db).get(view.of.iri)
    return upstream is not None and _has_fork(log, upstream)


class ViewKeeper:
    """Syncs each view whenever what it depends on has changed, and once after each start."""

    def __init__(self, database: Database, datasets: DatasetService, keyring: Keyring) -> None:
        self._database, self._datasets, self._keyring = database, datasets, keyring
        self._changed = Signal()
        self._locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._in_step: dict[str, tuple[object, object]] = {}
        """For each view, the states of its inputs and of its own dataset after its last sync."""
        self._emptied_at: object = None
        self._models = 0
        database.on_change({"models"}, self._note_model)
        database.on_change(_WATCHED, self._changed.notify)

    def _note_model(self) -> None:
        self._models += 1

    async def run(self) -> None:
        while True:
            changed, log = self._changed.next_event, Log(self._database.reader)
            for view in ViewDefinitions(log.db).all():
                source = stored(log, view.of)
                is_arriving = source is not None and source.latest > source.committed
                if not (is_arriving and view.own.iri in self._in_step):
                    await self._catch_up(view.own.iri)
            await self.empty_lost_views()
            await changed.wait()

    async def empty_lost_views(self) -> None:
        """After a purge, purge the rows of the views whose definitions a restore has lost."""
        log, identity = Log(self._database.reader), self._keyring.identity
        if (restore := RecoveryState(log.db).restore()) is None:
            return
        places = viewable_domains(log, identity.site)
        purges = {last_purge_since_restore(log, identity.site, *place) for place in places} - {None}

        def write(db: sqlite3.Connection) -> int:
            if cids := [*chain(*rows_of_lost_views(Log(db), identity.site).values())]:
                purge(db, identity, cids, held=held_content(db))
            return len(cids)

        # A view may return later than the purge.
        if purges and (state := (restore.returned, purges)) != self._emptied_at:
            if count := await self._database.write(write):
                _logger.warning(
                    "A purge took %d rows of lost views. See `factmesh recovery`.", count
                )
            self._emptied_at = state

    async def follow(self, iri: str) -> list[str]:
        """Bring the views of a dataset in step, and return a warning for each that is not."""
        definitions, warnings = ViewDefinitions(self._database.reader), []
        for view in definitions.downstream(iri):
            try:
                await self._catch_up(view.own.iri)
                error = definitions.error(view.own.iri)
            except Unavailable as failure:  # `run` tries again.
                error = str(failure)
            if error:
                warnings.append(f"The view {view.own} is not in step. {error}")
        return warnings

    async def trace_rows(self, dataset: StoredDataset) -> None:
        """After a restore, sync the views whose untraceable rows a purge in `dataset` would take.

        The rows that partners return have no inputs until a sync links those that are current.
        """
        log = Log(self._database.reader)
        if RecoveryState(log.db).restore():
            for iri in dict.fromkeys(view.of.iri for view in views_of_domain(log, dataset)):
                await self.follow(iri)

    async def define(self, view: ViewDefinition, *, dry_run: bool, force: bool) -> Synced:
        """Make or change a view, with its first sync. If that is refused, nothing changes."""
        log = Log(self._database.reader)
        held, schema = table_of(log, view.of)
        columns = view.columns or (field["name"] for field in schema["fields"])
        types = ((field["name"], field.get("type", "string")) for field in schema["fields"])
        view = replace(
            view,
            columns=tuple(dict.fromkeys(columns)),
            types=tuple(pair for pair in types if pair[1] != "any"),
        )
        if view.of.source != view.own.source and (entry := log.get(held.cid)):
            check = ReleaseCheck(log.db, view.own.source, times.now())
            if reason := check.forwarding_denial_reason(entry):
                raise Refused(
                    f"No view of {view.of} can be made: {reason}. Ask for --allow-forwarding."
                )

        def check_name(db: sqlite3.Connection) -> None:
            if view.of in (
                view.own,
                *(v.own for v in ViewDefinitions(db).downstream(view.own.iri)),
            ):
                raise Refused(f"{view.own} would be a view of itself.")

        check_name(log.db)
        own = stored(log, view.own)
        is_view = ViewDefinitions(log.db).get(view.own.iri) or (own and is_lost_view(log, own))
        if not (is_view or force) and versions.current(log, own):
            raise Conflict(f"{view.own} is a dataset already. To replace it, give --force.")
        async with self._locks[view.own.iri]:
            synced = await self._sync(view, check_name, dry_run=dry_run)
        if not dry_run:
            synced = replace(synced, warnings=(*synced.warnings, *await self.follow(view.own.iri)))
        return synced

    async def _catch_up(self, iri: str) -> None:
        async with self._locks[iri]:
            log = Log(self._database.reader)
            while view := ViewDefinitions(log.db).get(iri):
                own = stored(log, view.own)
                if RecoveryState(log.db).awaited() and not _follows_winner(log, view):
                    return
                if self._in_step.get(iri) == (self._inputs(view), own):
                    return
                is_empty = own and is_dropped(log, own) and not any(log.datasets.unremoved(own.id))
                if is_empty and is_dropped(log, stored(log, view.of)):
                    return
                with suppress(InputPurged, _Redefined):
                    await self._sync_or_report(view)
                    return

    async def _sync_or_report(self, view: ViewDefinition) -> None:
        def check_unchanged(db: sqlite3.Connection) -> None:
            if ViewDefinitions(db).get(view.own.iri) != view:
                raise _Redefined

        def report(db: sqlite3.Connection) -> None:
            check_unchanged(db)
            ViewDefinitions(db).put(view, cause)

        log = Log(self._database.reader)
        before = self._inputs(view), stored(log, view.own)
        source = stored(log, view.of) if RecoveryState(log.db).awaited() else None
        backdated = min(source.committed, times.now()) if source else None
        try:
            await self._sync(view, check_unchanged, backdated=backdated)
        except InputPurged:
            raise
        except Refused as error:
            cause, _, rows = str(error).partition("\n")  # The later lines may quote cells.
            cause += " `factmesh dataset view` with --dry-run lists them." * bool(rows)
            _logger.warning("The view %s is not in step. %s", view.own, cause)
            await self._database.write(report)
            self._in_step[view.own.iri] = before

    async def _sync(
        self,
        view: ViewDefinition,
        check: Callable[[sqlite3.Connection], None],
        *,
        dry_run: bool = False,
        backdated: int | None = None,
    ) -> Synced:
        own, inputs, state = view.own, self._inputs(view), None

        def within(db: sqlite3.Connection) -> None:
            nonlocal state
            check(db)
            ViewDefinitions(db).put(view)
            link_rows(db, view, rows.links)
            self._purge_untraceable(db, view)
            state = stored(Log(db), own)

        sync = Sync(own.source, own.domain, own.name, dry_run=dry_run, force=True, preview=dry_run)
        sync = sync._replace(backdated=backdated)
        async with self._datasets.folder() as folder:
            rows = ViewRows(view, folder / "links")
            synced = await self._datasets.sync(sync, rows, within)
        if not dry_run:
            self._in_step[own.iri] = inputs, state
        return synced

    def _inputs(self, view: ViewDefinition) -> object:
        """All that decides a view's rows."""
        log = Log(self._database.reader)
        hidden = log.visibility.distrusted(), log.visibility.age_limits()
        purged = log.datasets.last_purge(view.of.source, view.of.domain)
        return view, stored(log, view.of), hidden, purged, self._models

    def _purge_untraceable(self, db: sqlite3.Connection, view: ViewDefinition) -> None:
        """A restore loses the inputs of the rows that a view has had since the backup.

        Any of those rows may hold what is purged later, so the next purge takes them all.
        """
        log = Log(db)
        is_due = last_purge_since_restore(log, view.own.source, view.of.source, view.of.domain)
        if is_due and (cids := untraceable_rows(log, view)):
            purge(db, self._keyring.identity, cids, held=held_content(db))
