import csv
import gzip
import io
import json
import re
import tracemalloc
from datetime import date, timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmesh.errors import Refused, TooLarge
from factmesh.formats.tables import ReadOptions, Table, delimited, read_schema

CLEAN = "well,depth,ok\nW-1,1234.5,true\nW 2,-0.25,false\n"
ROWS = [("W-1", "1234.5", "true"), ("W 2", "-0.25", "false")]


def read(data, *fields, **options):
    """The table, and its rows with each refusal as text."""
    data = data if isinstance(data, bytes) else data.replace(" / ", "\n").encode()
    known = read_schema(json.dumps({"fields": fields}).encode())
    with Table(data, ReadOptions(**options), known) as table:
        found = [f"{n}: {row}" if isinstance(row, Refused) else row for n, row in table.rows()]
    return table, found


def rows(data, *fields, **options):
    return read(data, *fields, **options)[1]


def column(*cells, field=None, separator=",", **options):
    data = f"id{separator}v\n" + "".join(f'r{separator}"{cell}"\n' for cell in cells)
    table, found = read(data, {"name": "v", **(field or {})}, **options)
    values = [row if isinstance(row, str) else row[1] for row in found]
    return table.schema.fields[1].datatype.partition("#")[2], values


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "german": "well;depth;ok\nW-1;1.234,5;TRUE\nW 2;-0,25;FALSE",
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "brackets": CLEAN.replace("-0.25", "(0.25)"),
    "trailing minus": CLEAN.replace("-0.25", "0.25-"),
    "typeset minus": CLEAN.replace("-0.25", "−0.25"),
    "full width": CLEAN.replace("1234.5", "１２３４．５"),
    "commented header": "# " + CLEAN,
    "marked": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
}
WITH_WARNING = {
    "declared": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Wells of 2027,,\n\n" + CLEAN,
    "comment": "# a, b, c\n" + CLEAN,
    "many comments": "# about\n" * 70 + CLEAN,
    "comment above a commented header": "# logger 7\n# " + CLEAN,
    "grouped header": "Place,,State\n" + CLEAN,
    "joined files": CLEAN.replace("W 2", "\ufeffwell,depth,ok\nW 2"),
    "total": CLEAN + "Total,1234.25,\n",
    "rounded total": CLEAN + "Summe,1234.3,\n",
    "unlabelled total": CLEAN + ",1234.25,\n",
    "total first": CLEAN.replace("ok\n", "ok\nTOTAL,1234.25,\n"),
    "total and mean": CLEAN + "Total,1234.25,\nAverage,617.1,\n",
    "subtotals": CLEAN.replace("true\n", "true\nSubtotal,1234.5,\n") + "Subtotal,-0.25,\n",
    "total and source": CLEAN + "Total,1234.25,\n,,\nSource: lab,,\n",
    "short note": CLEAN + "\nMeasured by the lab\n",
    "row count": CLEAN + "(2 rows)\n",
}


@pytest.mark.parametrize("name", SAVED | WITH_WARNING)
def test_a_file_as_it_is_really_saved_reads_like_a_clean_one(name):
    table, found = read((SAVED | WITH_WARNING)[name])
    assert (table.names, found) == (["well", "depth", "ok"], ROWS)
    assert [field.type for field in table.schema.fields] == ["string", "number", "boolean"]
    assert bool(table.notes) == (name in WITH_WARNING)


@pytest.mark.parametrize(
    "cells",
    [
        ["12345", "01234"],
        ["192.168.100.200", "192.168.100.201"],
        ["12E3", "3100"],
        ["555 123 456", "555123457", "22 123 456", "112"],
        ["555.123.456", "555.123.457"],
        ["+49", "+1", "+44"],
        ["1", "2", "A3"],
        ["<0.5", "0.7", "0.8"],
        ["(1)", "(2)"],
        ["NA", "DE"],
        ["true", "maybe"],
        ["1,2,3", "2,2"],
        ["1234-56-78", "2027-03-01"],
        ["14/03/2027", "15/03/2027"],
        [" a ", " ", "a\nb"],
    ],
)
def test_a_column_with_a_cell_of_no_other_type_is_text_as_written(cells):
    assert column(*cells) == ("string", cells)


