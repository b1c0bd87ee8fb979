"""Tables, their schemas and the other files of a sync."""

import gzip
import io
import json
import zipfile
from datetime import date, datetime
from decimal import Decimal

import msgspec
import pyarrow as pa
import pyoxigraph as ox
import pytest
from pyarrow import parquet

from factmesh.assertion.quads import literal
from factmesh.config.limits import Limits
from factmesh.datasets.conditions import row_filter, sort_key
from factmesh.formats.table_output import write_table
from factmesh.formats.tables import ReadOptions, Table, read_schema
from factmesh.rdf.literals import check_literals
from factmesh.rdf.problems import Problems
from factmesh.rdf.subject_records import split_subjects
from tests.formats.tables.test_binary import ROWS, ods, xlsx, zipped
from tests.fuzz.mutations import in_bytes, in_json
from tests.fuzz.test_messages import GRAPH, TABLES, XML

TYPED = (
    b"id,name,level,ok,day,at,clock,year,month\n"
    b'1,"a, b",7.10,true,2027-03-01,2027-03-01T09:30:00+01:00,09:30:00,2027,2027-03\n'
    b"2,c,1e-3,no,02/03/2027,2027-03-28 01:30,9:30 pm,1999,1999-12\n"
    b"3,-,NA,,,,,,\n"
)
FIELDS = [
    {"name": "id", "type": "integer", "constraints": {"minimum": 1, "unique": True}},
    {"name": "name", "constraints": {"pattern": "[a-z, ]+", "maxLength": 9}, "type": "string"},
    {"name": "level", "type": "number", "groupChar": " ", "bareNumber": False},
    {"name": "ok", "type": "boolean", "falseValues": ["no"], "constraints": {"enum": [True, "no"]}},
    {"name": "day", "type": "date", "format": "%d/%m/%Y", "constraints": {"maximum": "2030-01-01"}},
    {"name": "at", "type": "datetime", "constraints": {"exclusiveMinimum": "2000-01-01T00:00:00Z"}},
    {"name": "clock", "type": "time", "constraints": {"minimum": "01:00"}},
    {"name": "year", "type": "year", "categories": [1999, {"value": 2027, "label": "now"}]},
    {"name": "month", "type": "yearmonth", "missingValues": [""]},
]
SCHEMA = {"fields": FIELDS, "primaryKey": ["id"], "missingValues": ["-"], "uniqueKeys": [["id"]]}
OPTIONS = [
    ReadOptions(),
    ReadOptions(date_order="dmy", zone="Europe/Berlin"),
    ReadOptions(decimal=",", na=("-",), encoding="windows-1252"),
    ReadOptions(header=1, number=("level",), zone="+14:00"),
]


def read_table(data, options=OPTIONS[0], known=None):
    """Each cell is of its column's type, and `get` can sort and write the rows."""
    with Table(data, options, known, most_bytes=1 << 20) as table:
        rows = [row for _, row in table.rows() if isinstance(row, tuple)]
    fields = table.schema.fields
    cells = [
        ("<a:s>", "<a:p>", literal(cell, f"^^<{field.datatype}>"), "")
        for row in rows
        for field, cell in zip(fields, row, strict=True)
        if cell is not None
    ]
    check_literals(cells, problems := Problems("", 1))
    assert not problems.listed()
    schema = {"fields": msgspec.to_builtins(fields)}
    return schema, sorted(rows, key=sort_key(schema))


@pytest.mark.parametrize("options", OPTIONS, ids=range(len(OPTIONS)))
def test_text(fuzz, options):
    samples = [TYPED] if options.header else [TYPED, TABLES[1]]
    fuzz(lambda data: read_table(data, options), samples, in_bytes)


def test_gzipped_text(fuzz):
    fuzz(read_table, [gzip.compress(TYPED, mtime=0)], in_bytes, cost=4)


def test_schemas(fuzz):
    def read(data):
        read_table(TYPED, OPTIONS[1], read_schema(data))

    fuzz(read, [json.dumps(SCHEMA).encode()], in_json)


def test_text_under_a_schema(fuzz):
    known = read_schema(json.dumps(SCHEMA).encode())
    fuzz(lambda data: read_table(data, OPTIONS[1], known), [TYPED], in_bytes)


@pytest.mark.parametrize(("format", "cost"), [("jsonl", 2), ("xlsx", 8), ("parquet", 20)])
def test_whatever_is_read_can_be_written(fuzz, tmp_path, format, cost):
    known = read_schema(json.dumps(SCHEMA).encode())

    def read(data):
        schema, rows = read_table(data, OPTIONS[1], known)
        write_table(format, schema, rows, file := io.BytesIO(), tmp_path)
        assert file.tell() or not rows

    fuzz(read, [TYPED], in_bytes, cost)


def test_workbooks(fuzz):
    formatted = [(1234, "[<=99]0%;00000"), (0.5, "[h]:mm"), (46082, 14), b"<c><f>1</f><v>1</v></c>"]
    repeated = [date(2027, 3, 1), ("percentage", 0.45, "45%", 3)]

    def damage(rng, data):
        if rng.random() < 0.2:
            return in_bytes(rng, data)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        (name,) = rng.choices(list(files), [len(part) ** 2 for part in files.values()])
        return zipped(files | {name: in_bytes(rng, files[name])})

    fuzz(read_table, [xlsx(Wells=[*ROWS, formatted]), ods([*ROWS, repeated])], damage, cost=40)


def test_parquet(fuzz):
    values = 1, "a", 1.5, Decimal("7.10"), date(2027, 3, 1), datetime.fromisoformat("2027-03-01")
    columns = {f"c{n}": [value, None] for n, value in enumerate((*values, [1], {"a": b"b"}))}
    parquet.write_table(pa.table(columns), file := io.BytesIO(), compression="none")

    def damage(rng, data):
        at = rng.randrange(len(data))
        return rng.choice((data[:at] + rng.randbytes(1) + data[at + 1 :], in_bytes(rng, data)))

    fuzz(read_table, [file.getvalue()], damage, cost=50)


def test_conditions(fuzz):
    schema, rows = read_table(TYPED, OPTIONS[1], read_schema(json.dumps(SCHEMA).encode()))
    samples = ["id >= 2", "\"name\"='a, b'", "level<1e1", "at > 2027-03-02 10:00Z", "clock!=09:30"]

    def read(text):
        assert len(list(filter(row_filter(schema, [text]), rows))) <= len(rows)

    fuzz(read, samples, lambda rng, text: in_bytes(rng, text.encode()).decode(errors="replace"))


@pytest.mark.parametrize(
    ("syntax", "sample"),
    [(ox.RdfFormat.TRIG, GRAPH), (ox.RdfFormat.RDF_XML, XML)],
    ids=["trig", "rdfxml"],
)
def test_rdf_by_subject(fuzz, tmp_path, syntax, sample):
    def read(data):
        records = split_subjects(io.BytesIO(data), syntax, "https://a.example/", Limits(), tmp_path)
        assert all(record.quads for record in records)

    fuzz(read, [sample], in_bytes, cost=20)
