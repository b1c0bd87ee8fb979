"""Pages of rows, corrected cells, and changes that name the version which they expect."""

import json
import random
from contextlib import closing
from decimal import Decimal
from unittest.mock import Mock

import pytest

from factmesh import Client
from factmesh.api.dataset_views import SetView
from factmesh.api.datasets import CorrectCell, DiffDataset, DropDataset, ReadRows, RevertDataset
from factmesh.datasets import versions
from factmesh.datasets.service import DatasetService
from factmesh.errors import BadRequest, Conflict, Forbidden, Refused
from factmesh.formats import times
from factmesh.store import Log, connect
from tests.datasets.steps import numbered, wait_for_version, whole
from tests.support import wait_for

_WELLS = "id,well,nitrate\n1,North Field,7.10\n2,Old Mill,18.9\n3,Große Straße,\n"


def page(client, name, **options):
    return client.call(ReadRows(*name.split("/"), **options))


def cells(client, name, **options):
    return [row.cells for row in page(client, name, **options).rows]


def correct(client, name, row, column, value):
    return client.call(CorrectCell(*name.split("/"), row.cid, column, value))


def sync(site, name, text, **options):
    return site.client.sync_dataset(name, text.encode(), **options)


def plain(text):
    return text.lower().replace("ä", "a")


def test_pages_agree_with_a_plain_search_filter_and_sort(site, name):
    chance = random.Random(1)
    words = ["Äpfel", "apfel", 'a"b', "c\\d", "Zed"]
    rows = [[str(n), chance.choice(words), f"{chance.randint(-99, 999) / 10}"] for n in range(150)]
    lines = "".join('{},"{}",{}\n'.format(n, w.replace('"', '""'), v) for n, w, v in rows)
    sync(site, name, f"id,word,value\n{lines}", key="id")
    keys = {"id": lambda r: int(r[0]), "word": lambda r: r[1], "value": lambda r: Decimal(r[2])}
    for _ in range(15):
        search, least = (
            chance.choice(["", "äPF", '"', "\\d 1", "XMLSchema"]),
            chance.randint(-9, 50),
        )
        sort, descending = chance.choice([*keys]), chance.random() < 0.5
        wanted = [
            row
            for row in sorted(rows, key=keys[sort])
            if Decimal(row[2]) > least
            if all(word in plain(" ".join(row)) for word in plain(search).split())
        ][:: -1 if descending else 1]
        asked = {"search": search, "where": (f"value > {least}",), "sort": sort, "limit": 60}
        pages = [
            page(site.client, name, descending=descending, offset=offset, **asked)
            for offset in (0, 60, 120, 180)
        ]
        assert [row.cells for one in pages for row in one.rows] == wanted
        assert {one.matching for one in pages} == {len(wanted)}
    with pytest.raises(BadRequest, match="no column 'none'"):
        page(site.client, name, sort="none")


def test_pages_follow_syncs_and_purges_and_keep_to_the_token(site, name, domain):
    first = sync(site, name, _WELLS, key="id")
    asked = {"search": "mill", "version": first.cid, "offset": 5}
    assert page(site.client, name, **asked).matching == 1
    sync(site, name, _WELLS.replace("7.10", "8"))
    assert cells(site.client, name, search="north") == [["1", "North Field", "8"]]
    site.client.purge_records(name, key="2")
    after = page(site.client, name, **asked)
    assert (after.matching, after.copy.partial, after.copy.held) == (0, True, 2)
    row = page(site.client, name).rows[0]
    for number, (rights, covered, may_read) in enumerate(
        [
            (["read", "publish"], "other", False),
            (["publish"], domain, False),
            (["read"], domain, True),
        ]
    ):
        secret = site.client.create_token(f"t{number}", *rights, domains=covered).secret
        with Client(site.home.path, token=secret) as client:
            with pytest.raises(Forbidden):
                correct(client, name, row, "well", "x")
            if may_read:
                assert len(cells(client, name)) == 2
            else:
                with pytest.raises(Forbidden):
                    page(client, name)