@pytest.mark.parametrize(
    ("cells", "datatype", "values"),
    [
        (["3750", "NA", "#DIV/0!", "", "+38"], "integer", ["3750", None, None, None, "38"]),
        (["2.1", "2.10", "3", ".5"], "decimal", ["2.1", "2.10", "3", "0.5"]),
        (["+3", "+1", "-2"], "integer", ["3", "1", "-2"]),
        (["1 234", "2 345"], "integer", ["1234", "2345"]),
        (["1 234 567", "87"], "integer", ["1234567", "87"]),
        (["83 200 000", "5 400 000", "340 000"], "integer", ["83200000", "5400000", "340000"]),
        (["555 123 456", "555 123 456.5"], "decimal", ["555123456", "555123456.5"]),
        (["1234567890123456.78"], "decimal", ["1234567890123456.78"]),
        (["7.125", "6.875"], "decimal", ["7.125", "6.875"]),
        (["1,234", "1,234,567"], "integer", ["1234", "1234567"]),
        (["1,234", "2,05"], "decimal", ["1.234", "2.05"]),
        (["1e-50", "12E3", "-Inf"], "double", ["1e-50", "12E3", "-INF"]),
        (["2027-03-01", "n/a"], "date", ["2027-03-01", None]),
        (
            ["2027-03-01", "2027-03-01 09:30", "2027-03-01T24:00:00Z", "2027-03-01 09:30:00.10+01"],
            "dateTime",
            [
                *("2027-03-01T00:00:00", "2027-03-01T09:30:00", "2027-03-02T00:00:00Z"),
                "2027-03-01T09:30:00.10+01:00",
            ],
        ),
    ],
)
def test_a_column_has_one_type_and_its_cells_keep_their_digits(cells, datatype, values):
    assert column(*cells) == (datatype, values)


@pytest.mark.parametrize(
    "data",
    [
        'well,ph / A,7.125 / B,6.875 / C,"7,25"',
        "well;ph / A;7.125 / B;6.875 / C;7,25",
        "well;ph / A;7,125 / B;6,875 / C;7.25",
        "well;ph;t / A;7.125;2,5",
        'id,list / a,2 / b,0 / c,"2,2"',
        "id\tlist / a\t2 / b\t0 / c\t2,2",
        'a,b / x,"1,234"',
        'a,b / x,"1,234" / y,n.a.',
        "a;b / x;1.234",
        "a;b / 1.5;2,5",
        'id,x,y / a,1.5,2 / b,2.5,"2,2"',
        'id,x,y / a,0,2 / b,"0,2","2,2"',
    ],
)
def test_an_ambiguous_number_refuses_the_file_and_names_just_the_options_that_work(data):
    def works(**options):
        return not any(isinstance(row, str) for row in rows(data, **options))

    with pytest.raises(Refused, match=r"Line \d: .* is ambiguous") as refusal:
        read(data)
    text = str(refusal.value)
    assert re.findall("--decimal (.)", text) == [mark for mark in ".," if works(decimal=mark)]
    assert works(text=tuple(re.findall(r"--text '(\w+)'", text)))


def test_the_option_for_a_point_works_against_a_schemas_decimal_comma():
    field = {"type": "number", "decimalChar": ","}
    with pytest.raises(Refused, match=r"Give --decimal \."):
        column("1.234", field=field)
    assert column("1.234", field=field, decimal=".") == ("decimal", ["1.234"])


def test_the_earliest_cells_are_the_examples():
    with pytest.raises(Refused, match=r"Line 2: 7\.125 is ambiguous beside 7,25 on line 4"):
        read("well;ph / A;7.125 / B;6.875 / C;7,25")
    assert read("n / 1 / 2 / 3 / 4")[0].samples == {"n": ["1", "2", "3"]}


