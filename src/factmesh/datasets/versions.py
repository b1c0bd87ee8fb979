"""Finding a dataset and its versions in the log."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from factmesh.api.datasets import DatasetInfo, VersionInfo
from factmesh.assertion.dataset import NAME, Version, dataset_iri
from factmesh.errors import BadRequest, NotFound, excerpt
from factmesh.exchange.core.notices import bare_cid
from factmesh.formats import times
from factmesh.store import Log
from factmesh.store.datasets import NEVER, DatasetMember, Role, StoredDataset
from factmesh.store.visibility import Restrictions


class HeldVersion(NamedTuple):
    """A version whose assertion this site may show."""

    dataset: StoredDataset
    cid: str
    version: Version
    at: int
    """The instant whose records are the version's."""
    previous: str | None
    is_outdated: bool = False
    """Whether it stands in for a later version that has not been sent to this site."""

    def members(self, log: Log, rows: Iterable[str] | None = None) -> Iterator[DatasetMember]:
        """Its records, or only those of the rows with these ids."""
        if rows is None:
            return log.datasets.members(self.dataset.id, self.at)
        found = log.datasets.members_with(self.dataset.id, self.at, ids := set(rows))
        return (one for one in found if one.fingerprint and one.fingerprint[:16].hex() in ids)

    def info(self, *, lost: bool = False) -> VersionInfo:
        version = self.version
        counts = version.records, version.added, version.changed, version.removed
        issued = times.write(self.at)
        return VersionInfo(
            self.cid, version.number, issued, *counts, version.root, self.previous, lost
        )


def dataset_name(text: str) -> str:
    """Validate and lower-case a dataset's name, as a domain's is."""
    if not text.isascii() or not NAME.fullmatch(name := text.lower()):
        raise BadRequest(
            f"{excerpt(text)!r} is not a dataset's name. Use up to 128 letters a-z, digits, "
            "'.', '_' and '-', starting with a letter or digit."
        )
    return name


def history(log: Log, dataset: StoredDataset) -> Iterator[HeldVersion]:
    """The committed versions that are here and not hidden, the latest first."""
    for position in log.datasets.history(dataset, Role.VERSION):
        entry = log.at(position)
        if not entry.why_hidden(times.now()) and (version := Version.read(entry.assertion)):
            header = entry.assertion.header
            yield HeldVersion(
                dataset, entry.assertion.cid, version, header.issued, header.revision_of
            )


def listed(log: Log, dataset: StoredDataset) -> Iterator[VersionInfo]:
    """The `history`, with a mark on each version whose branch has lost a fork."""
    versions = list(history(log, dataset))
    cids, later = {held.cid for held in versions}, None
    for held in versions:
        lost = False
        if later is not None and later.previous != held.cid:
            lost = later.previous in cids or held.version.number >= later.version.number
        yield held.info(lost=lost)
        later = later if lost else held


def latest_cid(log: Log, dataset: StoredDataset) -> str | None:
    """The version that the latest commit names, which this site may not hold."""
    commits = log.datasets.history(dataset, Role.COMMIT)
    return log.at(commits[0]).assertion.header.replaced_by if commits else None


def current(log: Log, dataset: StoredDataset | None) -> HeldVersion | None:
    """The version of the latest commit, or None if the dataset is dropped or has no commit."""
    if dataset is None or (cid := latest_cid(log, dataset)) is None:
        return None
    if (held := next(history(log, dataset), None)) is None:
        return None
    return held._replace(at=dataset.committed, is_outdated=held.cid != cid)


def restricted(log: Log) -> set[int]:
    """The positions of all entries that distrust, an age limit or a source's purge may hide."""
    found = set(log.affected_by(Restrictions(), log.visibility.restrictions(times.now())))
    return found.union(log.derivations.with_derived(log.purged_by_sources(0)))


def count_hidden(log: Log, held: HeldVersion) -> int:
    """How many of a version's records are still on disk, but hidden."""
    suspects = restricted(log)
    members = held.members(log) if suspects else ()
    positions = [one.position for one in members if one.fingerprint and one.position in suspects]
    return len(log.hidden_among(positions))


def can_build_on(log: Log, dataset: StoredDataset, held: HeldVersion | None, records: int) -> bool:
    """Whether a sync may keep records of the current version, `held`, which has so many here.

    It may not if a restore has lost some, as partners that still hold those would keep them too.
    """
    if held and not held.is_outdated:
        return records >= held.version.records
    return bool(log.position_of(latest_cid(log, dataset) or ""))


def find(
    log: Log, domain: str, name: str, sources: set[str] | None, *, own: bool = False
) -> StoredDataset:
    """The dataset of this name among those of some sources, or of any source for None.

    `own` says that the only source is this site.
    """
    found = [
        dataset
        for dataset in log.datasets.all()
        if dataset.domain == domain and (sources is None or dataset.source in sources)
        if dataset.iri == dataset_iri(dataset.source, domain, name)
    ]
    whole = [dataset for dataset in found if dataset.committed != NEVER]
    if len(whole) > 1:
        whole = [dataset for dataset in whole if current(log, dataset)] or whole
    if len(whole) > 1:
        raise BadRequest(
            f"Several sites have a dataset {domain}/{name}. Choose one with --source: "
            + ", ".join(dataset.source for dataset in whole)
        )
    if whole:
        return whole[0]
    if found:
        raise NotFound(f"No whole version of {domain}/{name} has arrived yet. Try again later.")
    whose = " of its own" if own else ""
    raise NotFound(
        f"This site has no dataset {domain}/{name}{whose}. `factmesh dataset list` lists them."
    )


def version_of(log: Log, dataset: StoredDataset, cid: str | None) -> HeldVersion:
    """The version with this CID or number, or for None the current one."""
    if cid is None:
        if held := current(log, dataset):
            return held
        raise NotFound(
            "The dataset has been dropped, or its version is hidden or was not sent to this site. "
            "`factmesh dataset log` lists the versions that are here."
        )
    numbered = []
    for held in history(log, dataset):
        if held.cid == bare_cid(cid):
            return held
        if str(held.version.number) == cid:
            numbered.append(held)
    if len(numbered) > 1:
        raise BadRequest(f"Several versions have the number {cid}. Give the CID of one.")
    if numbered:
        return numbered[0]
    raise NotFound(
        f"This site holds no version {excerpt(cid)} of the dataset. "
        "`factmesh dataset log` lists those that are here."
    )


def described(log: Log, held: HeldVersion, hidden: int = 0) -> DatasetInfo:
    dataset, version = held.dataset, held.version
    count = log.datasets.count(dataset.id, held.at) - hidden
    return DatasetInfo(
        f"{dataset.domain}/{version.name}",
        dataset.source,
        held.cid,
        version.number,
        times.write(held.at),
        version.records,
        count,
        held.is_outdated or count != version.records,
        version.schema,
    )
