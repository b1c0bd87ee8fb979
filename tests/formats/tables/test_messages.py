"""Tables as messages, and the points that a site finds in them."""

import json
from contextlib import suppress
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmesh.errors import Refused
from factmesh.formats import times
from factmesh.formats.tables import ReadOptions
from factmesh.formats.tables.column_types import ColumnType, DomainTypes, pack, unpack
from factmesh.formats.tables.messages import MessageTable
from factmesh.store.index.points import points_in


def read(data, known=None, *, json_only=False, series=False, **options):
    """Each row as an object or as its refusal, and the types of the keys."""
    domain, data = DomainTypes(known or {}, json_only), data.replace(" / ", "\n").encode()
    with MessageTable(data, ReadOptions(**options), lambda _: domain, series=series) as table:
        rows = [str(r) if isinstance(r, Refused) else json.loads(r) for _, r in table.messages()]
        return rows, unpack(table.types)


def brief(document, *, is_new=True):
    return [
        (times.write(point.time)[:16], point.field, point.value, *dict(point.tags).values())
        for point in points_in(document, is_new=is_new)
    ]


def points(data, known=None, **options):
    rows, _ = read(data, known, series=True, **options)
    found = ([row] if isinstance(row, str) else brief(row, is_new=False) for row in rows)
    return [one for row in found for one in row]


def test_types_are_packed_briefly():
    types = ["text", *["decimal"] * 200, None, "date"]
    assert pack(types) == "sc200xd"
    assert unpack(pack(types)) == types


@pytest.mark.parametrize(
    ("cell", "known", "value", "kind"),
    [
        ("10001", "text", "10001", "text"),
        ("2027-03-01", "text", "2027-03-01", "text"),
        ("7", "decimal", 7, "decimal"),
        ("1e-3", "decimal", 0.001, "decimal"),
        ("7.5", "integer", 7.5, "decimal"),
        ("NA", "integer", None, "integer"),
        ("14.3.2027", "date", "2027-03-14", "date"),
        ("2027-03-14", "dateTime", "2027-03-14T00:00:00", "dateTime"),
        ("", None, None, None),
        ("NA", None, "NA", None),
    ],
)
def test_a_single_cell_takes_the_type_that_its_domain_knows(cell, known, value, kind):
    rows, types = read(f"id,v / a,{cell}", {"v": known} if known else {})
    assert (rows, types) == ([{"id": "a", "v": value}], ["text", kind])


def test_a_cell_that_is_not_of_the_known_type_is_refused_unless_an_option_changes_the_type():
    assert "is not a" in read("id,v / a,A3", {"v": "integer"})[0][0]
    assert "leading zero" in read("id,v / a,01234", {"v": "integer"})[0][0]
    assert read("v / 01234", {"v": "integer"}, text=("v",)) == ([{"v": "01234"}], ["text"])
    assert read("v / 12", {"v": "text"}, number=("v",))[0] == [{"v": 12}]


