"""A table's rows as records: each cell becomes one line of N-Triples, with no JSON-LD between."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from factmesh.assertion import quads
from factmesh.assertion.dataset import ROW, Description
from factmesh.assertion.quads import TYPE, XSD
from factmesh.assertion.rows import SELF
from factmesh.datasets.reading import PROPERTY
from factmesh.datasets.records import BadLine, SourceRecord, Sync
from factmesh.errors import Refused, excerpt
from factmesh.exchange.workers.process import Worker
from factmesh.formats.tables import Field, Schema
from factmesh.formats.tables.schema import FieldType
from factmesh.formats.tables.values import one_spelling
from factmesh.rdf import contexts, plain_json
from factmesh.rdf.literals import check_literals
from factmesh.rdf.problems import Problems
from factmesh.rdf.pyld_adapter import EMPTY_CONTEXT, Expander

Cells = Sequence[str | None]

_NODE = "@id"
_FLOATS = ("double", "float")
_TYPES: dict[str, Any] = {
    **dict.fromkeys(
        ("integer", "long", "int", "short", "nonNegativeInteger", "positiveInteger"), "integer"
    ),
    **dict.fromkeys(("decimal", *_FLOATS), "number"),
    **{name: name for name in ("boolean", "date", "time")},
    "dateTime": "datetime",
}


def row_key(cells: Cells) -> str:
    """A row's key, given the cells of the key's columns."""
    return msgspec.json.encode(cells).decode()


class _Term(NamedTuple):
    """What a domain's model makes of a column."""

    property: str
    datatype: str | None = None
    """An IRI, or `_NODE` if the cells are IRIs."""
    language: str | None = None


class Vocabulary:
    """The properties of a domain's columns, which are those that plain JSON has for its keys."""

    def __init__(self, worker: Worker, sync: Sync) -> None:
        self._domain = sync.domain
        self._model = worker.model(sync.source, sync.domain)
        context = self._model.context
        expander = Expander(partial(contexts.pinned, worker.db))
        self._active = (context is not None and expander.shared_context(context)) or EMPTY_CONTEXT
        self._plain = plain_json.PlainJson(sync.domain, context, self._active)

    def own(self, name: str) -> str:
        return plain_json.term(plain_json.vocabulary(self._domain), name)

    def typed_fields(self) -> dict[str, Field]:
        """The columns to which the model's context, shapes or JSON Schema give a type."""
        start, model = self.own(""), self._model
        shaped = [unquote(iri.removeprefix(start)) for iri in model.datatypes]
        fields = {}
        for name in (*self._active["mappings"], *shaped, *model.properties):
            if local := (self._datatype(name) or "").removeprefix(XSD):
                fields[name] = Field(name, _TYPES.get(local, "string"), local in _FLOATS)
            elif kind := _json_type(model.properties.get(name)):
                fields[name] = Field(name, kind)
        return fields

    def _datatype(self, name: str) -> str | None:
        if (given := self._plain.datatype(name)) and given != "@none":
            return _NODE if given == "@vocab" else given
        shaped = self._model.datatypes.get(self._plain.iri(name), "")
        return shaped if shaped.startswith(XSD) else None

    def term(self, name: str) -> _Term:
        definition = self._active["mappings"].get(name) or {}
        language = definition.get("@language", self._active.get("@language"))
        iri, datatype = self._plain.iri(name), self._datatype(name)
        if iri in ("@id", "@type"):  # A row has its IRI and its class from the dataset.
            return _Term(self.own(name), None, language)
        with suppress(ValueError):
            if quads.iri(iri) != TYPE and not definition.get("reverse") and datatype != "@json":
                return _Term(iri, None if definition.get("@language") else datatype, language)
        raise Refused(
            f"The context of {self._domain} does not make the column {excerpt(name)!r} a plain "
            "property. Rename the column, or change the context."
        )


def _json_type(schema: Any) -> FieldType | None:
    """The one type besides null that a JSON Schema allows for a member, as a column's type."""
    listed = schema.get("type") if isinstance(schema, dict) else None
    kinds = [kind for kind in (listed if isinstance(listed, list) else [listed]) if kind != "null"]
    if kinds == ["string"] and schema.get("format") in ("date", "date-time"):
        return "date" if schema["format"] == "date" else "datetime"
    return kinds[0] if kinds in (["string"], ["integer"], ["number"], ["boolean"]) else None


