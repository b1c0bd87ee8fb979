"""Syncing a table and getting it back, at one site."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from factmesh import Client
from factmesh.assertion import verify
from factmesh.assertion.dataset import root_of
from factmesh.client.datasets import PartialCopy
from factmesh.errors import BadRequest, Conflict, Forbidden, NotFound, Refused
from tests.datasets.steps import table, values, whole
from tests.node.steps import done
from tests.support import wait_for

MONDAY = "id,name,ph\n1,North,7.10\n2,South,6.5\n10,East,\n"
TUESDAY = "id,name,ph\n1,North,7.2\n3,West,8.0\n10,East,\n"


def counts(synced):
    return synced.records, synced.added, synced.changed, synced.removed


def record_cids(site, domain):
    query = f"SELECT ?g {{ GRAPH ?g {{ ?row a <urn:factmesh:domain:{domain}#wells> }} }}"
    return [str(row["g"]).removeprefix("ipfs://") for row in site.client.query(query)]


def test_a_week_of_changes(site, domain, name):
    client = site.client
    first = client.sync_dataset(name, MONDAY, key="id")
    assert counts(first) == (3, 3, 0, 0)
    assert whole(site, name) == MONDAY
    again = client.sync_dataset(name, "id,name,ph\n10,East,\n2,South,6.5\n1,North,7.10\n")
    assert (again.cid, again.new) == (first.cid, False)

    second = client.sync_dataset(name, TUESDAY)
    assert counts(second) == (3, 1, 1, 1)
    assert whole(site, name) == TUESDAY
    assert values(site, domain, "name") == ["East", "North", "West"]
    assert whole(site, name, version=first.cid) == MONDAY
    assert [(c.change, c.key, c.before, c.after) for c in client.diff_dataset(name).changes] == [
        (
            "changed",
            {"id": "1"},
            {"id": "1", "name": "North", "ph": "7.10"},
            {"id": "1", "name": "North", "ph": "7.2"},
        ),
        ("removed", {"id": "2"}, {"id": "2", "name": "South", "ph": "6.5"}, None),
        ("added", {"id": "3"}, None, {"id": "3", "name": "West", "ph": "8.0"}),
    ]

    third = client.revert_dataset(name, first.cid)
    assert counts(third) == (3, 1, 1, 1)
    assert whole(site, name) == MONDAY
    assert client.sync_dataset(name, MONDAY).cid == third.cid
    assert client.diff_dataset(name, first.cid).changes == []
    fourth = client.sync_dataset(name, TUESDAY)
    assert whole(site, name) == TUESDAY
    log = client.dataset_log(name)
    assert [(v.number, v.cid) for v in log] == [
        (4, fourth.cid),
        (3, third.cid),
        (2, second.cid),
        (1, first.cid),
    ]
    assert log[0].root == root_of(record_cids(site, domain))
    query = f"SELECT ?v {{ ?row <urn:factmesh:domain:{domain}#name> ?v }} ORDER BY ?v"
    past = client.query(query, as_of=log[-1].issued)
    assert [row["v"] for row in past] == ["East", "North", "South"]

    assert counts(client.drop_dataset(name)) == (0, 0, 0, 3)
    assert values(site, domain, "name") == []
    assert name not in [info.name for info in client.datasets()]
    for call in (client.get_dataset, client.drop_dataset):
        with pytest.raises(NotFound, match="dropped"):
            call(name)
    client.revert_dataset(name, fourth.cid)
    assert whole(site, name) == TUESDAY


def test_a_record_is_an_ordinary_assertion_that_only_a_sync_withdraws(site, domain, name):
    site.client.sync_dataset(name, MONDAY, key="id")
    cid = record_cids(site, domain)[0]
    assert verify(site.client.get(cid, format="nquads")).cid == cid
    with pytest.raises(Refused, match="belongs to a dataset"):
        site.client.retract(cid)


def test_every_bad_line_is_listed_and_nothing_changes(site, domain, name):
    shapes = f"""@prefix sh: <http://www.w3.org/ns/shacl#> .
        [] a sh:NodeShape ; sh:targetClass <urn:factmesh:Message> ;
        sh:property [ sh:path <urn:factmesh:domain:{domain}#ph> ; sh:maxInclusive 14 ] ."""
    site.client.add_model(domain, shapes=shapes)
    site.client.sync_dataset(name, MONDAY, key="id")
    bad = "id,name,ph\n1,North,acid\n2,South,15\n,Nowhere,7\n4,Fine,7\n4,Twice,7\n"
    many = "".join(f"{number},Far,{number}\n" for number in range(100, 250))
    with pytest.raises(Refused) as refusal:
        site.client.sync_dataset(name, bad + many)
    for words in (
        "154 records",
        "line 2: ",
        "line 3: The message breaks the shapes",
        "line 4: The key's column 'id' is empty",
        "line 6: It has the same key as line 5",
        "and the lines 103-156",
    ):
        assert words in str(refusal.value)
    assert whole(site, name) == MONDAY
    assert len(site.client.dataset_log(name)) == 1


def test_a_json_schema_and_a_context_apply(site, domain, name):
    context = {
        "name": {"@id": "https://example.org/name", "@language": "en"},
        "page": {"@id": "https://example.org/page", "@type": "@id"},
        "zip": {
            "@id": "https://example.org/zip",
            "@type": "http://www.w3.org/2001/XMLSchema#string",
        },
    }
    schema = {"properties": {"id": {"type": "integer", "maximum": 5}}}
    site.client.add_model(domain, context={"@context": context}, schema=schema)
    text = "id,name,page,zip\n1,North,https://example.org/1,10001\n"
    site.client.sync_dataset(name, text, key="id")
    assert whole(site, name) == text
    assert site.client.ask(
        """PREFIX : <https://example.org/>
        ASK { [] :name "North"@en ; :page <https://example.org/1> ; :zip "10001" }"""
    )
    with pytest.raises(Refused, match=r"(?s)line 3: .*maximum.*line 4: .*no IRI"):
        site.client.sync_dataset(name, f"{text}6,Far,,\n2,Near,home page,\n")


def test_the_model_settles_types_and_rules_follow_the_rows(site, domain, name):
    shapes = f"""@prefix sh: <http://www.w3.org/ns/shacl#> .
        @prefix : <urn:factmesh:domain:{domain}#> .
        @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
        [] a sh:NodeShape ; sh:targetClass :wells ;
        sh:property [ sh:path :zip ; sh:datatype xsd:string ],
            [ sh:path :ph ; sh:datatype xsd:float ] ;
        sh:rule [ a sh:TripleRule ; sh:subject sh:this ; sh:predicate :area ;
            sh:object [ sh:path :zip ] ] ."""
    site.client.add_model(domain, shapes=shapes, schema={"properties": {"lot": {"type": "string"}}})
    for code in ("10001", "10002"):
        site.client.sync_dataset(name, f"id,zip,ph,lot\n1,{code},7,31\n", key="id")
        assert site.client.get_dataset(name) == [{"id": 1, "zip": code, "ph": 7, "lot": "31"}]
        wait_for("the inference", lambda code=code: values(site, domain, "area") == [code])


def test_a_purged_version_is_reported_and_replaced(site, name):
    site.client.purge(site.client.sync_dataset(name, MONDAY, key="id").cid)
    synced = site.client.sync_dataset(name, MONDAY, key="id")
    assert (counts(synced), "purged" in synced.warnings[0]) == ((3, 0, 0, 0), True)
    assert whole(site, name) == MONDAY


def test_removing_over_half_needs_force_and_append_removes_nothing(site, name):
    client = site.client
    client.sync_dataset(name, MONDAY, key="id")
    short = "id,name,ph\n2,South,6.6\n"
    with pytest.raises(Conflict, match="remove 2 of the 3 records"):
        client.sync_dataset(name, short)
    assert counts(client.sync_dataset(name, short, append=True)) == (3, 0, 1, 0)
    assert whole(site, name) == MONDAY.replace("6.5", "6.6")
    with pytest.raises(Refused, match="the column 'ph' must stay"):
        client.sync_dataset(name, "id,name\n5,Far\n", append=True)
    assert counts(client.sync_dataset(name, short, force=True)) == (1, 0, 0, 2)


def test_rows_without_a_key_are_counted(site, name):
    site.client.sync_dataset(name, "kind,n\nb,1\na,10\na,2\nb,1\n")
    assert whole(site, name) == "kind,n\na,2\na,10\nb,1\nb,1\n"
    assert counts(site.client.sync_dataset(name, "kind,n\na,10\na,2\nb,1\n")) == (3, 0, 0, 1)


def test_the_schema_and_the_reading_are_remembered(site, name):
    schema = {"fields": [{"name": "zip", "type": "string"}], "primaryKey": "zip"}
    first = "zip;town;rate\n10001;Köln;1,5\n"
    site.client.sync_dataset(name, first.encode("cp1252"), schema=schema, encoding="cp1252")
    site.client.sync_dataset(name, f"{first}9;Åre;2\n".encode())
    assert site.client.get_dataset(name) == [
        {"zip": "10001", "town": "Köln", "rate": Decimal("1.5")},
        {"zip": "9", "town": "Åre", "rate": 2},
    ]


def test_a_schema_may_let_a_file_lack_columns_that_are_not_required(site, name):
    fields = [{"name": "id", "constraints": {"required": True}}, {"name": "note"}]
    schema = {"fields": fields, "fieldsMatch": "superset"}
    site.client.sync_dataset(name, "id\n1\n", schema=schema)
    assert whole(site, name) == "id\n1\n"
    with pytest.raises(Refused, match="has the column 'id', and the file has not"):
        site.client.sync_dataset(name, "note\nx\n", schema=schema)


def test_cells_come_back_as_they_were(site, name):
    cells = ['say "hi"', "a\\nb", "two\nlines", "x .\n_:record y", "\u2028é\t😀", "{0}", "> ."]
    text = "id,the note\n" + "".join(
        f'{n},"{cell.replace(chr(34), 2 * chr(34))}"\n' for n, cell in enumerate(cells)
    )
    site.client.sync_dataset(name, text, key="id")
    assert [row["the note"] for row in site.client.get_dataset(name)] == cells


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        (["ph > 6.50"], [1]),
        (["ph=7.1"], [1]),
        (["ph != 7.1"], [2]),
        (["id>=2", "name != 'South'"], [10]),
    ],
)
def test_conditions(site, name, where, ids):
    site.client.sync_dataset(name, MONDAY, key="id")
    assert [row["id"] for row in site.client.get_dataset(name, where=where)] == ids