def test_a_domain_of_json_types_gets_no_dates_or_decimals_and_keeps_its_words():
    rows, types = read("day,v / 2027-03-01 09:30,1.5 / ,2 / ,ND / ,NA", json_only=True)
    assert [row["v"] for row in rows] == [1.5, 2, "ND", None]
    assert (rows[0]["day"], types) == ("2027-03-01 09:30", ["text", "number"])


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("time,n / 14/03/2027 09:30,1 / 15/03/2027 00:00,2", {}),
        ("time,n / 3/14/2027 9:30 AM,1 / 3/15/2027 12:00 AM,2", {}),
        ("time,n / 14-Mar-27 09:30,1 / 15-Mar-27,2", {}),
        ("time,n / 2027-03-14T09:30:00Z,1 / 2027-03-14T24:00:00Z,2", {}),
        ("time,n / 14/03/27 09:30,1 / 15/03/27 00:00,2", {"date_order": "dmy"}),
        ("time,n / 20270314093000,1 / 20270315,2", {"date_order": "ymd"}),
        ("date,time,n / 14/03/2027,09:30,1 / 14/03/2027,24:00,2", {}),
        ("Sample Date,n / 2027-03-14 09:30,1 / 2027-03-15,2", {}),
        ("@timestamp,n / 2027-03-14T09:30Z,1 / 2027-03-15T00:00Z,2", {}),
        ("Datum;Uhrzeit;n / 14.03.2027;09:30;1 / 15.03.2027;00:00;2", {}),
        ("Datum;time;n / 14.03.2027;09:30;1 / 15.03.2027;00:00;2", {}),
        ("# time,n / 1805016600,1 / 1805068800,2", {}),
        ("unix_time,n / 1805016600000,1 / 1805068800000,2", {}),
        ("t,n / 1805016600,1 / 1805068800,2", {"time_column": "t"}),
        ("start,end,n / 2027-03-14 09:30,2027-03-14 10:00,1 / 2027-03-15,2027-03-15 01:00,2", {}),
        (
            "Timestamp,at,n / 2028-01-01 00:00,2027-03-14 09:30,1 / 2028-01-02 00:00,2027-03-15,2",
            {"time_column": "at"},
        ),
        ("time,n / 2027-03-14 10:30,1 / 2027-03-15 01:00,2", {"zone": "Europe/Berlin"}),
        ("date,time,n / 2027-03-14,10:30,1 / 2027-03-15,01:00,2", {"zone": "+01:00"}),
        ("time,n / 2027-03-14 05:30 EDT,1 / 2027-03-14 19:00 EST,2", {}),
        ("time,tz_cd,n / 2027-03-14 05:30,EDT,1 / 2027-03-14 19:00,EST,2", {}),
    ],
)
@pytest.mark.parametrize("json_only", [False, True])
def test_a_rows_time_is_found_and_never_becomes_a_tag(data, options, json_only):
    assert points(data, json_only=json_only, **options) == [
        ("2027-03-14T09:30", "n", 1),
        ("2027-03-15T00:00", "n", 2),
    ]


def test_times_that_every_site_reads_are_signed_as_written():
    rows, _ = read("Date;Time;n / 01.03.2027;9:30;1", series=True)
    assert rows == [{"Date": "01.03.2027", "Time": "9:30", "n": 1}]


def test_the_hour_that_repeats_needs_its_zone():
    twice = "date,time,zone,n / 2027-11-07,01:30,EDT,1 / 2027-11-07,01:30,EST,2"
    expected = [("2027-11-07T05:30", "n", 1), ("2027-11-07T06:30", "n", 2)]
    assert points(twice) == points(twice, zone="America/New_York") == expected
    assert "occurs twice" in points("time,n / 2027-11-07 01:30,1", zone="America/New_York")[0]
    assert "does not occur" in points("time,n / 2027-03-14 02:30,1", zone="America/New_York")[0]
    assert "--zone" in points("time,tz,n / 2027-01-01 01:30,CST,1")[0]
    assert points("time,tz,n / 2027-01-01 01:30,CST,1", zone="America/Chicago") == [
        ("2027-01-01T07:30", "n", 1)
    ]
    assert points("time,zone,n / 2027-01-01,north,1") == [("2027-01-01T00:00", "n", 1, "north")]
    assert points("time,side,n / 2027-01-01,WEST,1") == [("2027-01-01T00:00", "n", 1, "WEST")]


