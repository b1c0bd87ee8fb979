"""Times that stand in several columns, or in another zone than UTC."""

import io
import json

import pytest

from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.formats import times
from factmesh.formats.tables import ReadOptions
from factmesh.formats.tables.column_types import DomainTypes
from factmesh.formats.tables.messages import MessageTable
from factmesh.ndn.ingest.published_rows import PublishedRows
from factmesh.ndn.ingest.sensor_csv import SensorTable, window_of
from factmesh.store.index.points import points_in
from tests.ndn.study import payload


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


def test_a_date_is_joined_to_the_next_column_if_there_is_no_header():
    assert_dated(table_of("2004-03-13,18:00,13.6"), "18:00")


@pytest.mark.parametrize("hour", ["", "NA", "-1"])
def test_a_row_with_a_bad_hour_is_refused(hour):
    *_, problem = table_of(f"Date,Hour / 2004-03-13,1 / 2004-03-13,2 / 2004-03-13,{hour}")
    assert "time" in problem.error


def series_times(text, **given):
    data, options = text.replace(" / ", "\n").encode(), ReadOptions(**given)
    with MessageTable(data, options, lambda _: DomainTypes({}, False), series=True) as table:
        return [points_in(json.loads(row))[0].time for _, row in table.messages()]


def with_readings(text):
    """The table with a last column of numbers, so that each row has a point."""
    header, *rows = text.split(" / ")
    mark = ";" if ";" in header else ","
    return " / ".join([f"{header}{mark}n", *(row and f"{row}{mark}1" for row in rows)])