def test_bad_conditions_and_names(site, name):
    site.client.sync_dataset(name, MONDAY, key="id")
    for condition in ("depth > 1", "ph > high", "name == North", "name <> North", "name ="):
        with pytest.raises(BadRequest):
            site.client.get_dataset(name, where=condition)
    with pytest.raises(Refused, match="'well' is not in the table"):
        site.client.sync_dataset(name, MONDAY, key="well")
    with pytest.raises(Refused, match="DOMAIN/NAME"):
        site.client.get_dataset("wells")


def test_a_purged_record_is_missed_and_stays_out_of_a_revert(site, domain, name):
    first = site.client.sync_dataset(name, "id,name\n1,North\n", key="id")
    [north] = record_cids(site, domain)
    site.client.sync_dataset(name, "id,name\n2,South\n", append=True)
    site.client.purge(north)
    with pytest.warns(PartialCopy, match="1 of the version's 2"):
        assert site.client.get_dataset(name) == [{"id": 2, "name": "South"}]
    site.client.sync_dataset(name, "id,name\n2,South\n")
    assert table(site, name) == ("id,name\n2,South\n", False)
    assert "purged" in site.client.revert_dataset(name, first.cid).warnings[0]
    assert whole(site, name) == "id,name\n"


def test_syncs_at_once_do_not_mix(site, name):
    texts = ["id,run\n" + "".join(f"{n},{run}\n" for n in range(20)) for run in range(4)]
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda text: site.client.sync_dataset(name, text, key="id"), texts))
    assert [whole(site, name, version=synced.cid) for synced in made] == texts