def test_a_partners_pages_lose_what_is_purged_or_distrusted(site, new_site, name, domain):
    partner = new_site()
    cid = sync(site, name, _WELLS, key="id").cid
    partner.client.accept(site.client.offer(partner.id, domain).ticket)
    wait_for_version(partner, name, cid)
    shown = page(partner.client, name)
    assert (shown.source, shown.matching, shown.copy.partial) == (site.id, 3, False)
    assert [(one.held, one.partial) for one in partner.client.datasets()] == [(3, False)]
    site.client.purge(shown.rows[0].cid)
    wait_for("the purge", lambda: page(partner.client, name, offset=9).matching == 2)
    assert page(partner.client, name).copy.partial
    assert [(one.held, one.partial) for one in partner.client.datasets()] == [(2, True)]
    partner.client.purge(shown.rows[0].cid)
    assert [(one.held, one.partial) for one in partner.client.datasets()] == [(2, True)]
    partner.client.distrust(site.id)
    with pytest.raises(Refused, match="hidden"):
        page(partner.client, name)


def test_a_kept_page_stops_counting_rows_as_they_pass_an_age_limit(site, name, domain):
    sync(site, name, "id\ny\nz\n", key="id")
    first = times.read(site.client.dataset_log(name)[0].issued)
    wait_for("time to pass", lambda: times.now() > first + 6 * times.SECOND)
    sync(site, name, "id\na\n", append=True)
    site.client.set_age_limit(domain, "9s")  # Its second sweep comes after this test.
    page(site.client, name, limit=1)
    site.client.datasets()
    wait_for("the limit", lambda: times.now() > first + 9 * times.SECOND)
    found = page(site.client, name, limit=1)
    assert (found.matching, found.copy.partial) == (1, True)
    assert [one.held for one in site.client.datasets() if one.name == name] == [1]


def test_a_list_counts_rows_again_only_after_a_change_that_concerns_them(site, name, tmp_path):
    sync(site, name, _WELLS, key="id")
    service = DatasetService(Mock(**{"workers.count": 1}), tmp_path / "scratch", Mock())
    with closing(connect(site.home.log)) as db:
        log = Log(db)
        held = versions.current(log, versions.find(log, *name.split("/"), None))
        counted = service.described(log, held)
        site.client.purge(site.client.publish({"n": 1}, domain="elsewhere"))
        assert service.described(log, held) is counted


def test_a_correction_changes_one_cell_of_a_row_that_is_still_as_it_was_seen(site, name):
    sync(site, name, _WELLS, key="id")
    north, mill, street = page(site.client, name).rows
    sync(site, name, _WELLS.replace("18.9", "19.0") + "4,New,1\n")
    with pytest.raises(Conflict, match="has been changed or removed"):
        correct(site.client, name, mill, "well", "Mill")
    done = correct(site.client, name, north, "nitrate", " 7.20 ")
    assert (done.added, done.changed, done.removed, done.records) == (0, 1, 0, 4)
    assert not correct(site.client, name, street, "nitrate", "").new
    for column, value, words in (
        *(("nitrate", text, "like 1234.5") for text in ("1,234", "NA", "low", "007")),
        ("id", "4", "Another row has that key"),
        ("id", "", "is empty"),
        ("none", "1", "no column"),
    ):
        with pytest.raises(Refused, match=words):
            correct(site.client, name, street, column, value)
    correct(site.client, name, street, "id", "9")
    text = "id,well,nitrate\n1,North Field,7.20\n2,Old Mill,19.0\n4,New,1\n9,Große Straße,\n"
    assert whole(site, name) == text
    assert not sync(site, name, text).new


def test_a_correction_keeps_equal_rows_constraints_and_views(site, name, domain, tmp_path):
    sync(site, name, "a,b\nx,1\nx,1\ny,1\n")
    site.client.call(SetView(domain, "view", name, columns=("a",)))
    correct(site.client, name, page(site.client, name).rows[2], "a", "x")
    assert whole(site, f"{domain}/view") == "a\nx\nx\nx\n"
    assert not sync(site, name, "a,b\nx,1\nx,1\nx,1\n").new
    with pytest.raises(Conflict, match="is a view"):
        correct(site.client, f"{domain}/view", page(site.client, f"{domain}/view").rows[0], "a", "")
    field = {"name": "n", "type": "integer", "constraints": {"unique": True, "maximum": 5}}
    (schema := tmp_path / "schema.json").write_text(json.dumps({"fields": [field]}))
    sync(site, ruled := f"{domain}/ruled", "n,m\n1,a\n2,b\n", schema=schema)
    for value, words in (("2", "must be unique"), ("6", "maximum 5")):
        with pytest.raises(Refused, match=words):
            correct(site.client, ruled, page(site.client, ruled).rows[0], "n", value)


