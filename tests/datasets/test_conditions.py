"""How the value of a condition is read."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmesh.datasets.conditions import equals, row_filter
from factmesh.errors import BadRequest
from tests.datasets.steps import table, whole
from tests.datasets.test_pages import page

SCHEMA = {"fields": [{"name": "sector", "type": "string"}, {"name": "age", "type": "integer"}]}


@pytest.mark.parametrize(
    "condition",
    [
        "sector != Energy and sector != Utilities",
        "sector != Energy AND age < 20",
        "sector != 'Energy' and sector != 'Utilities'",
        'sector != "Energy", "Utilities"',
        "sector != Energy or Utilities",
        "sector != Energy, age>3",
        "sector != Energy && age",
        "sector != Energy and age is null",
        "sector != 'Energy",
        *(f"sector != Energy{between}Utilities" for between in (", ", ",", ";", "|", " & ", " / ")),
        "sector != (Energy Utilities)",
    ],
)
def test_several_conditions_are_not_read_as_one_value(condition):
    with pytest.raises(BadRequest, match="its own --where"):
        row_filter(SCHEMA, [condition])


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("'Oil and Gas'", "Oil and Gas"),
        ("Oil & Gas", "Oil & Gas"),
        ("Portland, OR", "Portland, OR"),
        ("Casey's", "Casey's"),
        ("'Casey''s'", "Casey's"),
        ('"<0.05"', "<0.05"),
    ],
)
def test_one_value(written, value):
    assert row_filter(SCHEMA, [f"sector = {written}"])([value, "1"])


@pytest.mark.parametrize("written", ["'Portland, OR'", "New York", "N/A"])
def test_one_value_is_excluded(written):
    meets = row_filter(SCHEMA, [f"sector != {written}"])
    assert [meets([cell, "1"]) for cell in (written.strip("'"), "Portland")] == [False, True]


@given(st.text("\"' =<a\n", min_size=1))
def test_any_key_can_be_named(value):
    meets = row_filter(SCHEMA, [equals("sector", value)])
    assert meets([value, "1"])
    assert not meets([value + '"', "1"])


def test_a_view_and_a_purge_refuse_joined_conditions(site, name):
    client, where = site.client, "town != Kiel and town != Ulm"
    client.sync_dataset(name, 'id,town\n"a"" or b=1",Kiel\nc,Ulm\n', key="id")
    with pytest.raises(BadRequest, match="its own --where"):
        client.view_dataset(f"{name}2", name, where=where)
    with pytest.raises(BadRequest, match="its own --where"):
        client.purge_records(name, where=where)
    assert len(client.purge_records(name, 'a" or b=1', dry_run=True).purged) == 1


@pytest.mark.parametrize(
    ("condition", "cell", "answer"),
    [
        (">= M", "Steel", True),
        (">= 2020-01-01", "2023-01-15", True),
        ("< 2020-01-01", "1999-04-22 09:30", True),
        (">= 2020", "2019-12-31", False),
        ("< 2020-03", "2020-02-29", True),
        (">= 10000", "01234", False),
        ("< 18", "unknown", False),
        (">= 09:30", "10:00", True),
        (">= 2020-01-01", "4/22/1999", "--date-order"),
        (">= 2020-01-01", "1/15/2023", "--date-order"),
        (">= 1/1/2020", "2019-01-01", "--date-order"),
        (">= 2020", "22 Apr 1999", "--date-order"),
        (">= 2020-01", "Apr 1999", "--date-order"),
        (">= 2020-01-01", "unknown", "--na"),
        ("< 2020-01-01T10:00Z", "2020-01-01T11:00+05:00", "--date-order"),
        (">= 18", "9", "--number"),
        ("> 50%", "100%", "--number"),
        ("< 18", "<5", "--number"),
        ("> -5", "-7", "--number"),
        (">= 10:00", "9:30", "--schema"),
        *(("!= no", cell, False) for cell in ("no", "no ", "\u00a0no", "no\u200b")),
        ("!= né", "ne\u0301", False),
        ("!= no", "not yet", True),
        ("!= no", "No ", "only in case"),
        ("!== mW", "MW", True),
        ("!== mW", "mW", False),
    ],
)
def test_text_gives_the_answer_that_is_meant_or_none(condition, cell, answer):
    meets = row_filter(SCHEMA, [f"sector {condition}"])
    if isinstance(answer, bool):
        assert meets([cell, "1"]) is answer
        return
    with pytest.raises(BadRequest, match=answer):
        meets([cell, "1"])
    for other in (f'sector != "{cell}"', "age > 1"):
        assert not row_filter(SCHEMA, [f"sector {condition}", other])([cell, "1"])


@pytest.mark.parametrize(
    ("cells", "where", "fix"),
    [
        (("4/22/1999", "1/15/2023", ""), "v >= 2020-01-01", {"date_order": "mdy"}),
        (("4/22/1999", "1/15/2023", "?"), "v >= 2020-01-01", {"date_order": "mdy", "na": ["?"]}),
        (("9%", "100%", "3%"), "v >= 18", {"number": ["v"]}),
    ],
)
def test_the_advice_for_text_in_the_wrong_order_works(site, name, cells, where, fix):
    client, text = site.client, "id,v\na,{}\nb,{}\nc,{}\n".format(*cells)
    client.sync_dataset(name, text, key="id")
    for attempt in (
        lambda: client.get_dataset(name, where=[where]),
        lambda: client.view_dataset(f"{name}2", name, where=where),
        lambda: client.purge_records(name, where=where),
        lambda: page(client, name, where=(where,)),
    ):
        with pytest.raises(BadRequest, match="--" + next(iter(fix)).replace("_", "-")):
            attempt()
    cid = client.sync_dataset(name, text, **fix).cid
    assert client.sync_dataset(name, text, **fix).cid == client.sync_dataset(name, text).cid == cid
    assert [row["id"] for row in client.get_dataset(name, where=[where])] == ["b"]
    assert len(client.purge_records(name, where=where).purged) == 2
    assert "b," not in table(site, name, version="1")[0]


def test_a_date_order_leaves_the_text_of_a_schema(site, name):
    text, schema = "v\n4/22/1999\n", {"fields": [{"name": "v", "type": "string"}]}
    cid = site.client.sync_dataset(name, text, schema=schema, date_order="mdy").cid
    assert site.client.sync_dataset(name, text, date_order="mdy").cid == cid


@pytest.mark.parametrize(
    ("where", "first", "cell", "fix"),
    [
        ("v >= 18", "x,20\ny,05", "9", {"number": ["v"]}),
        ("v != no", 'x,yes\ny,"no "', "No", {"na": ["No"]}),
    ],
)
def test_a_view_waits_while_a_new_cell_is_in_doubt(site, name, where, first, cell, fix):
    site.client.sync_dataset(name, f"id,v\n{first}\n", key="id")
    site.client.view_dataset(view := f"{name}2", name, columns=["id"], where=[where])
    later = f"id,v\n{first}\nz,{cell}\n".replace("x,", "w,")
    (warning,) = site.client.sync_dataset(name, later).warnings
    assert "not in step" in warning
    assert repr(cell) not in warning
    assert whole(site, view) == "id\nx\n"
    site.client.sync_dataset(name, later, **fix)
    assert whole(site, view) == "id\nw\n"


def test_a_view_waits_if_its_dates_become_other_text(site, name):
    site.client.sync_dataset(name, "id,v\na,2023-01-15\n", key="id")
    site.client.view_dataset(view := f"{name}2", name, columns=["id"], where=["v > 2020-01-01"])
    synced = site.client.sync_dataset(name, "id,v\na,1/15/2023\n", text=["v"])
    assert "not in step" in synced.warnings[-1]
    assert whole(site, view) == "id\na\n"


def test_a_purge_tells_of_near_spellings_that_it_leaves(site, name):
    site.client.sync_dataset(name, 'id,v\na,no\nb,"no "\nc,No\nd,yes\n', key="id")
    found = site.client.purge_records(name, where="v = no", dry_run=True)
    assert len(found.purged) == 1
    assert "not purged: 2" in found.warnings[0]


DAYS = "id,v\na,01/02/2027\nb,02/02/2027\nc,03/02/2027\n"
CODES = "id,v\na,007\nb,008\nc,009\n"


@pytest.mark.parametrize(
    ("text", "where", "fix"),
    [(DAYS, "v != 01/02/2027", {"date_order": "dmy"}), (CODES, "v != 007", {"number": ["v"]})],
)
def test_a_view_waits_if_the_text_that_it_excludes_gets_a_type(site, name, text, where, fix):
    site.client.sync_dataset(name, text, key="id")
    site.client.view_dataset(view := f"{name}2", name, columns=["id"], where=[where])
    assert "not in step" in site.client.sync_dataset(name, text, **fix).warnings[-1]
    assert whole(site, view) == "id\nb\nc\n"


@pytest.mark.parametrize(
    ("chosen", "left"),
    [
        ({"key": "2027-02-01"}, "bc"),
        ({"where": "v = 2027-02-02"}, "ac"),
        ({"where": "v != 2027-02-03"}, "c"),
    ],
)
def test_a_purge_compares_earlier_text_by_the_type_that_it_has_got(site, name, chosen, left):
    site.client.sync_dataset(name, DAYS, key="v")
    site.client.sync_dataset(name, DAYS, date_order="dmy", force=True)
    site.client.purge_records(name, **chosen)
    assert "".join(line[0] for line in table(site, name, version="1")[0].split()[1:]) == left


def test_an_earlier_word_among_dates_does_not_stop_a_purge(site, name):
    rows = "id,v\na,1990-01-01\nb,2015-02-02\n"
    site.client.sync_dataset(name, f"{rows}c,unknown\n", key="id")
    site.client.sync_dataset(name, rows, date_order="ymd")
    site.client.purge_records(name, where="v > 2010-01-01")
    assert table(site, name, version="1")[0] == "id,v\na,1990-01-01\nc,unknown\n"
