import io
import subprocess
import sys
from datetime import date
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from factmesh.client.frames import frame_as_parquet, frame_of_results, is_frame
from factmesh.errors import Refused

COLUMNS = {"well": ["007", None], "day": [date(2027, 3, 1), None], "ph": [7.125, 6.0]}


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_a_frame_is_sent_with_its_types(make):
    assert is_frame(frame := make(COLUMNS))
    assert pq.read_table(io.BytesIO(frame_as_parquet(frame))).to_pydict() == COLUMNS


def test_a_named_pandas_index_is_a_column_and_row_numbers_are_not():
    frame = pd.DataFrame({"well": ["A", "B", "C"], 2027: [1, 2, 3]}).iloc[[2, 0]]
    for table in (frame, frame.set_index("well")):
        read = pq.read_table(io.BytesIO(frame_as_parquet(table))).to_pydict()
        assert read == {"well": ["C", "A"], "2027": [3, 1]}


@pytest.mark.parametrize("labels", [["A", "B"], list(pd.date_range("2027-03-01", periods=2))])
def test_an_unnamed_pandas_index_of_labels_is_not_lost(labels):
    frame = pd.DataFrame({"level": [1, 2]}, index=labels)
    read = pq.read_table(io.BytesIO(frame_as_parquet(frame))).to_pydict()
    assert read == {"index": labels, "level": [1, 2]}


def test_a_column_of_mixed_types_is_refused():
    with pytest.raises(Refused, match="column lot"):
        frame_as_parquet(pd.DataFrame({"lot": [1, "x"]}))


def test_results_become_typed_columns():
    def term(value, kind):
        datatype = f"http://www.w3.org/2001/XMLSchema#{kind}"
        return {"type": "literal", "value": value, "datatype": datatype}

    columns = {
        "n": [term("9007199254740993", "integer"), None],
        "ph": [term("7.10", "decimal"), term("6", "integer")],
        "sum": [term("1234567890123456.78", "decimal"), None],
        "avg": [term("3783.333333333333333333", "decimal"), None],
        "day": [term("2027-03-01", "date"), None],
        "bad": [term("2027-02-30", "date"), None],
        "mixed": [term("1", "integer"), {"type": "uri", "value": "x:a"}],
    }
    bindings = [{name: terms[n] for name, terms in columns.items() if terms[n]} for n in (0, 1)]
    results = {"head": {"vars": list(columns)}, "results": {"bindings": bindings}}
    first = [2**53 + 1, 7.1, Decimal("1234567890123456.78"), 11350 / 3]
    first += [date(2027, 3, 1), "2027-02-30", "1"]
    assert list(frame_of_results(results, "polars").row(0)) == first
    assert list(frame_of_results(results, "pandas").iloc[0]) == first
    assert frame_of_results(results, "pandas")["avg"].dtype == "float64"
    assert frame_of_results(results, "arrow")["ph"].to_pylist() == [Decimal("7.10"), 6]


def test_the_client_imports_no_library_of_frames():
    program = "import sys, factmesh.client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"pandas", "polars", "pyarrow", "duckdb", "numpy"}.isdisjoint(modules)
