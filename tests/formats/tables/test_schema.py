"""Table Schemas, by https://datapackage.org/standard/table-schema/."""

import json
from contextlib import suppress

import pytest

from factmesh.errors import Refused
from factmesh.formats.tables import read_schema
from tests.formats.tables.test_table import column, rows


def schema(*fields, **members):
    return read_schema(json.dumps({"fields": fields, **members}).encode())


@pytest.mark.parametrize(
    "field",
    [
        {},
        {"name": "a", "categories": 1},
        {"name": "a", "type": []},
        {"name": "a", "categories": ["x"], "constraints": {"enum": ["x", "y"]}},
        {"name": "a", "decimalChar": ",", "groupChar": ","},
    ],
)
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
        ({"type": "time"}, {"minimum": "10:00:00Z"}, "09:30:00-02:00", "10:30:00+02:00"),
        ({"type": "time"}, {"maximum": "10:00:00"}, "10:00:00.000", "10:00:00.0000001"),
        ({"type": "date", "format": "any"}, {"minimum": "2 Jan 2027"}, "2027-01-02", "1 Jan 2027"),
        ({"type": "number", "decimalChar": ","}, {"minimum": "1,5"}, "1,50", "1,49"),
        ({"type": "integer", "groupChar": "."}, {"maximum": "1.000"}, "1000", "1001"),
        ({"type": "number", "bareNumber": False}, {"enum": ["$5"]}, "$5.00", "$6"),
        (
            {"type": "array"},
            {"enum": [[1, {"a": 2, "b": None}]]},
            '[1.0,{""b"":null,""a"":2}]',
            "[1",
        ),
        ({}, {"enum": [1, "none yet"]}, "1", "2"),
        ({"type": "string"}, {"pattern": r"\p{Lu}\p{Ll}+"}, "Émile", "émile"),
        ({"type": "string"}, {"pattern": "[a-z-[aeiou]]+"}, "bcd", "a]"),
        ({"type": "string"}, {"pattern": r"^\i\c*$"}, "a-1", "1-a"),
        ({"type": "string"}, {"pattern": "[a[]+"}, "a[", "b"),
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
        ({"type": "string", "constraints": {"minimum": "5"}}, {}),
        ({"type": "list", "constraints": {"enum": [["a", "b"]]}}, {}),
        ({"type": "integer", "constraints": {"minimun": 5}}, {}),
    ],
)
def test_a_constraint_that_cannot_be_checked_is_refused(field, members):
    with pytest.raises(Refused, match="cannot check"):
        schema({"name": "a", **field}, {"name": "b"}, **members)


def test_a_bound_without_a_zone_is_in_the_zone_of_the_cells():
    field = {"type": "datetime", "constraints": {"maximum": "2027-01-01T10:00:00"}}
    cells = "2027-01-01 09:00", "2027-01-01 11:00"
    good, bad = column(*cells, field=field, zone="America/New_York")[1]
    assert (good, "maximum" in bad) == ("2027-01-01T09:00:00-05:00", True)


@pytest.mark.parametrize(
    ("kind", "bound", "cell"),
    [("time", "noon", "23:00"), ("yearmonth", "x", "2027-03"), ("any", 5, "1a")],
)
def test_a_bound_of_another_type_is_not_compared_as_text(kind, bound, cell):
    field = {"type": kind, "constraints": {"maximum": bound}}
    assert "not of the column's type" in column(cell, field=field)[1][0]


@pytest.mark.parametrize(
    ("format", "cell", "value"),
    [
        ("%d/%m/%Y %H:%M %Z", "02/01/2027 10:00 UTC", "2027-01-02T10:00:00Z"),
        ("%d/%m/%Y %H:%M %Z", "02/01/2027 10:00 EST", "2027-01-02T10:00:00-05:00"),
        ("%Y-%m-%dT%H:%M:%SZ", "2027-01-02T10:00:00Z", "2027-01-02T10:00:00Z"),
        ("%d %b %Y %H:%M GMT", "02 Jan 2027 10:00 GMT", "2027-01-02T10:00:00Z"),
        ("%e.%-m.%Y %T", "2.1.2027 10:00:00", "2027-01-02T10:00:00+01:00"),
        ("default", "1890-01-02 10:00", "1890-01-02T09:06:32Z"),
    ],
)
def test_a_time_keeps_the_zone_that_it_names(format, cell, value):
    field = {"type": "datetime", "format": format}
    assert column(cell, field=field, zone="Europe/Berlin")[1] == [value]


