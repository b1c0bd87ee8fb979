"""Datasets through kills, restores, new keys, a cluster and the released version."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from factmesh.errors import Conflict, NoDaemon, TooLarge
from tests.cluster.conftest import nats_program  # noqa: F401
from tests.cluster.servers import Nats
from tests.cluster.steps import all_up, assert_same_logs, members, ready
from tests.datasets.steps import nights, numbered, table, wait_for_version, whole
from tests.node.maintenance.steps import lose_and_restore, some_sites
from tests.node.steps import done, refused, share, started
from tests.support import wait_for
from tests.upgrade.conftest import new_daemon  # noqa: F401
from tests.upgrade.daemons import CURRENT, RELEASED


def test_a_kill_leaves_a_whole_version_and_a_new_index_agrees(new_site, domain, name):
    site = new_site()
    site.client.sync_dataset(name, numbered(5, 1), key="id")
    site.client.sync_dataset(name, numbered(5, 2))
    with ThreadPoolExecutor(1) as pool:
        syncing = pool.submit(site.client.sync_dataset, name, numbered(20_000, 3))
        wait_for("signed rows", lambda: syncing.done() or any(site.home.scratch.glob("*/0.cids")))
        site.kill()
        assert isinstance(syncing.exception(), NoDaemon | None)
    shutil.rmtree(site.home.index)
    site.start().ready()
    [(night, rows)] = nights(site, domain).items()
    assert (night, rows) in ((2, 5), (3, 20_000))
    assert whole(site, name) == numbered(rows, night)
    assert not any(site.home.scratch.glob("*/0.cids"))


def test_limits(new_site, name):
    text = numbered(20_000, 1)  # A worker could finish a few rows before the daemon looks.
    site = new_site({"limits": {"dataset_bytes": len(text), "dataset_seconds": 1e-6}})
    for rows, limit in ((f"{text}\n", "dataset_bytes"), (text, "dataset_seconds")):
        with pytest.raises(TooLarge, match=limit):
            site.client.sync_dataset(name, rows)
    assert site.client.datasets() == []


def test_a_restored_site_gets_its_versions_back_before_it_syncs(new_site, domain, name, tmp_path):
    source, partner = some_sites(new_site, 2)
    share(source, partner, domain)
    source.client.sync_dataset(name, numbered(5, 1), key="id")
    done(source.run("backup", backup := tmp_path / "backup"))
    source.client.sync_dataset(name, numbered(6, 2))
    wait_for_version(partner, name, third := source.client.sync_dataset(name, numbered(7, 3)).cid)

    partner.stop()
    lose_and_restore(source, backup)
    source.start().ready()
    assert whole(source, name) == numbered(5, 1)
    with pytest.raises(Conflict, match="restored from a backup"):
        source.client.sync_dataset(name, numbered(5, 4))
    partner.start().ready()
    wait_for("the recovery", lambda: not source.client.recovery().awaited)
    assert source.client.sync_dataset(name, numbered(7, 3)).cid == third

    # A sync that does not wait for the partner forks the dataset. It wins, with the rows that it
    # kept and the lost syncs had replaced.
    partner.stop()
    lose_and_restore(source, backup)
    source.start().ready().finish_recovery()
    later = source.client.sync_dataset(name, text := numbered(5, 1).replace("4,1", "4,4")).cid
    partner.start().ready()
    [fork] = wait_for("the fork", lambda: source.client.recovery().forks)
    assert (fork.name, fork.kept, fork.withdrawn) == (name, later, [third])
    wait_for_version(partner, name, source.client.dataset_log(name)[0].cid)
    for site in (source, partner):
        assert (whole(site, name), nights(site, domain)) == (text, {1: 4, 4: 1})
        assert site.client.check().damage == []
    # The settling version may supersede this one before it is sent, so the partner may lack it.
    assert whole(source, name, version=later) == text


@pytest.mark.parametrize("dropped", ["before", "after"])
def test_a_drop_on_either_side_of_a_restore(new_site, domain, name, tmp_path, dropped):
    source, partner = some_sites(new_site, 2)
    share(source, partner, domain)
    wait_for_version(partner, name, source.client.sync_dataset(name, numbered(3, 1), key="id").cid)
    done(source.run("backup", backup := tmp_path / "backup"))

    def change(when):
        if when == dropped:
            return source.client.drop_dataset(name).cid
        return source.client.sync_dataset(name, numbered(4, 1)).cid

    change("before")
    wait_for("the change", lambda: nights(partner, domain) != {1: 3})
    partner.stop()
    lose_and_restore(source, backup)
    source.start().ready().finish_recovery()
    later = change("after")
    partner.start().ready()
    assert [fork.kept for fork in wait_for("it", lambda: source.client.recovery().forks)] == [later]
    for site in (source, partner):
        wait_for("the rows", lambda s=site: nights(s, domain) == ({1: 4} if later else {}))


def test_a_purge_reaches_records_that_source_and_forwarder_lost(new_site, domain, name, tmp_path):
    a, b, c = some_sites(new_site, 3)
    share(a, b, domain, allow_forwarding=True)
    share(b, c, domain, sources=[a.id])
    wait_for_version(c, name, a.client.sync_dataset(name, numbered(3, 1), key="id").cid)
    for site in (a, b):
        done(site.run("backup", tmp_path / site.home.path.name))
    for night in (2, 3):
        wait_for_version(c, name, cid := a.client.sync_dataset(name, numbered(3, night)).cid)
    for site in (b, a):
        lose_and_restore(site, tmp_path / site.home.path.name)
        site.start().ready()
        wait_for("the recovery", lambda site=site: not site.client.recovery().awaited)
        wait_for_version(site, name, cid)

    with pytest.raises(Conflict, match=r"4 earlier records .* lost in a restore"):
        a.client.purge_records(name, "1")
    refused(a.run("dataset", "purge", name, "--key", "1", "--yes"), "--unsearchable keep")
    done(a.run("dataset", "purge", name, "--key", "1", "--unsearchable", "keep", "--dry-run"))
    assert a.client.purge_records(name, "1", unsearchable="purge").unsearchable == 4
    wait_for_version(c, name, a.client.dataset_log(name)[0].cid)
    texts = [table(c, name, version=old.cid)[0] for old in c.client.dataset_log(name)]
    assert [line for text in texts for line in text.split() if line.startswith("1,")] == []
    assert whole(c, name) == "id,night\n0,3\n2,3\n"
    # Row 1 of the first and third nights, and all three rows and the version of the second.
    wait_for("the requests", lambda: len(c.client.erasures()) == 6)
    assert a.client.purge_records(name, "0").warnings == ()


def test_new_keys_and_an_export(new_site, domain, name, tmp_path):
    source, partner, importer = some_sites(new_site, 3)
    source.client.sync_dataset(name, numbered(5, 1), key="id")
    source.client.sync_dataset(name, numbered(6, 2))
    source.client.rotate_key()
    latest = source.client.sync_dataset(name, numbered(7, 2))
    share(source, partner, domain)
    wait_for_version(partner, name, latest.cid)
    source.client.export(tmp_path / "all.car")
    importer.client.import_file(tmp_path / "all.car")
    for site in (partner, importer):
        assert (whole(site, name), nights(site, domain)) == (numbered(7, 2), {2: 7})

    source.client.rotate_key()
    source.client.distrust(source.id)
    assert source.client.sync_dataset(name, numbered(7, 2)).changed == 6
    assert whole(source, name) == numbered(7, 2)
    done(source.run("check"))


def test_members_of_a_cluster_sync_at_once(nats_program, domain, name, tmp_path):  # noqa: F811
    with Nats(tmp_path, 1) as nats, members(tmp_path, nats, ()) as sites:

        def sync(night):
            return sites[night % 2].client.sync_dataset(name, numbered(1500, night), key="id").cid

        with ThreadPoolExecutor(2) as pool:
            made = list(pool.map(sync, (1, 2)))
        for site in sites:
            latest, _ = site.client.dataset_log(name)
            assert nights(site, domain) == {made.index(latest.cid) + 1: 1500}
            for night, cid in enumerate(made, 1):
                assert whole(site, name, version=cid) == numbered(1500, night)
        assert_same_logs(*sites)


def test_a_released_partner_receives_rows_and_upgrades_to_the_table(new_daemon):  # noqa: F811
    source, partner = started(
        new_daemon(CURRENT, "source").configure(), new_daemon(RELEASED, "partner").configure()
    )
    made = source.share(partner, "water")
    narrow = source.share(partner, "soil", criteria={"types": ["urn:factmesh:domain:soil#wells"]})
    for night in (1, 2):
        for domain in ("water", "soil"):
            table = numbered(4 - night, night)
            source.cli("dataset", "sync", f"{domain}/wells", "-", "--key", "id", stdin=table)
        source.wait_until_delivered(made)
    for domain, contract in (("water", made), ("soil", narrow)):
        query = f"SELECT ?night {{ ?row <urn:factmesh:domain:{domain}#night> ?night }}"
        wait_for("the rows", lambda query=query: partner.select(query) == [["2"], ["2"]])
        source.wait_until_delivered(contract)
        assert partner.api("GET", f"/v1/contracts/{contract}")["refused"] == 0
    partner.stop()
    partner.program = CURRENT
    partner.start().ready()
    assert partner.cli("dataset", "get", "water/wells").split() == numbered(2, 2).split()
    assert [info["partial"] for info in partner.api("GET", "/v1/datasets")] == [False]
    assert partner.select(query) == [["2"], ["2"]]
    partner.cli("check")


def test_a_recovery_settles_a_fork_while_the_partner_is_down(nats_program, new_site, tmp_path):  # noqa: F811
    name, first = "d/t", numbered(3, 1)
    lost, kept = first.replace("0,1", "0,2"), first.replace("1,1", "1,3")
    with Nats(tmp_path, 1) as nats, members(tmp_path, nats, ()) as (a, b):
        ready(partner := new_site())
        share(a, partner, "d")
        wait_for_version(partner, name, a.client.sync_dataset(name, first, key="id").cid)
        a.client.view_dataset("part/t", name, where=["id = 0"])
        partner.stop()
        assert_same_logs(a, b)
        b.stop()
        early = nats.copy_disks()
        all_up(a)
        loser = a.client.sync_dataset(name, lost).cid
        a.kill()
        nats.put_back(early)
        all_up(b.start())
        winner = b.client.sync_dataset(name, kept).cid
        ready(a.start())
        wait_for("the divergence", lambda: "may have ack" in (b.client.cluster().reason or ""))
        b.client.recover_cluster()
        assert (whole(b, name), nights(b, "d")) == (kept, {1: 2, 3: 1})
        assert [whole(b, name, version=cid) for cid in (loser, winner)] == [lost, kept]
        assert [one.cid for one in b.client.dataset_log(name) if one.lost] == [loser]
        wait_for("the view", lambda: nights(b, "part") == {1: 1})
        state = b.client.recovery()
        assert (len(state.awaited), state.forked_datasets) == (1, [])


def test_a_fork_is_settled_while_another_partner_is_awaited(new_site, domain, name, tmp_path):
    source, partner, absent = some_sites(new_site, 3)
    first = numbered(3, 1)
    lost, kept = first.replace("0,1", "0,2"), first.replace("1,1", "1,3")
    cid = source.client.sync_dataset(name, first, key="id").cid
    source.client.view_dataset("part/wells", name, where=["id = 0"])
    source.client.view_dataset("less/wells", "part/wells", columns=["night"])
    for site in (partner, absent):
        share(source, site, [domain, "part", "less"])
        wait_for_version(site, name, cid)
    absent.stop()
    done(source.run("backup", tmp_path / "first"))
    source.client.sync_dataset(name, lost)
    wait_for("the lost view", lambda: nights(partner, "less") == {2: 1})
    partner.stop()
    lose_and_restore(source, tmp_path / "first")
    source.start().ready().finish_recovery()
    winner = source.client.sync_dataset(name, kept).cid
    done(source.run("backup", tmp_path / "second"))
    lose_and_restore(source, tmp_path / "second")
    started(source, partner)
    wait_for("the fork", lambda: source.client.recovery().forks)
    assert source.client.recovery().awaited
    assert whole(source, name) == whole(source, name, version=winner) == kept
    assert nights(source, domain) == {1: 2, 3: 1}
    # Only the lost branch has changed the views, so their latest versions are of that branch.
    for view in ("part", "less"):
        wait_for("the view", lambda view=view: nights(partner, view) == {1: 1})
        assert nights(source, view) == {1: 1}
    assert source.client.recovery().awaited


def test_removals_count_at_a_former_partner_after_a_restore(new_site, domain, name, tmp_path):
    source, partner = some_sites(new_site, 2)
    ended = share(source, partner, domain)
    done(source.run("backup", backup := tmp_path / "backup"))
    wait_for_version(partner, name, source.client.sync_dataset(name, numbered(3, 1), key="id").cid)
    partner.client.end(ended)
    lose_and_restore(source, backup)
    source.start().ready()
    wait_for("the recovery", lambda: not source.client.recovery().awaited)
    source.client.sync_dataset(name, numbered(2, 1))
    wait_for("the removal", lambda: nights(partner, domain) == {1: 2})
