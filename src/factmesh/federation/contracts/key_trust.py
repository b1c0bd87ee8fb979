"""The key histories of other sites, and what a retired key may still sign."""

from factmesh.assertion import Header
from factmesh.errors import Refused
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.keys import KeyHistory
from factmesh.store import Repository, own_tables, signer_of
from factmesh.store.recovery.answers import RecallAnswers
from factmesh.store.visibility import Visibility


class KeyHistories(Repository):
    """Stores each site's key history. The first one seen is kept, and is only ever extended."""

    def of(self, site: str) -> KeyHistory | None:
        row = self._db.execute("SELECT history FROM histories WHERE site = ?", (site,)).fetchone()
        return KeyHistory.read(row[0]) if row else None

    def all(self) -> list[KeyHistory]:
        return [KeyHistory.read(data) for _, data in self.stored()]

    def stored(self) -> list[tuple[str, bytes]]:
        """Each site and its undecoded history."""
        return self._db.execute("SELECT site, history FROM histories").fetchall()

    def version(self) -> int:
        """A number that changes when a history is learned or grows."""
        return self._value("SELECT max(rowid) FROM histories") or 0

    def learn(self, shown: KeyHistory) -> KeyHistory:
        """Store a history and return the longest one known. Refuses a conflicting history."""
        known = self.of(shown.site)
        if known and known.data.startswith(shown.data):
            return known
        if known and not shown.data.startswith(known.data):
            raise Refused(f"The key history that is shown for {shown.site} is not the known one.")
        self._db.execute(
            "INSERT OR REPLACE INTO histories (site, history) VALUES (?, ?)",
            (shown.site, shown.data),
        )
        if known and shown.stolen != known.stolen:
            # A thief may have moved our cursors, or answered a recall in the site's place.
            ContractRepository(self._db).rewind(shown.site)
            RecallAnswers(self._db).forget([shown.site])
        return shown

    def check_current(self, shown: KeyHistory) -> None:
        """Refuse a key that is retired or distrusted: only the latest may contract or connect."""
        known = self.of(shown.site)
        if known and not shown.data.startswith(known.data):
            raise Refused(f"The key {shown.current} is retired, or was never that of {shown.site}.")
        if shown.current in Visibility(self._db).distrusted():
            raise Refused(f"The key {shown.current} is distrusted.")

    def forget(self, site: str) -> None:
        self._db.execute("DELETE FROM histories WHERE site = ?", (site,))


def key_denial_reason(header: Header, history: KeyHistory | None) -> str | None:
    """Why an assertion's key bars it from being forwarded, given its source's key history.

    The signer chooses the issue time, so that cannot show that the key was current then. The source
    itself vouches for what it sends, and issues its notices again after each rotation.
    """
    if history is None or (key := signer_of(header)) == history.current:
        return None
    if header.is_notice:
        return "it is a notice under a retired key"
    return "its key was declared stolen" if key in history.stolen else None


own_tables(__name__, "histories", on_purge=None)