def test_a_column_of_counts_has_one_unit():
    assert points("time,n / 63072000000,1 / 126230400000,2") == [
        ("1972-01-01T00:00", "n", 1),
        ("1974-01-01T00:00", "n", 2),
    ]
    assert "unreadable" in points("time,n / 2027-03-01,1 / 0,2")[1]
    assert points("Date,n / 46447,1", text=("Date",)) == [("1970-01-01T12:54", "n", 1)]
    assert points("time,n / 2025,1", text=("time",)) == [("1970-01-01T00:33", "n", 1)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("time,n / 2025,1 / 2026,2", "years"),
        ("Date,n / 46447,1 / 46448.5,2", "day numbers"),
        ("time,n / 1805016600,1 / 1805068800000,2", "another unit"),
        ("time,n / 02/03/2027,1 / 03/03/2027,2", "--date-order dmy"),
        ("time,n / 14/03/27,1", "--date-order ymd"),
        ("sampled,analysed,n / 2027-03-01,2027-03-02,1", "--time-column"),
        ("date,time,n / 2027-03-01,930,1", "beside a date"),
        ("well,n / a,1", "no time"),
        ("time,n", "no row"),
    ],
)
def test_a_time_in_doubt_refuses_the_file(data, cause):
    with pytest.raises(Refused, match=cause):
        points(data)


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("x", ("0.5", "<0.05"), [0.5]),
        ("x", ("<0.05", "<0.05"), []),
        ("x", ("1", "ERR"), [1]),
        ("x", ("1.5", "inf"), [1.5]),
        ("x", ("090", "180"), [90, 180]),
        ("wind_dir", ("090", "090"), [90, 90]),
        ("x", ("45%", "45%"), [45, 45]),
        ("x", ("1.5 mm", "2 mm"), [1.5, 2]),
        ("x", ("1.5 mm", "2 cm"), []),
    ],
)
def test_an_odd_reading_neither_refuses_its_row_nor_becomes_a_tag(name, cells, values):
    found = points(f"time,n,{name} / 2027-03-01,1,{cells[0]} / 2027-03-02,2,{cells[1]}")
    assert [point[1:] for point in found if point[1] == "n"] == [("n", 1), ("n", 2)]
    assert [point[2:] for point in found if point[1] == name] == [(value,) for value in values]


@pytest.mark.parametrize(
    "data",
    [
        "time,station,n / 2027-03-01,01,1 / 2027-03-02,02,2",
        "time,tank,n / 2027-03-01,01,1 / 2027-03-01,02,2",
        "time,gauge,n / 2027-03-01,01646500,1 / 2027-03-02,01646600,2",
        "time,depth,n / 2027-03-01,10 m,1 / 2027-03-01,20 m,2",
    ],
)
def test_a_code_stays_a_tag(data):
    assert [point[3] for point in points(data)] == [r.split(",")[1] for r in data.split(" / ")[1:]]


def test_a_column_that_is_mostly_not_detected_still_has_its_points():
    data = "time,x / 2027-03-01,ND / 2027-03-02,ND / 2027-03-03,0.5"
    assert points(data) == [("2027-03-03T00:00", "x", 0.5)]


def test_a_word_alone_in_a_known_column_of_numbers_is_no_tag():
    assert points("time,n,x / 2027-03-01,1,ERR", {"x": "decimal"}) == [("2027-03-01T00:00", "n", 1)]


DAY, NOON = "2027-03-01T00:00", "2027-03-01T12:00"


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (
            {"timestamp": NOON, "pump": {"time": 125, "litres": 40}},
            [(NOON, "pump.time", 125), (NOON, "pump.litres", 40)],
        ),
        ({"time": 125, "ts": NOON}, [(NOON, "time", 125)]),
        ({"time": 60, "a": {"time": 120, "n": 1}}, [("1970-01-01T00:02", "a.n", 1)]),
        (
            {"date": "2027-03-01", "hourly": {"time": [DAY, NOON], "temp": [1, 2], "n": 3}},
            [(DAY, "hourly.temp", 1), (NOON, "hourly.temp", 2), (DAY, "hourly.n", 3)],
        ),
        (
            {"date": "2027-03-01", "time": ["00:00", "12:00"], "air": {"w": "a", "t": [None, 2]}},
            [(NOON, "air.t", 2, "a")],
        ),
        ({"ts": NOON, "laps": {"time": [61, 62]}}, [(NOON, "laps.time", n) for n in (61, 62)]),
        ({"@timestamp": NOON, "cpu": {"load": 1}}, [(NOON, "cpu.load", 1)]),
        ({"unix_time": 1803902400, "n": 1}, [(NOON, "n", 1)]),
        ({"start": DAY, "a": {"time": NOON, "n": 1}}, [(NOON, "a.n", 1, DAY)]),
        ({"time": NOON, "no3": "<0.05", "age": ">65", "n": 1}, [(NOON, "n", 1, ">65")]),
    ],
)
def test_the_points_of_json(document, expected):
    assert brief(document) == expected


