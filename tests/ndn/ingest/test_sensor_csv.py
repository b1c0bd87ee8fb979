"""CSV as senders write it, and the labels that its rows get."""

import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.ndn.ingest import timestamps
from factmesh.ndn.ingest.attribute_mapping import AttributeMapping, read_mapping
from factmesh.ndn.ingest.columns import USERS, user_of
from factmesh.ndn.ingest.episodes import EpisodeIndex
from factmesh.ndn.ingest.published_rows import PublishedRows
from factmesh.ndn.ingest.sensor_csv import SensorRow, SensorTable
from factmesh.ndn.ingest.timestamps import read_moment
from factmesh.ndn.producer.state import StateFile
from factmesh.ndn.wire.names import Layout
from tests.ndn.study import NOON, stamp

AT_NOON = NOON * 1_000_000
SPARK = (
    '"Row(_1=datetime.datetime(2026, 3, 1, 12, 0), _2=datetime.datetime(2026, 3, 1, 12, 30, 5))"'
)


def read(text):
    return list(SensorTable(text, Limits(ndn_row_bytes=500)))


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01 12:00:00",
        " 2026-03-01T12:00:00Z ",
        "2026-03-01t13:00:00.000+01:00",
        "2026-03-01 12:00:00 UTC",
        "2026/3/1 12:00",
        "2026-03-01 12:0:0",
        "01.03.2026 12:00:00",
        "1 Mar 2026 12:00",
        "1 March 2026 12:00 pm",
        "01-MAR-2026 12:00:00.0",
        "Mar 1, 2026 12:00:00 PM",
        "20260301120000",
        "20260301T120000Z",
        "1772366400",
        "1772366400.0",
        "1772366400000",
        "1772366400000000000",
    ],
)
def test_spellings_of_a_time(text):
    assert read_moment(text) == AT_NOON


@pytest.mark.parametrize(
    "text",
    [
        "",
        "03/01/2026 12:00",
        "46082.5",
        "20260301",
        "12:00",
        "2026-02-30",
        "2026-03-01 09.30",
        "2026-03-01+01:00",
        "1969-01-01",
        "9999-01-01",
    ],
)
def test_a_time_in_doubt_is_refused(text):
    with pytest.raises(Refused, match="time"):
        read_moment(text)


@given(
    st.lists(st.text('ab ,;"\n\r\té', max_size=8), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "Battery of p7\r\n\r\n", "Exported,2027-01-01\n"]),
)
def test_what_the_csv_module_writes_is_read_row_for_row(notes, separator, quoting, top):
    def written(*cells):
        text = io.StringIO()
        csv.writer(text, delimiter=separator, quoting=quoting).writerow(cells)
        return text.getvalue()

    lines = [written(n, stamp(NOON + n), note) for n, note in enumerate(notes)]
    found = read(top + written("", "Timestamp", "note") + "\r\n".join(lines))
    assert [(one.time, one.text.decode()) for one in found] == [
        ((NOON + n) * 1_000_000, line.removesuffix("\r\n")) for n, line in enumerate(lines)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "0,2026-03-01 12:00:00,2026-03-01 07:00:00,81",
        "localtime,timestamp\n2026-03-01 07:00:00,2026-03-01 12:00:00",
        "Date;Time;Level\n01.03.2026;12:00;8,1",
        "Id,ActivityMinute,Steps\n1511122233,2026-03-01 12:00:00,12",
        "timestamp,timezone,bpm\n2026-03-01 13:00:00,Europe/Berlin,58",
        "timestamp,timezone,bpm\n2026-03-01T12:00:00Z,Europe/Berlin,58",
        "date,time\n2026-03-01,2026-03-01 12:00:00",
        "timestamp,note\ntimestamp,note\n,\n2026-03-01 12:00:00,a timestamp,\n",
    ],
)
def test_the_column_of_times_is_found(text):
    assert [one.time for one in read(text)] == [AT_NOON]


@given(st.from_regex(timestamps._USUAL, fullmatch=True) | st.datetimes().map(str))
def test_the_fast_path_reads_a_time_as_the_general_one_does(text):
    def outcome(read):
        with suppress(Refused):
            return read(text, None)

    assert outcome(timestamps._read) == outcome(timestamps._read_any)


