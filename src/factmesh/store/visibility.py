"""The restrictions that hide an assertion: a distrusted key, an age limit, its source's purge."""

import json
from enum import StrEnum
from typing import NamedTuple

from factmesh.formats import times
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables

# SQL expressions about the current row of the log.
NOTICES = "FROM notices WHERE target = log.cid AND source = log.source"
SOURCE_PURGED = f"EXISTS (SELECT 1 {NOTICES} AND purged)"
_DISTRUSTED = "EXISTS (SELECT 1 FROM distrusted WHERE key = coalesce(log.signer, log.source))"
_AGE_LIMIT = "(SELECT span FROM age_limits WHERE source = log.source AND domain = log.domain)"
# Nothing shows whose a lost input was, so any source's notice hides its results, but erases none.
# The source of a crawled copy's original is known.
_LOST_INPUT_PURGED = """EXISTS (SELECT 1 FROM restored) AND EXISTS (SELECT 1 FROM derivations
    CROSS JOIN notices ON target = input WHERE derived = log.cid AND purged
    AND NOT EXISTS (SELECT 1 FROM log AS origin WHERE origin.cid = input)
    AND NOT EXISTS (SELECT 1 FROM findings WHERE cid = derived AND original GLOB '* ' || input))"""
# Once a source's purge is settled, all that was derived from a stored target has such a notice too.
_ANY_TO_INHERIT = """(EXISTS (SELECT 1 FROM distrusted) OR EXISTS (SELECT 1 FROM age_limits)
    OR EXISTS (SELECT 1 FROM notices WHERE purged AND position >
        iif(EXISTS (SELECT 1 FROM restored), 0, (SELECT position FROM settled))))"""
RESTRICTION_COLUMNS = f"""{_DISTRUSTED}, {_AGE_LIMIT}, {SOURCE_PURGED},
    iif({_ANY_TO_INHERIT}, EXISTS (SELECT 1 FROM derivations WHERE derived = log.cid), 0)"""
"""The row's three restrictions, and whether its inputs must be examined for theirs."""
_WITH_INPUTS = f"""
    WITH RECURSIVE inputs (cid, ages) AS (
        SELECT value, 1 FROM json_each(:cids)
        UNION SELECT input, inputs.ages AND derivations.ages
        FROM inputs CROSS JOIN derivations ON derived = inputs.cid)
    SELECT max({_DISTRUSTED}), max(ages AND issued < :now - {_AGE_LIMIT}),
        max({SOURCE_PURGED} OR ({_LOST_INPUT_PURGED}))
    FROM inputs CROSS JOIN log USING (cid)
"""


class Hidden(StrEnum):
    """Why an assertion's content is not shown. Each value completes "The assertion ..."."""

    PURGED = "has been purged"
    SOURCE_PURGED = "has been purged by its source, or is derived from one that has"
    TOO_OLD = "is past its domain's age limit, or is derived from one that is"
    TRANSIENT = "was transient, and has aged out"
    DISTRUSTED = "is signed by a distrusted key, or is derived from one that is"


class Restrictions(NamedTuple):
    """What the operator has hidden at some instant."""

    instant: int = 0
    distrusted: frozenset[str] = frozenset()
    age_limits: frozenset[tuple[str, str, int]] = frozenset()


class Visibility(Repository):
    """Reads and sets the restrictions. `Entry.why_hidden` applies them to one entry."""

    def distrusted(self) -> frozenset[str]:
        return frozenset(self._column("SELECT key FROM distrusted"))

    def set_distrusted(self, key: str, *, distrusted: bool) -> None:
        if distrusted:
            self._db.execute("INSERT OR IGNORE INTO distrusted (key) VALUES (?)", (key,))
            self.note_restriction()
        else:
            self._db.execute("DELETE FROM distrusted WHERE key = ?", (key,))

    def age_limits(self) -> list[tuple[str, str, int]]:
        """The source, domain and maximum age of each limit."""
        return self._db.execute("SELECT source, domain, span FROM age_limits").fetchall()

    def set_age_limit(self, source: str, domain: str, span: int | None) -> None:
        self._db.execute("DELETE FROM age_limits WHERE (source, domain) = (?, ?)", (source, domain))
        if span is not None:
            self._db.execute(
                "INSERT INTO age_limits (source, domain, span) VALUES (?, ?, ?)",
                (source, domain, span),
            )
            self.note_restriction()

    def restrictions(self, now: int) -> Restrictions:
        return Restrictions(now, self.distrusted(), frozenset(self.age_limits()))

    def with_inputs(self, cids: list[str]) -> list[bool]:
        """Whether any of these assertions or their inputs is distrusted, too old, source-purged."""
        values = {"cids": json.dumps(cids), "now": times.now()}
        return [bool(flag) for flag in self._db.execute(_WITH_INPUTS, values).fetchone()]

    def is_any_restricted(self, cids: list[str]) -> bool:
        """Whether distrust, an age limit or its source's purge hides one of these assertions."""
        return bool(cids) and any(self.with_inputs(cids))

    def has_restricted_since(self, instant: int) -> bool:
        """Whether a restriction may have hidden any assertion since `instant`."""
        query = """SELECT 1 FROM restricted WHERE at >= :since
            UNION ALL SELECT 1 FROM age_limits CROSS JOIN log INDEXED BY log_issued
            USING (source, domain) WHERE issued >= :since - span AND issued < :now - span LIMIT 1"""
        return bool(self._db.execute(query, {"since": instant, "now": times.now()}).fetchall())

    def note_restriction(self) -> None:
        """Record the time, for `has_restricted_since`."""
        self._db.execute("UPDATE restricted SET at = max(at, ?)", (times.now(),))

    def has_aged_out(self, cid: str) -> bool:
        """Whether an age limit has purged the assertion."""
        query = "SELECT 1 FROM log CROSS JOIN purged USING (position) WHERE cid = ? AND aged"
        return self._exists(query, (cid,))

    def is_too_old(self, cid: str) -> bool:
        """Whether an age limit hides the assertion, or has purged it."""
        query = """SELECT 1 FROM log LEFT JOIN age_limits USING (source, domain)
            LEFT JOIN purged USING (position) WHERE cid = ? AND (aged OR issued + span < ?)"""
        return self._exists(query, (cid, times.now()))


own_tables(__name__, "distrusted", "age_limits", "restricted", on_purge=None)