def test_options_settle_a_column():
    assert column("1,234", decimal=".") == ("integer", ["1234"])
    assert column("1,234", decimal=",") == ("decimal", ["1.234"])
    assert column("1,234", text=("v",)) == ("string", ["1,234"])
    assert column("1", "ND", "-999", na=("ND", "-999")) == ("integer", ["1", None, None])
    assert column("090", "45%", "1.50 %", number=("v",)) == ("decimal", ["90", "45", "1.50"])
    assert column("2/3/27", date_order="mdy") == ("date", ["2027-02-03"])
    assert column("2027-07-01 12:00", zone="Europe/Berlin")[1] == ["2027-07-01T12:00:00+02:00"]
    *values, refusal = column("7.125", "7,25", decimal=".")[1]
    assert values == ["7.125"]
    assert refusal.startswith("3: '7,25' in the column 'v' is not a number")


def test_a_remembered_decimal_comma_never_multiplies_an_export_by_a_thousand():
    assert column("7.125", "7.25", decimal=",")[1] == ["7.125", "7.25"]
    assert column("7.125", "7.25", field={"type": "number", "decimalChar": ","})[1][0] == "7.125"
    with pytest.raises(Refused, match="ambiguous"):
        column("7.125", decimal=",")
    assert column("7.125", decimal=",", separator=";")[1] == ["7125"]


@pytest.mark.parametrize(
    ("field", "cell", "value"),
    [
        ({"type": "string"}, "10001", "10001"),
        ({"type": "string"}, "NA", "NA"),
        ({"type": "string", "missingValues": ["NA"]}, "NA", None),
        ({"type": "integer"}, "3750.0", "3750"),
        ({"type": "number"}, "2,2", "2.2"),
        ({"type": "number"}, "1.50e-3", "0.00150"),
        ({"type": "number", "decimalChar": ",", "groupChar": "."}, "1.234,5", "1234.5"),
        ({"type": "boolean", "trueValues": ["ja"]}, "ja", "true"),
        ({"type": "date"}, "14/03/2027", "2027-03-14"),
        ({"type": "date"}, "2027-03-14 00:00:00", "2027-03-14"),
        ({"type": "date", "format": "%m/%d/%Y"}, "02/03/2027", "2027-02-03"),
        ({"type": "date", "format": "%m/%d/%Y"}, "2027-02-03", "2027-02-03"),
        ({"type": "time"}, "9:30 pm", "21:30:00"),
        ({"type": "integer", "constraints": {"minimum": 9, "enum": [10]}}, "10", "10"),
    ],
)
def test_a_schema_steers_the_parsing(field, cell, value):
    assert column(cell, field=field)[1] == [value]


@pytest.mark.parametrize(
    ("field", "cell", "cause"),
    [
        ({"type": "integer"}, "7.5", "not a whole number"),
        ({"type": "integer"}, "01234", "leading zero"),
        ({"type": "date"}, "2027-02-30", "not a date"),
        ({"type": "date"}, "2027-02-03 09:30", "not a date"),
        ({"type": "number", "constraints": {"maximum": 14}}, "14.1", "maximum 14"),
        ({"type": "string", "constraints": {"required": True}}, "", "required"),
        ({"type": "string", "constraints": {"pattern": "[A-Z]+"}}, "Ab", "pattern"),
    ],
)
def test_a_cell_that_breaks_the_schema_refuses_its_row(field, cell, cause):
    (refusal,) = column(cell, field=field)[1]
    assert refusal.startswith("2: ")
    assert cause in refusal


def test_dates_are_read_only_where_the_file_allows_one_order():
    assert column("02/03/2027", "03/14/2027", field={"type": "date"})[1][0] == "2027-02-03"
    with pytest.raises(Refused, match=r"2027-03-02 \(--date-order dmy\) or 2027-02-03"):
        column("02/03/2027", field={"type": "date"})
    with pytest.raises(Refused, match=r"Line 3.*another order than line 2"):
        column("14/03/2027", "03/14/2027", field={"type": "date"})


