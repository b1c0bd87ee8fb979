"""Likely reasons why a query has no rows, a count of 0, or a column with no values.

The data is examined only by further queries in the caller's scope, so a hint shows nothing that
the caller could not ask for.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import msgspec
import trio

from factmesh.assertion import FM
from factmesh.assertion.quads import RDF, XSD, literal_parts
from factmesh.errors import excerpt
from factmesh.formats import media_types
from factmesh.sparql import algebra, parse, values
from factmesh.store import Index, SparqlQuery
from factmesh.store.index.queries import Domains

_SECONDS = 2
_LONGEST_QUERY = 20_000
_MOST_HINTS = 10
_SAMPLE_VALUES = 200
_MOST_PROPERTIES = 5_000
_TYPE = f"<{RDF}type>"
_COMPARISONS = ("=", "!=", "<", ">", "<=", ">=", "IN")
_DATE_TYPES = ("dateTime", "date")
_NUMBER_TYPES = ("decimal", "double")
_ARGUMENT_TYPES = {
    **dict.fromkeys(("YEAR", "MONTH", "DAY", "TZ", "TIMEZONE"), _DATE_TYPES),
    **dict.fromkeys(("HOURS", "MINUTES", "SECONDS"), ("dateTime", "time")),
    **dict.fromkeys(("ABS", "ROUND", "CEIL", "FLOOR", "SUM", "AVG"), _NUMBER_TYPES),
}
_UNQUOTED_DATE = re.compile(r"[<>=]\s*(\d{4}-\d\d-\d\d)[\s)&|]")
_DOMAIN_TERM = re.compile(f"<{FM}domain:([^#]+)#")


async def hints_for(index: Index, query: SparqlQuery, domains: Domains | None) -> list[str]:
    """The hints that can be found in a short time, each as a sentence or two."""
    if len(query.text) > _LONGEST_QUERY:
        return []
    parsed = await trio.to_thread.run_sync(parse, query.text, query.prefixes)
    hints = await trio.to_thread.run_sync(_unbound_variables, parsed)
    if date := _UNQUOTED_DATE.search(query.text):
        hints.append(f'{date[1]} is a subtraction. Write a date in quotes: "{date[1]}".')
    with trio.move_on_after(_SECONDS):
        await _Probes(index, query, domains).add_hints(parsed, hints)
    return hints[:_MOST_HINTS]


def _nodes(root: Any, kind: Any) -> list[Any]:
    return [node for node in algebra.walk(root) if isinstance(node, kind)]


def _arguments(query: algebra.Query) -> list[tuple[str, algebra.Expression | None]]:
    """Each argument of a function or aggregate, after the name of what is called."""
    calls = [(c.name, term) for c in _nodes(query, algebra.FunctionCall) for term in c.arguments]
    return calls + [(call.name, call.argument) for call in _nodes(query, algebra.Aggregate)]


def _unbound_variables(query: algebra.Query) -> list[str]:
    binders = algebra.Basic | algebra.Values | algebra.Extend | algebra.InGraph | algebra.Group
    bound = {name for node in _nodes(query, binders) for name in algebra.in_scope(node)}
    unbound = [
        name
        for node in _nodes(query, algebra.Select | algebra.Group)
        for visible in [set(algebra.in_scope(node.pattern))]
        for name in (node.keys if isinstance(node, algebra.Group) else node.names)
        if name not in visible
    ]
    used = [term for _, term in _arguments(query)]
    used += [key for select in _nodes(query, algebra.Select) for key, _ in select.order]
    used += [term for triple in query.template for term in triple if isinstance(term, str)]
    unbound += [t for t in used if isinstance(t, str) and t[0] == "?" and t not in bound]
    hints = []
    for name in list(dict.fromkeys(unbound))[:_MOST_HINTS]:
        near = _nearest(name, (other for other in bound - {name} if other[1] != "."))
        hints.append(f"{name} is never bound." + (f" Did you mean {near}?" if near else ""))
    return hints + [
        f"HAVING cannot see {name}, which SELECT binds later. Repeat its expression there."
        for name in _aliases_in_having(query)
    ]


def _aliases_in_having(query: algebra.Query) -> Iterator[str]:
    for select in _nodes(query, algebra.Select):
        match select.pattern:
            case algebra.Extend(algebra.Filter(algebra.Group(), conditions), bindings):
                tested = _nodes(conditions, str)
                yield from (name for name, _ in bindings if name in tested)


def _nearest(term: str, others: Iterable[str]) -> str | None:
    """The variable or IRI with the most similar local name, in any case.

    Among equal names it prefers the same namespace, and then, for a domain's term, another domain.
    """

    def split(text: str) -> tuple[str, str]:
        local = re.split("[?#/:]", text)[-1]
        return text.removesuffix(local), local.rstrip(">").lower()[:100]

    def preference(other: str) -> tuple[bool, bool, str]:
        in_domains = all(map(_DOMAIN_TERM.match, (term, other)))
        return split(other)[0] == namespace, in_domains, other

    namespace, name = split(term)
    by_name = {split(other)[1]: other for other in sorted(others, key=preference)}
    return next((by_name[match] for match in get_close_matches(name, by_name, 1, 0.7)), None)


def _properties(predicate: algebra.Path | str) -> Iterator[str]:
    if isinstance(predicate, algebra.Path):
        for part in predicate.parts if predicate.operator != "!" else ():
            yield from _properties(part)
    elif predicate[0] == "<":
        yield predicate


def _triples(root: Any) -> list[algebra.TriplePattern]:
    return [triple for basic in _nodes(root, algebra.Basic) for triple in basic.triples]


def _compared_literals(query: algebra.Query, iri: str) -> list[str]:
    """The literals that the query matches or compares with the values of a property."""
    objects = [o for _, p, o in _triples(query) if p == iri]
    operands = [
        operand
        for call in _nodes(query, algebra.FunctionCall)
        if call.name in _COMPARISONS and any(term in objects for term in call.arguments)
        for operand in call.arguments
    ]
    return [t for t in dict.fromkeys(objects + operands) if isinstance(t, str) and t[0] == '"']


def _kind(datatype: str) -> str | None:
    """What a datatype's values are called, if they are text, numbers or dates."""
    kind = values.KINDS.get(f"^^<{datatype}>")
    if datatype == f"{XSD}string":
        return "text"
    return "a number" if kind in values.NUMBERS else "a date" if kind in values.MOMENTS else None


