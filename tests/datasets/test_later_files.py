"""What earlier syncs mean for a later file, above all for one that is appended."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from factmesh.datasets.records import Sync
from factmesh.datasets.service import Revert
from factmesh.errors import Conflict, NotFound, Refused
from factmesh.store import connect
from tests.datasets.steps import values, whole
from tests.datasets.test_one_site import record_cids
from tests.datasets.test_pages import correct, page


def test_the_decimal_comma_is_remembered(site, name):
    site.client.sync_dataset(name, "id\tv\na\t1.234,5\n", key="id")
    site.client.sync_dataset(name, "id\tv\nb\t1.234\n", append=True)
    last = site.client.sync_dataset(name, "id\tv\nc\t1,234\n", append=True)
    assert whole(site, name) == "id,v\na,1234.5\nb,1234\nc,1.234\n"
    assert site.client.sync_dataset(name, whole(site, name)).cid == last.cid
    site.client.sync_dataset(name, "id\tv\nd\t2.5\n", append=True)
    site.client.sync_dataset(name, "id\tv\ne\t1.234\n", append=True)
    assert whole(site, name).endswith("d,2.5\ne,1.234\n")


def test_an_append_refuses_a_column_that_has_another_property(site, domain, name):
    site.client.sync_dataset(name, "id,name\n1,a\n", key="id")
    site.client.add_model(domain, context={"@context": {"name": "https://example.org/name"}})
    with pytest.raises(Refused, match="the column 'name' must stay"):
        site.client.sync_dataset(name, "id,name\n2,b\n", append=True)
    assert site.client.sync_dataset(name, "id,name\n1,a\n2,b\n").changed == 1


def test_the_kept_rows_must_fit_the_schema(site, name):
    def append(rows, **options):
        site.client.sync_dataset(name, f"id,mail,n\n{rows}", append=True, **options)

    def schema(**constraints):
        return {"fields": [{"name": "mail", "type": "string", "constraints": constraints}]}

    append("1,a,NA\n2,b,\n", key="id", schema=schema(unique=True))
    with pytest.raises(Refused, match="line 3: 'mail' must be unique"):
        append("3,c,\n4,a,\n")
    with pytest.raises(Refused, match="the column 'mail' must stay"):
        append("3,cc,\n", schema=schema(minLength=2))
    with pytest.raises(Refused, match="the column 'n', which holds text,"):
        append("3,c,5\n")
    append("3,a,5\n1,c,NA\n")
    assert whole(site, name) == "id,mail,n\n1,c,\n2,b,\n3,a,5\n"


def test_an_append_leaves_purged_records_out(site, domain, name):
    site.client.sync_dataset(name, "id,v\n1,a\n", key="id")
    site.client.purge(*record_cids(site, domain))
    assert site.client.sync_dataset(name, "id,v\n1,b\n", append=True).records == 1
    assert whole(site, name) == "id,v\n1,b\n"


def test_a_key_is_not_lost_with_the_last_version(site, name):
    text = "id,v\n1,a\n"
    site.client.purge(site.client.sync_dataset(name, text, key="id").cid)
    with pytest.raises(Conflict, match="without --append"):
        site.client.sync_dataset(name, text, key="v", append=True)
    with pytest.raises(Conflict, match="Give --key again"):
        site.client.sync_dataset(name, text)
    assert site.client.sync_dataset(name, text, key="id").added == 0


def test_a_revert_says_how_many_records_the_log_lacks(site, domain, name, tmp_path):
    cid = site.client.sync_dataset(name, "id\n1\n2\n", key="id").cid
    with closing(connect(site.home.log)) as db, closing(sqlite3.connect(tmp_path / "log")) as copy:
        db.backup(copy)
        with copy:  # As after a restore, when the partners had only some of the records.
            copy.execute("DELETE FROM log WHERE cid = ?", record_cids(site, domain)[:1])
    with closing(connect(tmp_path / "log")) as db:
        contents = Revert(cid).read(SimpleNamespace(db=db), Sync(site.id, domain, "wells"), None)
    assert contents.warnings[0].startswith("1 of that version's records are not at this site")


def test_a_views_condition_keeps_its_meaning_when_its_column_becomes_text(site, domain, name):
    site.client.sync_dataset(name, "id,age\na,5\nb,100\n", key="id")
    site.client.view_dataset(view := f"{domain}/adults", name, columns=["id"], where=["age >= 18"])
    site.client.sync_dataset(name, "id,age\na,5\nb,100\nc,unknown\nd,20\n", text=["age"])
    assert whole(site, view) == "id\nb\nd\n"


def test_a_purge_finds_each_spelling_that_a_key_has_had(site, name):
    site.client.sync_dataset(name, "fw\n2.10\n3.0\n4.0\n", key="fw")
    site.client.sync_dataset(name, "fw\n2.10\n3.00\n4.0\n")
    assert len(site.client.purge_records(name, "3.00", dry_run=True).purged) == 2
    with pytest.raises(NotFound, match=r"Of equal value: 2\.10"):
        site.client.purge_records(name, "2.1")


def test_a_purge_spares_another_row_whose_key_has_the_same_value(site, name):
    site.client.sync_dataset(name, "fw\n2.1\n2.10\n3.0\n", key="fw", text=["fw"])
    site.client.purge_records(name, "2.1")
    assert whole(site, name) == "fw\n2.10\n3.0\n"


@pytest.mark.parametrize(
    ("kind", "one", "same"),
    [
        ({"type": "number"}, "1.0", "1.00"),
        ({"type": "number"}, "0", "-0.0"),
        ({"type": "number", "floatNumber": True}, "100", "1e2"),
        ({"type": "integer", "bareNumber": False}, "1", "01"),
        ({"type": "integer"}, "0", "-0"),
        ({"type": "integer"}, "-0", "0"),
        ({"type": "datetime"}, "2027-03-01T09:30:00Z", "2027-03-01T10:30:00.0+01:00"),
        ({"type": "time"}, "09:30:00", "09:30:00.000"),
    ],
)
@pytest.mark.parametrize("key", ["id", "v"])
def test_a_value_is_repeated_in_any_spelling(site, name, kind, one, same, key):
    field = {"name": "v", **kind, "constraints": {"unique": key == "id"}}
    options = {"key": key, "schema": {"fields": [field]}}
    with pytest.raises(Refused, match=r"line 3: .* line 2"):
        site.client.sync_dataset(name, f"id,v\na,{one}\nb,{same}\n", **options)
    site.client.sync_dataset(name, f"id,v\na,{one}\n", **options)
    assert site.client.sync_dataset(name, f"id,v\na,{one}\n", append=True).records == 1
    if (key, same) != ("v", "01"):  # That has one stored spelling, and is replaced.
        with pytest.raises(Refused, match="row that is kept"):
            site.client.sync_dataset(name, f"id,v\nb,{same}\n", append=True)


@pytest.mark.parametrize(("column", "cause"), [("k", "has that key"), ("u", "must be unique")])
def test_a_corrected_cell_repeats_no_value(site, name, column, cause):
    schema = {"fields": [{"name": "u", "type": "number", "constraints": {"unique": True}}]}
    site.client.sync_dataset(name, "k,u\n1.0,1.0\n2.0,2.0\n", key="k", schema=schema)
    row = page(site.client, name).rows[1]
    with pytest.raises(Refused, match=cause):
        correct(site.client, name, row, column, "1.00")
    assert correct(site.client, name, row, column, "2.00").records == 2


def test_rdf_is_known_by_its_start(site, domain, name):
    space = f"urn:factmesh:domain:{domain}#"
    site.client.sync_dataset(
        name,
        f"""<?xml version="1.0"?>
        <r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="{space}">
        <r:Description r:about="urn:a"><v>xml</v></r:Description></r:RDF>""",
    )
    site.client.sync_dataset(f"{name}2", f'# A note\n@prefix : <{space}> .\n:b :v "turtle" .')
    assert values(site, domain, "v") == ["turtle", "xml"]


def test_get_writes_no_csv_into_the_name_of_another_format(site, name, tmp_path):
    site.client.sync_dataset(name, "id\n1\n")
    assert (
        "cannot be written as .ods"
        in site.run("dataset", "get", name, "-o", file := tmp_path / "t.ods").stderr
    )
    assert not file.exists()


@pytest.mark.parametrize("text", ["id,name\n1,Müller\n", "name;id\r\nMüller;1\r\n"])
def test_an_encoding_holds_for_one_file(site, name, text):
    site.client.sync_dataset(name, text.encode("cp1252"), key="id", encoding="windows-1252")
    assert site.client.sync_dataset(name, text.encode()).changed == 0
    with pytest.raises(Refused, match="--encoding windows-1252"):
        site.client.sync_dataset(name, text.encode("mac_roman"))
    assert "Müller" in whole(site, name)
