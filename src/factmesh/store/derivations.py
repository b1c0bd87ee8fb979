"""What this site has derived from each assertion, and which notices it has passed on to that."""

import json
from collections.abc import Iterable

from factmesh.assertion import Assertion, Header
from factmesh.store.annotations import COPY_KINDS
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables

RESULT_KINDS = ("inference", "provenance", "result")
"""The kinds of assertion that rules and pipelines make."""
AGEING_KINDS = (*RESULT_KINDS, *COPY_KINDS)
"""The kinds of derived assertion that fall under the age limit of their inputs."""


def may_be_derived(header: Header) -> bool:
    """Whether an assertion may have inputs. The header of a view's record names none."""
    return bool(header.derived_from or header.dataset or header.kind in AGEING_KINDS)


class Derivations(Repository):
    """The links from inputs to derived assertions, along which withdrawals and purges spread.

    A notice is settled once all that was derived from its target has been withdrawn too.
    """

    def record(self, derived: Assertion, others: tuple[str, ...] = ()) -> None:
        """Link an assertion to the inputs that its header names, and to `others`."""
        ages = derived.header.kind in AGEING_KINDS
        rows = [(cid, derived.cid, ages) for cid in (*derived.header.derived_from, *others)]
        query = "INSERT OR IGNORE INTO derivations (input, derived, ages) VALUES (?, ?, ?)"
        self._db.executemany(query, rows)

    def link(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Link inputs to the records of a view, whose headers must not name them."""
        query = "INSERT OR IGNORE INTO derivations (input, derived, ages) VALUES (?, ?, 0)"
        self._db.executemany(query, pairs)

    def inputs_of(self, cid: str) -> list[str]:
        return self._column("SELECT input FROM derivations WHERE derived = ?", (cid,))

    def of(self, cid: str, limit: int = -1, *, unless_withdrawn_by: str | None = None) -> list[str]:
        """The CIDs of what was derived directly from an assertion."""
        query = """SELECT derived FROM derivations WHERE input = ? AND NOT EXISTS
            (SELECT 1 FROM notices WHERE target = derived AND source = ?) LIMIT ?"""
        return self._column(query, (cid, unless_withdrawn_by, limit))

    def with_absent_inputs(self) -> list[str]:
        """The CIDs of what was derived from an assertion that the log has no entry for."""
        query = """SELECT DISTINCT derived FROM derivations
            WHERE NOT EXISTS (SELECT 1 FROM log WHERE cid = input)"""
        return self._column(query)

    def of_absent_targets(self, cids: Iterable[str]) -> list[str]:
        """What was derived from those of these CIDs that the log lacks, but has a notice for."""
        query = """SELECT DISTINCT derived FROM json_each(?) CROSS JOIN derivations ON input = value
            WHERE NOT EXISTS (SELECT 1 FROM log WHERE cid = input)
            AND EXISTS (SELECT 1 FROM notices WHERE target = input)"""
        return self._column(query, (json.dumps([*cids]),))

    def of_absent_purged(self, after: int) -> list[int]:
        """The positions of what was derived from absent targets of later purge notices."""
        query = """SELECT log.position FROM notices CROSS JOIN derivations ON input = target
            CROSS JOIN log ON cid = derived WHERE purged AND notices.position > ?
            AND NOT EXISTS (SELECT 1 FROM log AS origin WHERE origin.cid = input)"""
        return self._column(query, (after,))

    def of_late_targets(self, after: int) -> list[int]:
        """The positions of what was derived from later entries that any purge notice names."""
        query = """SELECT result.position FROM restored CROSS JOIN log AS origin
            CROSS JOIN notices ON target = origin.cid CROSS JOIN derivations ON input = target
            CROSS JOIN log AS result ON result.cid = derived WHERE purged AND origin.position > ?"""
        return self._column(query, (after,))

    def with_withdrawn_inputs(self, after: int) -> list[str]:
        """The CIDs after a log position that are not withdrawn, though one of their inputs is."""
        query = """SELECT DISTINCT derived FROM log AS result
            CROSS JOIN derivations ON derived = result.cid CROSS JOIN notices ON target = input
            CROSS JOIN log AS origin ON (origin.cid, origin.source) = (input, notices.source)
            WHERE result.position > ? AND result.position NOT IN (SELECT position FROM purged)
            AND NOT EXISTS (SELECT 1 FROM notices AS own
                WHERE (own.target, own.source) = (derived, result.source))"""
        return self._column(query, (after,))

    def sharing_inputs(self, after: int) -> list[int]:
        """The positions of all that was derived from inputs that have several derived assertions.

        Only the inputs of the entries after a log position count.
        """
        query = """WITH shared (cid) AS (
                SELECT input FROM derivations WHERE input IN (SELECT input FROM log
                    CROSS JOIN derivations ON derived = cid WHERE position > ?)
                GROUP BY input HAVING count(*) > 1
            ) SELECT position FROM log
            WHERE cid IN (SELECT derived FROM derivations WHERE input IN shared)"""
        return self._column(query, (after,))

    def any_after(self, position: int, inputs: Iterable[str]) -> bool:
        """Whether an entry after a log position was derived from one of these inputs."""
        query = """SELECT 1 FROM log CROSS JOIN derivations ON derived = cid
            WHERE position > ? AND +input IN (SELECT value FROM json_each(?))"""
        return self._exists(query, (position, json.dumps([*inputs])))

    def purged_of(self, cid: str) -> list[str]:
        """The CIDs of what was derived directly from an assertion and has been purged."""
        query = """SELECT cid FROM derivations CROSS JOIN log ON cid = derived
            CROSS JOIN purged USING (position) WHERE input = ?"""
        return self._column(query, (cid,))

    def with_derived(self, positions: list[int]) -> list[int]:
        """These positions and those of all that was derived from them, however indirectly."""
        query = """WITH RECURSIVE found (cid) AS (
                SELECT cid FROM log WHERE position IN (SELECT value FROM json_each(?))
                UNION SELECT derived FROM found CROSS JOIN derivations ON input = found.cid
            ) SELECT position FROM found CROSS JOIN log USING (cid) ORDER BY position"""
        return self._column(query, (json.dumps(positions),)) if positions else []

    def dependents(self, target: str, source: str) -> list[str]:
        """The CIDs that must be withdrawn when `source` withdraws `target`.

        A contract may bring a notice without its target, of which a crawl may have made a copy.
        """
        query = """SELECT derived FROM derivations CROSS JOIN log ON cid = input
            WHERE input = ?1 AND source = ?2
            UNION ALL SELECT cid FROM findings WHERE original = ?2 || ' ' || ?1"""
        return self._column(query, (target, source))

    def unsettled(self, limit: int = 1) -> list[tuple[int, str, str, int, bool]]:
        """The position, target, source, issue time and purge flag of the next unsettled notices."""
        query = """SELECT position, target, source, issued, purged FROM notices
            WHERE notices.position > (SELECT position FROM settled) ORDER BY position LIMIT ?"""
        return self._db.execute(query, (limit,)).fetchall()

    def settle_through(self, position: int) -> None:
        self._db.execute("UPDATE settled SET position = ?", (position,))


own_tables(__name__, "derivations", "settled", on_purge=None)