@pytest.mark.parametrize(
    "text",
    [
        "Id,ActivityHour,Calories\n1503960366,3/1/2026 12:00:00 PM,81\n1503960366,3/13/2026,61",
        "date,time,level\n1/3/2026,12:00,81\n13/3/2026,12:00,61",
        "timestamp,timezone\n3/1/2026 1:00 PM,Europe/Berlin\n3/13/2026 1:00 PM,Europe/Berlin",
        "3/1/2026 12:00,81\n3/13/2026 12:00,61",
    ],
)
def test_a_column_has_the_only_date_order_that_fits_it(text):
    first, _ = table = SensorTable(text, Limits())
    assert first.time == AT_NOON
    assert PublishedRows().parse(tuple(table.columns), first.text.decode(), NOON)[1].time == AT_NOON


def test_dates_that_fit_several_orders_or_none_need_one_given():
    with pytest.raises(Refused, match=r"Line 2.*--date-order mdy"):
        read("timestamp\n3/1/2026 12:00")
    with pytest.raises(Refused, match="another order"):
        read(mixed := "timestamp\n3/1/2026 12:00\n3/13/2026\n13/3/2026")
    first, _, last = SensorTable(mixed, Limits(), "mdy")
    assert (first.time, "order mdy" in last.error) == (AT_NOON, True)


def test_a_stays_end_can_show_the_date_order(labelling):
    found = labelling()
    found.add("p7/semantic_location", "start,end,place\n3/1/2026 12:00,3/13/2026 9:00,gym")
    assert (found.of("p7/gps", NOON - 1), found.of("p7/gps")) == ([], ["location=gym"])


def test_a_bad_row_spoils_no_other():
    noon = stamp(NOON)
    lines = [
        f'{noon},"open',
        f"{noon},2",
        f'{noon},3"',
        noon,
        "soon,5",
        f"{noon},6,7",
        f"{noon},{'8' * 500}",
        f"{noon},9",
    ]
    found = read("\n".join(["timestamp,value", "", *lines]))
    assert [one.row for one in found if isinstance(one, SensorRow)] == [2, 3, 8]
    assert [(one.row, one.line) for one in found if not isinstance(one, SensorRow)] == [
        (row, row + 2) for row in (1, 4, 5, 6, 7)
    ]


class Labelling:
    def __init__(self, mapping="", participant=0):
        self.store = StateFile(":memory:")
        read = read_mapping(mapping, Layout("/lab")) if mapping else AttributeMapping()
        self.lookup = EpisodeIndex(self.store, read, participant)

    def add(self, stream, text):
        sheet, stream = SensorTable(text, Limits()), tuple(stream.split("/"))
        assert self.lookup.is_source(stream)
        self.lookup.check(stream, sheet)
        episodes = [one for row in sheet for one in self.lookup.episodes(stream, sheet, row)]
        self.lookup.add(episodes, text.encode())
        return episodes

    def of(self, stream, second=NOON, user=None):
        sheet = SensorTable(f"timestamp,{'user' if user else 'x'}\n{second},{user}", Limits())
        rows = [(row.time, user_of(row.cells, sheet.column(*USERS))) for row in sheet]
        (labels,) = self.lookup.labels(tuple(stream.split("/")), rows)
        return sorted(f"{kind}={value}" for kind, value in labels)


@pytest.fixture
def labelling():
    made = []
    yield lambda *arguments: made.append(Labelling(*arguments)) or made[-1]
    for one in made:
        one.store.db.close()


def stays(*cells):
    rows = (f"0,{stamp(NOON)},{stamp(NOON)},{SPARK},{place},{user},1" for place, user in cells)
    return "\n".join([",timestamp,localtime,window,semantic_location,user,version", *rows])


@pytest.mark.parametrize("has_header", [True, False])
def test_mguards_stream_labels_its_own_participant_for_its_window(labelling, has_header):
    found, text = labelling("", 2), stays(("Gym", "a-uuid"))
    source = "s1/p7/data_analysis/gps_episodes_and_semantic_location"
    found.add(source, text if has_header else text.partition("\n")[2])
    seconds = (NOON - 1, NOON, NOON + 1804, NOON + 1805)
    assert [found.of("s1/p7/phone/gps", at) for at in seconds] == [[], *[["location=gym"]] * 2, []]
    assert found.of("s1/p8/phone/gps") == []
    assert found.of("s1/p7/phone/gps", user="another") == []


