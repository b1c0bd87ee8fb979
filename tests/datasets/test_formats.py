"""What `get` writes can be synced back, and RDF, JSON Lines and frames can be synced."""

import gzip
import io
import json
from decimal import Decimal

import pandas as pd
import polars as pl
import pyoxigraph as ox
import pytest

from factmesh.datasets.sources.any_file import _syntax_of
from factmesh.errors import Refused
from tests.datasets.steps import values, whole
from tests.node.steps import done, web_server

AWKWARD = """@id,+/-,mg,big,day,at,ok,note
-a,=1+1,7.10,1234567890123456.78,2027-03-01,2027-03-01T09:30:00+01:00,true,+44 20 7946
b,'=1+1,7.1,1,1850-01-01,2027-03-01T09:30:00.50Z,false,"two
lines, ""quoted"" é"
'-a,,7,,,,,007
Total,NA,21.20,,,,,
"""


def saved(site, name, format):
    site.client.save_dataset(name, out := io.BytesIO(), format=format)
    return out.getvalue()


@pytest.mark.parametrize("key", [["@id"], ["mg", "@id"], []])
def test_a_table_that_is_synced_back_changes_nothing(site, domain, key):
    name = f"{domain}/t"
    first = site.client.sync_dataset(name, AWKWARD, key=key, text=["@id"])
    assert first.records == 4
    for format in ("csv", "jsonl", "parquet", "xlsx"):
        assert site.client.sync_dataset(name, saved(site, name, format)).cid == first.cid, format


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Title\n\nort;mg;tag\nKöln;7,10;01.02.2027\nUlm;1,125;13.02.2027\n", {"decimal": ","}),
        ("Title\nort,mg,tag\nKöln,7.10,01/02/2027\nUlm,-999,13/02/2027\n", {"header": 2}),
    ],
)
def test_what_is_remembered_of_the_file_does_not_misread_a_get(site, domain, text, options):
    name, data = f"{domain}/t", text.encode("cp1252")
    options |= {"encoding": "windows-1252", "date_order": "dmy", "na": ["-999"], "key": "ort"}
    first = site.client.sync_dataset(name, data, **options)
    files = [saved(site, name, f) for f in ("csv", "jsonl", "xlsx", "parquet")]
    for again in (*files, "\ufeff" + whole(site, name), text):
        assert site.client.sync_dataset(name, again).cid == first.cid


def test_an_edited_row_keeps_the_spelling_of_its_other_cells(site, domain):
    name = f"{domain}/t"
    site.client.sync_dataset(name, "id,phone,mg,n\na,+44 20,7.10,1\nb,,7.125,2\n", key="id")
    edited = site.client.sync_dataset(name, whole(site, name).replace(",1\n", ",3\n"))
    assert edited.changed == 1
    frame = site.client.get_dataset(name, frame="pandas")
    frame.loc[0, "n"] = 4
    assert site.client.sync_dataset(name, frame).changed == 1
    row = site.client.get_dataset(name)[0]
    assert (row["phone"], str(row["mg"]), row["n"]) == ("+44 20", "7.10", 4)
    assert site.client.sync_dataset(name, whole(site, name).replace("7.10", "7.1")).changed == 1


def test_frames_go_in_and_come_out(site, domain):
    name = f"{domain}/t"
    frame = pl.DataFrame({"zip": ["10001", "02134"], "n": [None, 3], "ph": [7.125, 0.1]})
    first = site.client.sync_dataset(name, frame, key="zip")
    assert site.client.get_dataset(name, frame="polars").equals(frame.sort("zip"))
    for library in ("pandas", "arrow"):
        back = site.client.get_dataset(name, frame=library)
        assert site.client.sync_dataset(name, back).cid == first.cid
    assert site.client.sync_dataset(name, pd.DataFrame(frame.to_dict(as_series=False))).new is False
    found = site.client.query("SELECT ?zip { ?r :zip ?zip ; :n 3 }", domain=domain, frame="pandas")
    assert found["zip"].tolist() == ["02134"]


