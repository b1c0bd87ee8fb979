"""Rows that the first release stored with another time than they get now."""

from types import SimpleNamespace

import pytest

from factmesh.config.limits import Limits
from factmesh.formats import times
from factmesh.ndn.ingest.columns import identity_of
from factmesh.ndn.ingest.redated import redated
from factmesh.ndn.ingest.sensor_csv import SensorTable


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("date,hour,v / 2026-03-01,9,1 / 2026-03-01,10,2", "00:00"),
        ("date,hour,minute,v / 2026-03-01,9,5,1 / 2026-03-01,10,6,2", "00:00"),
        ("time,tz,v / 2026-03-01 09:00,Asia/Tokyo,1 / 2026-03-01 10:00,Asia/Tokyo,2", "09:00"),
        ("date,time,tz / 2026-03-01,09:00,Asia/Tokyo / 2026-03-01,10:00,Asia/Tokyo", "09:00"),
    ],
)
def test_such_a_row_is_refused_with_the_cause_and_a_new_one_is_not(text, stored):
    table = SensorTable(text.replace(" / ", "\n"), Limits())
    rows = [(row, identity_of(table, row.cells, "")) for row in table]
    time = times.read(f"2026-03-01T{stored}:00Z")
    ledger = SimpleNamespace(
        moments=lambda _, first, last: {rows[0][1]: {time}} if first <= time <= last else {}
    )
    (problem,) = redated(ledger, 1, table, rows, set()).values()
    assert (problem.row, "an earlier version" in problem.error) == (1, True)
