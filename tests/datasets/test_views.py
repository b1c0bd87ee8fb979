"""Views, exports and purges by key."""

import json
import re

import pytest

from factmesh.api.dataset_views import PurgeRecords
from factmesh.api.datasets import ReadRows
from factmesh.errors import Conflict, NotFound, Refused
from tests.cluster.conftest import nats_program  # noqa: F401
from tests.cluster.servers import Nats
from tests.cluster.steps import assert_same_logs, members
from tests.datasets.steps import table, values, wait_for_version, whole
from tests.federation.steps import settled
from tests.interop.stranger import Invalid
from tests.interop.stranger_evidence import verify_dataset
from tests.ipfs.steps import anyone
from tests.node.maintenance.steps import lose_and_restore, some_sites
from tests.node.steps import done, refused, share, started
from tests.support import command, files_in, wait_for

PEOPLE = "id,name,town,age\np1,Ada,Ulm,34\np2,Bob,Ulm,51\np3,Cy,Bonn,17\n"


@pytest.fixture(scope="module")
def sites(module_site):
    sites = started(*(module_site(start=False) for _ in range(3)))
    yield sites
    for site in sites:
        site.stop_cleanly()


@pytest.fixture
def site(sites):
    return sites[0]


@pytest.fixture
def people(site, domain):
    site.client.sync_dataset(name := f"{domain}/people", PEOPLE, key="id")
    return name


@pytest.fixture
def view(domain):
    return f"{domain}-out/view"


def wait_for_table(site, name, text):
    def has_it():
        try:
            return table(site, name) == (text, False)
        except NotFound:
            return False

    wait_for(f"{name} to be {text!r}", has_it)


def exported_domain(site, name, tmp_path):
    site.client.export(path := tmp_path / "domain.jsonl", domains=name.partition("/")[0])
    return path.read_text()


def test_a_view_is_kept_in_step(site, people, view):
    options = "--column", "town", "--column", "id", "--where", "age >= 18"
    done(site.run("dataset", "view", view, "--of", people, *options))
    assert whole(site, view) == "town,id\nUlm,p1\nUlm,p2\n"
    site.client.view_dataset(second := f"{view}2", view, where="town = Kiel")
    first = site.client.dataset_log(people)[0].cid
    site.client.sync_dataset(people, PEOPLE.replace("Ada,Ulm", "Ada,Kiel").replace("17", "18"))
    assert whole(site, view) == "town,id\nKiel,p1\nUlm,p2\nBonn,p3\n"
    assert whole(site, second) == "town,id\nKiel,p1\n"
    assert [change.change for change in site.client.diff_dataset(view).changes] == [
        "changed",
        "added",
    ]
    site.client.drop_dataset(people)
    assert values(site, view.partition("/")[0], "town") == []
    site.client.revert_dataset(people, first)
    assert whole(site, view) == "town,id\nUlm,p1\nUlm,p2\n"
    site.client.drop_dataset(view)
    site.client.sync_dataset(people, PEOPLE.replace("Ulm", "Kiel"))
    assert values(site, view.partition("/")[0], "town") == []


def test_nothing_of_the_other_cells_is_in_a_view(site, domain, view, tmp_path):
    fields = [{"name": "town", "type": "string", "constraints": {"enum": ["Ulm", "Bonn", "Kiel"]}}]
    people, client = f"{domain}/people", site.client
    text = "id,name,town,age,note\np1,Ada,Ulm,34,\np2,Bob,Kiel,51,\np3,Cy,Bonn,17,\n"
    source = client.sync_dataset(people, text, key="id", schema={"fields": fields})
    assert client.view_dataset(view, people, columns=["town", "note"], where="age>18").key == ()
    before = exported_domain(site, view, tmp_path)
    for secret in (
        "Ada",
        "Bonn",
        "#age",
        "age>18",
        '\\"id',
        "people",
        source.cid,
        "wasDerivedFrom",
    ):
        assert secret not in before
    assert before.index("Kiel") < before.index("Ulm")
    swapped = "id,name,town,age,note,x\np1,Al,Kiel,35,,1\np9,Bo,Ulm,51,,1\np3,Cy,Ulm,16,5,1\n"
    assert client.sync_dataset(people, swapped).new
    assert exported_domain(site, view, tmp_path) == before