LOCAL_NAMES = ("localtime", "time_est", "EST_TIME", "time_jst", "Time (UTC + 1)", "Time (UTC+0.9)")
UTC_CELLS = ("UTC", "Etc/UTC", "0", "0.0", "00:00", "(UTC) Coordinated Universal Time")
QUARTERS = [f"{hour}.{minute:02}" for hour in (9, 10, 11) for minute in (0, 15, 30, 45)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Date,Hour,T / 2004-03-13,18,13.6", ["18:00"]),
        ("Date,Hour,T /  /  /  /  /  / 2004-03-13,18,13.6", ["18:00"]),
        ("hour,T,date / 18.0,13.6,2004-03-13", ["18:00"]),
        ("Date,Hour,T / 2004-03-13 00:00:00,18,13.6", ["18:00"]),
        ("Date,Hour,T / 2004-03-12,24,13.6", ["00:00"]),
        ("Date,Hour,Minute,Second / 2004-03-13,8,5,7.25", ["08:05:07.25"]),
        ("Date,Hour,Min,Sec / 2004-03-13,8,5,7", ["08:05:07"]),
        ("Date,Hour,Min,Max / 2004-03-13,8,71,90", ["08:00"]),
        ("Date,Hour,AM/PM / 2004-03-13,6,PM", ["18:00"]),
        ("Date,Time,Half / 2004-03-13,6:30,pm", ["18:30"]),
        ("Date,Time,Hour / 2004-03-13,18:30,18", ["18:30"]),
        ("Datum;Stunde;T / 13.03.2004;18;13,6", ["18:00"]),
        ("Date;Time;T;; / 13/03/2004;18.00.00;13,6;;", ["18:00"]),
        ("Date;Time;T / 13/03/2004;10.11.12;13,6", ["10:11:12"]),
        ("Date;Heure;T / 13/03/2004;18h30;13,6", ["18:30"]),
        ("Date,Time / 2004-03-13,6 PM", ["18:00"]),
        ("Datum,T,Uhrzeit / 13.03.2004,13.6,18:00", ["18:00"]),
        ("Date,Start Time,End Time / 2004-03-13,18:00,19:00", ["18:00"]),
        ("Date,Examination Time / 2004-03-13,18:00", ["18:00"]),
        ("Date,Born / 2004-03-13,01.02.1990", ["00:00"]),
        ("timestamp,offset / 2004-03-13 18:00,+01:00", ["17:00"]),
        ("timestamp,hour / 2004-03-13 17:30:00,18", ["17:30"]),
        ("date,hour / 2004-03-13 00:00:00,1 / 2004-03-13 01:00:00,2", ["00:00"]),
        ("Date,Hours,Min,Max,HR,Minutes / 2004-03-13,7,3,9,61,30", ["00:00"]),
        ("Date,Sunrise,Duration,Time Asleep / 2004-03-13,06:30,0:45:00,7:10", ["00:00"]),
        ("Date,Time / 2004-03-13,18.30 / 2004-03-13,09.05", ["18:30", "09:05"]),
        ("Date,Time / 2004-03-13,18.00", ["18:00"]),
        ("Date,Time / 2004-03-13,6.30 PM", ["18:30"]),
        ("Datum;Uhrzeit / 13.03.2004;18.30", ["18:30"]),
        (
            " / 2004-03-13,".join(["Date,Time", *QUARTERS]),
            [cell.replace(".", ":").zfill(5) for cell in QUARTERS],
        ),
        ("Date,Hour,Minute,Half / 2004-03-13,12,5,a.m. / 2004-03-13,12,5,p.m.", ["00:05", "12:05"]),
        ("Date,Hour,Shift / 2004-03-13,11,PM / 2004-03-13,18,PM", ["11:00", "18:00"]),
        ("Date,Hour,Minute,Label / 2004-03-13,13,30,EST", ["18:30"]),
        ("Date,Hour,offset / 2004-03-13,18,+01:00", ["17:00"]),
        ("Date,Hour / 3/13/2004 12:00:00 AM,18", ["18:00"]),
        ("Date,Time,Quality / 2004-03-13,13:30,EST", ["13:30"]),
        ("Date,Time (EST) / 2004-03-13,13:00", ["18:00"]),
        ("Time (Etc/GMT+5) / 2004-03-13 13:00", ["18:00"]),
        ("REQUEST_TIME / 2004-03-13 13:00", ["13:00"]),
        ("locality_date / 2004-03-13 13:00", ["13:00"]),
        ("timestamp,baro_offset / 2004-03-13 13:00,-1013", ["13:00"]),
        ("timestamp,ozone / 2004-03-13 13:00,-1", ["13:00"]),
        ("timestamp,Netzbezug / 2004-03-13 13:00,-2", ["13:00"]),
        ("timestamp,zone / 2004-03-13 13:00,West", ["13:00"]),
        ("timestamp,zone / 2004-03-13 13:00,2", ["13:00"]),
        ("timestamp,utc_offset / 2004-03-13 13:00,-5", ["18:00"]),
        ("timestamp,tz / 2004-03-13 13:00,-0500", ["18:00"]),
        ("timestamp,tx,ty,tz / 2004-03-13 13:00,1,2,-3", ["13:00"]),
        ("timestamp,tx,ty,tz / 2004-03-13 13:00,1,2,0.31", ["13:00"]),
        ("timestamp,tx,ty,tz / 2004-03-13 13:00,1,2,", ["13:00"]),
        ("timestamp,tx,ty,tz / 2004-03-13 13:00,1,2,EST", ["18:00"]),
        ("timestamp,tx,ty,tz,timezone / 2004-03-13 13:00,1,2,-3,-5", ["18:00"]),
        ("Date,Time,Tx (Nm),Ty (Nm),Tz (Nm) / 2004-03-13,13:00,1,2,-3", ["13:00"]),
        ("timestamp,wristTx,wristTy,wristTz / 2004-03-13 13:00,1,2,-3", ["13:00"]),
        ("timestamp,tx_offset,ty_offset,tz_offset / 2004-03-13 13:00,1,2,-3", ["13:00"]),
        ("timestamp,Fz,Tz / 2004-03-13 13:00,1,-3.17", ["13:00"]),
        ("timestamp,Fz,Tz / 2004-03-13 13:00Z,1,-3", ["13:00"]),
        ("timestamp,KE,TZ / 2004-03-13 13:00,7,4312", ["13:00"]),
        *((f"timestamp,timezone / 2004-03-13 13:00,{cell}", ["13:00"]) for cell in UTC_CELLS),
        ("best_time,est,local_id / 2004-03-13 13:00,1,2", ["13:00"]),
        ("timestamp,x,zone / 2004-03-13 13:00,1,EST", ["18:00"]),
        ("timestamp,zone_id / 2004-03-13 13:00,America/New_York", ["18:00"]),
        ("timestamp,deviceTz / 2004-03-13 13:00,est", ["18:00"]),
        ("Time (US/Eastern) / 2004-03-13 13:00", ["18:00"]),
        ("localtime / 2004-03-13 13:00-05:00", ["18:00"]),
        ("timestamp,tz_offset / 1079200800.5,3600", ["18:00:00.5"]),
        ("timestamp,offset / 2004-03-13 13:00,-0500", ["18:00"]),
        ("Time (EST) / 2004-03-13 13:00", ["18:00"]),
        ("timestamp_utc,timezone / 2004-03-13 18:00,Asia/Tokyo", ["18:00"]),
        ("at / 13.3.2004 18.30.00", ["18:30"]),
        ("start,end / 2004-03-13 00:00:00,2004-03-13 08:00:00", ["00:00"]),
    ],
)
def test_a_payload_and_a_series_give_a_table_the_same_times(text, expected):
    text = with_readings(text.replace(";;", ""))
    sent = [row.time for row in table_of(text)]
    assert sent == series_times(text)
    assert sent[: len(expected)] == [times.read(f"2004-03-13T{clock}Z") for clock in expected]
    assert_dated(table_of(text), expected[0])