@pytest.mark.parametrize(
    ("value", "kind"),
    [("12", "number"), ("2027-03-01", "date"), ("007", "string"), ("NA", "string")],
)
def test_a_correction_gives_an_empty_column_its_type(site, name, value, kind):
    sync(site, name, "id,later\n1,\n2,\n", key="id")
    first, _ = page(site.client, name).rows
    with pytest.raises(Refused, match="like 1234"):
        correct(site.client, name, first, "later", "1,5")
    done = correct(site.client, name, first, "later", value)
    assert (done.changed, page(site.client, name).columns[1]) == (1, ("later", kind))
    assert not sync(site, name, f"id,later\n1,{value}\n2,\n").new


def test_a_corrected_date_is_not_read_in_the_files_format(site, name, tmp_path):
    field = {"name": "day", "type": "date", "format": "%Y-%d-%m"}
    (schema := tmp_path / "schema.json").write_text(json.dumps({"fields": [field]}))
    sync(site, name, "id,day\n1,2027-31-01\n", schema=schema)
    correct(site.client, name, page(site.client, name).rows[0], "day", "2027-03-01")
    assert cells(site.client, name) == [["1", "2027-03-01"]]


def test_a_change_with_a_base_is_refused_after_another_and_may_be_repeated(site, name):
    def put(text, **parameters):
        with site.http() as http:
            return http.put(f"/v1/datasets/{name}", content=text, params=parameters)

    seen = put("id;v\n1;2,5\n", dry_run=True).json()
    how = {"format": "csv", "encoding": "utf-8", "separator": ";", "header": 1, "decimal": ","}
    assert (seen["base"], seen["read_as"]) == ("none", how)
    first, again = (put("id;v\n1;2,5\n", base="none", key="id").json() for _ in range(2))
    assert (first["new"], again["new"], again["cid"]) == (True, False, first["cid"])
    assert put("id;v\n1;3\n", base="none").status_code == 409
    assert put("id;v\n1;3\n", base=first["cid"]).json()["changed"] == 1
    for late in (
        RevertDataset(*name.split("/"), first["cid"], first["cid"]),
        DropDataset(*name.split("/"), first["cid"]),
    ):
        with pytest.raises(Conflict, match="another version since you looked"):
            site.client.call(late)


def test_a_difference_can_be_limited(site, name):
    sync(site, name, numbered(5, 1), key="id")
    diffs = [site.client.call(DiffDataset(*name.split("/"), limit=limit)) for limit in (4, 5)]
    assert [(len(one.changes), one.more) for one in diffs] == [(4, True), (5, False)]


def test_a_view_of_chosen_rows_is_as_its_preview_and_forgets_a_purged_one(site, name, domain):
    sync(site, name, _WELLS, key="id")
    ids = tuple(row.id for row in page(site.client, name).rows[:2])
    chosen = {"columns": ("nitrate", "well"), "rows": ids}
    site.client.call(SetView(domain, "some", name, **chosen))
    assert cells(site.client, view := f"{domain}/some") == cells(site.client, name, **chosen)
    sync(site, name, _WELLS.replace("7.10", "99") + "4,New,1\n")
    assert whole(site, view) == "nitrate,well\n18.9,Old Mill\n99,North Field\n"
    for key, left in (("1", 1), ("2", 0)):
        site.client.purge_records(name, key=key)
        assert [one.rows for one in site.client.views() if one.name == view] == [left]
    assert cells(site.client, view) == []


def test_a_corrected_cell_meets_constraints_that_are_written_as_the_file_is(site, name):
    day = {"type": "date", "format": "%Y-%d-%m", "constraints": {"maximum": "2027-01-06"}}
    ok = {"type": "boolean", "trueValues": ["y"], "constraints": {"enum": ["y"]}}
    schema = {"fields": [{"name": "day", **day}, {"name": "ok", **ok}]}
    sync(site, name, "id,day,ok\n1,2027-01-01,\n", schema=schema, key="id")
    for column, value in (("ok", "true"), ("day", "2027-05-12")):
        correct(site.client, name, page(site.client, name).rows[0], column, value)
    assert whole(site, name) == "id,day,ok\n1,2027-05-12,true\n"
    with pytest.raises(Refused, match="maximum"):
        correct(site.client, name, page(site.client, name).rows[0], "day", "2027-12-05")