def test_flat_json_lines_are_a_table(site, domain):
    name = f"{domain}/t"
    lines = '{"zip": "10001", "mg": 7.10, "ok": true}\n\n{"zip": "NA", "mg": 2, "new": null}\n'
    site.client.sync_dataset(name, gzip.compress(lines.encode()), key="zip")
    assert whole(site, name) == "zip,mg,ok,new\n10001,7.10,true,\nNA,2,,\n"
    with pytest.raises(Refused, match=r"line 4: 'x' in the column 'mg'"):
        site.client.sync_dataset(name, lines + '{"zip": "1", "mg": "x"}')
    with pytest.raises(Refused, match=r"(?s)line 4: 'mg' holds a list.*line 5: Not JSON"):
        site.client.sync_dataset(name, lines + '{"zip": "1", "mg": [1]}\n{')


def test_json_lines_that_no_table_holds_exactly_stay_lines(site, domain):
    for number, text in enumerate(['{"A":2}\n{"a":1}\n', '{"a":"1"}\n{"a":1}\n', '{"a":""}\n']):
        site.client.sync_dataset(name := f"{domain}/t{number}", text)
        assert whole(site, name, format="jsonl") == text
    with pytest.raises(Refused, match="empty"):
        site.client.sync_dataset(f"{domain}/empty", "", format="jsonl")


def test_nested_json_lines_are_a_record_each(site, domain):
    name = f"{domain}/t"
    lines = ['{"id": 1, "pump": {"litres": 7.10}, "tags": ["a", "a"]}', '{"id": 2, "pump": null}']
    first = site.client.sync_dataset(name, "\n".join(reversed(lines)), key="id")
    assert whole(site, name).splitlines() == lines
    assert site.client.sync_dataset(name, saved(site, name, "jsonl")).cid == first.cid
    subject = site.client.query("SELECT ?r { ?r a :t ; :id 1 }", domain=domain)
    second = site.client.sync_dataset(name, "\n".join(lines).replace("7.10", "8"))
    assert (second.added, second.changed, second.removed) == (0, 1, 0)
    assert site.client.query("SELECT ?r { ?r :pump/:litres 8 }", domain=domain) == subject
    site.client.revert_dataset(name, first.cid)
    assert site.client.get_dataset(name)[0]["pump"] == {"litres": Decimal("7.10")}
    with pytest.raises(Refused, match="line 2: The key's member 'id' is missing"):
        site.client.sync_dataset(name, lines[0] + '\n{"pump": 1}')
    assert len(site.client.purge_records(name, "1").purged) == 3
    assert whole(site, name, format="jsonl").splitlines() == lines[1:]


def test_a_context_that_lines_need_is_fetched(new_site):
    with web_server() as server:
        site = new_site({"fetch": {"allow_hosts": [server.host]}})
        server.documents["/c"] = {"@context": {"@vocab": "urn:factmesh:domain:d#"}}
        line = json.dumps({"@context": f"{server.url}/c", "@id": "x:a", "n": 1})
        site.client.sync_dataset("d/t", line, key="@id")
    assert values(site, "d", "n") == [1]


CATALOGUE = """@prefix : <https://example.org/> .
:a :title "A" ; :file [ :size 07.10 ; :parts (1 1) ] . :b :title "B" . <c> :title "C" .
:g { :b :note "in a graph" } [] :about :a ."""


def canonical(text, base=None):
    dataset = ox.Dataset(ox.parse(text, ox.RdfFormat.TRIG, base_iri=base))
    dataset.canonicalize(ox.CanonicalizationAlgorithm.RDFC_1_0)
    return sorted(map(str, dataset))


