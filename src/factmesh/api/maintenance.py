"""Checking the store, purges and age limits, export and import, and recovery after a restore."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from factmesh.api.ipfs import CAR_TYPE
from factmesh.api.operation import Operation, Route
from factmesh.api.partners.contracts import PublicDomain
from factmesh.formats import media_types

MOST_PURGED = 10_000
_ARCHIVE_TYPES = (CAR_TYPE, media_types.JSON_LINES)


class Damage(Struct, frozen=True):
    """One damaged item that the check has found."""

    kind: str
    """assertion, fork, file, block, contract, keys, database or index."""
    name: str
    """A CID, an id or a file's name."""
    problem: str
    remedy: str | None = None
    """How the item was repaired, or None if it is still damaged."""


class Checkup(Struct, frozen=True):
    """The result of checking everything that a site stores."""

    checked: dict[str, int]
    """How many items of each kind were checked."""
    mended: int
    damaged: int
    """How many items are still damaged."""
    damage: list[Damage]
    """At most 1,000 repaired items and 1,000 damaged ones."""


class Purge(Struct, frozen=True):
    """What a purge removes, and what it leaves."""

    purged: tuple[str, ...]
    derived: tuple[str, ...]
    """What this site derived from the named assertions. It is purged with them."""
    retracted: tuple[str, ...]
    """The purged assertions that are this site's own and had not been withdrawn."""
    sharing_files: tuple[str, ...]
    """Other assertions with one of the same files or documents, which is therefore kept."""
    earlier_versions: tuple[str, ...] = ()
    """Earlier versions of the purged assertions, which are kept."""
    scrubbed: bool = False
    """Whether the last trace has left the disk. If not, the daemon keeps trying."""
    on_hold: tuple[str, ...] = ()
    """What partners derived from the purged assertions, and an erasure hold keeps."""


class AgeLimit(Struct, frozen=True):
    """The age at which a domain's assertions are purged."""

    source: str
    domain: str
    seconds: float


class SettledFork(Struct, frozen=True):
    """An assertion or dataset that was changed both before and after a restore."""

    name: str
    """The CID of the assertion that was superseded twice, or a dataset's DOMAIN/NAME."""
    kept: str | None
    """The version that won, or None if that was a retraction or the dataset's drop."""
    withdrawn: list[str]


class RestoredRecord(Struct, frozen=True):
    """A record that a backup has brought back, and whose row in a view was purged since."""

    dataset: str
    source: str
    cid: str
    view: str


class Recovery(Struct, frozen=True):
    """What is left to do after the last restore."""

    backup_taken: str | None
    restored: str | None
    taken_back: int
    """How many of the site's own assertions and notices its peers have returned."""
    awaited: list[str]
    """Partners that have yet to answer."""
    held_domains: list[PublicDomain]
    held_tokens: list[str]
    key_outdated: bool
    forks: list[SettledFork] = []
    forked_datasets: list[str] = []
    """Datasets with a lost branch whose records are not yet withdrawn."""
    confirmed: bool = False
    """Whether the restore is confirmed, so that a purge of older data can be complete."""
    restored_records: list[RestoredRecord] = []
    """Records to purge again, unless only their rows in the views were meant to go."""
    lost_views: list[str] = []
    """Views that partners have returned. They follow nothing until they are made again."""


class Imported(Struct, frozen=True):
    """The counts of an import's assertions, by outcome."""

    stored: int
    already_held: int
    purged: int
    """Assertions that this site has purged, and does not store again."""
    refused: int
    refusals: list[str]


class CheckStore(Operation[Checkup], frozen=True):
    """Verify everything that is stored, and repair what can be repaired."""

    route = Route("POST", "/v1/check")


class PurgeAssertions(Operation[Purge], frozen=True):
    """Permanently remove the content of assertions, and of what was derived from them.

    Content under an erasure hold is refused, unless `cids` has the CID of the held request.
    """

    route = Route("POST", "/v1/purge")
    cids: Annotated[list[str], Meta(min_length=1, max_length=MOST_PURGED)]
    with_earlier_versions: bool = False
    dry_run: bool = False


class ListPurgedBySource(Operation[list[str]], frozen=True):
    """List the assertions that a purge at their source has hidden, but that are still stored."""

    route = Route("GET", "/v1/purged-by-source")


class ListAgeLimits(Operation[list[AgeLimit]], frozen=True):
    """List the domains that have an age limit."""

    route = Route("GET", "/v1/age-limits")


class SetAgeLimit(Operation[None], frozen=True):
    """Have a domain's assertions purged once they are older than `age`."""

    route = Route("PUT", "/v1/age-limits/{domain}", query=("source",))
    domain: str
    age: str
    source: str | None = None


class RemoveAgeLimit(Operation[None], frozen=True):
    """Remove a domain's age limit."""

    route = Route("DELETE", "/v1/age-limits/{domain}")
    domain: str
    source: str | None = None


class GetRecovery(Operation[Recovery], frozen=True):
    """Say what is left to do after a restore."""

    route = Route("GET", "/v1/recovery")


class FinishRecovery(Operation[Recovery], frozen=True):
    """Stop waiting for the partners that have not answered since a restore."""

    route = Route("POST", "/v1/recovery/finish")


class ConfirmRecovery(Operation[Recovery], frozen=True):
    """State that the restore has lost no contract, public domain or view.

    It is refused while a subscriber has not answered, or may have a copy that cannot be traced.
    """

    route = Route("POST", "/v1/recovery/confirm", query=("dry_run",))
    dry_run: bool = False


class ExportArchive(Operation[bytes], frozen=True):
    """Download assertions with their notices and attachments, as a CAR or as JSON Lines."""

    route = Route("GET", "/v1/export", gives=_ARCHIVE_TYPES)
    format: Literal["car", "jsonl"] = "car"
    domain: tuple[str, ...] = ()
    source: str | None = None


class ImportArchive(Operation[Imported], frozen=True):
    """Verify and store the assertions of an export, in either format."""

    route = Route("POST", "/v1/import", takes=_ARCHIVE_TYPES)
