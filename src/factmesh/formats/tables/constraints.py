"""Checking a column's values against the constraints of its Table Schema."""

import json
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables.schema import JSON_TYPES, Constraints, Field, compiled_pattern
from factmesh.formats.tables.values import sorted_json

_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusive_minimum": operator.gt,
    "exclusive_maximum": operator.lt,
}
_FRACTION = re.compile(r"\.[0-9]+")


class ConstraintCheck:
    """The constraints of one column. They compare values, however those are spelled.

    `lexical` gives the lexical form of a constraint's value that is written as the cells are.
    """

    def __init__(self, field: Field, lexical: Callable[[str], str | None]) -> None:
        self._field = field
        self._limits = field.constraints or Constraints()
        self._lexical = lexical

    def breach(self, value: str | None) -> str | None:
        """The constraint that a lexical form breaks, if any."""
        limits = self._limits
        if value is None:
            return "required" if limits.required else None
        if limits.pattern and not compiled_pattern(limits.pattern).fullmatch(value):
            return f"pattern {excerpt(limits.pattern)!r}"
        if len(value) < (limits.min_length or 0):
            return f"minLength {limits.min_length}"
        if limits.max_length is not None and len(value) > limits.max_length:
            return f"maxLength {limits.max_length}"
        if limits.enum is None and not self._bounds:
            return None
        own = self._comparable(value)
        if limits.enum is not None and own not in self._allowed:
            return "enum"
        for name, bound in self._bounds.items():
            if own is None or not _BOUNDS[name](own, bound):
                return f"{name.replace('_m', 'M')} {getattr(limits, name)}"
        return None

    @cached_property
    def _allowed(self) -> set[Any]:
        return set(map(self._limit, self._limits.enum or ())) - {None}

    @cached_property
    def _bounds(self) -> dict[str, Any]:
        bounds, column = {}, excerpt(self._field.name)
        for name in _BOUNDS:
            if (given := getattr(self._limits, name)) is None:
                continue
            bounds[name] = self._limit(given)
            if bounds[name] is None or (self._field.is_text and not isinstance(given, str)):
                raise Refused(
                    f"The schema's {excerpt(str(given))!r} in the column {column!r} is not of the "
                    "column's type."
                )
        return bounds

    def _limit(self, given: Any) -> Any:
        field = self._field
        text = given if isinstance(given, str) else json.dumps(given, default=str)
        if field.is_text or field.is_numeric or field.type == "year":
            return self._comparable(text)
        lexical = self._lexical(text)
        return self._comparable(lexical or text) if lexical or field.type == "date" else None

    def _comparable(self, text: str) -> Any:
        """A value that compares as the column's type does, or None if the text is not of it."""
        kind = self._field.type
        with suppress(ArithmeticError, ValueError, RecursionError):
            if self._field.is_numeric or kind == "year":
                return None if (number := Decimal(text)).is_nan() else number
            if kind in ("date", "datetime", "time"):
                return _instant(f"2000-01-02T{text}" if kind == "time" else text)
            if kind in JSON_TYPES:
                return sorted_json(text)
            return text
        return None


def _instant(text: str) -> tuple[datetime, Decimal]:
    """A time's whole seconds and all of its fraction. A time without a zone is in UTC."""
    moment, fraction = datetime.fromisoformat(text), _FRACTION.search(text)
    whole = moment.replace(microsecond=0, tzinfo=moment.tzinfo or UTC)
    return whole, Decimal(fraction[0] if fraction else 0)
