"""Frictionless Table Schemas: the part of https://datapackage.org/standard/table-schema/ in use."""

import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables.numbers import read_number, without_words

XSD = "http://www.w3.org/2001/XMLSchema#"
_DATATYPES = {
    "integer": "integer",
    "number": "decimal",
    "boolean": "boolean",
    "date": "date",
    "datetime": "dateTime",
    "time": "time",
    "year": "gYear",
    "yearmonth": "gYearMonth",
}
_OTHER_MARK: dict[str | None, Literal[".", ","]] = {",": ".", ".": ","}
JSON_TYPES = ("object", "array", "geojson")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LENGTHS = ("minLength", "maxLength")
FieldType = Literal[
    "string", "integer", "number", "boolean", "date", "datetime", "time", "year", "yearmonth",
    "duration", "object", "array", "list", "geopoint", "geojson", "any",
]  # fmt: skip
FieldsMatch = Literal["exact", "equal", "subset", "superset", "partial"]


class Constraints(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What each cell of a column must satisfy."""

    required: bool = False
    unique: bool = False
    enum: tuple[Any, ...] | None = None
    pattern: str | None = None
    min_length: int | None = None
    max_length: int | None = None
    minimum: int | float | str | None = None
    maximum: int | float | str | None = None
    exclusive_minimum: int | float | str | None = None
    exclusive_maximum: int | float | str | None = None


class Field(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A column. The type `any` means that no value has shown the column's type yet."""

    name: str
    type: FieldType = "any"
    float_number: bool = False
    """Whether a `number` is a double, as in a column with exponents, or else an exact decimal."""
    title: str | None = None
    description: str | None = None
    format: str | None = None
    decimal_char: Literal[".", ","] | None = None
    group_char: str | None = None
    bare_number: bool = True
    true_values: tuple[str, ...] | None = None
    false_values: tuple[str, ...] | None = None
    missing_values: tuple[str, ...] | None = None
    constraints: Constraints | None = None

    @property
    def datatype(self) -> str:
        """The IRI of the XSD datatype whose lexical forms the column's cells are."""
        is_double = self.type == "number" and self.float_number
        return XSD + ("double" if is_double else _DATATYPES.get(self.type, "string"))

    @property
    def is_numeric(self) -> bool:
        return self.type in ("integer", "number")

    @property
    def is_text(self) -> bool:
        return self.type not in _DATATYPES


class Schema(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A table's columns. Encoded as JSON by msgspec, it is a Table Schema."""

    fields: tuple[Field, ...]
    primary_key: tuple[str, ...] | str = ()
    missing_values: tuple[str, ...] | None = None
    fields_match: FieldsMatch | None = None

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def key(self) -> tuple[str, ...]:
        return (self.primary_key,) if isinstance(self.primary_key, str) else self.primary_key

    def check_columns(self, names: list[str]) -> None:
        """Refuse a file's columns unless they fit `fields_match`. The default is `subset`."""
        match, present, own = self.fields_match, set(names), set(self.names)
        for field in self.fields:
            is_required = field.constraints and field.constraints.required
            if field.name not in present and (is_required or match not in ("superset", "partial")):
                raise Refused(
                    f"The schema has the column {excerpt(field.name)!r}, and the file has not."
                )
        extra = [name for name in names if name not in own]
        if extra and match in ("exact", "equal", "superset"):
            raise Refused(f"The file has the column {excerpt(extra[0])!r}, and the schema has not.")
        if match == "exact" and names != self.names:
            raise Refused('The columns are not in the order of the schema, which asks for "exact".')
        if match == "partial" and not own & present:
            raise Refused("The file has none of the schema's columns.")


@lru_cache(256)
def compiled_pattern(pattern: str) -> re.Pattern[str]:
    """A `pattern` constraint, in XML Schema's syntax or else in Python's."""
    # It imports pyoxigraph, which would slow every command.
    from factmesh.formats import regex  # noqa: PLC0415

    try:
        return regex.compiled(pattern)
    except ValueError:
        return re.compile(pattern)


class _Labelled(Struct, frozen=True):
    value: str | int


class _GivenSchema(Struct, frozen=True, rename="camel"):
    """A schema with the spellings and constraints that `Schema` has no place for."""

    fields: tuple[dict[str, Any], ...]
    primary_key: tuple[str, ...] | str = ()
    missing_values: Any = None
    fields_match: FieldsMatch | None = None
    unique_keys: tuple[tuple[str, ...], ...] = ()
    foreign_keys: tuple[Any, ...] = ()


def _values(listed: Any) -> tuple[str, ...] | None:
    """Missing values or categories, without their labels."""
    found = msgspec.convert(listed, tuple[str | int | _Labelled, ...] | None)
    if found is None:
        return None
    return tuple(str(one.value if isinstance(one, _Labelled) else one) for one in found)


def _simplified(given: dict[str, Any], unique_keys: tuple[tuple[str, ...], ...]) -> Field:
    """A field in which each thing that the standard can say in two ways is said in one."""
    field = msgspec.convert(given | {"missingValues": _values(given.get("missingValues"))}, Field)
    field = replace(
        field,
        format=field.format and field.format.removeprefix("fmt:"),
        decimal_char=field.decimal_char or _OTHER_MARK.get(field.group_char),
    )
    if field.group_char and field.group_char == field.decimal_char:
        raise ValueError(f"{excerpt(field.name)!r} has one mark as decimalChar and groupChar")
    limits = _with_plain_numbers(field, field.constraints or Constraints())
    categories = _values(given.get("categories"))
    if categories is not None and not set(map(str, limits.enum or ())) <= set(categories):
        raise ValueError(f"the enum of {excerpt(field.name)!r} goes beyond its categories")
    limits = replace(
        limits,
        unique=limits.unique or (field.name,) in unique_keys,
        enum=categories if limits.enum is None else limits.enum,
    )
    return replace(field, constraints=None if limits == Constraints() else limits)


def _with_plain_numbers(field: Field, limits: Constraints) -> Constraints:
    """The constraints, with each number that is written as the cells are made a JSON number.

    A later file may have other marks, so the values must not depend on them.
    """
    if not field.is_numeric:
        return limits
    return replace(
        limits,
        enum=limits.enum and tuple(_plain_number(field, one) for one in limits.enum),
        minimum=_plain_number(field, limits.minimum),
        maximum=_plain_number(field, limits.maximum),
        exclusive_minimum=_plain_number(field, limits.exclusive_minimum),
        exclusive_maximum=_plain_number(field, limits.exclusive_maximum),
    )


def _plain_number(field: Field, given: Any) -> Any:
    if not isinstance(given, str):
        return given
    bare = given if field.bare_number else without_words(given)
    if bare == given and "," not in given and (field.group_char or ",") not in given:
        return given
    mark = field.decimal_char or "."
    number = read_number(bare, mark) or read_number(bare.replace(field.group_char or "", ""), mark)
    if not number:
        return given
    if not (number.fraction or number.exponent):
        return int(str(number))
    value = float(text := str(number))
    return value if Decimal(str(value)) == Decimal(text) else text


def _checked(field: Field) -> set[str]:
    """The names of the constraints that can be checked on a column."""
    names = {"required", "unique", "pattern"}
    if field.type == "any" or not field.is_text:
        names.update(_BOUNDS)
    if field.type not in (*JSON_TYPES, "list"):
        names.update(_LENGTHS)
    listed = (field.constraints and field.constraints.enum) or ()
    if field.type not in ("list", "geopoint") or all(isinstance(one, str) for one in listed):
        names.add("enum")
    return names


def _unchecked(given: _GivenSchema, fields: tuple[Field, ...]) -> Iterator[str]:
    """Yield the constraints that would have no effect, or a wrong one."""
    if given.foreign_keys:
        yield "foreignKeys"
    names = [field["name"] for field in given.fields]
    for key in given.unique_keys:
        is_primary = set(key) == set(Schema((), given.primary_key).key)
        if not (is_primary or (len(key) == 1 and key[0] in names)):
            yield f"the unique key {excerpt(', '.join(key))!r}"
    for written, field in zip(given.fields, fields, strict=True):
        for name, value in (written.get("constraints") or {}).items():
            if value is not None and name not in _checked(field):
                yield f"{excerpt(name)} in the column {excerpt(field.name)!r}"


def read_schema(data: bytes) -> Schema:
    """Parse and check a Table Schema that a user gives."""
    try:
        given = msgspec.json.decode(data.decode("utf-8-sig"), type=_GivenSchema)
        fields = tuple(_simplified(field, given.unique_keys) for field in given.fields)
        schema = Schema(
            fields, given.primary_key, _values(given.missing_values), given.fields_match
        )
        for field in schema.fields:
            compiled_pattern((field.constraints and field.constraints.pattern) or "")
    except (ValueError, OverflowError, RecursionError, re.error) as error:
        raise Refused(f"It is not a Frictionless Table Schema: {error}.") from None
    if unchecked := next(_unchecked(given, fields), None):
        raise Refused(f"factmesh cannot check {unchecked}. Remove that from the schema.")
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise Refused(f"The schema has two fields named {excerpt(name)!r}. Rename one.")
    return schema
