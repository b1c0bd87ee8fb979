import json
import os

import pytest

from tests.node.steps import EX, UNKNOWN_CID, done, fresh, line, message, refused, values
from tests.support import command


@pytest.mark.parametrize(
    "arguments",
    [["nonsense"], ["publish"], ["get", UNKNOWN_CID, "--format", "pdf"], ["contract", "offer"]],
)
def test_wrong_usage_is_status_2(tmp_path, arguments):
    refused(command("--home", tmp_path, *arguments), "Usage", status=2)


@pytest.mark.parametrize(
    "arguments",
    [
        ["status"],
        ["publish", "-"],
        ["publish", "-", "--format", "turtle"],
        ["query", "ASK {}"],
        ["get", UNKNOWN_CID],
        ["retract", UNKNOWN_CID],
        ["contract", "list"],
        ["context", "add", EX, "-"],
    ],
)
def test_no_daemon_is_status_3(tmp_path, arguments):
    result = command("--home", tmp_path, *arguments, stdin=line(EX))
    refused(result, f"factmesh --home {tmp_path} run", status=3)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["get", UNKNOWN_CID], UNKNOWN_CID),
        (["get", "nonsense"], "CID"),
        (["get", ""], "CID"),
        (["retract", UNKNOWN_CID], UNKNOWN_CID),
        (["query", "SELEKT"], "SPARQL"),
        (["query", "@missing.rq"], "missing.rq"),
        (["query", "ASK { ?s ?p '\udcff' }"], "UTF-8"),
        (["publish", "missing.ttl"], "missing.ttl"),
        (["verify", "missing.jsonld"], "missing.jsonld"),
        (["contract", "accept", "nonsense"], "ticket"),
        (["contract", "accept", "factmesh1-é"], "ticket"),
        (["contract", "offer", "--to", "nobody", "--domain", "d"], "nobody"),
    ],
)
def test_a_refusal_is_status_1(site, arguments, word):
    refused(site.run(*arguments), word)


@pytest.mark.parametrize("arguments", [["status"], ["publish", "-"], ["query", "ASK {}"]])
def test_client_commands_import_nothing_heavy(site, arguments):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = command("--home", site.home.path, *arguments, stdin=line(fresh()), env=environment)
    done(result)
    imported = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"libp2p", "trio", "pyld", "rdflib", "pyoxigraph"}


def test_retract_withdraws_once_and_for_good(site):
    subject = fresh()
    cid = site.client.publish(message(subject))
    notice = done(site.run("retract", f"ipfs://{cid}"))
    assert values(site, subject) == []
    assert done(site.run("retract", cid)) == notice != cid
    refused(site.run("retract", notice), "notice")
    kept = site.run("get", cid)
    assert subject in done(kept)
    assert f"retracted by {notice}" in kept.stderr


def test_get_content_gives_the_values_as_written(site):
    triple = f'<{fresh()}> <{EX}value> "01.50"^^<http://www.w3.org/2001/XMLSchema#decimal> .'
    cid = site.client.publish(triple)
    assert done(site.run("get", cid, "--content", "--format", "nquads")) == triple
    assert "01.50" in done(site.run("get", cid, "--content", "--format", "turtle"))
    assert "proof" not in json.loads(done(site.run("get", cid, "--content")))


@pytest.mark.parametrize("syntax", ["jsonld", "nquads", "turtle"])
def test_an_export_verifies_with_no_home_unless_it_is_altered(site, tmp_path, syntax):
    cid = site.client.publish(message(fresh(), "as measured, in µg"))
    exported, home = done(site.run("get", cid, "--format", syntax)) + "\n", tmp_path / "none"
    report = json.loads(done(command("--home", home, "verify", "-", "--json", stdin=exported)))
    assert (report["cid"], report["source"]) == (cid, site.id)
    path = tmp_path / "export"
    path.write_text(exported, "utf-8-sig", newline="\r\n")
    assert cid in done(command("--home", home, "verify", path))
    path.write_text(exported.replace("as measured", "as wished"))
    refused(command("--home", home, "verify", path), path, "altered")
    assert not home.exists()


@pytest.mark.parametrize("data", [b"", b"\xff\xfe", b"[]", b"{", line(EX).encode()])
def test_verify_refuses_what_is_no_export(tmp_path, data):
    (path := tmp_path / "export").write_bytes(data)
    refused(command("--home", tmp_path, "verify", path), path)
