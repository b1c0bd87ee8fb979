"""Frictionless Table Schemas: the part of https://datapackage.org/standard/table-schema/ in use."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from factmesh.errors import Refused, excerpt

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
_UNCHECKED = {
    "duration": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    **dict.fromkeys(("array", "object", "list"), ("minLength", "maxLength")),
}
"""The constraints that do not apply to a cell's text, by the types that are kept as text."""
FieldType = Literal[
    "string", "integer", "number", "boolean", "date", "datetime", "time", "year", "yearmonth",
    "duration", "object", "array", "list", "geopoint", "geojson", "any",
]  # fmt: skip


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

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def key(self) -> tuple[str, ...]:
        return (self.primary_key,) if isinstance(self.primary_key, str) else self.primary_key


class _Labelled(Struct, frozen=True):
    value: str | int


class _GivenSchema(Struct, frozen=True, rename="camel"):
    """A schema with the spellings and constraints that `Schema` has no place for."""

    fields: tuple[dict[str, Any], ...]
    primary_key: tuple[str, ...] | str = ()
    missing_values: Any = None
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
    limits = field.constraints or Constraints()
    limits = replace(
        limits,
        unique=limits.unique or (field.name,) in unique_keys,
        enum=_values(given.get("categories")) if limits.enum is None else limits.enum,
    )
    return replace(
        field,
        format=field.format and field.format.removeprefix("fmt:"),
        decimal_char=field.decimal_char or _OTHER_MARK.get(field.group_char),
        constraints=None if limits == Constraints() else limits,
    )


def _unchecked(given: _GivenSchema) -> Iterator[str]:
    """Yield the constraints that would have no effect, or a wrong one."""
    if given.foreign_keys:
        yield "foreignKeys"
    names = [field["name"] for field in given.fields]
    for key in given.unique_keys:
        is_primary = set(key) == set(Schema((), given.primary_key).key)
        if not (is_primary or (len(key) == 1 and key[0] in names)):
            yield f"the unique key {excerpt(', '.join(key))!r}"
    for field in given.fields:
        unchecked = ("jsonSchema", *_UNCHECKED.get(field.get("type", ""), ()))
        for name in filter((field.get("constraints") or {}).__contains__, unchecked):
            yield f"{name} in the column {excerpt(field['name'])!r}"


def read_schema(data: bytes) -> Schema:
    """Parse and check a Table Schema that a user gives."""
    try:
        given = msgspec.json.decode(data.decode("utf-8-sig"), type=_GivenSchema)
        fields = tuple(_simplified(field, given.unique_keys) for field in given.fields)
        schema = Schema(fields, given.primary_key, _values(given.missing_values))
        for field in schema.fields:
            re.compile((field.constraints and field.constraints.pattern) or "")
    except (ValueError, re.error) as error:
        raise Refused(f"It is not a Frictionless Table Schema: {error}.") from None
    if unchecked := next(_unchecked(given), None):
        raise Refused(f"factmesh cannot check {unchecked}. Remove that from the schema.")
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise Refused(f"The schema has two fields named {excerpt(name)!r}. Rename one.")
    return schema