@pytest.mark.parametrize(
    ("data", "at", "cause"),
    [
        (CLEAN.replace("ok\n", "ok\n,m,\n"), 0, "2: The row holds units"),
        (CLEAN + "W-3,1,5,true\n", 2, "4: The row has 4 cells"),
        (CLEAN + "W-3,1\n", 2, "4: The row has 2 cells"),
        (CLEAN + 'B,",true\nC,",false\n', 2, "4: A quote spans lines 4 to 5"),
    ],
)
def test_a_row_that_is_no_record_is_named_and_the_rest_are_read(data, at, cause):
    found = rows(data)
    assert found.pop(at).startswith(cause)
    assert found == ROWS


def test_a_row_named_total_is_a_record_unless_it_is_the_sum():
    assert rows("firm,n / Shell,103 / BP,87 / Total,102")[2] == ("Total", "102")
    assert rows("firm,n / A,1 / B,2 / C,3")[2] == ("C", "3")
    assert rows("firm,n / A,1 / B,2 / Total,3", text=("firm",))[2] == ("Total", "3")
    assert rows("year,n / 2026,1 / 2027,2 / Total,3") == [("2026", "1"), ("2027", "2")]
    assert len(rows("code,name,flag / AFG,Afghanistan,1 / ALB,Albania,0 / SOM,Somalia,1")) == 3
    assert len(rows("firm,seat,n,m / Shell,London,9,1 / BP,London,8,0 / Total,Paris,7,1")) == 3
    assert len(rows("firm,unit,n,m / Shell,kg,9,1 / BP,kg,8,0 / Total,kg,17,1")) == 2
    assert rows("city,n / Bonn,1 / , / New York,")[1] == ("New York", None)


@pytest.mark.parametrize(
    ("data", "names"),
    [
        ("time,flag,flag,flag2 / 1,a,b,c", ["time", "flag", "flag3", "flag2"]),
        ("country,2026,2027 / DE,1.5,2", ["country", "2026", "2027"]),
        ("sample,400,410,420 / a,1,2,3", ["sample", "400", "410", "420"]),
        ("place,2027-03-01 / a,1", ["place", "2027-03-01"]),
        ("Staff,\nname,role / a,b", ["name", "role"]),
        ("# of wells,place / 1,a", ["# of wells", "place"]),
        (",n / a,1", ["column1", "n"]),
        ("remark / fine / wet, muddy / dry", ["remark"]),
        ("a,b,c / x,, / y,, / z,,", ["a", "b", "c"]),
    ],
)
def test_headers(data, names):
    table, found = read(data)
    assert table.names == names
    assert len(found) == data.count(" / ")
    assert all(isinstance(row, tuple) for row in found)