@pytest.mark.parametrize(
    ("component", "source", "user", "own", "other"),
    [
        (0, "a/data_analysis", "p7", ("a/p7/pulse", None), ("a/p8/pulse", None)),
        (0, "a/p7/data_analysis", "uuid", ("a/p7/gps", "uuid"), ("a/p7/gps", None)),
        (2, "a/data_analysis", "p7", ("a/p7/pulse", None), ("a/p8/pulse", None)),
        (0, "wave/1", "1", ("wave/1/1/pulse", None), ("wave/1/2/pulse", None)),
        (0, "wave/1/x", "1", ("wave/1/pulse", None), ("wave/1/x/2/pulse", None)),
        (2, "a/p7", "p8", ("a/p7/pulse", "p8"), ("a/p7/pulse", None)),
        (0, "a/p7", None, ("a/p7/pulse", "p7"), ("a/p7/pulse", "p8")),
        (0, "a", None, ("a/pulse", None), ("a/p8/pulse", "p8")),
    ],
)
def test_places_of_one_user_label_nobody_else(labelling, component, source, user, own, other):
    found = labelling("", component)
    text = stays(("gym", user)) if user else f"start,end,place\n{NOON},,gym"
    found.add(f"{source}/semantic_location", text)
    assert found.of(own[0], user=own[1]) == ["location=gym"]
    assert found.of(other[0], user=other[1]) == []


@pytest.mark.parametrize(
    ("component", "text"),
    [
        (0, stays(("gym", ""))),
        (0, f"p7,{stamp(NOON)},{SPARK},gym"),
        (2, f"start,end,place\n{NOON},,gym"),
    ],
)
def test_a_shared_place_with_no_user_is_refused(labelling, component, text):
    with pytest.raises(Refused, match="whose"):
        labelling("", component).add("a/data_analysis/semantic_location", text)


def test_the_user_column_says_whose_place_it_is(labelling):
    found = labelling()
    found.add("s1/semantic_location", stays(("gym", "p7"), ("home", "p8")))
    found.add("s2/p7/phone/semantic_location", stays(("work", "p7")))
    assert found.of("s1/p7/gps") == ["location=gym"]
    assert found.of("s1/all/gps", user="P8") == ["location=home"]
    assert found.of("s1/p9/gps") == []
    assert found.of("s2/p7/watch/pulse") == ["location=work"]


@pytest.mark.parametrize("column", ["subject_id", "Participant ID", "patient"])
@pytest.mark.parametrize("source", ["a/semantic_location", "a/data_analysis/semantic_location"])
def test_a_shared_file_gives_each_participant_only_their_place(labelling, column, source):
    found, window = labelling(), f"{NOON},{NOON + 9}"
    found.add(source, f"{column},start,end,place\np7,{window},gym\np8,{window},home")
    assert [found.of(f"a/p{n}/pulse") for n in (7, 8, 9)] == [
        ["location=gym"],
        ["location=home"],
        [],
    ]


@pytest.mark.parametrize(("column", "user"), [("who", "p7"), ("id", "7"), ("user", "")])
def test_a_place_that_may_be_anybodys_is_refused(labelling, column, user):
    with pytest.raises(Refused, match="whose"):
        labelling().add("a/semantic_location", f"{column},start,end,place\n{user},{NOON},,gym")


def test_only_one_component_of_a_name_is_the_participant(labelling):
    found = labelling()
    found.add("b/semantic_location", stays(("gym", "1"), ("home", "2")))
    assert (
        found.of("b/2/visit/1/pulse", user="2")
        == found.of("b/2/visit/1/pulse")
        == ["location=home"]
    )
    assert found.of("b/3/visit/1/pulse") == []


@pytest.mark.parametrize(
    ("uploads", "expected"),
    [
        (["0,4,a", "0,4,b"], "bbbb--"),
        (["0,4,a", "0,2,a"], "aa----"),
        (["0,5,a", "2,3,b"], "aabaa-"),
        (["1,3,a", "3,5,b", "2,4,c"], "-accb-"),
        (["1,,a"], "-aaaaa"),
        (["1,,a", "1,3,a"], "-aa---"),
        (["1,3,a", "1,,a"], "-aa---"),
        (["1,,a", "3,4,b"], "-aab--"),
        (["3,4,b", "1,,a"], "-aab--"),
        (["0,,a", "4,,b", "2,3,c"], "aac-bb"),
        (["0,4,a", "1,2,b", "2,3,b"], "abba--"),
        (["0,4,a", "1,2,b", "0,1,c"], "cb----"),
        (["1,5,a", "0,2,b", "1,3,c"], "bcc---"),
        (["0,5,a", "1,4,b", "1,2,b"], "abaaa-"),
        (["0,5,a", "1,3,b", "2,,c"], "abcccc"),
    ],
)
def test_a_later_upload_corrects_or_ends_a_stay(labelling, uploads, expected):
    found = labelling()
    for upload in uploads:
        add_stay(found, upload)
    places = ("".join(found.of("p7/gps", NOON + n)).removeprefix("location=") for n in range(6))
    assert "".join(place or "-" for place in places) == expected


