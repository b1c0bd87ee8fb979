"""A contract's terms as an ODRL 2.2 policy, in JSON-LD that needs no remote context."""

from collections.abc import Iterable
from typing import Any

from factmesh.assertion import FM
from factmesh.assertion.quads import XSD
from factmesh.federation.contracts.contract import Ending
from factmesh.federation.contracts.repository import ContractRecord
from factmesh.federation.contracts.upstream import UpstreamTerm
from factmesh.formats import times

_PASSING_ON = ("distribute", "grantUse", "cc:Distribution", "cc:Sharing")
"""The actions that give others an asset or its use. ODRL includes them all in `use`."""
_LINKS = ("assigner", "assignee", "target", "source", "dct:license")
_CONTEXT = {
    "@vocab": "http://www.w3.org/ns/odrl/2/",
    "dct": "http://purl.org/dc/terms/",
    "cc": "http://creativecommons.org/ns#",
    "uid": "@id",
    **{name: {"@type": "@id"} for name in _LINKS},
    **{name: {"@type": "@vocab"} for name in ("action", "conflict", "leftOperand", "operator")},
}


def _constraint(left: str, operator: str, right: object) -> dict[str, object]:
    return {"leftOperand": left, "operator": operator, "rightOperand": right}


def policy(
    record: ContractRecord, upstream: list[UpstreamTerm], in_words: Iterable[str]
) -> dict[str, Any]:
    """An `Agreement` with what the subscriber has signed, or an `Offer` until it has.

    Criteria choose what is sent and bind nobody's use, so only `dct:description` has them.
    """
    offer = record.offer
    use = record.agreed_use if record.acceptance else offer.use
    ends = [offer.until, record.ending.read(Ending).issued if record.ending else None]
    limits: list[list[dict[str, object]]] = [] if offer.forwarding else [[]]
    if offer.forwarding and not offer.public:
        limits.append([_constraint("recipient", "eq", {"@id": f"{FM}Public"})])
    if offer.forwarding and (end := min(filter(None, ends), default=None)):
        instant = {"@value": times.write(end), "@type": f"{XSD}dateTime"}
        limits.append([_constraint("dateTime", "gteq", instant)])
    purged = [_constraint("event", "eq", {"@id": f"{FM}PurgeAtSource"})]
    permissions, prohibitions, obligations = [], [], []
    for source, domain in offer.pairs:
        rule = {
            "assigner": offer.publisher,
            "assignee": offer.subscriber,
            "target": f"{source}/{domain}",
        }
        above = [term for term in upstream if term[:2] == (source, domain)]
        purposes = sorted({use.purpose, *(term.purpose for term in above)} - {""})
        permitted = {
            "constraint": [_constraint("purpose", "eq", purpose) for purpose in purposes],
            "dct:license": sorted({use.licence, *(term.licence for term in above)} - {""}),
        }
        actions = ["use", "distribute"] if offer.forwarding else ["use"]
        permissions += [_filled({**rule, "action": action, **permitted}) for action in actions]
        prohibitions += [_filled({**rule, "action": _PASSING_ON, "constraint": c}) for c in limits]
        erased = {"@type": "AssetCollection", "source": rule["target"], "refinement": purged}
        obligations += [{**rule, "action": "delete", "target": erased}] * use.erasure
    return _filled(
        {
            "@context": _CONTEXT,
            "@type": "Agreement" if record.acceptance else "Offer",
            "uid": f"{FM}contract:{record.id}",
            "dct:description": " ".join(in_words),
            "conflict": "prohibit",  # `use` includes `distribute`.
            "permission": permissions,
            "prohibition": prohibitions,
            "obligation": obligations,
        }
    )


def _filled(members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value}