def _conversion(sample: list[dict[str, str]], types: tuple[str, ...], target: str = "") -> str:
    """Advice to cast text to the one of `types` that fits most values, and then to `target`."""
    fitting = {
        name: sum(values.is_well_typed(v["value"].strip(), values.suffix_of(name)) for v in sample)
        for name in types
    }
    best = max(types, key=fitting.__getitem__)
    if not fitting[best]:
        return "No cast reads that form, so use it as text."
    cast = f"xsd:{best}(…)" if target in ("", best) else f"xsd:{target}(xsd:{best}(…))"
    partly = " Some values do not convert." if fitting[best] < len(sample) else ""
    return f"Convert the value with {cast}.{partly}"


def _text_arguments(query: algebra.Query, iri: str, sample: list[dict[str, str]]) -> Iterator[str]:
    """A hint for each function that needs a date or a number and is given the property's text."""
    if any(value["type"] != "literal" or "datatype" in value for value in sample):
        return
    objects = [o for _, p, o in _triples(query) if p == iri]
    for name in dict.fromkeys(name for name, term in _arguments(query) if term in objects):
        if types := _ARGUMENT_TYPES.get(name):
            yield (
                f"{name}() does not take text, but a value of {iri} is text, "
                f"such as {excerpt(sample[0]['value'])}. {_conversion(sample, types)}"
            )


def _mismatch(iri: str, literal: str, sample: list[dict[str, str]]) -> str | None:
    """A hint if the literal is text and the property's values are not, or the reverse."""
    datatypes = [value.get("datatype", f"{XSD}string") for value in sample]
    wanted, kinds = _kind(values.datatype(literal).strip("<>")), list(map(_kind, datatypes))
    stored, is_literal = kinds[0], sample[0]["type"] == "literal"
    if not (wanted and stored and is_literal) or wanted in kinds or "text" not in (wanted, stored):
        return None
    text = literal.partition("^^")[0]
    if wanted == "a number":
        advice = _conversion(sample, _NUMBER_TYPES)
    elif wanted == "a date":
        target = values.KINDS[f"^^{values.datatype(literal)}"]
        sources = ("dateTime",) if target == values.TIME else _DATE_TYPES
        advice = _conversion(sample, (target, *sources), target)
    elif stored == "a number":
        advice = "Leave out the quotes."
    else:
        advice = f"Write it in that form, followed by ^^{datatypes[0].replace(XSD, 'xsd:')}."
    shown = text.strip('"') if wanted == "a number" else text
    return (
        f"{excerpt(shown)} is {wanted}, but a value of {iri} is {stored}, "
        f"such as {excerpt(sample[0]['value'])}. {advice}"
    )


