"""Workbooks and Parquet, written here from their specifications or by another library."""

import gzip
import io
import zipfile
from datetime import date
from decimal import Decimal
from xml.sax.saxutils import quoteattr

import pyarrow as pa
import pytest
from pyarrow import parquet

from factmesh.errors import Refused
from tests.formats.tables.test_table import read

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
ROWS = [["well", "zip", "ph", "n"], ["A", "01234", 7.125, 3750.0], ["B", "10001", 1e-05, 2.0]]
CELLS = [("A", "01234", "7.125", "3750"), ("B", "10001", "0.00001", "2")]


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def xlsx(extra="", *, before="", settings="", **sheets):
    """A cell is a text, a number, a number with its format, or its own XML as bytes."""
    formats = []

    def cell(value):
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, tuple):
            formats.append(value[1])
            return f'<c s="{len(formats)}"><v>{value[0]}</v></c>'
        is_text = isinstance(value, str)
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"
        )

    files, listed, links = {}, "", ""
    for number, (name, rows) in enumerate(sheets.items(), 1):
        data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows) + extra
        path = f"worksheets/sheet{number}.xml"
        data = f"{before}<sheetData>{data}</sheetData>"
        files[f"xl/{path}"] = f'<worksheet xmlns="{MAIN}">{data}</worksheet>'
        listed += f'<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>'
        links += f'<Relationship Id="r{number}" Type="{RELATIONS}/worksheet" Target="{path}"/>'
    listed = f"<sheets>{listed}</sheets>{settings}"
    book = f'<workbook xmlns="{MAIN}" xmlns:r="{RELATIONS}">{listed}</workbook>'
    ids = [code if isinstance(code, int) else n for n, code in enumerate(formats, 164)]
    codes = "".join(
        f'<numFmt numFmtId="{id_}" formatCode={quoteattr(code)}/>'
        for id_, code in zip(ids, formats, strict=True)
        if id_ != code
    )
    styles = "".join(f'<xf numFmtId="{id_}"/>' for id_ in (0, *ids))
    files["xl/styles.xml"] = (
        f'<styleSheet xmlns="{MAIN}"><numFmts>{codes}</numFmts><cellStyleXfs><xf numFmtId="9"/>'
        f"</cellStyleXfs><cellXfs>{styles}</cellXfs></styleSheet>"
    )
    root = f'<Relationship Id="r" Type="{RELATIONS}/officeDocument" Target="xl/workbook.xml"/>'
    files["_rels/.rels"] = f"<Relationships>{root}</Relationships>"
    files["xl/_rels/workbook.xml.rels"] = f"<Relationships>{links}</Relationships>"
    return zipped(files | {"xl/workbook.xml": book})


def ods(rows):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string" office:string-value="{value}"/>'
        if isinstance(value, tuple):
            kind, stored, shown, count = value
            return (
                f'<table:table-cell office:value-type="{kind}" office:value="{stored}" '
                f'table:number-columns-repeated="{count}"><text:p>{shown}</text:p>'
                "</table:table-cell>"
            )
        if isinstance(value, date):
            return f'<table:table-cell office:value-type="date" office:date-value="{value}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f'<table:table table:name="Wells">{body}</table:table>',
        }
    )


def test_a_workbook_is_read_like_csv_and_its_numbers_are_never_ambiguous():
    book = xlsx(Empty=[], Wells=[["Wells of 2027"], *ROWS, ["Total", "", 7.12501, 3752.0]])
    table, rows = read(book, decimal=",")
    assert (rows, table.how["sheet"], table.how["header"]) == (CELLS, "Wells", 2)
    german = {"name": "ph", "type": "number", "decimalChar": ","}
    table, rows = read(ods([["day", "ph"], [date(2027, 3, 1), 7.125]]), german)
    assert (rows, table.schema.fields[0].type) == ([("2027-03-01", "7.125")], "date")


