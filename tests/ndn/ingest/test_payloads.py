"""The receiver, the commands and the HTTP routes."""

import json
import socket
import subprocess
import sys

import pytest

from factmesh.errors import Refused
from factmesh.ndn.reader import request
from tests.ndn.study import NOON, Study, payload, policy, rows, section, stamp
from tests.support import command, wait_for


def test_both_forms_arrive_and_each_row_has_a_name_of_its_own(study):
    same_second = [f"{stamp(NOON)},1"] * 120
    assert study.send(payload("ndn--forms--a", same_second)).startswith("ACK From Server!")
    other = {
        "streamName": "ndn--forms--a",
        "metaData": "text",
        "streamContent": "\n".join(["timestamp,value", *rows(2)]),
    }
    assert json.loads(study.send(other).splitlines()[1])["rows"] == 2
    with study.reader(study.grant("/forms", ["/ndn/forms"])) as reader:
        assert [one.row for one in reader.rows(once=True)] == same_second + rows(2)
        assert json.loads(reader.metadata["/factmesh/ndn/forms/a"]) == {
            "metadata": {"name": "ndn--forms--a"},
            "columns": ["timestamp", "value"],
        }


def test_senders_that_wait_first_or_not_at_all(study):
    with study.sender() as waiting, study.sender() as hasty:
        hasty.sendall(b"\xef\xbb\xbf" + json.dumps(payload("manners/hasty", rows(1))).encode())
        hasty.close()
        assert waiting.recv(100).startswith(b"ACK")
        waiting.sendall(json.dumps(payload("manners/waiting", rows(1))).encode())
    wait_for("both", lambda: sum(s.rows for s in study.status.streams if "manners" in s.name) == 2)


def test_a_payload_that_is_sent_twice_counts_once_unless_its_id_differs(study):
    document = payload("twice/a", rows(2))
    assert not study.client.ndn_ingest(document).repeated
    assert study.client.ndn_ingest(document).repeated
    assert not study.client.ndn_ingest(document | {"id": 2}).repeated
    assert study.read(study.grant("/twice", ["/twice"])) == rows(2) * 2


def test_large_rows_and_the_longest_names(study):
    lines = [f"{stamp(NOON)},{'é' * size}" for size in (1, 3239, 3240, 3241, 200_000, 200_000, 2)]
    stream = "/".join(["large", *["x" * 32] * 11])
    study.stay("large", *((NOON, NOON + 1, f"place{n}") for n in range(40)))
    assert study.ingest(stream, lines).rows == len(lines)
    assert study.read(study.grant("/large", [stream, f"at {NOON}"])) == lines
    assert study.status.dropped["junk"] == 0


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "not one JSON document"),
        (b'{"header": {"name": "a"}, "payload": "\xff"}', "UTF-8"),
        (b"[]", "lacks the name"),
        ({"header": {"name": "a"}}, "lacks its CSV"),
        (payload("a", ["1"], "level"), "no column of times"),
        (payload("", rows(1)), "not a valid stream name"),
        (payload("a--KEY--b", rows(1)), "reserved KEY"),
        (payload("aa--b", rows(1)), "reserved /factmesh/aa"),
    ],
)
def test_a_malformed_payload_is_refused_with_its_cause(study, document, cause):
    assert cause in json.loads(study.send(document))["error"]
    with pytest.raises(Refused, match=cause):
        study.client.ndn_ingest(document)


