"""Recording the crawled copies that partners return after a restore, under their URLs."""

import sqlite3

from factmesh.exchange.core import notices
from factmesh.exchange.core.originals import QUOTED_FROM
from factmesh.keys import Identity
from factmesh.store import Log
from factmesh.store.annotations import COPY_KINDS, SIGNED_BY, found_at
from factmesh.store.findings import Findings, original, place
from factmesh.store.restore_record import Restore


def adopt_copies(identity: Identity, domain: str, db: sqlite3.Connection) -> None:
    """Record a domain's returned copies, so that a crawl supersedes them.

    It is due before a crawl stores anything, and before an age limit erases their URLs.
    """
    if (restore := Restore.read(db)) is None:
        return
    log, findings = Log(db), Findings(db)
    # Older ones count too: the backup may hold what came back after an earlier restore.
    unrecorded = findings.unrecorded(identity.site, domain, restore.at)
    for entry in log.each(log.of_kinds(unrecorded, COPY_KINDS)):
        copy = entry.assertion
        for url in found_at(copy):
            known = findings.get(domain, place(url)).cid
            header = log.header(known) if known else None
            if header and header.issued > copy.header.issued:  # A crawl came before the peer did.
                notices.retract(db, identity, copy.cid, outdated=True)
            elif known != copy.cid:
                pairs = zip(
                    copy.annotations(SIGNED_BY), copy.annotations(QUOTED_FROM), strict=False
                )
                signed = [original(by[1:-1], of[1:-1].rpartition("/")[2]) for by, of in pairs]
                row = domain, place(url), b"", "", copy.cid, min(signed, default=None)
                findings.put([row])
    findings.note_adopted(domain, log.head().position)