def test_a_format_is_applied_where_it_shows_another_value_than_the_stored_one():
    phone = r"[<=9999999]###\-####;\(###\)\ ###\-####"
    expected = {
        (1234, "00000"): "01234",
        (12345678, r"00000\-0000"): "01234-5678",
        (123456789, "000-00-0000"): "123-45-6789",
        (5551234, phone): "555-1234",
        (2125551234, phone): "(212) 555-1234",
        (612345678, '0#" "##" "##" "##" "##'): "06 12 34 56 78",
        (12, '"P-"0000'): "P-0012",
        (0.07, 9): "7%",
        (-0.45125, "0.0%;[Red]-0.0%"): "-45.125%",
        (45, r"0\%"): "45",
        (1234567890123456789, "0"): "1234567890123456789",
        (83.45 / 86400, "[mm]:ss.00"): "00:01:23.45",
        (1.5, "[h]:mm"): "36:00:00",
        (46082, "dd/mm/yy"): "2026-03-01",
        (7.125, "0.0"): "7.125",
        (1234, r"#\ ##0"): "1234",
        (1234, '_("$"* #,##0_)'): "1234",
        (5, "00.0"): "5",
    }
    cells = [["n", "cell"], *([n, cell] for n, cell in enumerate(expected))]
    assert [row[1] for row in read(xlsx(One=cells), text=("cell",))[1]] == [*expected.values()]


def test_a_formatted_workbook_gives_the_values_of_its_csv():
    header, options = ["zip", "zip2", "share", "ph"], {"number": ("share",)}
    expected = read(b"zip,zip2,share,ph\n01234,01234,45%,0\n", **options)[1]
    assert expected == [("01234", "01234", "45", "0")]
    row = [(1234, "00000"), (1234, "00000"), (0.45, "0%"), (0, "0.00")]
    assert read(xlsx(One=[[], header, row]), **options)[1] == expected
    row = [("float", 1234, "01234", 2), ("percentage", 0.45, "45 %", 1), ("float", 0, "0.00", 1)]
    assert read(ods([header, row]), **options)[1] == expected


def test_a_formula_that_was_never_calculated_is_refused():
    def book(result, settings=""):
        cell = f"<c><f>A2-1</f>{result}</c>".encode()
        return xlsx(One=[["a", "b"], [1, cell]], settings=settings)

    assert read(book("<v>0</v>"))[1] == [("1", "0")]
    for data in (book("<v/>"), book("<v>0</v>", '<calcPr fullCalcOnLoad="1"/>')):
        with pytest.raises(Refused, match="Line 2: a formula has no stored result"):
            read(data)


def test_hidden_rows_and_columns_are_named():
    row = '<row hidden="1"><c><v>3</v></c><c><v>4</v></c></row>'
    columns = '<cols><col min="2" max="16384" hidden="1"/></cols>'
    table, rows = read(xlsx(row, before=columns, One=[["a", "pay"], [1, 2]]))
    assert rows == [("1", "2"), ("3", "4")]
    assert table.notes == [
        "Hidden rows are read too: 1, from line 3 on.",
        "Hidden columns are read too: 'pay'.",
    ]


def test_a_sheet_is_never_guessed():
    book = xlsx(One=[["a"], ["x"]], Two=ROWS)
    with pytest.raises(Refused, match=r"^The workbook has the sheets 'One', 'Two'.*--sheet"):
        read(book)
    assert read(book, sheet="Two")[1] == CELLS


@pytest.mark.parametrize(
    "data",
    [xlsx('<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>', One=ROWS), b"PAR1\x15 cut"],
    ids=["huge range", "cut"],
)
def test_a_damaged_or_huge_file_is_refused(data):
    with pytest.raises(Refused, match=r"cannot be read|too large"):
        read(data)


def test_parquet_keeps_its_own_types_unless_a_schema_has_others():
    columns = {
        "zip": ["10001", "NA"],
        "price": [Decimal("7.10"), None],
        "real": [0.1, float("nan")],
        "mass": [3750.0, None],
        "day": [date(2027, 3, 1), None],
    }
    parquet.write_table(pa.table(columns), data := io.BytesIO())
    table, rows = read(gzip.compress(data.getvalue()), {"name": "mass", "type": "integer"})
    assert rows == [("10001", "7.10", "0.1", "3750", "2027-03-01"), ("NA", None, None, None, None)]
    assert [field.datatype.partition("#")[2] for field in table.schema.fields] == [
        *("string", "decimal", "double", "integer", "date")
    ]
