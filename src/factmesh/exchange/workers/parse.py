"""Parsing a message, or a part of a model, into a checked graph."""

import re
import sqlite3
import uuid
from contextlib import suppress
from functools import lru_cache, partial
from itertools import repeat
from operator import contains
from typing import Any, NamedTuple

from factmesh.assertion import Quad
from factmesh.config.limits import Limits
from factmesh.errors import Refused, listing
from factmesh.exchange.core.message import PublishOptions
from factmesh.exchange.core.proven import refuse_wrapper
from factmesh.formats import media_types, typed_json
from factmesh.rdf import contexts, signed_text
from factmesh.rdf.json_text import decode_text, read_json
from factmesh.rdf.jsonld import JsonLdReader
from factmesh.rdf.literals import check_literals
from factmesh.rdf.plain_json import PlainJson, Rewritten, has_context, is_expanded
from factmesh.rdf.problems import Problems, quoted
from factmesh.rdf.pyld_adapter import EMPTY_CONTEXT, Expander, MissingContext
from factmesh.rdf.rdf_text import SYNTAXES, prefixes_in, read_rdf
from factmesh.rdf.typed_cells import typed_cells
from factmesh.store.index.points import points_in
from factmesh.validation.json_schema import JsonSchema
from factmesh.validation.model_files import GraphFile, merge
from factmesh.validation.models import MessageModel
from factmesh.validation.shapes_lint import check_terms, parameters

_PREFIX = re.compile(r"[A-Za-z][\w-]* (https?://|urn:)[\w./:~-]*[#/:]", re.ASCII)


class ParsedMessage(NamedTuple):
    """A message's graph, with what else goes into its assertion and its result."""

    content: list[Quad]
    base: str | None
    """None if no relative IRI needed one."""
    json: str | None
    """The JSON text, if the graph alone cannot give it back, less any values the graph lacks."""
    checked: int | None
    warnings: list[str]


