import hashlib
import io
import os
import sqlite3
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from factmesh.config.home import Home
from factmesh.errors import Refused
from factmesh.node.maintenance.backup import LABEL
from factmesh.node.maintenance.restore import restore
from tests.federation.steps import settled, state, wait_for_state
from tests.node.maintenance.steps import lose_and_restore, some_sites, sql
from tests.node.steps import contract, done, fresh, held, message, refused, share, values
from tests.support import command, wait_for


@pytest.fixture(scope="module")
def site(module_site):
    site = module_site()
    site.client.publish(message(fresh()))
    sql(site, "INSERT INTO tokens (name) VALUES ('reader')")
    (site.home.data / "ndn").mkdir()
    (site.home.keys / "ndn").mkdir()
    (site.home.keys / "ndn" / "authority").write_text("key")
    with closing(sqlite3.connect(site.home.data / "ndn" / "queue.sqlite")) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (v); INSERT INTO t VALUES (7)")
        yield site


@pytest.fixture(scope="module")
def backup(site, tmp_path_factory):
    path = tmp_path_factory.mktemp("backups") / "site.tar"
    assert "next.key" in site.run("backup", path).stderr
    return path


def test_a_backup_under_load_restores_passes_the_check_and_its_federation_carries_on(
    new_site, tmp_path
):
    a, b, c = some_sites(new_site, 3)
    out, inward = share(a, b, "d"), share(c, a, "d")
    enough = threading.Event()

    def load(site):
        cids = []
        while not enough.is_set():
            cids += [
                one.cid for one in site.client.publish_many([message(fresh())] * 20, domain="d")
            ]
        return cids

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, one) for one in (a, c)]
        try:
            wait_for("some load", lambda: held(a) > 100)
            done(a.run("backup", tmp_path / "a"))
            count = held(a)
            wait_for("more load", lambda: held(a) > count + 100)
        finally:
            enough.set()
    ours, theirs = (one.result() for one in loads)
    settled(a, out)
    lose_and_restore(a, tmp_path / "a")
    done(a.run("check"))
    assert 100 < sql(a, "SELECT count(*) FROM log")[0][0] <= count
    a.start().ready()
    wait_for("all that was lost", lambda: held(a) == len(ours + theirs))
    wait_for_state(b, a.client.publish(message(fresh()), domain="d"))
    wait_for_state(a, c.client.publish(message(subject := fresh()), domain="d"))
    assert values(a, subject) == [1]
    assert "Nothing is left to do" in done(a.run("recovery"))
    assert a.client.check().damage == []
    assert (held(b), contract(b, out).refused, contract(a, inward).refused) == (len(ours) + 1, 0, 0)


def test_a_backup_is_a_private_tar_file_with_all_but_the_index(backup):
    assert backup.stat().st_mode & 0o777 == 0o600
    assert list(backup.parent.iterdir()) == [backup]
    names = subprocess.check_output(["tar", "tf", backup], text=True).split()
    keys = ["api.token", "history", "ndn/authority", "next.key", "site.key", "transport.key"]
    data = ["data/log.sqlite", "data/ndn/queue.sqlite"]
    assert names == [LABEL, *data, "node.toml", *(f"keys/{name}" for name in keys)]


def test_a_restore_turns_off_what_may_have_been_withdrawn(site, backup, tmp_path):
    home = Home(tmp_path / "home")
    assert done(command("--home", home.path, "restore", backup)) == site.id
    assert home.read_token() != site.home.read_token()
    assert (home.data / "ndn" / "restored").read_bytes() == b""
    assert not any(path.stat().st_mode & 0o077 for path in home.path.rglob("*"))
    with closing(sqlite3.connect(home.log)) as db:
        db.execute("ATTACH ? AS ndn", (str(home.data / "ndn" / "queue.sqlite"),))
        assert db.execute("SELECT held, v FROM tokens, t").fetchall() == [(1, 7)]


def test_root_restores_for_the_owner_of_the_home(backup, tmp_path):
    owner = os.geteuid() or 4321
    os.chown(tmp_path, owner, -1)
    restore(Home(tmp_path), backup)
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {owner}


def test_only_an_earlier_backup_is_replaced_and_only_an_empty_home_is_filled(
    site, backup, tmp_path
):
    (notes := tmp_path / "notes").write_text("mine")
    refused(site.run("backup", notes), "no backup of this site")
    refused(site.run("backup", site.home.keys / "backup"), "elsewhere")
    refused(site.run("backup", tmp_path / "no" / "folder"), "No such file")
    refused(command("--home", tmp_path, "restore", backup), "not empty")
    refused(command("--home", tmp_path / "none", "backup", tmp_path / "b"), "no site")
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "mine")
    (copy := tmp_path / "copy").write_bytes(backup.read_bytes())
    done(site.run("backup", copy))
    assert copy.read_bytes() != backup.read_bytes()


def repacked(data, name, change):
    with tarfile.open(fileobj=io.BytesIO(data)) as old:
        members = {one.name: old.extractfile(one).read() for one in old}
    members[name] = change(members.get(name))
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as new:
        for key, content in members.items():
            member = tarfile.TarInfo(key)
            member.size = len(content)
            new.addfile(member, io.BytesIO(content))
    return file.getvalue() + hashlib.sha256(file.getvalue()).hexdigest().encode()


