"""Converting JSON-LD to quads, and reporting everything that RDF cannot represent.

The usual forms of a compact document are read directly, under the context that PyLD has processed.
This is ten times faster than expansion. For any other form, PyLD expands the document and the same
code reads the result under the empty context.
"""

import json
import pickle
import re
from functools import lru_cache
from typing import Any

import pyoxigraph as ox
from c14n.Canonicalize import canonicalize
from cachetools import LRUCache
from msgspec import Struct

from factmesh.assertion.quads import RDF, TYPE, XSD, Quad, iri, literal
from factmesh.config.limits import Limits
from factmesh.errors import Refused, excerpt
from factmesh.rdf.literals import BOOLEAN, number_literal
from factmesh.rdf.problems import Problems, quoted
from factmesh.rdf.pyld_adapter import EMPTY_CONTEXT, ActiveContext, Expander, expand_iri

_FIRST, _REST, _NIL = (f"<{RDF}{name}>" for name in ("first", "rest", "nil"))
_STRING = f"^^<{XSD}string>"
_ABSOLUTE = re.compile("[A-Za-z][A-Za-z0-9+.-]*://")
_ANY_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S*")
_LONGEST_CACHED = 500
_REFERENCES = ("@id", "@vocab")
_PLAIN_CONTAINERS = (None, ["@set"], ["@list"])


class _NeedsExpansion(Exception):
    pass


class _Term(Struct, frozen=True):
    """What a key means. `name` is a keyword, a predicate, or "" if the key is dropped."""

    name: str
    coercion: str | None = None
    language: str | None = None
    is_list: bool = False
    text_suffix: str | None = None
    """The suffix of the literal that a string becomes. None if it becomes no literal."""


class _Scope:
    """An active context, with the meaning of each key worked out once."""

    def __init__(self, context: ActiveContext) -> None:
        self.context = context
        self.term = lru_cache(4096)(self._term)
        self.absolute = lru_cache(256)(self._absolute)

    def _absolute(self, name: str, vocab: bool) -> str | None:
        """The IRI of a type or a reference. None if it may depend on the base."""
        expanded = expand_iri(self.context, name, None, vocab=vocab)
        return expanded if expanded and _ANY_SCHEME.fullmatch(expanded) else None

    def _term(self, key: str) -> _Term:
        expanded = expand_iri(self.context, key, None, vocab=True) or ""
        definition = self.context["mappings"].get(key) or {}
        container = definition.get("@container")
        if (
            definition.get("reverse")
            or "@context" in definition
            or definition.get("@direction")
            or definition.get("@type") == "@json"
            or container not in _PLAIN_CONTAINERS
            or (expanded.startswith("@") and (container or "@type" in definition))
        ):
            raise _NeedsExpansion
        if expanded.startswith("@"):
            return _Term(expanded)
        try:
            name = iri(expanded)
        except ValueError:
            return _Term("")
        coercion = None if definition.get("@type") == "@none" else definition.get("@type")
        language = definition.get("@language", self.context.get("@language"))
        suffix = None if coercion in _REFERENCES else _suffix(coercion, language)
        suffix = "" if suffix == _STRING else suffix
        return _Term(name, coercion, language, container == ["@list"], suffix)


_EXPANDED = _Scope(EMPTY_CONTEXT)


class JsonLdReader:
    """Converts parsed JSON-LD documents to quads, and caches their contexts."""

    def __init__(self, expander: Expander, limits: Limits) -> None:
        self._expander = expander
        self._limits = limits
        self._scopes: LRUCache[bytes, _Scope | None] = LRUCache(64)

    def read(self, document: Any, base: str, problems: Problems) -> list[Quad]:
        if not isinstance(document, dict | list):
            raise Refused("Not JSON-LD: a message is an object, or an array of objects.")
        try:
            walk = _Walk(base, problems, self._limits, expanded=False)
            for node in document if isinstance(document, list) else [document]:
                if not isinstance(node, dict):
                    raise _NeedsExpansion
                walk.scope = self._scope(node.get("@context"))
                walk.top({k: v for k, v in node.items() if k != "@context"}, node is document)
        except _NeedsExpansion:
            problems.clear()
            return self.read_expanding(document, problems, {"base": base})
        return walk.quads

    def read_expanding(
        self, document: Any, problems: Problems, options: dict[str, Any]
    ) -> list[Quad]:
        walk = _Walk(None, problems, self._limits, expanded=True)
        problems.expanded = True
        try:
            walk.graph(self._expander.expand(document, problems, options), "")
        except _NeedsExpansion:
            raise Refused("Not JSON-LD: a keyword has a value it cannot take.") from None
        return walk.quads

    def _scope(self, local: Any) -> _Scope:
        key = pickle.dumps(local)
        if scope := self._scopes.get(key):
            return scope
        if key not in self._scopes:
            context = self._expander.shared_context(local)
            plain = context and not {"previousContext", "@direction"} & context.keys()
            self._scopes[key] = _Scope(context) if plain else None
        if scope := self._scopes[key]:
            return scope
        raise _NeedsExpansion