class MessageParser:
    """Parses and validates messages and model files, in a worker."""

    def __init__(self, db: sqlite3.Connection, limits: Limits) -> None:
        self._limits = limits
        self._expander = Expander(partial(contexts.pinned, db))
        self._json_ld = JsonLdReader(self._expander, limits)
        self._plain = lru_cache(256)(self._plain_json)
        self._schema = lru_cache(16)(partial(JsonSchema, name="its messageSchema"))

    def message(self, data: bytes, options: PublishOptions, model: MessageModel) -> ParsedMessage:
        most = self._limits.listed_problems
        if len(data) > self._limits.message_bytes:
            raise self._limits.exceeded("message_bytes", f"The message ({len(data):,} bytes)")
        text, base = decode_text(data), options.base or _new_base()
        problems, strays = Problems(text, most), None
        if options.media_type not in SYNTAXES:
            written, text = text, typed_json.plain(text)
            document = self._checked(text, options, model)
            cells = typed_cells(text, options.column_types)
            document, kept = self._as_json_ld(document, options, model, cells)
            if written != text and not options.measurement:  # Points come from the plain text.
                document = typed_json.typed_json_ld(
                    read_json(written, self._limits),
                    lambda typed: self._as_json_ld(typed, options, model)[0],
                )
            content = self._json_ld.read(document, base, problems)
            # With no context and no keywords, everything dropped is reported as a problem.
            if kept and (problems or model.context or not isinstance(document, Rewritten)):
                strays = signed_text.strays(document, content, problems)
        elif model.schema or options.measurement:
            cause = "A measurement" if options.measurement else "A domain with a JSON Schema"
            hint = (
                " Give --clear series for a version that is no measurement."
                if options.measurement and options.supersedes
                else ""
            )
            if options.media_type == media_types.TRIG:  # Unknown text is taken for it.
                hint = f" If it is a table, give --format csv.{hint}"
            raise Refused(
                f"{cause} takes JSON or CSV, not {SYNTAXES[options.media_type].name}.{hint}"
            )
        else:
            content, kept = read_rdf(text, options.media_type, base, self._limits), False
        check_literals(content, problems)
        if problems and not (options.lenient and content):
            hint = "Fix it, or publish the rest with --lenient." if content else "Nothing is left."
            raise Refused(listing(f"The message is flawed. {hint}", problems.listed(), most + 1))
        used = options.base or any(map(contains, map("".join, content), repeat(base[:-1])))
        json = text.strip() if kept else None
        if strays:
            json = self._pruned(text, strays, content, base, options, model)
        return ParsedMessage(content, base if used else None, json, None, problems.listed())

    def validated(self, parsed: ParsedMessage, model: MessageModel) -> ParsedMessage:
        if not parsed.content:
            return parsed
        most = self._limits.listed_problems
        checked, warnings = model.validate(parsed.content, most)
        return parsed._replace(checked=checked, warnings=parsed.warnings + warnings)

    def graph(
        self, text: str, media_type: str, base: str, stand_ins: dict[str, str] | None = None
    ) -> tuple[list[Quad], Problems]:
        """Parse a third party's document, and return its graph and its problems."""
        problems = Problems(text, self._limits.listed_problems)
        problems.stand_ins = stand_ins or {}
        if media_type == media_types.JSON_LD:
            content = self._json_ld.read(read_json(text, self._limits), base, problems)
        else:
            content = read_rdf(text, media_type, base, self._limits, own=False)
        check_literals(content, problems)
        return content, problems

    def part(self, name: str, data: bytes, media_type: str) -> bytes:
        """Check a part of a model, and give it in the form in which it is stored."""
        text = decode_text(data)
        if name == "context":
            contexts.check_document(data, self._limits)
            self._active_context(read_json(text, self._limits)["@context"])
        elif name == "schema":
            read_json(text, self._limits)
            JsonSchema(text, "a domain's schema")
        else:
            return merge(name, [self.graph_file(name, data, media_type)])
        return text.encode()

    def check_context(self, document: bytes) -> None:
        contexts.check_document(document, self._limits)
        context = read_json(decode_text(document), self._limits)["@context"]
        with suppress(MissingContext):  # It may build on another that is pinned next.
            self._expander.expand({"@context": context}, Problems("", 0), {"base": _new_base()})

    def _pruned(
        self,
        text: str,
        strays: signed_text.UnmappedValues,
        content: list[Quad],
        base: str,
        options: PublishOptions,
        model: MessageModel,
    ) -> str | None:
        """The text without the values that the graph lacks, or None if that changes the graph."""
        with suppress(Refused, UnicodeError):
            rest = signed_text.without(text, strays)
            cells = typed_cells(text, options.column_types)
            document, _ = self._as_json_ld(read_json(rest, self._limits), options, model, cells)
            again = self._json_ld.read(document, base, problems := Problems(rest, 1))
            if _unlabelled(again) == _unlabelled(content) and not signed_text.strays(
                document, again, problems
            ):
                return rest
        if options.measurement:
            names = ", ".join(map(quoted, sorted(strays.keys | strays.values)[:5]))
            raise Refused(
                f"The graph has no place for {names or 'a part of the message'}, and the "
                "measurement is not the same without it. Fix the message or its context."
            )
        return None

    def _checked(self, text: str, options: PublishOptions, model: MessageModel) -> Any:
        document = read_json(text, self._limits)
        refuse_wrapper(document)
        for schema in (options.schema and self._schema(options.schema), model.schema):
            if schema:
                schema.check_text(text, self._limits.listed_problems)
        return document

    def _as_json_ld(
        self,
        document: Any,
        options: PublishOptions,
        model: MessageModel,
        cells: dict[str, tuple[str, str]] | None = None,
    ) -> tuple[Any, bool]:
        """The document as JSON-LD, and whether its text is signed too."""
        is_row = bool(options.column_types)  # Its times were judged with their whole column.
        if options.measurement and not points_in(document, is_new=not is_row):
            raise Refused("A measurement needs a number. Its values are all empty or in quotes.")
        if not (is_row or options.media_type == media_types.CSV) and has_context(document):
            return document, options.measurement
        if options.media_type == media_types.JSON_LD:
            return _under(model.context, document), options.measurement
        if is_expanded(document) or (model.context and _is_graph(document)):
            return _under(model.context, document), True
        plain = self._plain(options.domain, model)
        return plain.as_json_ld(document, measurement=options.measurement, literals=cells), True

    def _plain_json(self, domain: str, model: MessageModel) -> PlainJson:
        return PlainJson(domain, model.context, self._active_context(model.context))

    def _active_context(self, context: Any) -> Any:
        if context is None:
            return EMPTY_CONTEXT
        if active := self._expander.shared_context(context):
            return active
        self._expander.expand({"@context": context}, Problems("", 0), {"base": _new_base()})
        raise Refused("A model's context can have neither @import nor a relative @vocab.")

    def graph_file(self, name: str, data: bytes, media_type: str) -> GraphFile:
        text = decode_text(data)
        problems, base = Problems(text, self._limits.listed_problems), _new_base()
        if media_type in SYNTAXES:
            graph = read_rdf(text, media_type, base, self._limits)
            prefixes = prefixes_in(text, media_type, base)
        else:
            document = read_json(text, self._limits)
            graph, prefixes = self._json_ld.read(document, base, problems), _prefixes_of(document)
        check_literals(graph if name == "ontology" else parameters(graph), problems)
        if problems or not graph:
            raise Refused(listing("It is flawed:", problems.listed() or ["it is empty"], 20))
        if name != "ontology":
            check_terms(graph)  # Before the files are merged, so that the error names this one.
        graph = relabelled([(s, p, o, "") for s, p, o, _ in graph], f"{name}{uuid.uuid4().hex}x")
        return GraphFile(graph, prefixes)


def _unlabelled(graph: list[Quad]) -> list[list[str]]:
    return sorted(["_" if term[:1] == "_" else term for term in quad] for quad in set(graph))


def _is_graph(document: Any) -> bool:
    return isinstance(document, dict) and "@graph" in document


def _under(context: Any, document: Any) -> Any:
    """Add the model's context to JSON-LD that has none."""
    if context is None or not isinstance(document, dict | list):
        return document
    members = document if isinstance(document, dict) else {"@graph": document}
    return {"@context": context, **members}


def _new_base() -> str:
    return f"arcp://uuid,{uuid.uuid4()}/"


def _prefixes_of(document: Any) -> dict[str, str]:
    """The terms of a JSON-LD context that would be prefixes in Turtle."""
    context = document.get("@context") if isinstance(document, dict) else None
    return {
        name: iri
        for item in (context if isinstance(context, list) else [context])
        for name, iri in (item.items() if isinstance(item, dict) else ())
        if isinstance(iri, str) and _PREFIX.fullmatch(f"{name} {iri}")
    }


def relabelled(graph: list[Quad], prefix: str) -> list[Quad]:
    """Relabel blank nodes under a prefix, so that they stay distinct when graphs are merged."""
    labels: dict[str, str] = {}

    def own(term: str) -> str:
        return labels.setdefault(term, f"_:{prefix}{len(labels)}") if term[:1] == "_" else term

    return [(own(s), p, own(o), own(g)) for s, p, o, g in graph]