def test_a_title_that_may_be_the_header_is_left_to_the_user():
    data = "remark / wet, muddy / dry, firm"
    with pytest.raises(Refused, match=r"--header 1.*--header 2"):
        read(data)
    assert rows(data, header=1) == [("wet, muddy",), ("dry, firm",)]
    assert rows(data, header=2) == [("dry", "firm")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "no row"),
        ("1,2 / 3,4", "Add a header"),
        ("2027-03-01,north,1.5 / 2027-03-02,north,2.5", "no header"),
        ("14/03/2027,north / 15/03/2027,south", "no header"),
        ("Smith,1984 / Jones,1990", "no header"),
        ('a,b / 1,2 / "3,4 / ', "line 3"),
        ("a,b\nSüd,1".encode("cp1252"), "Line 2 .* --encoding windows-1252 it reads 'Süd,1'"),
        ("a,b\nx,1".encode("utf-16-le"), "--encoding utf-16-le"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(Refused, match=cause):
        read(data)


def test_an_encoding_is_given_and_never_detected():
    assert rows("a,b\nSüd,1".encode("cp1252"), encoding="windows-1252") == [("Süd", "1")]
    assert rows("a,b\nSüd,1".encode("utf-8-sig"), encoding="windows-1252") == [("Süd", "1")]
    for name in ("klingon", "zlib", "\0"):
        with pytest.raises(Refused, match="no encoding"):
            read(CLEAN, encoding=name)


def test_unpacking_is_bounded():
    with pytest.raises(TooLarge):
        Table(gzip.compress(b"a,b\n" * 10_000), most_bytes=1000)


def test_the_last_cell_of_a_long_file_decides_its_column_and_lines_stay_right():
    data = "id,zip,note\n" + "".join(f'{n},{n},"a\nb"\n' for n in range(12_000)) + "1,01,c\n2\n"
    table, found = read(data)
    assert [field.type for field in table.schema.fields] == ["integer", "string", "string"]
    assert found[:-2] == [(str(n), str(n), "a\nb") for n in range(12_000)]
    assert found[-1].startswith("24003: The row has 1 cell and")


CELLS = st.tuples(
    st.text('xyzé漢,;|\t"\n ', max_size=6).map("w{}w".format),
    st.none() | st.integers(),
    st.decimals(-(10**20), 10**20, places=2),
    st.integers(0, 40_000).map(lambda days: date(1950, 1, 1) + timedelta(days)),
)


@given(st.lists(CELLS, min_size=1, max_size=8), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_is_read_back_and_again_under_its_schema(records, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("word", "whole", "real", "day"), *records])
    expected = [tuple(None if cell is None else str(cell) for cell in row) for row in records]
    table, found = read(text.getvalue().encode())
    assert found == expected
    assert rows(text.getvalue().encode(), *msgspec.to_builtins(table.schema.fields)) == expected


def test_a_wide_table_is_read_and_a_wider_one_is_refused():
    def wide(count):
        return ",".join(f"c{number} " for number in range(count)) + "\n" + "x ," * count

    assert len(rows(wide(5000))[0]) == 5000
    with pytest.raises(Refused, match="100,000 columns"):
        read(wide(100_001))


@pytest.mark.parametrize(
    "text", ['[\n{"a":1},\n{"a":2}\n]', '{"a":1}\n{"a":2}', "<!DOCTYPE html>\n<html>\n</html>"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_document_is_not_read_as_one_column(text, encoding):
    with pytest.raises(Refused, match="JSON, XML or a web page"):
        read(text.encode(encoding))
    assert rows(text.encode(encoding), header=1)


def test_numbers_that_may_be_codes_are_text_until_the_user_chooses():
    assert "--number" in read("id,v / a,555 123 456")[0].notes[0]
    assert column("555 123 456", number=("v",))[1] == ["555123456"]
    assert column("+49", field={"type": "integer"})[1] == ["49"]
    assert column("1 234,5", "87,0", separator=";") == ("decimal", ["1234.5", "87.0"])


@pytest.mark.parametrize(
    ("end", "is_refused"),
    [
        ("#2,", False),
        ("Total,102 / Bank of America,", True),
        (", / Bank of America,", True),
        ("# of wells drilled,", True),
        ("*Acme,", True),
        ("2 rows,", True),
        ("Source: lab, / Acme,", True),
    ],
)
def test_a_last_row_that_may_be_a_record_is_never_left_out(end, is_refused):
    data, record = f"firm,n / Shell,103 / BP,87 / {end}", (end.split(" / ")[-1][:-1], None)
    last = rows(data)[-1]
    assert last.endswith("give --text 'firm'.") if is_refused else last == record
    assert rows(data, text=("firm",))[-1] == record


def test_a_sentence_below_a_column_of_years_is_a_note():
    assert rows("year,n / 2026,1 / 2027,5 / * Figures are provisional,")[-1] == ("2027", "5")


def test_a_row_that_is_far_too_wide_is_refused_before_it_is_split():
    tracemalloc.start()
    try:
        with pytest.raises(Refused, match="100,000 columns"):
            read(b"ab," * 1_000_000)
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("separator", "quote"), [(",", '"'), ("\t", "")])
def test_the_commas_in_one_cell_are_no_columns(separator, quote):
    shape = "1 2," * 200_000 + "x"
    text = f"id{separator}shape\n1{separator}{quote}{shape}{quote}\n2{separator}y\n"
    assert read(text.encode())[1] == [("1", shape), ("2", "y")]


def test_a_line_that_does_not_end_is_refused(monkeypatch):
    monkeypatch.setattr(delimited, "_LONGEST_LINE", 1 << 20)
    with pytest.raises(Refused, match="over 1 MiB"):
        read(b"a\n" + b"x" * (2 << 20))


def test_rows_are_counted_as_they_are_read():
    def check_rows(count):
        counts.append(count)
        raise Refused("Too many.")

    counts = []
    with pytest.raises(Refused, match="Too many"):
        Table(b"a,b\n" + b"1,2\n" * 1_000_000, check_rows=check_rows)
    assert 0 < max(counts) < 100_000


@pytest.mark.parametrize("odd", ["2009", "2001?", "unknown", "2027-02-30"])
def test_a_cell_that_makes_a_column_of_dates_text_is_named(odd):
    data = f"id,v / a,1957-03-04 / b,{odd} / c,2017-07-26 / d,2012-12-31"
    (note,) = read(data)[0].notes
    assert note.startswith(f"Line 3: {odd!r} is not a date, so the column 'v' is text")
    assert read(data, na=(odd,))[0].schema.fields[1].type == "date"
    assert not read(data, text=("v",))[0].notes


@pytest.mark.parametrize(
    ("cells", "na", "values"),
    [
        (["7.4", "-200", "-200.0", "-200.00", "-2000"], "-200", ["7.4", None, None, None, "-2000"]),
        (["7,4", "-200", "-200,0", "-200,01"], "-200", ["7.4", None, None, "-200.01"]),
        (["7,4", "-99,9", "-99,90", "NA"], "-99.9", ["7.4", None, None, None]),
        (["7.4", "-200", "+200"], "-200,0", ["7.4", None, "200"]),
        (["9,999", "1,5", "9.999", "1.200,5"], "9.999", ["9.999", "1.5", None, "1200.5"]),
        (["1e3", "-2E+02", "-200.0"], "-200", ["1e3", None, None]),
        (["1.5", "0.0", "-0", "0.01"], "0", ["1.5", None, None, "0.01"]),
        (["1", "0", "00"], "00", ["1", "0", None]),
        (["a", "-200", "-200.0"], "-200", ["a", None, "-200.0"]),
    ],
)
def test_a_missing_number_matches_by_value(cells, na, values):
    assert column(*cells, separator=";", na=(na,))[1] == values


def test_a_missing_fraction_is_missing_among_whole_numbers():
    assert column("1", "-99.90", field={"type": "integer"}, na=("-99.9",))[1] == ["1", None]


@pytest.mark.parametrize("field", [None, {"type": "integer"}])
@pytest.mark.parametrize(
    "cells", [["1", "3", "91 267"], ["40765", "12 345", "91 267"], [*"7" * 50, "1 234", "91 267"]]
)
def test_a_grouped_cell_among_plain_numbers_may_be_a_list(cells, field):
    with pytest.raises(Refused, match=r"--number 'v'.*--text 'v'"):
        column(*cells, field=field)
    assert column(*cells, field=field, number=("v",))[1][-1] == "91267"
    assert column(*cells, field=field, text=("v",))[1] == cells


@pytest.mark.parametrize("cells", [["1", "3", "91\u00a0267"], ["1", "3", "2 500", "91 267"]])
def test_grouping_that_is_plain_to_see_is_read(cells):
    assert column(*cells)[1][-1] == "91267"