def test_a_view_of_all_columns_gets_no_new_one(site, people, view):
    site.client.view_dataset(view, people, where="id = p1")
    site.client.sync_dataset(people, PEOPLE.replace("\n", ",x\n"))
    assert whole(site, view) == "id,name,town,age\np1,Ada,Ulm,34\n"


def test_what_would_break_a_view_is_refused_or_reported(site, people, view):
    client = site.client
    for options, words in [({"columns": "zip"}, "no column 'zip'"), ({"where": "age<x"}, "type")]:
        with pytest.raises(Refused, match=words):
            client.view_dataset(view, people, **options)
    assert client.view_dataset(view, people, columns="age", dry_run=True).added == 3
    assert view not in [one.name for one in client.views()]
    cid = client.view_dataset(view, people, columns="age").cid
    for change in (
        lambda: client.sync_dataset(view, "age\n1\n"),
        lambda: client.revert_dataset(view, cid),
        lambda: client.purge_records(view, where="age=17"),
    ):
        with pytest.raises(Conflict, match="is a view") as refusal:
            change()
        assert people not in str(refusal.value)  # A token may cover only the view's domain.
    with pytest.raises(Refused, match="of itself"):
        client.view_dataset(people, view, force=True)
    client.sync_dataset(other := f"{view}2", "a\n1\n")
    with pytest.raises(Conflict, match="--force"):
        client.view_dataset(other, people)
    harmless = client.sync_dataset(people, PEOPLE.replace(",town", ",city"), dry_run=True)
    assert not any("view" in text for text in harmless.warnings)
    foreseen = client.sync_dataset(people, PEOPLE.replace(",age", ",years"), dry_run=True)
    assert f"The view {view} needs the column 'age'" in foreseen.warnings[-1]
    synced = client.sync_dataset(people, PEOPLE.replace(",age", ",years"))
    assert f"The view {view} is not in step" in synced.warnings[-1]
    assert "has no column 'age'" in done(site.run("dataset", "views"))
    assert not any("view" in text for text in client.sync_dataset(people, PEOPLE).warnings)


def test_a_record_of_a_table_with_no_key_takes_only_equal_rows(site, domain, people):
    client = site.client
    client.sync_dataset(name := f"{domain}/keyless", "name,town\nAda,\nAda,\nAda,Ulm\n")
    record = client.call(ReadRows(domain, "keyless")).rows[0].cid
    with pytest.raises(NotFound, match="has no record"):
        client.call(PurgeRecords(domain, "people", record=record))
    assert len(client.call(PurgeRecords(domain, "keyless", record=record)).purged) == 2
    assert whole(site, name) == "name,town\nAda,Ulm\n"
    with pytest.raises(NotFound, match="purged already"):
        client.call(PurgeRecords(domain, "keyless", record=record))


def test_a_purge_leaves_no_trace_in_any_version_or_view(site, domain, view):
    people, client, secret = f"{domain}/people", site.client, f"Zed{domain}"
    text = PEOPLE + f"k{secret},{secret},Ulm,60\n"
    keyless = client.sync_dataset(people, text).cid
    client.sync_dataset(people, text, key="id", force=True)
    client.view_dataset(view, people, columns=["name", "town"])
    client.view_dataset(towns := f"{view}2", view, columns="town")
    client.sync_dataset(people, text.replace(f"{secret},Ulm", f"{secret}son,Ulm"))
    client.get_dataset(people, frame="arrow")
    assert f"{secret}son" in values(site, domain, "name")
    assert any(secret.encode() in data for _, data in files_in(site.home.path))
    printed = done(site.run("dataset", "purge", people, "--key", f"k{secret}", "--yes", "--json"))
    result = json.loads(printed)
    assert (len(result["purged"]), result["scrubbed"]) == (3, True)
    assert [name for name, data in files_in(site.home.path) if secret.encode() in data] == []
    assert whole(site, people) == PEOPLE
    assert whole(site, towns) == "town\nBonn\nUlm\nUlm\n"
    assert table(site, people, version=keyless) == (PEOPLE, True)
    with pytest.raises(NotFound, match="purged already"):
        client.purge_records(people, f"k{secret}")


def test_a_purge_of_one_of_equal_rows_keeps_the_others(site, people, view):
    site.client.view_dataset(view, people, columns="town")
    site.client.sync_dataset(people, PEOPLE.replace("p1,Ada,Ulm,34\n", ""))
    assert site.client.purge_records(people, "p1").version is None
    assert whole(site, view) == "town\nBonn\nUlm\n"