class TableRecords:
    """Turns the cells of a table with this schema into records."""

    def __init__(self, worker: Worker, sync: Sync, schema: Schema) -> None:
        vocabulary, names = Vocabulary(worker, sync), schema.names
        self._fields, self._terms = schema.fields, [vocabulary.term(name) for name in names]
        self._properties = properties = [term.property for term in self._terms]
        for name, iri in zip(names, properties, strict=True):
            if (other := names[properties.index(iri)]) != name:
                raise Refused(f"The columns {other!r} and {name!r} are both the property <{iri}>.")
        if missing := [name for name in schema.key if name not in names]:
            raise Refused(
                f"The key's column {excerpt(missing[0])!r} is not in the table. Its columns are: "
                f"{excerpt(', '.join(names), 1000)}."
            )
        self._key = [names.index(name) for name in schema.key]
        self.unique: dict[int, dict[str, int]] = {
            index: {}
            for index, f in enumerate(schema.fields)
            if f.constraints and f.constraints.unique
        }
        """For each column whose cells must be unique, the first line of each value so far."""
        self._json_schema = worker.model(sync.source, sync.domain).schema
        self._most = worker.limits.listed_problems
        self._is_coerced = any(
            term.datatype not in (None, _NODE, field.datatype)
            for term, field in zip(self._terms, self._fields, strict=True)
        )
        classes = tuple(sorted([plain_json.MESSAGE, vocabulary.own(sync.name)]))
        self._classes = "".join(sorted(f"{SELF} {TYPE} <{iri}> .\n" for iri in classes))
        stored = msgspec.json.decode(msgspec.json.encode(schema))
        for field, iri in zip(stored["fields"], properties, strict=True):
            field.setdefault("type", "any")
            if iri != vocabulary.own(field["name"]):
                field[PROPERTY] = iri
        if schema.key:
            stored["primaryKey"] = list(schema.key)
        used = tuple(sorted([TYPE[1:-1], *properties]))
        self.description = Description(
            schema=stored, classes=classes, properties=used, uri_space=ROW
        )

    def records(
        self, lines: Sequence[int], columns: Sequence[Cells]
    ) -> Iterator[SourceRecord | BadLine]:
        """The records of consecutive rows, given column by column."""
        bad: dict[int, str] = {}
        parts: dict[str, Any] = {f"{TYPE} ": repeat(self._classes)}
        for index, cells in enumerate(columns):
            parts[f"<{self._properties[index]}> "] = self._triples(index, cells, lines, bad)
        texts = list(map("".join, zip(*(parts[name] for name in sorted(parts)), strict=False)))
        self._check(lines, columns, texts, bad)
        keys = map(row_key, zip(*(columns[index] for index in self._key), strict=True))
        records = map(SourceRecord, lines, keys if self._key else repeat(None), texts)
        if not bad:
            return records
        return (BadLine(r.line, bad[r.line]) if r.line in bad else r for r in records)

    def _triples(
        self, index: int, cells: Cells, lines: Sequence[int], bad: dict[int, str]
    ) -> list[str]:
        field, (iri, datatype, language) = self._fields[index], self._terms[index]
        start = f"{SELF} <{iri}> "
        if datatype == _NODE:
            nodes = map(partial(_node, field, bad), lines, cells)
            return [node and f"{start}{node} .\n" for node in nodes]
        if datatype is None and field.is_text and language:
            suffix = f"@{language.lower()}"
        else:
            datatype = datatype or field.datatype
            suffix = "" if datatype == f"{XSD}string" else f"^^<{datatype}>"
        joined = "".join(filter(None, cells))
        if joined.isprintable() and '"' not in joined and "\\" not in joined:
            return [f'{start}"{cell}"{suffix} .\n' if cell else "" for cell in cells]
        return [f"{start}{quads.literal(cell, suffix)} .\n" if cell else "" for cell in cells]

    def _check(
        self, lines: Sequence[int], columns: Sequence[Cells], texts: list[str], bad: dict[int, str]
    ) -> None:
        for index in self._key:
            for line, cell in (
                zip(lines, columns[index], strict=True) if None in columns[index] else ()
            ):
                if cell is None:
                    bad.setdefault(line, f"The key's column {self._fields[index].name!r} is empty.")
        for index, seen in self.unique.items():
            spell = one_spelling(self._fields[index])
            for line, cell in zip(lines, columns[index], strict=True):
                if cell and (first := seen.setdefault(spell(cell), line)) != line:
                    name = self._fields[index].name
                    bad.setdefault(line, f"{name!r} must be unique, and is as in line {first}.")
        for line, text in zip(lines, texts, strict=True) if self._is_coerced else ():
            check_literals(quads.split(text), problems := Problems("", 1))
            if problems:
                bad.setdefault(line, problems.listed()[0])
        if self._json_schema:
            for line, *cells in zip(lines, *columns, strict=True):
                pairs = zip(self._fields, cells, strict=True)
                try:
                    row = {field.name: _json(field, cell) for field, cell in pairs if cell}
                    self._json_schema.check(row, self._most)
                except Refused as error:
                    bad.setdefault(line, str(error))


def _node(field: Field, bad: dict[int, str], line: int, cell: str | None) -> str:
    try:
        return quads.iri(cell) if cell else ""
    except ValueError:
        cause = f"The context makes {field.name!r} a link, and {excerpt(cell or '')!r} is no IRI."
        bad.setdefault(line, cause)
        return ""


def _json(field: Field, cell: str) -> Any:
    if field.is_numeric and (number := Decimal(cell)).is_finite():
        return int(number) if field.type == "integer" else number
    return cell == "true" if field.type == "boolean" else cell
