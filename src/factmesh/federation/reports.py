"""Contracts as an operator sees them: their state, their terms in words, and why they send what."""

import sqlite3
from typing import Any

from factmesh import replies, times
from factmesh.exchange import notices
from factmesh.federation.contract import Ending, objection
from factmesh.federation.criteria import Facts
from factmesh.federation.ledger import Ledger, Record
from factmesh.federation.release import Release
from factmesh.federation.sending import backlog
from factmesh.federation.service import Federation
from factmesh.keys import KeyHistory
from factmesh.store import Log

_NO_ADDRESS = "No address is known for the partner. Give one with `factmesh contract address`."


class Reports:
    def __init__(self, site: str, db: sqlite3.Connection, federation: Federation) -> None:
        self._site = site
        self._db = db
        self._ledger = Ledger(db)
        self._federation = federation

    def contracts(self) -> list[replies.Contract]:
        return [self.contract(record) for record in self._ledger.all()]

    def show(self, contract: str) -> replies.Contract:
        return self.contract(self._ledger.find(contract))

    def contract(self, record: Record) -> replies.Contract:
        offer = record.offer
        session = self._federation.sessions.get(record.partner)
        error = self._federation.errors.get(record.partner)
        state = _state(record)
        if record.outbound:
            idle = state in ("ended", "expired") or (
                session and session.link.sender.caught_up(record.id)
            )
            lag: int | None = 0 if idle else backlog(Log(self._db), record, record.mark.position)
        elif session:
            lag, error = session.link.behind.get(record.id), session.link.declined.get(record.id)
        else:
            lag, error = (
                None,
                error or (None if self._ledger.addresses(record.partner) else _NO_ADDRESS),
            )
        return replies.Contract(
            id=record.id,
            role="publisher" if record.outbound else "subscriber",
            partner=record.partner,
            sources=offer.sources,
            domains=offer.domains,
            forwarding=offer.forwarding,
            until=None if offer.until is None else times.write(offer.until),
            terms=terms_in_words(record),
            state=state,
            connected=session is not None,
            lag=lag,
            delivered=record.delivered,
            refused=record.refused,
            last_error=error or record.refusal,
        )

    def explain(self, contract: str, cid: str) -> replies.Explanation:
        record, entry = self._ledger.find(contract), notices.find(Log(self._db), cid)
        if not record.outbound:
            reason = objection(record.offer, record.narrowing, Facts(entry.assertion))
            text = (
                f"It does not fit, as {reason}." if reason else "It fits, and this site holds it."
            )
            return replies.Explanation(reason is None, reason is None, text)
        release, passed = (
            Release(self._db, self._site, times.now()),
            entry.cursor.position <= record.mark.position,
        )
        if reason := release.judge(record, entry).objection:
            # What stands in its way now may have come later than its turn.
            fitted = passed and not objection(
                record.offer, record.narrowing, Facts(entry.assertion)
            )
            maybe = fitted and entry.cursor.position <= (record.over_head or 0)
            text = f"It is not sent, as {reason}." + " It may have been sent before that." * maybe
            return replies.Explanation(False, None if maybe else False, text)
        if passed:
            return replies.Explanation(True, True, "It fits, was sent and is acknowledged.")
        session = record.partner in self._federation.sessions
        wait = "on its way" if session else "sent when the subscriber is reached"
        text = (
            f"It fits, and is {wait if record.acceptance else 'sent once the offer is accepted'}."
        )
        return replies.Explanation(True, False, text)


def _state(record: Record) -> Any:
    if record.ending:
        return "ended"
    if not record.in_force(times.now()):
        return "expired"
    return "active" if record.acceptance else "offered"


def terms_in_words(record: Record) -> tuple[str, ...]:
    offer = record.offer
    whose = " and ".join(
        "its own" if one == offer.publisher else f"those of {one}" for one in offer.sources
    )
    kind = f"{'public ' * offer.open}domain{'s' * (len(offer.domains) > 1)}"
    lines = [
        f"{offer.publisher} sends {offer.subscriber} the assertions in the {kind} "
        f"{', '.join(offer.domains)}: {whose}, past and future."
    ]
    for who, criteria in (
        ("publisher sends", offer.criteria),
        ("subscriber takes", record.narrowing),
    ):
        lines += [
            f"The {who} only those that {one}." for one in (criteria.in_words() if criteria else ())
        ]
    if offer.share_derived:
        lines.append("What the publisher derives is sent even where its own inputs are not.")
    if offer.forwarding:
        public = "and may make them public" if offer.public else "but may not make them public"
        lines.append(f"While it lasts, the subscriber may forward and republish them, {public}.")
    else:
        lines.append("The subscriber may not pass them on, nor anything derived from them.")
    if record.ending:
        by = (
            "publisher"
            if KeyHistory.read(record.ending.history).site == offer.publisher
            else "subscriber"
        )
        lines.append(f"The {by} ended it at {times.write(record.ending.read(Ending).issued)}.")
    elif offer.until is not None:
        lines.append(f"It lasts until {times.write(offer.until)}, unless either side ends it.")
    else:
        lines.append("It lasts until either side ends it.")
    lines.append("The subscriber learns of retractions and replacements, also after the end.")
    return tuple(lines)