def test_a_row_that_was_purged_from_a_view_does_not_return(site, people, view):
    site.client.view_dataset(view, people, columns="name")
    query = 'SELECT ?g { GRAPH ?g { ?row :name "Ada" } }'
    (row,) = site.client.query(query, domain=view.partition("/")[0])
    site.client.purge(row["g"])
    wait_for_table(site, view, "name\nBob\nCy\n")


def test_a_view_of_a_partners_dataset(sites, domain, people, view):
    source, middle, end = sites
    out, cid = view.partition("/")[0], source.client.dataset_log(people)[0].cid
    share(source, middle, domain)
    wait_for_version(middle, people, cid)
    with pytest.raises(Refused, match="--allow-forwarding"):
        middle.client.view_dataset(view, people)
    permitting = share(source, middle, domain, allow_forwarding=True)
    settled(source, permitting)
    middle.client.view_dataset(view, people, columns="name")
    onward = share(middle, end, out)
    wait_for_table(end, view, "name\nAda\nBob\nCy\n")
    source.client.sync_dataset(people, PEOPLE.replace("Bob", "Bo"))
    wait_for_table(end, view, "name\nAda\nBo\nCy\n")
    old = end.client.dataset_log(view)[-1].cid

    source.client.purge_records(people, "p2")
    wait_for_table(end, view, "name\nAda\nCy\n")
    wait_for("the purge", lambda: table(end, view, version=old) == ("name\nAda\nCy\n", True))

    source.client.end(permitting)
    source.client.sync_dataset(people, PEOPLE.replace("Bob", "Eve"))
    wait_for_table(middle, view, "name\nAda\nCy\nEve\n")
    settled(middle, onward)
    assert values(end, out, "name") == ["Ada", "Cy"]


def test_an_export_proves_every_record_and_that_none_is_missing(sites, people, tmp_path):
    site, other, _ = sites
    first = site.client.dataset_log(people)[0].cid
    site.client.sync_dataset(people, PEOPLE.replace("34", "35"))
    site.client.purge_records(people, "p3")
    done(site.run("dataset", "export", people, car := tmp_path / "old.car", "--version", first))
    proven = json.loads(done(command("verify", car, "--json")))
    expected = {"complete": True, "source": site.id, "version": first, "records": 3, "purged": 1}
    assert proven.items() >= expected.items()
    assert b"Bonn" not in car.read_bytes()

    site.client.export_dataset(people, old := tmp_path / "old.jsonl", version=first)
    site.client.export_dataset(people, new := tmp_path / "new.jsonl")
    assert verify_dataset(old.read_bytes()) == (first, 1)
    assert verify_dataset(new.read_bytes()) == (site.client.dataset_log(people)[0].cid, 0)
    lines = new.read_text().splitlines(keepends=True)
    (outdated,) = (line for line in old.read_text().splitlines(True) if '\\"34\\"' in line)
    for name, changed, words in [
        ("cut", [line for line in lines if "Ada" not in line], "2 records, and the file has 1"),
        ("swapped", [outdated if "Ada" in line else line for line in lines], "Merkle root"),
    ]:
        (path := tmp_path / f"{name}.jsonl").write_text(
            re.sub(r',"number":\d+', "", "".join(changed))
        )
        with pytest.raises(Invalid, match="root"):
            verify_dataset(path.read_bytes())
        refused(command("verify", path), words)

    for path in (car, new):
        other.client.import_file(path)
    assert whole(other, people) == whole(site, people)


def test_a_partial_copy_cannot_be_exported(sites, domain, tmp_path):
    site, other, _ = sites
    cid = site.client.sync_dataset(name := f"{domain}/t", "a,b\n1,\n2,x\n", key="a").cid
    share(site, other, domain, without_predicates=["b"])
    wait_for_version(other, name, cid)
    with pytest.raises(Conflict, match="1 of the version's 2"):
        other.client.export_dataset(name, tmp_path / "t.car")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("owner", ["the site", "a partner"])