def add_stay(found, upload):
    *window, place = upload.split(",")
    start, end = (offset and stamp(NOON + int(offset)) for offset in window)
    return found.add("p7/semantic_location", f"start,end,place\n{start},{end},{place}")[0]


@pytest.mark.parametrize(
    ("first", "later", "holds"),
    [
        ("0,4,a", "4,6,b", True),
        ("0,4,a", "3,6,b", True),
        ("0,,a", "0,3,a", True),
        ("0,,a", "2,3,b", True),
        ("0,4,a", "0,4,b", False),
        ("0,4,a", "0,2,a", False),
        ("0,4,a", "0,6,a", False),
        ("0,4,a", "1,2,b", False),
        ("1,4,a", "0,2,b", False),
        ("0,,a", "0,3,b", False),
    ],
)
def test_a_stay_holds_until_it_is_corrected(labelling, first, later, holds):
    stay = add_stay(found := labelling(), first)
    add_stay(found, later)
    assert found.lookup.holds(stay) == holds


def test_purging_a_correction_does_not_bring_back_the_place_that_it_corrected(labelling):
    add_stay(found := labelling(), "0,4,a")
    add_stay(found, "1,2,b")
    assert found.lookup.remove(lambda *_: True, AT_NOON + 2_000_000) == 1
    labels = found.lookup.labels(("p7", "gps"), [(AT_NOON + n * 1_000_000, "") for n in range(4)])
    assert list(map(len, labels)) == [0, 0, 1, 1]


def test_a_stay_is_in_its_rows_zone(labelling):
    found = labelling()
    stay = "2026-03-01 13:00,2026-03-01 13:30,Europe/Berlin,gym"
    found.add("p7/semantic_location", f"start,end,timezone,place\n{stay}")
    assert (found.of("p7/gps"), found.of("p7/gps", NOON + 3600)) == (["location=gym"], [])


@pytest.mark.parametrize("zone", ["", "CST", "Mars/Olympus"])
def test_a_row_whose_zone_is_in_doubt_is_refused(zone):
    lines = (f"2026-03-01 13:00:00,{cell},58" for cell in (zone, "Europe/Berlin"))
    problem, row = read("\n".join(["timestamp,timezone,bpm", *lines]))
    assert row.time == NOON * 1_000_000
    assert "time zone" in problem.error


@pytest.mark.parametrize("text", ["1511122233,2026-03-01 12:00:00,12", f"when,user\n{NOON},p7"])
def test_a_table_whose_time_is_in_doubt_is_refused(text):
    with pytest.raises(Refused, match="timestamp"):
        read(text)


def test_a_header_that_gives_the_unit_is_a_header():
    table = SensorTable(f"timestamp_ms,user,x\n{NOON}000,p7,1", Limits())
    assert (table.column(*USERS), [row.time for row in table]) == (1, [AT_NOON])


def test_the_participants_component_can_be_set(labelling):
    for component, expected in ((0, []), (2, ["location=gym"])):
        found = labelling("", component)
        found.add("s1/p7/phone/semantic_location", f"start,end,place\n{NOON},,gym")
        assert found.of("s1/p7/watch/pulse") == expected


MAPPING = """streams
{
  1, /lab/p7/gps
  2, /lab/p7/places ; A comment.
  3, /lab/p7/battery
}
attribute-mapping
{
  /lab/ATTRIBUTE/location/gym
  {
    source 2
    column semantic_location
    applied_to 1,9
  }
}"""


def test_the_mapping_says_which_streams_get_which_labels(labelling):
    found = labelling(MAPPING)
    found.add("p7/places", stays(("gym", "p7")))
    assert (found.of("p7/gps"), found.of("p7/battery")) == (["location=gym"], [])
    found.add("p7/places", stays(("gym", "p7"), ("home", "p7")))
    assert found.of("p7/gps") == ["location=gym", "location=unknown"]
    assert "no stream 9" in read_mapping(MAPPING, Layout("/lab")).warnings[0]
    with pytest.raises(Refused, match="Line 9"):
        read_mapping(MAPPING.replace("column", "colum"), Layout("/lab"))


@pytest.mark.parametrize(
    "text",
    [
        "Datum;Uhrzeit;Pegel\n01.03.2026;12:00;8,1",
        "id,level,Sample Date\n7,8.1,1-Mar-26 12:00",
        "# time,tz,level\n2026-03-01 07:00,EST,8.1",
    ],
)
def test_the_time_is_found_as_in_any_table_and_the_row_stays_as_written(text):
    assert [(row.time, row.text.decode()) for row in read(text)] == [(AT_NOON, text.split("\n")[1])]
