"""Receipts, profiles, catalogues and reports, damaged before and after they are signed."""

import base64
import json

import msgspec
import pytest
from msgspec.structs import astuple

from factmesh.api.partners.directory import CatalogueEntry
from factmesh.api.partners.receipts import Signed
from factmesh.federation.checkpoints import read_receipt
from factmesh.federation.checkpoints.receipt_file import receipt_of
from factmesh.federation.checkpoints.statements import Checkpoint, Countersignature, digest_of
from factmesh.federation.contracts.contract import Acceptance, contract_id
from factmesh.federation.directory import did_configuration
from factmesh.federation.directory.listings import Listing, check_listing
from factmesh.federation.directory.profiles import Profile, check_profile
from factmesh.federation.erasure.report import Erasure, SignedReport, SiteHolding
from factmesh.formats import times
from factmesh.keys import Statement
from tests.fuzz.mutations import in_json, in_msgpack
from tests.fuzz.test_signed import CID, OFFERED, PARTNER, SITE, signed
from tests.support import ROOT

CONTRACT, NOW = contract_id(OFFERED), 1_800_000_000 * times.SECOND
ACCEPTED = Statement.sign(PARTNER, Acceptance(CONTRACT, 1))
CHECKPOINT = Checkpoint(CONTRACT, b"run", 1, True, b"p", 2, 3, bytes(32), 4, 5, 6)
ENTRY = CatalogueEntry(SITE.site, "d", "A", "B\nC", "a:b", True)
HOLDING = SiteHolding(SITE.site, PARTNER.site, CID)


def test_receipts(fuzz):
    data = (ROOT / "docs/vectors/receipts/valid.json").read_bytes()
    valid = read_receipt(data)

    def read(given):
        assert read_receipt(given).id == valid.id

    fuzz(read, [data], in_json)


def read_checkpoint(body):
    checkpoint = signed(SITE, Checkpoint, body)
    reply = Statement.sign(PARTNER, Countersignature(digest_of(checkpoint), 3, 0))
    receipt = receipt_of(Signed(*map(astuple, (OFFERED, ACCEPTED, checkpoint, reply)), ()), None)
    assert read_receipt(msgspec.json.encode(receipt)) == receipt


def read_profile(body):
    _, profile = check_profile(signed(SITE, Profile, body))
    assert not profile.url or profile.url.startswith(profile.origin)


def read_listing(body):
    assert times.write(check_listing(signed(SITE, Listing, body), PARTNER.site)[1].issued)


def read_report(body):
    report = SignedReport.check(signed(SITE, Erasure, body)).body
    assert all(map(times.write, (report.issued, report.due, report.restored)))
    assert all(SiteHolding.read(str(one)) == one for one in report.recipients)


@pytest.mark.parametrize(
    ("read", "body"),
    [
        (read_checkpoint, CHECKPOINT),
        (read_profile, Profile(1, "North Lab", "https://lab.example:8443/a?b#c", "a@lab.example")),
        (
            read_listing,
            Listing(PARTNER.site, 1, (ENTRY,), 1),
        ),
        (read_report, Erasure(HOLDING, 1, "held", "why", 2, (HOLDING,), (SITE.site,), True, 3)),
    ],
    ids=["checkpoint", "profile", "listing", "erasure"],
)
def test_statements(fuzz, read, body):
    fuzz(read, [msgspec.msgpack.encode(body)], in_msgpack)


def test_did_configurations(fuzz):
    origin = "https://lab.example"

    def encoded(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    def damage(rng, data):
        if rng.random() < 0.2:
            return in_json(rng, data)
        head, claims, _ = (document := json.loads(data))["linked_dids"][0].split(".")
        text = f"{head}.{encoded(in_json(rng, base64.urlsafe_b64decode(claims + '==')))}"
        token = f"{text}.{encoded(SITE.key.sign(text.encode()))}"
        return json.dumps(document | {"linked_dids": [token]}).encode()

    def read(data):
        assert times.write(did_configuration.vouched_until(data, SITE.history, origin, NOW))

    fuzz(read, [did_configuration.configuration(SITE, origin, NOW)], damage)