def test_a_purge_empties_a_view_whose_definition_a_restore_has_lost(new_site, tmp_path, owner):
    source, site, partner = some_sites(new_site, 3)
    if owner == "the site":
        source = site
    else:
        share(source, site, "d", allow_forwarding=True)
    share(site, partner, "v")
    wait_for_version(site, "d/t", source.client.sync_dataset("d/t", PEOPLE, key="id").cid)
    done(site.run("backup", tmp_path / "backup"))
    partner.stop()  # It then gets Ada's row without the version that added it.
    site.client.view_dataset("v/t", "d/t", columns="name", where="name=Ada")
    site.client.view_dataset("v/t", "d/t", columns="name")
    site.client.sync_dataset("v/plain", "n\n1\n")
    partner.start().ready()
    wait_for_table(partner, "v/plain", "n\n1\n")
    lose_and_restore(site, tmp_path / "backup")
    site.start().ready()
    wait_for("the recovery", lambda: not site.client.recovery().awaited)
    assert "factmesh dataset view v/t --of" in done(site.run("recovery"))
    assert "The view v/t has lost its definition" in site.run("recovery").stderr
    refused(site.run("recovery", "--confirm"), "The view v/t has lost its definition")
    with pytest.raises(Conflict, match="definition a restore has lost"):
        site.client.sync_dataset("v/t", "name\nZed\n", force=True)
    assert whole(partner, "v/t") == "name\nAda\nBob\nCy\n"

    source.client.purge_records("d/t", "p1", unsearchable="keep")
    wait_for("the purge", lambda: not partner.client.ask("ASK { ?s ?p 'Ada' }"))
    site.client.view_dataset("v/t", "d/t", columns="name")
    wait_for_table(partner, "v/t", "name\nBob\nCy\n")
    assert site.client.recovery().lost_views == []
    assert whole(partner, "v/plain") == "n\n1\n"


def test_a_lost_view_outlasts_a_purge_in_a_domain_that_it_cannot_have_read(new_site, tmp_path):
    other, site, partner = some_sites(new_site, 3)
    share(other, site, "x")
    share(site, partner, "v")
    site.client.sync_dataset("d/t", PEOPLE, key="id")
    wait_for_version(site, "x/t", other.client.sync_dataset("x/t", PEOPLE, key="id").cid)
    done(site.run("backup", tmp_path / "backup"))
    wait_for_version(partner, "v/t", site.client.view_dataset("v/t", "d/t", columns="name").cid)
    lose_and_restore(site, tmp_path / "backup")
    site.start().ready()
    wait_for("the recovery", lambda: not site.client.recovery().awaited)
    wait_for_version(site, "x/t", other.client.purge_records("x/t", "p1").version)
    site.restart()
    assert whole(site, "v/t") == "name\nAda\nBob\nCy\n"


@pytest.mark.parametrize("is_lost", [False, True])
def test_returned_rows_of_a_view_go_out_only_once_their_origin_is_known(
    new_site, tmp_path, is_lost
):
    source, site, partner, other = some_sites(new_site, 4)
    share(source, site, "d", allow_forwarding=True)
    share(site, partner, "v")
    wait_for_version(site, "d/t", source.client.sync_dataset("d/t", PEOPLE, key="id").cid)
    if not is_lost:
        site.client.view_dataset("v/t", "d/t", columns="name")
    done(site.run("backup", tmp_path / "backup"))
    wait_for_version(site, "d/t", source.client.sync_dataset("d/t", f"{PEOPLE}p4,Zed,Ulm,1\n").cid)
    site.client.view_dataset("v/t", "d/t", columns="name")
    wait_for_table(partner, "v/t", names := "name\nAda\nBob\nCy\nZed\n")
    source.stop()  # The view cannot come in step while its source is awaited.
    lose_and_restore(site, tmp_path / "backup")
    site.start().ready()
    wait_for_table(site, "v/t", names)
    site.client.open_domain("v")
    (row,) = site.client.query("SELECT ?g { GRAPH ?g { ?s ?p 'Zed' } }", domain="v")
    with anyone(site) as http:
        assert http.get(f"/ipfs/{row['g'].removeprefix('ipfs://')}").status_code == 404

    site.client.finish_recovery()
    settled(site, share(site, other, "v"))
    assert not other.client.ask("ASK { ?s ?p 'Zed' }")
    source.start().ready()
    wait_for_table(site, "d/t", whole(source, "d/t"))
    site.client.view_dataset("v/t", "d/t", columns="name")
    wait_for_table(other, "v/t", names)