@pytest.mark.parametrize("read", [table_of, series_times])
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
        ("Date,Time / 2004-03-13,18.25 / 2004-03-13,18.50", "decimal hours"),
        ("Date,Time / 2004-03-13,09.50 / 2004-03-13,09.75", "'09.75' is no clear"),
        ("Date,Hour / 2004-03-13,1 / 2004-03-13,18.5", "'18.5' is no clear"),
        ("Date,Hour / 2004-03-13,1 / 2004-03-13,25", "'25' is no clear"),
        ("timestamp,hour / 2004-03-13 00:00:00,1 / 2004-03-13 00:00:00,2", "'hour'"),
    ],
)
def test_a_time_of_day_in_doubt_refuses_a_payload_and_a_series(read, text, cause):
    with pytest.raises(Refused, match=cause):
        read(text)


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


@pytest.mark.parametrize(
    ("text", "zone", "expected"),
    [
        ("timestamp / 2004-03-13 18:00:00.25", "Europe/Berlin", "17:00:00.25"),
        ("timestamp / 13.03.2004 18:00", "+05:45", "12:15"),
        ("timestamp / 3/13/2004 6:00 PM", "Europe/Berlin", "17:00"),
        ("timestamp / 20040313180000", "Europe/Berlin", "17:00"),
        ("timestamp / 2004-03-13T18", "Europe/Berlin", "17:00"),
        ("timestamp,tz / 2004-W11-6T18:00,Europe/Berlin", None, "17:00"),
        ("timestamp / 2004-03-13T18:00:00Z", "Europe/Berlin", "18:00"),
        ("timestamp / 1079200800", "Europe/Berlin", "18:00"),
        ("timestamp / 1079200800.5", "Europe/Berlin", "18:00:00.5"),
        ("timestamp / 2004-03-13 12:00:00.5 CST", "America/Chicago", "18:00:00.5"),
        ("timestamp,tz / 2004-03-13 18:00,", "Europe/Berlin", "17:00"),
        ("timestamp,tz / 2004-03-13 18:00,Asia/Tokyo", "Europe/Berlin", "09:00"),
        ("Date,Hour / 2004-03-14,0", "Europe/Berlin", "23:00"),
        ("date_local,time_local / 2004-03-13,18:00", "Europe/Berlin", "17:00"),
        ("localtime,x / 2004-03-13 18:00+01:00,1", None, "17:00"),
        ("timestamp_utc / 2004-03-13 18:00", "Europe/Berlin", "18:00"),
        ("timestamp_utc,timezone / 2004-03-13 18:00,Asia/Tokyo", None, "18:00"),
        ("Time (EST),x / 2004-03-13 13:00,1", None, "18:00"),
        ('"Date Time, GMT-05:00",x / 2004-03-13 13:00,1', None, "18:00"),
    ],
)
def test_a_time_is_in_its_own_zone_or_else_in_the_payloads(text, zone, expected):
    assert_dated(table_of(text, zone=zone), expected)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name} / 2004-03-13 18:00" for name in LOCAL_NAMES),
        "Date Local,Time Local / 2004-03-13,18:00",
        "Date Local,Hour / 2004-03-13,18",
        "localtime" + " / 2004-03-13 18:00+01:00" * 30 + " / 2004-03-13 18:00",
        "timestamp,tz_offset / 2004-03-13 18:00,3600",
        *(f"timestamp,utc_offset / 2004-03-13 18:00,{cell}" for cell in ("-300", "60", "")),
        "timestamp,timezone / 2004-03-13 18:00,W. Europe Standard Time",
    ],
)
def test_local_times_need_a_zone_in_a_payload_and_a_series(text):
    text = with_readings(text)
    for read in (table_of, series_times):
        with pytest.raises(Refused, match="--zone"):
            read(text)
    sent = [row.time for row in table_of(text, zone="Europe/Berlin")]
    assert sent == series_times(text, zone="Europe/Berlin")
    assert set(sent) == {times.read("2004-03-13T17:00Z")}


@pytest.mark.parametrize("name", ["tz", "Tz", "deviceTz", "zone"])
def test_a_number_that_may_be_a_zone_or_a_reading_is_refused(name):
    text = f"timestamp,{name},n / 2004-03-13 18:00,-5,1"
    for read in (table_of, series_times):
        with pytest.raises(Refused, match=f"'{name}' may give the times' zone"):
            read(text)
    sent = [row.time for row in table_of(text, zone="UTC")]
    assert sent == series_times(text, zone="UTC") == [times.read("2004-03-13T18:00Z")]


