"""The operator's changes to contracts and keys. Each function runs inside one transaction."""

import sqlite3

from msgspec.structs import replace

from factmesh.assertion import new_nonce, seal
from factmesh.errors import Conflict, Refused
from factmesh.exchange.core import notices, originals
from factmesh.exchange.rules.steps import derive_from_revealed, recompute_windows
from factmesh.federation.contracts.contract import (
    Acceptance,
    Ending,
    Offer,
    check_acceptance,
    check_offer,
    contract_id,
    sign_offer,
)
from factmesh.federation.contracts.criteria import Criteria
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.release_check import ReleaseCheck
from factmesh.federation.contracts.repository import ContractRecord, ContractRepository
from factmesh.formats import times
from factmesh.keys import Identity, KeyHistory, Statement
from factmesh.rdf import signed_text
from factmesh.store import Derivations, Log, annotations, own_tables, signer_of


def offer(db: sqlite3.Connection, identity: Identity, terms: Offer) -> Statement:
    statement = sign_offer(identity, terms)
    ContractRepository(db).add(identity.site, statement, terms.issued)
    return statement


def accept(
    db: sqlite3.Connection,
    identity: Identity,
    statement: Statement,
    narrowing: Criteria,
    now: int,
    reader: str = "",
) -> ContractRecord:
    contracts, contract = ContractRepository(db), contract_id(statement)
    history, terms = check_offer(statement)
    if terms.subscriber != identity.site:
        raise Refused(
            f"The ticket is for {terms.subscriber}, and this site is {identity.site}. "
            "Ask the publisher for an offer to this id."
        )
    if terms.ndn and not reader:
        raise Refused("The ticket offers an NDN grant. Accept it with `factmesh ndn follow`.")
    record = contracts.get(contract)
    if terms.expired(now) or (record and not record.in_force(now)):
        raise Refused("The offer has expired or was ended. Ask the publisher for a new one.")
    if record:
        if record.narrowing != narrowing:
            raise Conflict("The offer was accepted on other criteria. Ask for a new one.")
        return record
    try:
        KeyHistories(db).check_current(history)
    except Refused as error:
        raise Refused(f"{error} Ask the publisher for a new ticket.") from None
    KeyHistories(db).learn(history)
    acceptance = Statement.sign(identity, Acceptance(contract, now, narrowing, terms.use, reader))
    check_acceptance(acceptance, contract, terms)
    contracts.add(identity.site, statement, now)
    contracts.countersign(contract, acceptance)
    return contracts.find(contract)


def end(db: sqlite3.Connection, identity: Identity, contract: str, now: int) -> ContractRecord:
    contracts = ContractRepository(db)
    record = contracts.find(contract)
    contracts.end(record.id, Statement.sign(identity, Ending(record.id, now)), now)
    return contracts.find(record.id)


def republish(
    db: sqlite3.Connection, identity: Identity, cid: str, domain: str | None, now: int
) -> str:
    """Sign a partner's assertion again as this site's own, and return the copy's CID.

    The copy is derived from the original, so it needs the original's forwarding permission and is
    withdrawn with it. A domain gets one copy. An earlier copy with blank nodes of its own is
    superseded, because its values would count twice.
    """
    entry = notices.find(Log(db), cid)
    original = entry.assertion
    if original.header.source == identity.site:
        raise Refused(f"{original.cid} is this site's own already.")
    if not entry.is_live:
        raise Refused(f"{original.cid} is a notice, is withdrawn or is distrusted.")
    if reason := ReleaseCheck(db, identity.site, now).forwarding_denial_reason(entry):
        raise Refused(
            f"{original.cid} cannot be republished: {reason}. Ask for --allow-forwarding."
        )
    domain = domain or original.header.domain
    earlier = originals.republished(db, original, identity.site, domain)
    if current := next((prior for prior in earlier if prior.origin == original.origin), None):
        return current.cid
    header = replace(
        original.header,
        source=identity.site,
        domain=domain,
        nonce=new_nonce(),
        issued=now,
        revision_of=earlier[0].cid if earlier else None,
        derived_from=(original.cid,),
        dataset=None,
        record=None,
    )
    kept = (annotations.NAME, annotations.FILE_NAME)
    noted = [(predicate, value) for predicate in kept for value in original.annotations(predicate)]
    noted += annotations.of_json(signed_text.within_graph(original))
    copy = seal(identity, header, original.content(), noted, original.origin)
    if earlier:
        notices.supersede(db, identity, copy)
    else:
        Log(db).append([copy])
    for surplus in earlier[1:]:
        notices.retract(db, identity, surplus.cid)
    Derivations(db).record(copy)
    return copy.cid


def rotation_finished(db: sqlite3.Connection, identity: Identity) -> bool:
    query = "SELECT 1 FROM notice_key WHERE key = ?"
    return bool(db.execute(query, (identity.key.did,)).fetchone())


def reissue_notices(db: sqlite3.Connection, identity: Identity, *, again: bool = False) -> None:
    """After a key rotation, sign this site's notices again and end offers under a stolen key.

    Peers accept no forwarded notice under a retired key. A thief's offers may have been adopted as
    if they had been lost in a restore.
    """
    if not again and rotation_finished(db, identity):
        return
    db.execute("DELETE FROM notice_key")
    db.execute("INSERT INTO notice_key (key) VALUES (?)", (identity.key.did,))
    for record in ContractRepository(db).adopted():
        if KeyHistory.read(record.statement.history).current in identity.history.stolen:
            end(db, identity, record.id, times.now())
    log, done, due = Log(db), set(), []
    for position in reversed(log.positions(identity.site, notices=True)):
        notice = log.at(position).assertion
        old, noted = notice.header, (annotations.PURGED,) * annotations.says_purged(notice)
        meaning = old.retracts, old.replaced_by, noted, old.dataset, old.dataset and old.issued
        if meaning not in done and signer_of(old) != identity.key.did:
            outdated = (annotations.OUTDATED,) * annotations.says_outdated(notice)
            slot = annotations.of_slot(annotations.slot_of(notice))
            due.append((position, (*noted, *outdated, *slot, *annotations.of_branch(notice))))
        done.add(meaning)
    for position, noted in reversed(due):  # A dataset's commit must follow its sync's notices.
        old = log.at(position).assertion.header
        log.append([seal(identity, replace(old, nonce=new_nonce()), (), noted)])


def set_distrusted(
    db: sqlite3.Connection, identity: Identity, key: str, distrusted: bool, now: int
) -> None:
    if key == identity.key.did:
        raise Refused("That is this site's working key. If it is stolen: `key rotate --stolen`.")
    log, delegations = Log(db), Delegations(db)
    changed = log.signed_by(key) if (key in log.visibility.distrusted()) != distrusted else []
    # Distrust releases nothing, but feed cursors must record it, in case a restore undoes it.
    for position in changed[:1] if distrusted else changed:
        delegations.regrant([position], now)
    log.visibility.set_distrusted(key, distrusted=distrusted)
    recompute_windows(db, changed)
    if not distrusted:
        derive_from_revealed(db, changed)


own_tables(__name__, "notice_key", on_purge=None)
