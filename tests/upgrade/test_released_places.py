"""Places that the released version stored from one file for several participants."""

import sqlite3
from contextlib import closing

import pytest

from tests.ndn import study
from tests.ndn.study import NOON, stamp
from tests.support import wait_for
from tests.upgrade.daemons import CURRENT, RELEASED
from tests.upgrade.stored import ndn_rows

STAYS = [
    ("p7", 0, 2, "hospice"),
    ("p7", 2, 4, "library"),
    ("p8", 0, 2, "home"),
    ("p8", 2, 4, "library"),
]
PULSES = [f"{stamp(NOON + n)},{user}" for n in (1, 3) for user in ("p7", "p8")]


def in_columns(user, start, end, place):
    return f"{stamp(NOON + start)};{stamp(NOON + end)};{place};{user}"


def in_a_spark_row(user, start, end, place):
    times = (f"datetime.datetime(2026, 3, 1, 12, 0, {second})" for second in (start, end))
    return f'{NOON + start},"Row({", ".join(times)})",{place},{user}'


@pytest.mark.parametrize(
    ("lookup", "header", "line"),
    [
        ("ndn.sqlite", "start;end;place;subject", in_columns),
        ("places.sqlite", "timestamp,window,place,patient_id", in_a_spark_row),
    ],
)
def test_places_label_and_are_purged_by_their_subject(new_daemon, lookup, header, line):
    def send(stream, lines, header):
        site.api("POST", "/v1/ndn/payloads", study.payload(f"study/{stream}", lines, header))
        wait_for("the NDN queue", lambda: not site.api("GET", "/v1/ndn")["queue_bytes"])

    def read(stream):
        return [row for name, row in ndn_rows(site, reader, grant) if name.endswith(stream)]

    settings = {"enabled": True, "receiver": False, "listen": "127.0.0.1:0", "lookup": lookup}
    site = new_daemon(RELEASED, "site").configure({"ndn": settings}).start().ready()
    reader = new_daemon(CURRENT, "reader").configure()
    send("gps_semantic_location", [line(*stay) for stay in STAYS], header)
    send("early", PULSES, "timestamp,user")
    policy = study.policy("/ann", study.section(["/study"], ["/ATTRIBUTE/location/hospice"]))
    request = {"request": reader.cli("ndn", "request", "/ann"), "policy": policy}
    grant = site.api("POST", "/v1/ndn/grants", request)["grant"]
    assert read("early") == PULSES[2:]  # Each row has the places of both.
    site.stop()

    site.program = CURRENT
    site.start().ready()
    send("late", PULSES, "timestamp,user")
    late = read("late")
    site.cli("ndn", "purge", "study/p7", "--yes")
    with closing(sqlite3.connect(site.home / "data" / "ndn" / lookup)) as db:
        kept = sorted(db.execute("SELECT user, value FROM episodes"))
    assert (late, kept) == (PULSES[1:], [("p8", "home"), ("p8", "library")])
    assert read("early") == read("late") == PULSES[1::2]
    site.cli("ndn", "purge", "study/gps_semantic_location", "--yes")
    site.stop()
    for path in (site.home / "data" / "ndn").glob("*.sqlite*"):
        assert b"library" not in path.read_bytes()
    with closing(sqlite3.connect(site.home / "data" / "ndn" / lookup)) as db:
        assert not db.execute("SELECT * FROM episodes").fetchall()