@pytest.mark.parametrize(
    ("document", "signed"),
    [
        ({"time": "2025", "n": 1}, 1),
        ({"time": 2025, "n": 1}, 1),
        ({"time": [2025, 2026], "n": [1, 2]}, 2),
        ({"time": 63072000000, "n": 1}, 1),
        ({"ts": NOON, "a": {"time": [DAY, NOON], "n": [1, 2, 3]}}, 3),
        ({"ts": NOON, "a": {"time": ["2/3/2027", "3/3/2027"], "n": [1, 2]}}, 2),
    ],
)
def test_new_json_in_doubt_is_refused_and_signed_json_keeps_its_points(document, signed):
    with pytest.raises(Refused, match=r"ambiguous|there are 2 times"):
        brief(document)
    assert len(points_in(document)) == signed


ODD_CELLS = st.sampled_from(
    [
        *("", "NA", "x", "Total", "Mean", "true", '"', '" "', "# a", "1", "-0", "007", "2025"),
        *("1.5", "1.234", '"2,5"', '"1,234"', "1e999", "12E3", "inf", "(5)", "<0.05", "45%", "²"),
        *("2027-03-01", "2027-02-30", "9999-12-31T24:00:00", "0001-01-01T00:00+01:00", "9:30"),
        *("14/03/2027", "2/3/27", "20270301", "EDT", "CST", "+01:00", "1805016600", "9" * 40),
    ]
)
NAMES = st.sampled_from(["time", "Date", "timestamp", "tz", "a", "a", "@id", ""])
OPTIONS = st.sampled_from(
    [
        *({}, {"zone": "Europe/Berlin"}, {"date_order": "ymd"}, {"decimal": ","}, {"header": 2}),
        *({"number": ("a",)}, {"text": ("time",)}, {"time_column": "a"}, {"na": ("1",)}),
    ]
)


@given(st.data(), st.lists(NAMES, min_size=1, max_size=4), OPTIONS, st.booleans(), st.booleans())
def test_any_table_is_refused_or_gives_json(data, names, options, series, json_only):
    row = st.lists(ODD_CELLS, min_size=len(names), max_size=len(names))
    text = "\n".join(map(",".join, [names, *data.draw(st.lists(row, max_size=4))]))
    known = data.draw(st.dictionaries(NAMES, st.sampled_from(get_args(ColumnType)), max_size=2))
    with suppress(Refused):
        rows, types = read(text, known, json_only=json_only, series=series, **options)
        assert all(len(row) == len(types) for row in rows if isinstance(row, dict))