def test_a_dropped_view_does_not_come_back_as_a_plain_dataset(new_site):
    (site,) = some_sites(new_site, 1)
    site.client.sync_dataset("d/t", PEOPLE, key="id")
    version = site.client.view_dataset("v/t", "d/t", columns="name").cid
    site.client.drop_dataset("v/t")
    with pytest.raises(Conflict, match="is a view's"):
        site.client.revert_dataset("v/t", version)


def test_a_purge_after_a_restore_reaches_what_was_sent_since_the_backup(new_site, tmp_path):
    source, partner = some_sites(new_site, 2)
    source.client.sync_dataset("d/t", PEOPLE, key="id")
    source.client.view_dataset("v/t", "d/t", columns="name")
    share(source, partner, ["d", "v"])
    done(source.run("backup", tmp_path / "backup"))
    for name in ("Zed", "Zoe"):
        cid = source.client.sync_dataset("d/t", f"{PEOPLE}p4,{name},Ulm,1\n").cid
        wait_for_version(partner, "d/t", cid)
        wait_for_table(partner, "v/t", f"name\nAda\nBob\nCy\n{name}\n")
    lose_and_restore(source, tmp_path / "backup")
    source.start().ready()
    wait_for("the recovery", lambda: not source.client.recovery().awaited)
    with pytest.raises(Conflict, match="was derived from"):
        source.client.confirm_recovery()
    planned = source.run("dataset", "purge", "d/t", "--key", "p4", "--dry-run").stderr
    assert "Would purge 2 records in the versions of d/t, and 1 derived or in views" in planned
    result = source.client.purge_records("d/t", "p4")
    (warning,) = result.warnings
    assert len(result.purged) == 2
    assert warning.startswith("1 row of a view cannot be traced")
    assert warning in planned
    wait_for_version(partner, "d/t", result.version)
    wait_for_table(partner, "v/t", "name\nAda\nBob\nCy\n")

    def histories():
        return "".join(
            table(partner, name, version=version.cid)[0]
            for name in ("d/t", "v/t")
            for version in partner.client.dataset_log(name)
        )

    wait_for("the purge", lambda: "Z" not in histories())


def test_recovery_names_a_purged_record_that_is_back_behind_views(new_site, tmp_path):
    source, partner = some_sites(new_site, 2)
    source.client.sync_dataset("d/t", PEOPLE, key="id")
    source.client.view_dataset("inner/t", "d/t", columns=["id", "name"])
    source.client.view_dataset("v/t", "inner/t", columns="name")
    source.client.sync_dataset("d/t", PEOPLE.replace("51", "52"))
    source.client.sync_dataset("other/t", "id\n1\n", key="id")
    source.client.view_dataset("v/sibling", "other/t")
    share(source, partner, "v")
    wait_for_table(partner, "v/t", "name\nAda\nBob\nCy\n")
    done(source.run("backup", tmp_path / "backup"))
    source.client.purge_records("d/t", "p2")
    wait_for_table(partner, "v/t", "name\nAda\nCy\n")
    lose_and_restore(source, tmp_path / "backup")
    source.start().ready()
    wait_for("the recovery", lambda: not source.client.recovery().awaited)
    named = source.client.recovery().restored_records
    assert [(one.view, one.dataset) for one in named] == [("v/t", "d/t")]
    (step,) = re.findall("v/t was purged.*: factmesh (.*)", done(source.run("recovery")))
    assert "A restore is not finished" in source.run("doctor").stdout
    done(source.run(*step.split(), "--yes"))
    for name in ("d/t", "inner/t", "v/t"):
        for version in source.client.dataset_log(name):
            text = table(source, name, version=version.cid)[0]
            assert "Ada" in text
            assert "Bob" not in text
    assert source.client.recovery().restored_records == []


def test_a_view_in_a_cluster(nats_program, view, tmp_path):  # noqa: F811
    with Nats(tmp_path, 1) as nats, members(tmp_path, nats, ()) as sites:
        first, second = sites[:2]
        first.client.sync_dataset("d/people", PEOPLE, key="id")
        second.client.view_dataset(view, "d/people", columns="town")
        for site, town in ((first, "Kiel"), (second, "Jena")):
            site.client.sync_dataset("d/people", PEOPLE.replace("Ulm", town))
            assert whole(site, view) == f"town\nBonn\n{town}\n{town}\n"
        assert len(first.client.purge_records("d/people", "p3").derived) == 1
        assert whole(second, view) == "town\nJena\nJena\n"
        assert len(second.client.dataset_log(view)) == 4
        assert_same_logs(*sites)
