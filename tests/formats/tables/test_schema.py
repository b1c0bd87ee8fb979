"""Table Schemas, by https://datapackage.org/standard/table-schema/."""

import json

import pytest

from factmesh.errors import Refused
from factmesh.formats.tables import read_schema
from tests.formats.tables.test_table import column, rows


def schema(*fields, **members):
    return read_schema(json.dumps({"fields": fields, **members}).encode())


@pytest.mark.parametrize("field", [{}, {"name": "a", "categories": 1}, {"name": "a", "type": []}])
def test_a_malformed_field_is_refused(field):
    with pytest.raises(Refused, match="not a Frictionless Table Schema"):
        schema(field)


def test_a_comma_that_groups_digits_is_never_the_decimal_mark():
    field = {"name": "v", "type": "number", "groupChar": ","}
    assert rows("ph;v / 7,1;1,234 / 6,5;2,500", field) == [("7.1", "1234"), ("6.5", "2500")]
    assert column("1.234", field=field | {"groupChar": "."}, separator=";")[1] == ["1234"]


def test_a_date_is_read_by_its_pattern_or_as_iso():
    field = {"type": "date", "format": "fmt:%m/%d/%Y"}
    cells = "03/04/2027", "2027-03-04", "05/06/27"
    *good, bad = column(*cells, field=field, date_order="dmy")[1]
    assert good == ["2027-03-04"] * 2
    assert "is not a date" in bad


@pytest.mark.parametrize(
    ("field", "limits", "good", "bad"),
    [
        ({"type": "year"}, {"minimum": 900}, "2027", "0800"),
        ({"type": "time"}, {"minimum": "9:00"}, "10:00:00", "08:00:00"),
        ({"type": "time", "format": "%H%M"}, {"maximum": "1015"}, "1015", "1016"),
        (
            {"type": "date", "format": "%Y-%d-%m"},
            {"maximum": "2027-01-06"},
            "2027-12-05",
            "2027-02-06",
        ),
        ({"type": "boolean", "trueValues": ["y"]}, {"enum": ["y"]}, "y", "false"),
        ({"type": "string", "categories": ["a", "b"]}, {}, "a", "c"),
        ({"type": "integer", "categories": [{"value": 1, "label": "a"}]}, {}, "1", "2"),
    ],
)
def test_constraints_compare_values(field, limits, good, bad):
    found = column(good, bad, field=field | {"constraints": limits})[1]
    assert ["breaks the schema" in one for one in found] == [False, True]


def test_missing_values_may_have_labels_and_a_unique_key_is_a_unique_column():
    labelled = [{"value": "-99", "label": "refused"}]
    found = schema({"name": "a", "missingValues": []}, missingValues=labelled, uniqueKeys=[["a"]])
    assert (found.missing_values, found.fields[0].missing_values) == (("-99",), ())
    assert found.fields[0].constraints.unique


@pytest.mark.parametrize(
    ("field", "members"),
    [
        ({}, {"foreignKeys": [{"fields": "a", "reference": {"fields": "b"}}]}),
        ({}, {"uniqueKeys": [["a", "b"]]}),
        ({"type": "object", "constraints": {"jsonSchema": {}}}, {}),
        ({"type": "array", "constraints": {"maxLength": 2}}, {}),
        ({"type": "duration", "constraints": {"maximum": "P9D"}}, {}),
    ],
)
def test_a_constraint_that_cannot_be_checked_is_refused(field, members):
    with pytest.raises(Refused, match="cannot check"):
        schema({"name": "a", **field}, {"name": "b"}, **members)