class _Probes:
    """Small queries about the data that one query sees."""

    def __init__(self, index: Index, query: SparqlQuery, domains: Domains | None) -> None:
        self._index = index
        self._query = replace(query, accept=(media_types.RESULTS_JSON,))
        self._domains = domains
        self._in_use: list[str] | None = None

    async def add_hints(self, query: algebra.Query, hints: list[str]) -> None:
        """Append each hint as it is found, so that a deadline keeps the earlier ones."""
        has_graphs = query.dataset or _nodes(query, algebra.InGraph)
        if _triples(query) and not has_graphs and not await self._sample("?x ?p ?o"):
            when = "" if self._query.as_of is None else " at that time"
            where = "" if self._domains is None else " in the chosen sources and domains"
            hints.append(f"The query sees no assertions{where}{when}.")
            return
        for iri in dict.fromkeys(i for _, p, _ in _triples(query) for i in _properties(p)):
            pattern = f"?s {iri} ?x"
            sample = await self._sample(pattern)
            if not (sample or has_graphs) and await self._sample(
                f"GRAPH fm:provenance {{ {pattern} }}"
            ):
                hints.append(f"{iri} is in the headers. Match it inside GRAPH fm:provenance {{ }}.")
            elif sample := sample or await self._sample(f"GRAPH ?g {{ {pattern} }}"):
                literals = _compared_literals(query, iri)
                hints += filter(None, (_mismatch(iri, literal, sample) for literal in literals))
                hints += _text_arguments(query, iri, sample)
                hints += await self._spellings(query, iri, sample)
                hints += await self._unknown_classes(query) if iri == _TYPE else []
            else:
                hints.append(f"Nothing that the query sees has the property {iri}.")
                hints[-1] += await self._suggestion(iri)

    async def _spellings(
        self, query: algebra.Query, iri: str, sample: list[dict[str, str]]
    ) -> list[str]:
        """A hint for each number in a pattern that the data may spell in another way."""
        stored = {value.get("datatype", "") for value in sample}
        hints = []
        for literal in dict.fromkeys(o for _, p, o in _triples(query) if p == iri and o[0] == '"'):
            datatypes = {values.datatype(literal).strip("<>"), *stored}
            if set(map(_kind, datatypes)) != {"a number"} or datatypes == {f"{XSD}integer"}:
                continue
            if not await self._sample(f"GRAPH ?g {{ ?x {iri} {literal} }}"):
                number = excerpt(literal_parts(literal)[0])
                hints.append(
                    f"A pattern matches {number} only in that spelling and datatype. To compare "
                    f"values, write {iri} ?x FILTER(?x = {number})."
                )
        return hints

    async def _unknown_classes(self, query: algebra.Query) -> list[str]:
        """A hint for each class in a pattern that has no instance."""
        hints = []
        for iri in dict.fromkeys(o for _, p, o in _triples(query) if p == _TYPE and o[0] == "<"):
            if not await self._sample(f"GRAPH ?g {{ ?x a {iri} }}"):
                terms = await self._select(
                    f"SELECT DISTINCT ?x {{ GRAPH ?g {{ ?s a ?x }} }} LIMIT {_MOST_PROPERTIES}"
                )
                classes = [f"<{term['value']}>" for term in terms if term["type"] == "uri"]
                near = await trio.to_thread.run_sync(_nearest, iri, classes)
                hints.append(f"Nothing that the query sees has the class {iri}.")
                hints[-1] += f" The nearest is {near}." if near else ""
        return hints

    async def _suggestion(self, iri: str) -> str:
        if self._in_use is None:
            pattern = "{ ?s ?x ?o } UNION { GRAPH fm:provenance { ?s ?x ?o } }"
            terms = await self._select(
                f"SELECT DISTINCT ?x {{ {pattern} }} LIMIT {_MOST_PROPERTIES}"
            )
            self._in_use = [f"<{term['value']}>" for term in terms]
        if not (near := await trio.to_thread.run_sync(_nearest, iri, self._in_use)):
            return ""
        ours, theirs = f"<{self._query.vocabulary}", _DOMAIN_TERM.match(near)
        if theirs and iri.startswith(ours) and not near.startswith(ours):
            return f" The nearest is {near}. Use --domain {theirs[1]}."
        return f" The nearest is {near}."

    async def _sample(self, pattern: str) -> list[dict[str, str]]:
        return await self._select(f"SELECT ?x {{ {pattern} }} LIMIT {_SAMPLE_VALUES}")

    async def _select(self, text: str) -> list[dict[str, str]]:
        _, body = await self._index.query(replace(self._query, text=text), self._domains)
        return [row["x"] for row in msgspec.json.decode(body)["results"]["bindings"]]
