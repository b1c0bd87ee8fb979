"""Times that stand in several columns, or in another zone than UTC."""

import pytest

from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.formats import times
from factmesh.ndn.ingest.published_rows import PublishedRows
from factmesh.ndn.ingest.sensor_csv import SensorTable, window_of


def table_of(text, **options):
    return SensorTable(text.replace(" / ", "\n"), Limits(), **options)


def assert_dated(table, expected):
    """The first row has this time, for the producer and for a reader who is told its second."""
    row, instant = next(iter(table)), times.read(f"2004-03-13T{expected}Z")
    assert getattr(row, "time", row) == instant
    columns, parser = tuple(table.columns), PublishedRows()
    for _ in range(2):
        _, again = parser.parse(columns, row.text.decode(), instant // times.SECOND)
        assert (again.time, again.cells) == (instant, row.cells)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Date,Hour,T / 2004-03-13,18,13.6", "18:00"),
        ("Date,Hour,T /  /  /  /  /  / 2004-03-13,18,13.6", "18:00"),
        ("hour,T,date / 18.0,13.6,2004-03-13", "18:00"),
        ("Date,Hour,T / 2004-03-13 00:00:00,18,13.6", "18:00"),
        ("Date,Hour,T / 2004-03-12,24,13.6", "00:00"),
        ("Date,Hour,Minute,Second / 2004-03-13,8,5,7.25", "08:05:07.25"),
        ("Date,Hour,Min,Sec / 2004-03-13,8,5,7", "08:05:07"),
        ("Date,Hour,Min,Max / 2004-03-13,8,71,90", "08:00"),
        ("Date,Hour,AM/PM / 2004-03-13,6,PM", "18:00"),
        ("Date,Time,Half / 2004-03-13,6:30,pm", "18:30"),
        ("Date,Time,Hour / 2004-03-13,18:30,18", "18:30"),
        ("Datum;Stunde;T / 13.03.2004;18;13,6", "18:00"),
        ("Date;Time;T;; / 13/03/2004;18.00.00;13,6;;", "18:00"),
        ("Date;Time;T / 13/03/2004;10.11.12;13,6", "10:11:12"),
        ("Date;Heure;T / 13/03/2004;18h30;13,6", "18:30"),
        ("Date,Time / 2004-03-13,6 PM", "18:00"),
        ("Datum,T,Uhrzeit / 13.03.2004,13.6,18:00", "18:00"),
        ("Date,Start Time,End Time / 2004-03-13,18:00,19:00", "18:00"),
        ("Date,Examination Time / 2004-03-13,18:00", "18:00"),
        ("Date,Born / 2004-03-13,01.02.1990", "00:00"),
        ("2004-03-13,18:00,13.6", "18:00"),
        ("timestamp,offset / 2004-03-13 18:00,+01:00", "17:00"),
        ("timestamp,hour / 2004-03-13 17:30:00,18", "17:30"),
        ("date,hour / 2004-03-13 00:00:00,1 / 2004-03-13 01:00:00,2", "00:00"),
        ("Date,Hours,Min,Max,HR,Minutes / 2004-03-13,7,3,9,61,30", "00:00"),
        ("Date,Sunrise,Duration,Time Asleep / 2004-03-13,06:30,0:45:00,7:10", "00:00"),
    ],
)
def test_a_date_is_joined_to_its_time_of_day(text, expected):
    assert_dated(table_of(text), expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Date,Time / 2004-03-13,1800", "'Time'"),
        ("Date,Time / 2004-03-13,18.30", "'Time'"),
        ("Date,Hour / 2004-03-13,1800", "'Hour'"),
        ("Datum,Uhrzeit / 13.03.2004,18", "'Uhrzeit'"),
        ("dteday,hr,count / 2004-03-13,18,7", "'hr'"),
        ("Date,Hour Ending / 2004-03-13,18", "'Hour Ending'"),
        ("Date,Minute / 2004-03-13,1080", "'Minute'"),
        ("Date,Hour,Second / 2004-03-13,18,5", "'Second'"),
        ("Date,Hour,Min,Max / 2004-03-13,18,5,9", "'Min'"),
        ("Date,Hour UTC,Hour Local / 2004-03-13,18,19", "'Hour UTC' or 'Hour Local'"),
        ("Date,T,At / 2004-03-13,13.6,18:00", "'At'"),
        ("date,recorded / 2004-03-13,2004-03-13 18:00", "'recorded'"),
        ("date,epoch_ms / 2004-03-13,1079200800000", "'epoch_ms'"),
        ("Date,Time / 2004-03-13,1970-01-01 18:00:00", "not on the date"),
        ("timestamp,T / 2004031318,13.6", "date with its hour"),
    ],
)
def test_a_time_of_day_in_doubt_refuses_the_payload(text, cause):
    with pytest.raises(Refused, match=cause):
        table_of(text)


@pytest.mark.parametrize("hour", ["", "NA", "18.5", "25", "-1"])
def test_a_row_with_a_bad_hour_is_refused(hour):
    *_, problem = table_of(f"Date,Hour / 2004-03-13,1 / 2004-03-13,2 / 2004-03-13,{hour}")
    assert "time" in problem.error


def test_a_stay_is_not_dated_without_its_hours():
    (row,) = table = table_of("start,hour,end,place / 2004-03-13,18,2004-03-14,gym")
    with pytest.raises(Refused, match="one cell"):
        window_of(table, row)


@pytest.mark.parametrize("columns", [("Date", "Hour", "T"), ("Date", "hr", "T")])
def test_a_row_that_was_published_at_midnight_keeps_its_cells_and_time(columns):
    midnight = times.read("2004-03-13")
    _, row = PublishedRows().parse(columns, "2004-03-13,18,13.6", midnight // times.SECOND)
    assert (row.time, row.cells) == (midnight, ["2004-03-13", "18", "13.6"])


def test_a_time_bound_applies_to_the_hour_beside_a_date(study, tmp_path):
    (path := tmp_path / "hours.csv").write_text("Date,Hour,T\n2004-03-13,18,13.6")
    printed = study.site.run("ndn", "ingest", path, "--stream", "air/a").stdout
    assert "1 row on disk" in printed
    study.ingest("air/a", ["2004-03-13,11,9.1"], "Date,Hour,T")
    grant = study.grant("/air", ["/air", "before 2004-03-13T12:00:00Z"])
    assert study.read(grant) == ["2004-03-13,11,9.1"]