def test_rdf_is_a_record_for_each_subject(site, domain, tmp_path):
    name = f"{domain}/catalogue"
    (file := tmp_path / "catalogue.trig.gz").write_bytes(gzip.compress(CATALOGUE.encode()))
    cid = done(site.run("dataset", "sync", name, file))
    assert site.client.dataset_log(name)[0].records == 4
    back = whole(site, name, format="turtle")
    assert canonical(back) == canonical(CATALOGUE, "arcp:" + back.split("<arcp:")[1][:44])
    assert site.client.sync_dataset(name, back).cid == cid
    shuffled = "\n".join(f"{quad} ." for quad in reversed(canonical(back)))
    assert site.client.sync_dataset(name, shuffled, format="nquads").cid == cid
    second = site.client.sync_dataset(name, CATALOGUE.replace("(1 1)", "(1)"))
    assert (second.added, second.changed, second.removed) == (0, 1, 0)
    site.client.revert_dataset(name, cid)
    assert site.client.sync_dataset(name, CATALOGUE).new is False
    assert len(site.client.purge_records(name, "https://example.org/a").purged) == 3
    assert len(site.client.purge_records(name, "c").purged) == 1
    left = whole(site, name, format="turtle")
    assert ['"A"' in left, '"B"' in left, '"C"' in left] == [False, True, False]


def test_a_file_of_another_kind_or_with_bad_rdf_is_refused(site, domain):
    name, client = f"{domain}/t", site.client
    cid = client.sync_dataset(name, "<x:a> <x:p> 1 .").cid
    for text, options, words in [
        ("a,b\n1,2\n", {"format": "csv"}, "is made from RDF"),
        ('{"a": 1}', {}, "is made from RDF"),
        ("<x:a> <x:p> 2 .", {"key": "a"}, "its subject"),
        ("<x:a> <x:p> 2 .\n<x:b> .", {}, "line 2"),
        ('<x:a> <x:p> "x"^^<http://www.w3.org/2001/XMLSchema#integer> .', {}, "not an xsd:int"),
    ]:
        with pytest.raises(Refused, match=words):
            client.sync_dataset(name, text, **options)
    with pytest.raises(Refused, match="turtle or jsonl"):
        whole(site, name, format="csv")
    assert done(site.run("dataset", "get", name)) == whole(site, name, format="turtle").strip()
    document = '{"@id": "x:a", "x:p": 1}'
    assert client.sync_dataset(name, document, format="jsonld").cid == cid


@pytest.mark.parametrize(
    ("born", "text"),
    [("1957-03-04", []), ("1957-03-04", ["born"]), ("1957-03-04T00:00:00", ["born"])],
)
def test_midnight_timestamps_leave_a_column_of_dates_as_it_is(site, name, born, text):
    first = site.client.sync_dataset(name, f"id,born\n1,{born}\n", key="id", text=text)
    frame = pd.DataFrame({"id": [1, 2], "born": pd.to_datetime(["1957-03-04", "1960-01-02"])})
    assert site.client.sync_dataset(name, frame[:1]).cid == first.cid
    frame["born"] = frame["born"].dt.tz_localize("UTC")
    site.client.sync_dataset(name, frame)
    assert whole(site, name) == f"id,born\n1,{born}\n2,1960-01-02\n"


@pytest.mark.parametrize(
    "start",
    [
        "<x:a> a <x:A>",
        "<a> a <A>",
        "_:b <x:p> 1",
        "[] a <x:A>",
        "[ <x:p> 1",
        "prefix x: <x:>",
        "BASE <x:>",
        "<x:g> { <x:a>",
    ],
)
def test_turtle_is_not_taken_for_a_header(start):
    assert _syntax_of(start.encode(), None) == "trig"
    assert _syntax_of(b"<DATE>\t<TIME>\n", None) == "csv"


def test_outer_spaces_survive_csv(site, name):
    text = 'id,v,w\n1,"a ",\n2," b","x,""y"""\n3," ",z\n4,"c\u00a0",z\n'
    first = site.client.sync_dataset(name, f"{text}5,=1,z\n", key="id")
    assert (got := whole(site, name)) == f"{text}5,'=1,z\n"
    assert site.client.sync_dataset(name, got).cid == first.cid
    assert site.client.sync_dataset(name, got.replace('"a "', "a")).changed == 1
