"""Finding the receipt for a time, and proving that it includes a CID."""

import sqlite3

from msgspec.structs import astuple

from factmesh.api.partners.receipts import Inclusion, Receipt, Signed
from factmesh.errors import NotFound, excerpt
from factmesh.federation.checkpoints.receipt_file import receipt_of
from factmesh.federation.checkpoints.runs import Runs
from factmesh.federation.checkpoints.statements import Checkpoint, Countersigned
from factmesh.federation.checkpoints.tree import RunTree
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.repository import ContractRecord
from factmesh.formats import times
from factmesh.keys import KeyHistory
from factmesh.store import Log


def find_receipt(
    db: sqlite3.Connection,
    own: KeyHistory,
    record: ContractRecord,
    by: int = times.FOREVER,
    cid: str | None = None,
) -> Receipt:
    """The last receipt that was signed by a time, or the last one that includes `cid`."""
    signed, proof = last_checkpoint(db, record, by), None
    if cid is not None:
        signed, proof = _including(db, record, by, cid)
    assert record.acceptance is not None
    known = own, KeyHistories(db).of(record.partner)
    histories = tuple(history.data for history in known if history and history.stolen)
    offer, acceptance, checkpoint, countersignature = map(
        astuple, (record.statement, record.acceptance, *signed)
    )
    return receipt_of(Signed(offer, acceptance, checkpoint, countersignature, histories), proof)


def last_checkpoint(
    db: sqlite3.Connection, record: ContractRecord, by: int = times.FOREVER
) -> Countersigned:
    """The last checkpoint that was countersigned by a time. If there is none, raise why."""
    runs = Runs(db)
    if record.acceptance and (signed := runs.checkpoint(record.id, by)):
        return signed
    if (first := runs.first_time(record.id)) is not None:
        raise NotFound(f"The first checkpoint that this site has is of {times.write(first)}.")
    if run := runs.latest(record.id):
        reason = run.dispute or "One follows once the two sites are connected."
    elif can_confirm(db, record) is None:
        reason = "Delivery has not begun."
    else:
        reason = "The partner is unable to confirm until it connects with a newer factmesh."
    raise NotFound(f"The contract has no countersigned checkpoint. {reason}")


def can_confirm(db: sqlite3.Connection, record: ContractRecord) -> bool | None:
    """Whether the partner takes part in checkpoints, or None if delivery has not begun."""
    if Runs(db).latest(record.id):
        return True
    has_begun = record.acceptance if record.outbound else record.mark.history
    return False if has_begun else None


def is_covered(db: sqlite3.Connection, contract: str) -> bool:
    """Whether the last countersigned checkpoint covers all that this site has recorded."""
    run, signed = Runs(db).latest(contract), Runs(db).checkpoint(contract)
    if run is None or signed is None:
        return False
    body = signed.checkpoint.read(Checkpoint)
    return (run.id, *run.counts) == (body.run, body.sent, body.withheld, body.expired)


def require_list(record: ContractRecord) -> None:
    if record.outbound and record.offer.open:
        raise NotFound("Only the subscriber keeps the list of what a public domain has sent it.")


def _including(
    db: sqlite3.Connection, record: ContractRecord, by: int, cid: str
) -> tuple[Countersigned, Inclusion]:
    require_list(record)
    position = Log(db).position_of(cid) or times.FOREVER
    for run in Runs(db).all(record.id):
        for signed in Runs(db).checkpoints(record.id, by, run.id):
            tree, checkpoint = RunTree(db, run), signed.checkpoint.read(Checkpoint)
            size = checkpoint.sent
            # A restored publisher can have a receipt for more than its own list holds.
            if size > run.size:
                continue
            is_intact = tree.root(size) == checkpoint.root
            if is_intact and (index := tree.index_of(cid, position, size)) is not None:
                path = tuple(node.hex() for node in tree.path(index, size))
                return signed, Inclusion(cid, index, path)
            break
    when = "" if by == times.FOREVER else f" by {times.write(by)}"
    raise NotFound(
        f"No checkpoint that was signed{when} includes {excerpt(cid)}. See `contract explain`."
    )
