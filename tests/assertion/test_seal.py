import pytest

from factmesh.assertion import Header, domain_name, quads, seal, verify
from factmesh.assertion.proof import Proof, detach
from factmesh.assertion.quads import TYPE
from factmesh.errors import BadRequest, Refused
from factmesh.ipfs import file_cid
from factmesh.keys import Key
from tests.assertion.samples import SITE, saying, sealed
from tests.interop import stranger, vectors
from tests.support import identity

CONTENT = saying('"a"')
CID = file_cid(b"")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"domain": "Water"}, "domain"),
        ({"nonce": "1"}, "nonce"),
        ({"kind": "two words"}, "kind"),
        ({"base": "relative/path"}, "base"),
        ({"base": "https://example.org/a b"}, "base"),
        ({"revision_of": CID.upper()}, "wasRevisionOf"),
        ({"derived_from": (CID, "Qm")}, "wasDerivedFrom"),
        ({"valid_until": 10**18}, "validUntil"),
        ({"valid_from": 5, "valid_until": 5}, "end after it begins"),
        ({"transient": True}, "until when"),
        ({"retracts": CID}, "neither content"),
        ({"replaced_by": CID}, "Only a notice"),
        ({"source": identity(5).site}, "not shown to be its source's"),
        ({"annotations": [("<urn:factmesh:domain>", '"air"')]}, "domain"),
        ({"annotations": [("<urn:factmesh:retracts>", f"<ipfs://{CID}>")]}, "retracts"),
        ({"annotations": [("<urn:factmesh:version>", '"2"')]}, "version"),
        ({"annotations": [(TYPE, "<urn:factmesh:Notice>")]}, "type"),
        ({"annotations": [("<a:b>", "_:c")]}, "a:b"),
    ],
)
def test_a_header_that_no_site_would_accept_is_not_signed(fields, cause):
    with pytest.raises(Refused, match=cause):
        sealed(CONTENT, **fields)


def test_false_is_not_signed_as_transient():
    assert not verify(sealed(CONTENT, valid_until=1, transient=False).data).header.transient


def test_an_empty_graph_is_not_signed():
    with pytest.raises(Refused, match="empty"):
        sealed([])


def test_remarks_are_read_from_the_header_only():
    node = f"<{sealed(CONTENT).header.node}>"
    assertion = sealed([(node, "<a:b>", '"content"', "")], [("<a:b>", '"header"')])
    assert verify(assertion.data).annotations("<a:b>") == ['"header"']


def test_a_rotated_key_signs_for_the_same_site():
    rotated = SITE.succeed(Key(bytes([2]) * 32), vectors.public(3))
    assertion = sealed(CONTENT, site=rotated)
    assert verify(assertion.data).header.source == SITE.site
    assert stranger.verify(assertion.data) == assertion.cid


def test_only_its_own_skolem_iris_become_blank_nodes():
    others = [f"<{stranger.self_iri('x', 'y')}#b0>", "<SELF#b>", "<SELF#b1x>", "<SELF#b١>"]
    content = verify(vectors.saying("<SELF#b1>", "<SELF#b01>", *others)).content()
    assert sorted(value for _, _, value, _ in content if value[0] == "_") == ["_:b01", "_:b1"]


def test_the_validity_period_holds_its_start_and_not_its_end():
    header = sealed(CONTENT, valid_from=10, valid_until=20).header
    assert [header.valid_at(at) for at in (9, 10, 19, 20)] == [False, True, True, False]


def test_a_domain_name_is_put_in_lower_case():
    assert domain_name("Water.EU") == "water.eu"
    assert domain_name("a" * 128) == "a" * 128


@pytest.mark.parametrize("text", ["", "a" * 129, "-a", "a b", "a\n", "\u212a"])
def test_what_is_no_domain_name_is_refused(text):
    with pytest.raises(BadRequest, match="not a domain name"):
        domain_name(text)


def test_a_large_graph_is_sealed_and_verified_in_parts_as_a_small_one_is(monkeypatch):
    values = '"a"', '"a"@en', '"a"@en-us', '"a b"', '"a"^^<a:t>', '"😀"', '"\uffee"', "<a:o>", "_:b"
    subjects, graphs = ["<a:s>", "<a:s1>", *(f"_:b{n}" for n in range(12))], ("", "<a:g>")
    content = [(s, "<a:p>", o, g) for s in subjects for o in values for g in graphs] * 2
    whole = seal(SITE, header := Header(SITE.site, "d", "0" * 32, 1), content)
    expected = whole.signed_quads()
    monkeypatch.setattr(quads, "_FEW_QUADS", 7)
    monkeypatch.setattr(quads, "_PART_CHARACTERS", 1)
    assert seal(SITE, header, content) == whole == verify(whole.data)
    assert whole.signed_quads() == expected
    *lines, one, other = detach(whole.data)[0].splitlines(keepends=True)
    for last in (other + one, other + other):
        signed = b"".join(lines) + last
        with pytest.raises(Refused, match="not canonical"):
            verify(signed + Proof.make(SITE.key, signed).lines())