def test_every_offset_is_one_that_xsd_allows():
    cells = [f"2027-01-02T20:00:00+{offset}" for offset in ("14:00", "15:00", "05:99")]
    (kept,), (moved,), (bad,) = (column(cell, field={"type": "datetime"})[1] for cell in cells)
    assert (kept, moved, "is not a date" in bad) == (cells[0], "2027-01-02T05:00:00Z", True)


def test_a_year_may_be_before_the_common_era():
    assert column("-0044", "2027", field={"type": "year"}) == ("gYear", ["-0044", "2027"])


def test_a_number_that_is_not_bare_loses_its_currency_or_unit():
    field = {"type": "number", "bareNumber": False, "groupChar": ","}
    values = {
        "EUR 95": "95", "95EUR": "95", "R$ 5.5": "5.5", "-₹1,00,000": "-100000", "($5)": "-5",
        "Rs. 5": "5", "12 km/h": "12", "USD-3": "-3", "1e3": "1000", "5.": "5",
    }  # fmt: skip
    assert column(*values, field=field)[1] == list(values.values())
    for cell in ("<0.05", "W-1", "1 to 2", "5-6", "15k"):
        assert "is not a number" in column(cell, field=field)[1][0]
    assert "is not a number" in column("EUR 95", number=("v",))[1][0]


def test_an_ambiguous_amount_is_shown_in_both_readings():
    with pytest.raises(Refused, match=r"may be 1234 \(--decimal \.\) or 1\.234 "):
        column("$1,234", field={"type": "number", "bareNumber": False})


def test_whole_numbers_that_points_group_are_not_ambiguous():
    assert column("1.234", field={"type": "integer", "groupChar": "."})[1] == ["1234"]


def test_the_advice_on_leading_zeros_and_infinity_works():
    assert "--number" in column("07", field={"type": "integer"})[1][0]
    assert column("07", field={"type": "integer"}, number=("v",)) == ("integer", ["7"])
    assert "floatNumber" in column("INF", field={"type": "number"})[1][0]
    assert column("INF", field={"type": "number", "floatNumber": True}) == ("double", ["INF"])


def test_listed_missing_values_replace_the_usual_ones():
    field = {"type": "number", "missingValues": ["-99"]}
    *found, bad = column("1", "-99", " -99", "", "NaN", "NA", field=field)[1]
    assert (found, "is not a number" in bad) == (["1", None, None, None, None], True)
    assert column("1", "NA", field=field, na=("NA",))[1] == ["1", None]


def test_a_boolean_has_the_spellings_that_its_schema_lists():
    assert column("1", field={"type": "boolean", "falseValues": ["1"]})[1] == ["false"]
    ticks = {"type": "boolean", "trueValues": ["x"], "falseValues": [""]}
    assert column("x", "", field=ticks)[1] == ["true", None]
    assert column("x", "", field=ticks | {"missingValues": []})[1] == ["true", "false"]


@pytest.mark.parametrize(
    ("match", "fitting"),
    [
        (None, ["ab", "ba", "abc"]),
        ("exact", ["ab"]),
        ("equal", ["ab", "ba"]),
        ("subset", ["ab", "ba", "abc"]),
        ("superset", ["ab", "ba", "a"]),
        ("partial", ["ab", "ba", "abc", "a", "ac"]),
    ],
)
def test_which_columns_match(match, fitting):
    given, found = schema({"name": "a"}, {"name": "b"}, fieldsMatch=match), []
    for names in ("ab", "ba", "abc", "a", "ac", "c"):
        with suppress(Refused):
            given.check_columns(list(names))
            found.append(names)
    assert found == fitting
