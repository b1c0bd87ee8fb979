"""Places and policies that change after the rows have come."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmesh.errors import Refused
from factmesh.ndn.consumer.progress import Progress, read_progress
from tests.ndn.study import NOON, rows, stamp
from tests.support import command

GYM, HOME = "/ATTRIBUTE/location/gym", "/ATTRIBUTE/location/home"


def new_rows(reader):
    return [one.row for one in reader.rows(once=True)]


def test_late_and_corrected_places_relabel_rows_and_nobody_gets_one_twice(study):
    def unlabelled():
        return sum(one.unlabelled for one in study.status.streams if "/late/" in one.name)

    study.ingest("late/pulse", lines := rows(6))
    gym, everything = (
        study.grant("/gym", ["/late/pulse", GYM]),
        study.grant("/all", ["/late/pulse"]),
    )
    with study.reader(gym) as coach, study.reader(everything) as steward:
        assert (new_rows(coach), new_rows(steward), unlabelled()) == ([], lines, 6)
        study.stay("late", (NOON, NOON + 4, "gym"))
        study.drain()
        assert (new_rows(coach), new_rows(steward), unlabelled()) == (lines[:4], [], 2)
        study.stay("late", (NOON + 2, NOON + 4, "home"))
        study.drain()
        assert study.read(gym) == lines[:2]
        study.stay("late", (NOON, NOON + 5, "gym"))
        study.drain()
        assert (new_rows(coach), new_rows(steward)) == (lines[4:5], [])
    assert sorted(study.read(everything)) == lines


def test_a_stay_that_was_corrected_comes_back_only_under_a_new_id(study, tmp_path):
    def send(*stays):
        result = study.stay("back", *stays)
        study.drain()
        return [one.row for one in result.problems], study.read(grant)

    gym, home = (NOON, NOON + 4, "gym"), (NOON, NOON + 4, "home")
    study.ingest("back/pulse", lines := rows(4))
    grant = study.grant("/back", ["/back/pulse", GYM])
    assert (send(gym), send(home)) == (([], lines), ([], []))
    assert send((NOON + 9, NOON + 10, "work"), gym) == ([2], [])
    assert (send(gym), send(home)) == (([1], []), ([], []))
    (path := tmp_path / "stay.csv").write_text(f"start,end,place\n{NOON},{NOON + 4},Gym")
    ingest = ("ndn", "ingest", path, "--stream", "back/semantic_location")
    assert "--id" in study.site.run(*ingest).stderr
    assert study.site.run(*ingest, "--id", "again").returncode == 0
    assert send(home) == ([1], lines)
    assert send((NOON, NOON + 5, "home")) == ([], [])
    study.client.ndn_purge("back", before=f"{stamp(NOON + 1)}Z")
    assert send(gym, (NOON + 11, NOON + 12, "work")) == ([1], [])


def test_rows_get_their_user_when_they_come_again_with_its_column_named(study):
    lines = [f"{user},{row}" for user in ("11", "22", "33") for row in rows(2)]
    assert "'Id'" in study.ingest("fit/all", lines, "Id,timestamp,value").warnings[0]
    assert "column named user" in study.site.run("ndn", "status").stderr
    stays = [f"{user},{NOON},{NOON + 9},gym" for user in ("11", "22", "33")]
    study.ingest("fit/semantic_location", stays, "user,start,end,place")
    gym, everything = study.grant("/fit", ["/fit/all", GYM]), study.grant("/any", ["/fit/all"])
    with study.reader(everything) as steward:
        assert (new_rows(steward), study.read(gym)) == (lines, [])
        study.client.ndn_purge("fit/33")
        assert study.ingest("fit/all", lines, "participant,timestamp,value").refused == 2
        study.drain()
        assert (new_rows(steward), sorted(study.read(gym))) == ([], lines[:4])
    study.client.ndn_purge("fit/11")
    assert study.read(everything) == lines[2:4]


def test_an_overlapping_upload_doubles_no_row(study):
    def send(lines):
        numbered = [f"{n},{line}" for n, line in enumerate(lines)]
        return study.ingest("overlap/a", numbered, ",timestamp,value")

    first, second, third = rows(3)
    send([first, second, second])
    assert "again: 2" in send([second, second, second, third]).warnings[0]
    found = study.read(study.grant("/overlap", ["/overlap"]))
    assert [row.partition(",")[2] for row in found] == [first, second, second, second, third]


def test_rows_that_differ_only_in_an_unnamed_time_column_all_count(study):
    lines = [f"{stamp(NOON + n)},60" for n in range(4)]
    study.ingest("indexed/a", lines[:2], ",pulse")
    study.ingest("indexed/a", lines[1:], ",pulse")
    assert study.read(study.grant("/indexed", ["/indexed"])) == lines


def test_resuming_gives_the_rows_that_a_wider_policy_adds(study, tmp_path):
    def resume():
        arguments = ("read", tmp_path / "grant", "--once", "--resume", tmp_path / "place")
        printed = command("--home", study.readers, "ndn", *arguments).stdout
        return [json.loads(line)["row"] for line in printed.splitlines()]

    study.ingest("wider/a", lines := rows(4))
    (tmp_path / "grant").write_text(study.grant("/wider", ["/wider", f"from {NOON + 2}"]))
    assert resume() == lines[2:]
    study.grant("/wider", ["/wider"])
    assert resume() == lines[:2]


def test_resuming_from_positions_alone_repeats_no_relabelled_row_and_misses_none(study):
    study.stay("old", (NOON, NOON + 2, "gym"))
    study.ingest("old/a", lines := rows(3))
    grant = study.grant("/old", ["/old/a"], [HOME])
    with study.reader(grant) as reader:
        assert new_rows(reader) == lines[:2]
        saved = json.dumps(reader.positions).encode()
    study.stay("old", (NOON, NOON + 3, "park"))
    with study.reader(grant) as reader:
        reader.progress = read_progress(saved)
        reader.write_table("csv", table := io.BytesIO())
    assert table.getvalue().decode().split() == [
        *("stream,time,timestamp,value", "/factmesh/old/a,2026-03-01T12:00:02.000000Z,2026-03-01"),
        "12:00:02,2",
    ]


def test_a_reader_is_told_of_withheld_rows_and_gets_them_later(study):
    grant, told = study.grant("/driver", ["/cars/a"], ["/ATTRIBUTE/location/bar"]), []
    study.stay("cars", (NOON, NOON + 1, "car"))
    study.ingest("cars/a", lines := rows(1))
    with study.reader(grant, on_withheld=told.append) as reader:
        assert new_rows(reader) == []
        assert "withheld" in told[0]
        study.stay("cars", (NOON + 5, NOON + 6, "bar"))
        assert new_rows(reader) == lines


def test_a_grant_that_is_revoked_before_its_first_use_gives_nothing(study):
    study.ingest("unused/a", rows(2))
    grant = study.grant("/unused", ["/unused"])
    study.client.ndn_revoke("/unused")
    with study.reader(grant) as reader:
        assert (new_rows(reader), reader._key.leaves) == ([], [])
        assert "revoked" in reader.ending


def test_the_status_has_policies_in_words_and_counts_refused_payloads(study):
    study.grant("/words", ["/words", f"from {NOON}"], ["/words/gps", HOME])
    before = study.status.refused_payloads
    with pytest.raises(Refused):
        study.ingest("words/a", ["1"], "level")
    assert study.status.refused_payloads == before + 1
    assert [one.allows for one in study.status.grants if one.reader == "/words"] == [
        "rows under /words, not under /words/gps, with one known location that is not home, "
        "from 2026-03-01T12:00:00Z"
    ]


@given(st.lists(st.integers(0, 12)))
def test_progress_holds_just_the_serial_numbers_that_were_added(serials):
    progress = Progress()
    for serial in serials:
        progress.add("a", serial)
    assert {n for n in range(-1, 14) if progress.has("a", n)} == set(serials)
    assert len(bounds := progress.delivered.get("a", [])) == len(set(bounds))


def test_a_resume_file_of_positions_alone_is_read():
    assert read_progress(b'{"/a": 3}') == Progress({"/a": 3})