def test_a_bad_backup_is_refused_and_leaves_the_home_empty(backup, tmp_path):
    data = backup.read_bytes()
    places = [0, 1, 600, 1024, len(data) // 2, len(data) - 2000, len(data) - 64, len(data) - 1]
    bad = [(data[:at], "damaged") for at in places]
    bad += [(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], "damaged") for at in places]
    bad += [
        (repacked(data, LABEL, lambda _: b'{"format": 2}'), "newer factmesh"),
        (repacked(data, "data/log.sqlite", lambda d: d[:63] + b"\xff" + d[64:]), "newer factmesh"),
        (repacked(data, "keys/../../outside", lambda _: b"x"), "no part of a site"),
        (repacked(data, "keys/history", lambda _: b"x"), "damaged"),
    ]
    (home := tmp_path / "home").mkdir()
    for content, words in bad:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(Refused, match=words):
            restore(Home(home), tmp_path / "bad")
        assert list(home.iterdir()) == []


def test_an_old_backup_undoes_no_retraction_ending_or_rotation(new_site, tmp_path):
    a, b, c = some_sites(new_site, 3)
    kept, ended = share(a, b, "d"), share(a, c, "d")
    a.client.open_domain("d")
    public = c.client.subscribe(a.client.status().address, "d").id
    a.client.open_domain("other")
    old, wrong = (a.client.publish(message(fresh()), domain="d") for _ in range(2))
    wait_for_state(c, wrong)
    settled(a, kept)
    done(a.run("backup", tmp_path / "a"))
    new = a.client.publish(message(fresh()), domain="d", supersedes=old)
    a.client.retract(wrong)
    a.client.end(ended)
    key = a.client.rotate_key()
    wait_for_state(c, a.client.publish(message(fresh()), domain="d"))
    wait_for_state(b, a.client.publish(message(fresh()), domain="d"))
    lose_and_restore(a, tmp_path / "a")
    a.start().ready()
    later = a.client.publish(message(fresh()), domain="d")
    wait_for_state(b, later)
    assert [state(a, cid) for cid in (old, new, wrong)] == ["superseded", "current", "retracted"]
    assert key in [one.key for one in a.client.known_keys() if one.state == "current"]
    assert not (a.home.keys / "next.key").exists()
    wait_for("the refusal", lambda: "restored" in (contract(c, public).last_error or ""))
    assert (contract(a, ended).state, state(c, later)) == ("ended", None)
    assert a.client.public_domains() == []
    assert "domain open|close other" in done(a.run("recovery"))
    done(a.run("domain", "open", "d"))
    wait_for_state(c, later)
    assert [one.domain for one in a.client.recovery().held_domains] == ["other"]


def test_a_declined_public_subscriber_resumes_when_a_lost_opening_is_repeated(new_site, tmp_path):
    a, b = some_sites(new_site, 2)
    settled(a, share(a, b, "private"))
    done(a.run("backup", tmp_path / "a"))
    a.client.open_domain("d")
    public = b.client.subscribe(a.client.status().address, "d").id
    key = a.client.rotate_key()
    wait_for("the news", lambda: key in [one.key for one in b.client.known_keys()])
    lose_and_restore(a, tmp_path / "a")
    a.start().ready()
    wait_for("the refusal", lambda: "no such offer" in (contract(b, public).last_error or ""))
    a.client.open_domain("d")
    wait_for_state(b, a.client.publish(message(fresh()), domain="d"))


def test_a_site_that_rotated_twice_since_needs_its_latest_next_key(new_site, tmp_path):
    a, b = some_sites(new_site, 2)
    contract_id = share(a, b, "d")
    settled(a, contract_id)
    done(a.run("backup", tmp_path / "a"))
    a.client.rotate_key()
    a.client.rotate_key(stolen=True)
    (offline := tmp_path / "next.key").write_text((a.home.keys / "next.key").read_text())
    wait_for("the news", lambda: len(b.client.known_keys()) == 4)
    b.stop()
    lose_and_restore(a, tmp_path / "a")
    a.start().ready()
    refused(a.run("key", "rotate"), "recovery --finish")
    b.start().ready()
    wait_for("the news", lambda: a.client.recovery().key_outdated)
    assert a.restart().recovery().key_outdated
    refused(a.run("key", "rotate"), "not the next key")
    done(a.run("key", "rotate", "--next-key", offline))
    wait_for_state(b, a.client.publish(message(fresh()), domain="d"))


def test_a_partner_that_stays_away_holds_nobody_up(new_site, tmp_path):
    a, b, c = some_sites(new_site, 3)
    for other in (b, c):
        settled(a, share(a, other, "d"))
    away = c.id
    c.stop()
    done(a.run("backup", tmp_path / "a"))
    lose_and_restore(a, tmp_path / "a")
    wait_for_state(b, a.start().ready().publish(message(fresh()), domain="d"))
    assert a.client.recovery().awaited == [away]
    done(a.run("recovery", "--finish"))
    done(a.run("key", "rotate"))