def test_zones_that_begin_late_in_their_column_count():
    text = "timestamp,tz,n" + " / 2004-03-13 18:00,,1" * 30 + " / 2004-03-13 18:00,Asia/Tokyo,1"
    sent = [row.time for row in table_of(text, zone="UTC")]
    assert sent == series_times(text, zone="UTC")
    assert sent[-2:] == [times.read(f"2004-03-13T{clock}Z") for clock in ("18:00", "09:00")]


def test_a_window_beside_an_unclear_zone_is_not_taken_for_utc():
    (row,) = table = table_of(
        "timestamp,start,end,tz / 1079200800,2004-03-13 13:00,2004-03-13 14:00,-5"
    )
    with pytest.raises(Refused, match="--zone"):
        window_of(table, row)


@pytest.mark.parametrize("seconds", ["", ":00"])
def test_a_time_that_the_clocks_skip_or_repeat_is_refused(seconds):
    text = f"timestamp / 2026-03-29 02:30{seconds} / 2026-10-25 02:30{seconds}"
    skipped, repeated = table_of(text, zone="Europe/Berlin")
    assert ("does not occur" in skipped.error, "occurs twice" in repeated.error) == (True, True)


def test_a_zone_in_the_name_must_agree_with_the_given_one():
    text = "Time (CET),n / 2026-01-01 10:00,1 / 2026-07-01 10:00,1"
    winter, summer = table_of(text, zone="Europe/Berlin")
    assert (winter.time, "Leave one" in summer.error) == (times.read("2026-01-01T09:00Z"), True)
    data, options = text.replace(" / ", "\n").encode(), ReadOptions(zone="Europe/Berlin")
    with MessageTable(data, options, lambda _: DomainTypes({}, False), series=True) as table:
        assert ["Leave one" in str(row) for _, row in table.messages()] == [False, True]


def test_a_present_count_that_looks_like_a_date_and_hour_is_read(monkeypatch):
    monkeypatch.setattr(times, "now", lambda: times.read("2030-03-30"))
    assert [row.time for row in table_of("timestamp,n / 1901010100,1")] == [1901010100 * 10**6]


def test_a_spark_window_is_in_the_zone_that_the_time_column_names():
    window = "Row(datetime.datetime(2004, 3, 13, 13, 0), datetime.datetime(2004, 3, 13, 14, 0))"
    (row,) = table = table_of(f'Timestamp (EST),window / 2004-03-13 13:00,"{window}"')
    assert window_of(table, row)[0] == row.time


def test_a_spark_window_is_in_the_payloads_zone():
    window = "Row(datetime.datetime(2004, 3, 13, 18, 0), datetime.datetime(2004, 3, 13, 19, 0))"
    (row,) = table = table_of(f'timestamp,window / 1079200800,"{window}"', zone="+01:00")
    assert times.write(window_of(table, row)[0]) == "2004-03-13T17:00:00.000000Z"


def test_a_zone_dates_rows_and_places_and_reaches_the_readers_table(study, tmp_path):
    def ingest(stream, text, *options):
        (path := tmp_path / "local.csv").write_text(text)
        return study.site.run("ndn", "ingest", path, "--stream", f"tokyo/{stream}", *options)

    pulses, zone = "time,bpm\n2026-03-01 21:00:00.5,58\n2026-03-01 22:00:00,60", "Asia/Tokyo"
    assert "no time zone" in ingest("pulse", pulses, "--zone", "Tokyo").stderr
    assert ingest("pulse", pulses, "--zone", zone).returncode == 0
    stay = payload(
        "tokyo/semantic_location", ["2026-03-01 12:30,2026-03-01 13:30,gym"], "start,end,place"
    )
    study.client.ndn_ingest(stay | {"zone": "Europe/Berlin"})
    for options in ((), ("--zone", "America/Chicago")):
        assert "another zone" in ingest("pulse", pulses, *options).stderr
    assert "another zone" in study.client.ndn_ingest(stay).problems[0].error
    assert "not added again: 2" in ingest("pulse", pulses, "--zone", "+09:00").stderr
    study.drain()
    with study.reader(study.grant("/tokyo", ["/tokyo/pulse", "/ATTRIBUTE/location/gym"])) as reader:
        reader.write_table("csv", table := io.BytesIO())
    assert table.getvalue().decode().splitlines()[1:] == [
        "/factmesh/tokyo/pulse,2026-03-01T12:00:00.500000Z,2026-03-01 21:00:00.5,58"
    ]
