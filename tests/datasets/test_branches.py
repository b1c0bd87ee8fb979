"""A dataset that a restore has forked shows one whole version, at every site and at all times."""

import shutil

import pytest

from factmesh.config.limits import Limits
from factmesh.node.maintenance.archives import read_items, write_lines
from tests.datasets.steps import numbered, table, wait_for_version, whole
from tests.federation.steps import settled
from tests.node.maintenance.steps import lose_and_restore, some_sites
from tests.node.steps import done, share
from tests.support import wait_for

FIRST = numbered(4, 1)
LOST = "id,night\n0,2\n1,1\n2,1\n7,2\n"
KEPT = "id,night\n0,1\n1,3\n2,1\n3,1\n8,3\n"


def queried(site, domain, **options):
    """What a query finds, as the table's text."""
    query = "SELECT ?id ?night { ?row a :wells ; :id ?id ; :night ?night } ORDER BY ?id ?night"
    rows = site.client.query(query, domain=domain, **options)
    return "id,night\n" + "".join(f"{row['id']},{row['night']}\n" for row in rows)


def shown(site, name):
    text = whole(site, name)
    assert queried(site, name.partition("/")[0]) == text
    [info] = (info for info in site.client.datasets() if info.name == name)
    assert not info.partial
    return text


def test_a_fork_that_its_source_never_hears_of(new_site, domain, name, tmp_path):
    a, b, c, d = some_sites(new_site, 4)
    share(a, b, domain, allow_forwarding=True)
    share(b, c, domain, sources=[a.id], allow_forwarding=True)
    wait_for_version(c, name, a.client.sync_dataset(name, FIRST, key="id").cid)
    c.client.view_dataset("own/wells", name)
    for site in (a, b):
        done(site.run("backup", tmp_path / site.home.path.name))
    wait_for_version(c, name, lost := a.client.sync_dataset(name, LOST).cid)
    a.stop()
    for site in (b, a):
        lose_and_restore(site, tmp_path / site.home.path.name)
        site.start().ready()
    wait_for("the recovery", lambda: not a.client.recovery().awaited)
    wait_for_version(c, name, kept := a.client.sync_dataset(name, KEPT).cid)
    assert [shown(site, name) for site in (a, b, c)] == [KEPT] * 3
    wait_for("the view", lambda: whole(c, "own/wells") == KEPT)
    share(c, d, domain, sources=[a.id])
    wait_for_version(d, name, kept)
    assert shown(d, name) == KEPT

    wait_for_version(d, name, a.client.sync_dataset(name, last := KEPT.replace("0,1\n", "")).cid)
    assert [shown(site, name) for site in (a, b, c, d)] == [last] * 4
    assert whole(c, name, version=lost) == LOST
    issued = {version.cid: version.issued for version in c.client.dataset_log(name)}
    assert [queried(c, domain, as_of=issued[cid]) for cid in (lost, kept)] == [LOST, KEPT]


def export_of(site, path):
    site.client.export(path)
    with path.open("rb") as file:
        return list(read_items(file, Limits()))


def give(site, items, path):
    with path.open("wb") as file:
        write_lines(items, file)
    assert site.client.import_file(path).refused == 0


@pytest.mark.parametrize("settles", [False, True])
def test_a_lost_branch_that_returns_piece_by_piece(new_site, domain, name, tmp_path, settles):
    """Each step is a point at which the source may die. While it awaits a partner, none settles."""
    a, b, c, absent = some_sites(new_site, 4)
    contracts = [(a, share(a, b, domain, allow_forwarding=True))]
    contracts.append((b, share(b, c, domain, sources=[a.id])))
    share(a, absent, domain)
    wait_for_version(c, name, a.client.sync_dataset(name, FIRST, key="id").cid)
    a.client.view_dataset("own/wells", name)
    for site in (b, absent):
        site.stop()
    file = tmp_path / "items.jsonl"
    known = {item.cid for item in export_of(a, file)}
    done(a.run("backup", tmp_path / "first"))
    a.client.sync_dataset(name, LOST)
    lost = [item for item in export_of(a, file) if item.cid not in known]
    lose_and_restore(a, tmp_path / "first")
    a.start().ready().finish_recovery()
    b.start().ready()
    wait_for_version(c, name, a.client.sync_dataset(name, KEPT).cid)
    if not settles:
        done(a.run("backup", tmp_path / "second"))
        lose_and_restore(a, tmp_path / "second")
        a.start().ready()
    for item in lost:
        give(a, [item], file)
        assert [queried(a, domain), queried(a, "own"), whole(a, "own/wells")] == [KEPT] * 3
        for publisher, contract in contracts:
            settled(publisher, contract)
        assert [shown(site, name) for site in (a, b, c)] == [KEPT] * 3
    a.client.finish_recovery()
    a.client.rotate_key()
    last = a.client.sync_dataset(name, "id,night\n9,4\n", append=True).cid
    absent.start().ready()
    for site in (a, b, c, absent):
        wait_for_version(site, name, last)
        assert shown(site, name) == KEPT + "9,4\n"
        assert site.client.check().damage == []


def test_a_sync_on_top_of_a_version_that_came_back_in_part(new_site, domain, name, tmp_path):
    a, b = some_sites(new_site, 2)
    share(a, b, domain)
    wait_for_version(b, name, a.client.sync_dataset(name, FIRST, key="id").cid)
    done(a.run("backup", tmp_path / "first"))
    wait_for_version(b, name, a.client.sync_dataset(name, LOST).cid)
    items = export_of(a, file := tmp_path / "items.jsonl")
    b.stop()
    lose_and_restore(a, tmp_path / "first")
    a.start().ready().finish_recovery()
    give(a, [item for item in items if b'#id> "7"' not in item.data], file)
    a.client.sync_dataset(name, "id,night\n9,4\n", append=True)
    expected = LOST.replace("7,2", "9,4")
    assert shown(a, name) == expected
    later = export_of(a, file)
    a.stop()
    b.start().ready()
    give(b, later, file)
    assert shown(b, name) == expected


def test_a_fork_with_criteria_a_purge_and_a_new_index(new_site, domain, name, tmp_path):
    """The partner gets the lost branch from a file, so the source does not settle the fork."""
    a, b = some_sites(new_site, 2)
    a.client.sync_dataset(name, FIRST, key="id")
    done(a.run("backup", tmp_path / "first"))
    a.client.sync_dataset(name, LOST)
    items = export_of(a, file := tmp_path / "items.jsonl")
    lose_and_restore(a, tmp_path / "first")
    kept = a.start().ready().sync_dataset(name, KEPT).cid
    [barred] = a.client.query("SELECT ?row { ?row :id 8 }", domain=domain)
    share(a, b, domain, without_subjects=[str(barred["row"])])
    wait_for_version(b, name, kept)
    give(b, items, file)
    b.stop()
    shutil.rmtree(b.home.index)
    b.start().ready()
    expected = KEPT.replace("8,3\n", "")
    assert (table(b, name), queried(b, domain)) == ((expected, True), expected)

    a.client.purge_records(name, "3")  # The lost branch has removed that row.
    wait_for_version(b, name, a.client.dataset_log(name)[0].cid)
    expected = expected.replace("3,1\n", "")
    assert (table(b, name), queried(b, domain)) == ((expected, True), expected)