def test_numbers_that_may_be_codes_are_not_guessed():
    assert read("id,v / a,+49", json_only=True)[0] == [{"id": "a", "v": "+49"}]
    assert read("id,v / a,+49", {"v": "integer"}) == read("id,v / a,49", {"v": "integer"})
    data = "time,v / 2027-03-01T00:00:00Z,+3"
    with pytest.raises(Refused, match=r"--number 'v'.*--text 'v'"):
        points(data)
    assert points(data, number=("v",)) == [("2027-03-01T00:00", "v", 3)]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("Date;Time;n / 13/03/2004;18.30.00;1,0 / 14/03/2004;9.00.00;2,0", {}),
        ("Date;Time;n / 13/03/2004;18.30;1,0 / 14/03/2004;09.00;2,0", {}),
        ("Date;Time;n / 13/03/2004;18.30;1 / 14/03/2004;09.00;2", {"time_column": "Date"}),
        ("Date;Time;n / 13/03/2004;18.30;1 / 14/03/2004;09.00;2", {"time_column": "Time"}),
        ("Date;Time;n / 13/03/2004;18.30;1 / 14/03/2004;9.00;2", {"text": ("Time",)}),
        ("Date,Time,n / 2004-03-13,6.30 PM,1 / 2004-03-14,9.00 AM,2", {}),
        ("Datum;time;n / 13.03.2004;18.30;1 / 14.03.2004;09.00;2", {}),
        ("Datum;n;Uhrzeit / 13.03.2004;1;18:30 / 14.03.2004;2;09:00", {}),
        ("Date;Uhrzeit;n / 13.03.04;18:30;1 / 14.03.04;09:00;2", {"date_order": "dmy"}),
        ("Sample Date,Sample Time,n / 2004-03-13,18.30,1 / 2004-03-14,09.00,2", {}),
        ("Date,Time (UTC),n / 2004-03-13,18.30,1 / 2004-03-14,09.00,2", {}),
        ("at;n / 13.3.2004 18.30.00;1 / 14.3.2004 9.00;2", {}),
        ("date;n / 13.3.2004 18.30;1 / 14.3.2004 9.00;2", {}),
        ("Date,Hour,Minute,n / 2004-03-13,18,30,1 / 2004-03-14,09,0,2", {}),
        ("Date,Hour,Min,Sec,n / 2004-03-13,18.0,30.0,0,1 / 2004-03-14,9.0,0.0,0,2", {}),
        ("Date,Hour,Minute,n / 2004-03-13 00:00:00,18,30,1 / 2004-03-14 00:00:00,9,0,2", {}),
        ("Date,Hour,Minute,n / 20040313,18,30,1 / 20040314,9,0,2", {"date_order": "ymd"}),
        ("Date,Hour,Minute,n / 2004-03-13,19,30,1 / 2004-03-14,10,0,2", {"zone": "+01:00"}),
        ("day,hh,mm,n / 2004-03-13,18,30,1 / 2004-03-14,9,0,2", {"time_column": "hh"}),
    ],
)
@pytest.mark.parametrize("json_only", [False, True])
def test_a_time_of_day_is_joined_to_its_date(data, options, json_only):
    assert points(data, json_only=json_only, **options) == [
        ("2004-03-13T18:30", "n", 1),
        ("2004-03-14T09:00", "n", 2),
    ]


def test_a_dotted_time_that_could_be_a_date_is_a_time_beside_one():
    assert points("Date;Time;n / 13/03/2004;10.03.04;1") == [("2004-03-13T10:03", "n", 1)]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("Date,Time,n / 2004-03-13,18.50,1 / 2004-03-13,18.75,2", {}, "'18.75' is no clear"),
        ("Date,Time,n / 2004-03-13,1800,1", {"time_column": "Date"}, "--number 'Time'"),
        ("Date,Time,n / 2004-03-13,18,1", {"time_column": "Time"}, "'18' is no clear"),
        ("Date,Hour,n / 2004-03-13,18.50,1", {}, "'18.50' may be in decimal hours"),
        ("Date,Hour,n / 2004-03-13,1,1 / 2004-03-13,25,1", {}, "'25' is no clear"),
        ("Date,Hour,Min,Max / 2004-03-13,18,3,9", {}, "--number 'Min'"),
        ("Date,Hour,Minute,n / 2004-03-13,18,75,9", {}, "0 to 59"),
        ("Date,hr,n / 2004-03-13,6,1 / 2004-03-13,18,2", {}, "--time-column 'hr'"),
        ("Date,n,obs_time / 2004-03-13,1,06:00 / 2004-03-13,2,18:00", {}, "--text 'obs_time'"),
        ("Year,Day,Hour,n / 2004,73,18,1", {"time_column": "Hour"}, "has no dates"),
    ],
)
def test_a_time_of_day_in_doubt_refuses_the_file(data, options, cause):
    with pytest.raises(Refused, match=cause):
        points(data, **options)


@pytest.mark.parametrize(
    ("name", "cell", "options"),
    [
        ("Time", "12.34", {"number": ("Time",)}),
        ("Hour", "7", {"number": ("Hour",)}),
        ("hours", "7.50", {}),
        ("lap time", "12.34", {}),
        ("HR", "64", {}),
        ("HR", "2", {"number": ("HR",)}),
    ],
)
def test_a_reading_that_is_named_like_a_time_stays_one(name, cell, options):
    found = points(f"Date,{name} / 2004-03-13,{cell} / 2004-03-13,{cell}", **options)
    assert found == [("2004-03-13T00:00", name, float(cell))] * 2


def test_an_hour_beside_a_whole_time_is_a_reading():
    assert points("time,Hour / 2004-03-13 18:30,18") == [("2004-03-13T18:30", "Hour", 18)]