def test_tokens(site, domain, name):
    site.client.sync_dataset(name, MONDAY, key="id")

    def client_with(right, covered):
        token = site.client.create_token(f"{right}-{domain}", right, domains=covered).secret
        return Client(url=site.home.api_url(), token=token)

    with client_with("publish", domain) as writer:
        assert writer.sync_dataset(name, TUESDAY, dry_run=True).preview == ()
        for call in (lambda: writer.get_dataset(name), lambda: writer.sync_dataset("a/b", MONDAY)):
            with pytest.raises(Forbidden):
                call()
    with client_with("read", "other") as reader:
        assert reader.datasets() == []
        for call in (
            reader.get_dataset,
            reader.dataset_log,
            reader.diff_dataset,
            reader.drop_dataset,
        ):
            with pytest.raises(Forbidden):
                call(name)


def test_the_commands(site, name, tmp_path):
    (file := tmp_path / "wells.csv").write_text(MONDAY)
    first = done(site.run("dataset", "sync", name, file, "--key", "id"))
    shown = done(site.run("dataset", "sync", name, "-", "--dry-run", stdin=TUESDAY))
    assert re.search(r"ph +number +.*7\.2", shown)
    assert "~ id='1'  ph: '7.10' -> '7.2'" in shown
    assert "1 added, 1 changed, 1 removed" in shown
    [version] = json.loads(done(site.run("dataset", "log", name, "--json")))
    assert version["cid"] == first
    assert done(site.run("dataset", "get", name)).splitlines() == MONDAY.splitlines()