class _Walk:
    """One pass over a document. A term or graph name that RDF cannot represent is None."""

    def __init__(
        self, base: str | None, problems: Problems, limits: Limits, *, expanded: bool
    ) -> None:
        self.scope = _EXPANDED
        self.quads: list[Quad] = []
        self._base = base
        self._problems = problems
        self._limits = limits
        self._expanded = expanded
        self._labels: dict[object, str] = {}
        self._bytes_left = limits.assertion_bytes

    def top(self, node: dict[str, Any], alone: bool) -> None:
        """Read a top-level object. A document with nothing but @graph is the default graph."""
        names = [self.scope.term(key).name for key in node]
        if alone and "@graph" in names and "@id" not in names:
            if len(node) > 1:
                raise _NeedsExpansion  # The graph depends on whether the rest expands to nothing.
            self.graph(next(iter(node.values())), "")
        else:
            self._node(node, "")

    def graph(self, nodes: Any, graph: str | None) -> None:
        for node in nodes if isinstance(nodes, list) else [nodes]:
            if not isinstance(node, dict):
                raise _NeedsExpansion
            if self._expanded and ("@value" in node or "@list" in node):
                self._problems.stray_value(node)
            else:
                self._node(node, graph)

    def _node(self, node: dict[str, Any], graph: str | None) -> str | None:
        term_of = self.scope.term
        members = [*zip(node, map(term_of, node), node.values(), strict=True)]
        ids = [value for _, term, value in members if term.name == "@id"]
        if not self._expanded and ids and (len(ids) > 1 or not isinstance(ids[0], str)):
            raise _NeedsExpansion
        subject = self._reference(ids[0], vocab=False) if ids else self._blank(object())
        for key, term, value in members:
            name = term.name
            if not name:
                self._problems.dropped_key(key)
            elif name[0] == "@":
                if name != "@id":
                    self._keyword(subject, name, value, graph)
            elif term.is_list:
                if isinstance(value, list):
                    self._add(subject, name, self._list(value, term, graph), graph)
                elif value is not None:
                    raise _NeedsExpansion
            elif isinstance(value, list):
                for item in value:
                    if item is not None:
                        self._add(subject, name, self._object(item, term, graph), graph)
            elif value is not None:
                self._add(subject, name, self._object(value, term, graph), graph)
        return subject

    def _keyword(self, subject: str | None, name: str, value: Any, graph: str | None) -> None:
        if name == "@type":
            for type_ in value if isinstance(value, list) else (value,):
                if not self._expanded and (not isinstance(type_, str) or self._is_scoped(type_)):
                    raise _NeedsExpansion
                self._add(subject, TYPE, self._reference(type_, vocab=True), graph)
        elif name == "@graph":
            self.graph(value, subject)
        elif not self._expanded:
            raise _NeedsExpansion
        elif name == "@included":
            self.graph(value, graph)
        elif name == "@reverse":
            for key, nodes in value.items():
                if predicate := self.scope.term(key).name:
                    for node in nodes:
                        self._add(self._node(node, graph), predicate, subject, graph)
                else:
                    self._problems.dropped_key(key)
        else:
            self._problems.dropped_keyword(name, value)

    def _is_scoped(self, type_: str) -> bool:
        return "@context" in (self.scope.context["mappings"].get(type_) or ())

    def _object(self, item: Any, term: _Term, graph: str | None) -> str | None:
        if isinstance(item, str):
            if term.text_suffix is not None and item.isascii():
                return literal(item, term.text_suffix)
            if term.coercion in _REFERENCES:
                return self._reference(item, vocab=term.coercion == "@vocab")
            return self._literal(item, term.coercion, term.language)
        if type(item) in (int, float) and not term.coercion:
            return number_literal(item)
        if isinstance(item, dict):
            members = {self.scope.term(key).name: value for key, value in item.items()}
            if "@value" not in members and "@list" not in members:
                return self._node(item, graph)
            if len(members) < len(item):
                raise _NeedsExpansion
            return self._value_object(members, term, graph)
        if isinstance(item, list):
            raise _NeedsExpansion
        if item is None:
            return None
        return self._literal(item, None if term.coercion in _REFERENCES else term.coercion)

    def _value_object(self, members: dict[str, Any], term: _Term, graph: str | None) -> str | None:
        value, datatype, language = map(members.get, ("@value", "@type", "@language"))
        if self._expanded:
            if isinstance(datatype, list) and "@value" in members:
                raise Refused(f"Not JSON-LD: the value {quoted(str(value))} has several types.")
            kept = {"@list"} if "@list" in members else {"@value", "@type", "@language"}
            for name in sorted(members.keys() - kept):
                self._problems.dropped_keyword(name, members[name])
        elif "@list" in members:
            if len(members) > 1 or not isinstance(members["@list"], list):
                raise _NeedsExpansion
        elif len(members) == 2 and isinstance(datatype, str) and not self._is_scoped(datatype):
            datatype = self._expand(datatype, vocab=True)
            if not _datatype(datatype or ""):
                raise _NeedsExpansion
        elif len(members) > 1 + (isinstance(language, str) and isinstance(value, str)):
            raise _NeedsExpansion
        if "@list" in members:
            return self._list(members["@list"], term, graph)
        if datatype == "@json":
            return self._json(value)
        if not isinstance(value, str | int | float):
            raise _NeedsExpansion
        return self._literal(value, datatype, language)

    def _list(self, items: list[Any], term: _Term, graph: str | None) -> str:
        if not self._expanded and None in items:
            raise _NeedsExpansion
        rest = _NIL
        for item in reversed(items):
            cell = self._blank(object())
            self._add(cell, _FIRST, self._object(item, term, graph), graph)
            self._add(cell, _REST, rest, graph)
            rest = cell
        return rest

    def _literal(self, value: Any, datatype: str | None, language: str | None = None) -> str | None:
        if (suffix := _suffix(datatype, language)) is None:
            kind, written = ("datatype", datatype) if datatype else ("language tag", language)
            self._problems.add(
                f"{quoted(written or '')} is no {kind}, so its values are dropped", ""
            )
            return None
        if isinstance(value, str):
            try:
                return literal(value, "" if suffix == _STRING else suffix)  # The canonical form.
            except ValueError:
                self._problems.add(f"{quoted(value)} holds half of a surrogate pair", "")
                return None
        if isinstance(value, bool):
            return f'"{str(value).lower()}"{suffix or BOOLEAN}'.removesuffix(_STRING)
        return number_literal(value, suffix).removesuffix(_STRING)

    def _json(self, value: Any) -> str | None:
        try:
            text = canonicalize(value).decode()
        except (ValueError, OverflowError):
            text = "null"
        if json.loads(text) != value:
            written = excerpt(json.dumps(value))
            self._problems.add(f"the @json value {written} has no exact canonical form", "")
            return None
        return self._literal(text, f"{RDF}JSON")

    def _reference(self, written: str | None, *, vocab: bool) -> str | None:
        value = written
        if written is not None and not self._expanded and (vocab or not _ABSOLUTE.match(written)):
            value = self._expand(written, vocab=vocab)
        if value is not None and value.startswith("_:"):
            return self._blank(value)
        try:
            return iri(value or "")
        except ValueError:
            if value:
                if value in self._problems.stand_ins:
                    return self._problems.stand_ins[value]
                self._problems.non_iris.add(value)
            written = written and self._problems.spellings.get(written, written)
            shown = "a name that starts with @" if written is None else quoted(written)
            self._problems.add(f"{shown} is not an IRI, so its triples are dropped", written or "")
            return None

    def _expand(self, written: str, *, vocab: bool) -> str | None:
        may_recur = (vocab or ":" in written) and len(written) <= _LONGEST_CACHED
        known = self.scope.absolute(written, vocab) if may_recur else None
        if expanded := known or expand_iri(self.scope.context, written, self._base, vocab=vocab):
            self._problems.meanings.add((written, expanded))
        return expanded

    def _blank(self, name: object) -> str:
        return self._labels.setdefault(name, f"_:b{len(self._labels)}")

    def _add(self, s: str | None, p: str, o: str | None, g: str | None) -> None:
        if s and o and g is not None:
            self.quads.append((s, p, o, g))
            self._bytes_left -= len(s) + len(p) + len(o) + len(g)
            if self._bytes_left < 0:
                raise self._limits.exceeded("assertion_bytes", "The graph")
            if len(self.quads) > self._limits.message_triples:
                raise self._limits.exceeded("message_triples", "The graph")
        else:
            self._problems.dropped_predicates.add(p)


def _suffix(datatype: str | None, language: str | None) -> str | None:
    """What follows a literal's text, or None if RDF has no such datatype or language tag."""
    return _datatype(datatype) if datatype else "" if language is None else _tag(language)


@lru_cache(1024)
def _datatype(name: str) -> str | None:
    try:
        return None if name in (f"{RDF}langString", f"{RDF}dirLangString") else f"^^{iri(name)}"
    except ValueError:
        return None


@lru_cache(1024)
def _tag(language: str) -> str | None:
    try:
        return f"@{ox.Literal('', language=language).language}"
    except ValueError:
        return None