def test_the_commands_from_request_to_revocation(study, tmp_path):
    def reader(*arguments):
        return command("--home", tmp_path / "ann", "ndn", *arguments)

    good = [f'{stamp(NOON)};"a;""b"""', f"{stamp(NOON + 1)};\x1b[0m"]
    (tmp_path / "rows.csv").write_text(f"\ufefftime;note\r\n{good[0]}\r\nsoon;x\r\n{good[1]}\r\n")
    done = study.site.run("ndn", "ingest", tmp_path / "rows.csv", "--stream", "commands--a")
    assert (done.returncode, done.stdout) == (
        1,
        "/factmesh/commands/a: 2 rows on disk, 1 refused\n",
    )
    assert "rows.csv: row 2 (line 3): The time 'soon'" in done.stderr
    (tmp_path / "wide.csv").write_text("time,note\n" + f"{stamp(NOON)},a,b\n" * 3)
    done = study.site.run("ndn", "ingest", tmp_path / "wide.csv", "--stream", "wide--a")
    assert done.stderr.count("It has 3 cells") == 1
    assert "so too the rows 2, 3." in done.stderr

    (tmp_path / "request").write_text(reader("request", "/ann").stdout)
    (tmp_path / "policy").write_text(policy("/ann", section(["/commands"], ["/commands/gsp"])))
    done = study.site.run("ndn", "grant", tmp_path / "request", "--policy", tmp_path / "policy")
    assert "No row has /factmesh/commands/gsp yet" in done.stderr
    (grant := tmp_path / "grant").write_text(done.stdout)
    (secret,) = (tmp_path / "ann" / "keys" / "ndn").iterdir()
    assert secret.stat().st_mode & 0o777 == 0o600

    resuming = ("read", grant, "--once", "--resume", tmp_path / "place")
    lines = map(json.loads, reader(*resuming).stdout.splitlines())
    assert list(lines) == [{"stream": "/factmesh/commands/a", "row": row} for row in good]
    more = json.dumps(payload("commands--a", [f"{stamp(NOON)};c"], "time;note"))
    assert study.site.run("ndn", "ingest", "-", stdin=more).returncode == 0
    assert json.loads(reader(*resuming).stdout)["row"].endswith(";c")

    assert "does not hold the key" in study.site.run("ndn", "read", grant).stderr
    assert "revoked" in study.site.run("ndn", "revoke", "/ann").stdout
    status = json.loads(study.site.run("ndn", "status", "--json").stdout)
    assert [one["state"] for one in status["grants"] if one["reader"] == "/ann"] == ["revoked"]
    assert "Row 2: The time" in study.site.run("ndn", "status").stdout
    done = reader("read", grant)
    assert done.returncode == 1
    assert "revoked" in done.stderr


def test_a_request_must_be_whole_and_named_by_the_policy(study):
    text, rules = request("/bo", study.readers), section(["/a"])
    with pytest.raises(Refused, match="does not name /bo"):
        study.client.ndn_grant(text, policy("/ann", rules))
    with pytest.raises(Refused, match="has been changed"):
        study.client.ndn_grant(text.replace('"/bo"', '"/ann"'), policy("/ann", rules))
    with pytest.raises(Refused, match="not a request"):
        study.client.ndn_grant(rules, text)
    with pytest.raises(Refused, match="no grant for /nobody"):
        study.client.ndn_revoke("/nobody")


def test_limits(new_study):
    limits = {
        "ndn_payload_bytes": 2000,
        "ndn_streams": 2,
        "ndn_policy_leaves": 2,
        "ndn_queue_bytes": 1,
    }
    study = new_study(limits)
    assert "ndn_payload_bytes" in study.send(payload("a", rows(200)))
    with pytest.raises(Refused, match="ndn_payload_bytes"):
        study.ingest("a", rows(200))
    assert study.ingest("a", rows(30, step=3600)).rows == 30
    grant = study.grant("/early", ["/factmesh"])
    study.ingest("b", rows(1))
    with pytest.raises(Refused, match="ndn_streams"):
        study.ingest("c", rows(1))
    with pytest.raises(Refused, match="ndn_policy_leaves"):
        study.grant("/late", ["/factmesh"])
    with pytest.raises(Refused, match="ndn_policy_leaves"):
        study.read(grant)
    assert [(one.reader, bool(one.error)) for one in study.status.grants] == [("/early", True)]


def test_the_receiver_is_off_by_default(new_site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ndn = {"enabled": True, "port": taken.getsockname()[1], "listen": "127.0.0.1:0"}
        study = Study(new_site({"ndn": ndn}))
    assert study.ingest("a%2D%2Db", rows(1)).rows == 1
    status = study.status
    assert (status.receiver, [one.name for one in status.streams]) == ("", ["/factmesh/a--b"])


def test_a_site_without_ndn_says_so(new_site):
    site = new_site()
    assert not site.client.ndn_status().enabled
    with pytest.raises(Refused, match="enabled = true"):
        site.client.ndn_ingest(payload("a", rows(1)))


def test_a_port_that_is_taken_is_named(new_site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        site = new_site(
            {"ndn": {"enabled": True, "receiver": True, "port": port, "listen": "127.0.0.1:0"}},
            start=False,
        )
        done, examined = site.run("run"), site.run("doctor")
    assert examined.returncode == 1
    assert f"{port}: Address already in use. Change ndn.port in node.toml." in examined.stdout
    assert done.returncode == 1
    assert done.stderr == (
        f"error: Cannot listen on 127.0.0.1:{port}: Address already in use. "
        "Change ndn.port in node.toml.\n"
    )


def test_other_commands_do_not_import_the_producer():
    program = "import sys, factmesh.cli; print([m for m in sys.modules if 'factmesh.ndn' in m])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
