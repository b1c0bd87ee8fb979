"""Graph patterns and solution modifiers as SQL."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from factmesh.errors import BadRequest
from factmesh.sparql import algebra as a
from factmesh.sparql.expressions import SOLUTION
from factmesh.sparql.sql import aggregates
from factmesh.sparql.sql.expressions import ExpressionTranslator, is_volatile, returned_term
from factmesh.sparql.sql.paths import PathTranslator, empty_matches
from factmesh.sparql.sql.statement import (
    NULL,
    Relation,
    SqlStatement,
    Term,
    Terms,
    all_of,
    compatible,
    either,
)
from factmesh.sparql.sql.typed_values import kind_of, number_of, order_of

Names = tuple[str, ...] | None
"""Some named graphs, or None for all."""
Fixed = tuple[str | None, str | None, str | None]
"""The subject, predicate and object that are asked for. None is any."""

_GRAPH = "?.graph"
"""The active graph inside `GRAPH ?g`. The pattern in there may use `?g` for something else."""
_RANK = "?.rank"
_LARGEST_LIMIT = 1 << 61
_LONGEST_INLINED = 2000
_MOST_BRANCHES = 10
_MOST_JOINED = 20
"""DuckDB needs minutes to choose an order for hundreds of tables, so they are joined in parts."""


class Dataset(Protocol):
    """The statements that a query reads, as SELECTs with no repeated row."""

    def triples(self, fixed: Fixed) -> str:
        """The default graph: `s`, `p`, `o`, and the object's `kind` and `number`."""

    def quads(self, fixed: Fixed, names: Names) -> str:
        """The named graphs: `s`, `p`, `o`, `kind`, `number`, and the graph's name as `g`."""

    def graphs(self, names: Names) -> str:
        """SQL for the names of the named graphs that exist, as the column `g`."""


def translate(query: a.Query, dataset: Dataset, statement: SqlStatement) -> str:
    """A SELECT of the query's solutions, in order, with a column for each selected variable.

    For a DESCRIBE it gives the triples of the described nodes.
    """
    default, named = query.dataset or (None, None)
    translator = _Translator(statement, dataset, query.base, default, named)
    try:
        if query.form == "DESCRIBE":
            return translator.described(query)
        relation, rest = translator.solutions(query.select)
    except RecursionError:
        raise BadRequest("The query is nested too deeply.") from None
    columns = ", ".join(term.text for term in relation.terms.values())
    return f"SELECT {columns or 1} FROM {relation.source} {rest}"


@dataclass(frozen=True)
class _Translator:
    statement: SqlStatement
    dataset: Dataset
    base: str | None
    merged: Names
    """The graphs whose merge is the active graph. None is the default graph."""
    named: Names
    in_any_graph: bool = False
    outer: Terms = field(default_factory=dict)
    """The solution that an EXISTS tests, whose variables count as constants."""
    ranked: a.Select | None = None
    """An ordered subquery whose solutions get a `_RANK`, as joins and groups keep no order."""
    expressions: ExpressionTranslator = field(init=False)

    def __post_init__(self) -> None:
        # A reference cycle would keep the dataset's arrays until the next full collection.
        owner: _Translator = weakref.proxy(self)

        def exists(pattern: a.Pattern, terms: Terms) -> str:
            return owner._exists(pattern, terms)

        translator = ExpressionTranslator(self.statement, self.base, exists)
        object.__setattr__(self, "expressions", translator)

    def pattern(self, node: a.Pattern) -> Relation:
        wrap = self.statement.wrap
        match node:
            case a.Basic():
                return self._basic(node)
            case a.Join():
                return self._join(node)
            case a.Union(branches):
                return self._union(list(map(self.pattern, branches)))
            case a.Minus():
                return self._minus(node)
            case a.Filter(inner, conditions):
                relation = self.pattern(inner)
                return wrap(relation, f"WHERE {all_of(self._tests(conditions, relation.terms))}")
            case a.Extend():
                return self._extend(node)
            case a.InGraph():
                return self._in_graph(node)
            case a.Values():
                return self._values(node)
            case a.Group():
                return self._group(node)
            case a.Select():
                source, terms = relation = wrap(*self.solutions(node))
                if node is not self.ranked:
                    return relation
                return wrap(Relation(source, terms | {_RANK: Term("row_number() OVER ()")}))

    def _visible(self, terms: Terms) -> Terms:
        """The variables in scope for an expression: `terms` and those of the enclosing pattern."""
        return _merged(terms, self.outer)

    def _tests(self, conditions: tuple[a.Expression, ...], terms: Terms) -> list[str]:
        return [self.expressions.test(condition, self._visible(terms)) for condition in conditions]

    def _exists(self, pattern: a.Pattern, terms: Terms) -> str:
        return f"EXISTS (SELECT 1 FROM {replace(self, outer=terms).pattern(pattern).source})"

    def _product(self, sources: list[str], bindings: list[tuple[str, Term]]) -> Relation:
        """The join of some sources on their variables, each of which may be bound several times."""
        terms: Terms = {}
        conditions = []
        for name, term in bindings:
            conditions += [compatible(terms[name], term)] if name in terms else []
            terms = _merged(terms, {name: term})
        rest = f"WHERE {all_of(conditions + _agreement(terms, self.outer))}"
        return self.statement.wrap(Relation(", ".join(sources) or "(SELECT 1)", terms), rest)

    def _scan(self, fixed: Fixed) -> str:
        """The triples of the active graph, and inside `GRAPH ?g` its name."""
        if self.in_any_graph:
            return self.dataset.quads(fixed, self.named)
        if self.merged is None:
            return self.dataset.triples(fixed)
        quads = self.dataset.quads(fixed, self.merged)
        columns = "s, p, o, any_value(kind) AS kind, any_value(number) AS number"
        return quads if len(self.merged) == 1 else f"SELECT {columns} FROM ({quads}) GROUP BY ALL"

    def _basic(self, node: a.Basic) -> Relation:
        sources: list[str] = []
        bindings: list[tuple[str, Term]] = []
        nodes = set()
        for s, p, o in _connected(node.triples):
            if len(sources) == _MOST_JOINED:
                joined = self._product(sources, bindings)
                sources, bindings = [joined.source], [*joined.terms.items()]
            if isinstance(p, str):
                alias = self.statement.name("r")
                sources.append(f"({self._scan((_fixed(s), _fixed(p), _fixed(o)))}) {alias}")
                own = [(s, Term(f"{alias}.s")), (p, Term(f"{alias}.p"))]
                own.append((o, Term(f"{alias}.o", f"{alias}.kind", f"{alias}.number")))
                own += [(_GRAPH, Term(f"{alias}.g"))] * self.in_any_graph
                bindings += [(n, term._replace(certain=True)) for n, term in own if n[0] == "?"]
                nodes |= {s, o}
        relation = self._product(sources, bindings)
        for s, p, o in node.triples:
            if isinstance(p, a.Path):
                relation = self._path(relation, nodes, (s, p, o))
                is_given = any(end[0] != "?" or end in self.outer for end in (s, o))
                if not (is_given and empty_matches(p)) or nodes & {s, o}:
                    nodes |= {s, o}
        return relation

    def _path(self, left: Relation, nodes: set[str], triple: tuple[str, a.Path, str]) -> Relation:
        """Join a path to `left`. It is followed from an end that is known, if there is one.

        `nodes` are the terms and variables that are sure to be nodes of the active graph.
        """
        s, path, o = triple
        left_query, _, left_name = left.source.rpartition(" ")

        def triples(predicate: str | None) -> str:
            scan = self._scan((None, predicate, None))
            return (
                f"FROM ({scan}) WHERE g = {self.outer[_GRAPH].text}" if self.in_any_graph else scan
            )

        def starts(end: str) -> str | None:
            if end[0] != "?":
                return f"SELECT {self.statement.parameter(end)} AS s"
            if end in self.outer and self.outer[end].certain:
                return f"SELECT {self.outer[end].text} AS s"
            if end in left.terms:
                return f"SELECT DISTINCT {left.terms[end].text} AS s FROM {left_name}"
            return None

        inverse = (o[0] != "?", bool(starts(o))) > (s[0] != "?", bool(starts(s)))
        first, last = (o, s) if inverse else (s, o)
        path = a.Path("^", (path,)) if inverse else path
        paths = PathTranslator(self.statement, triples)
        if first[0] != "?" or first in nodes or self.outer.get(first, Term()).certain:
            ends = paths.ends(path, starts(first))
        else:
            given = [self.outer[end].text for end in (s, o) if end in self.outer]
            ends = paths.between_variables(path, starts(first), given)
        if last[0] != "?":
            ends = f"FROM ({ends}) WHERE o = {self.statement.parameter(last)}"
        alias = self.statement.name("r")
        own = [(first, Term(f"{alias}.s", certain=True)), (last, Term(f"{alias}.o", certain=True))]
        bindings = [*left.terms.items(), *((name, term) for name, term in own if name[0] == "?")]
        joined = self._product([left_name, f"({ends}) {alias}"], bindings)
        return joined._replace(source=f"(WITH {left_name} AS {left_query} {joined.source[1:]}")

    def _join(self, node: a.Join) -> Relation:
        wrap = self.statement.wrap
        left, right = wrap(self.pattern(node.left)), wrap(self.pattern(node.right))
        conditions = _agreement(left.terms, right.terms)
        conditions += self._tests(node.conditions, terms := _merged(left.terms, right.terms))
        if node.optional:
            optional = {name: term._replace(certain=False) for name, term in right.terms.items()}
            terms = _merged(left.terms, optional)
        joined = (
            f"{left.source} {'LEFT ' * node.optional}JOIN {right.source} ON {all_of(conditions)}"
        )
        return wrap(Relation(joined, terms))

    def _union(self, branches: list[Relation]) -> Relation:
        if len(branches) > _MOST_BRANCHES:  # Each branch has a column for every variable.
            starts = range(0, len(branches), _MOST_BRANCHES)
            return self._union([self._union(branches[at : at + _MOST_BRANCHES]) for at in starts])
        terms: Terms = {}
        for name in dict.fromkeys(name for branch in branches for name in branch.terms):
            each = [branch.terms.get(name, Term()) for branch in branches]
            parts = (NULL if {term[part] for term in each} == {NULL} else "" for part in range(4))
            terms[name] = Term._make([*parts, all(term.certain for term in each)])
        return self.statement.select(terms, *((b.terms, f"FROM {b.source}") for b in branches))

    def _minus(self, node: a.Minus) -> Relation:
        left, right = self.pattern(node.left), self.pattern(node.right)
        shared = sorted(left.terms.keys() & right.terms.keys() - {_GRAPH})
        if not shared:
            return left
        conditions = _agreement(left.terms, right.terms)
        ours, theirs = self._visible(left.terms), self._visible(right.terms)
        if not any(ours[name].certain and theirs[name].certain for name in shared):
            overlap = " OR ".join(f"{ours[name].text} = {theirs[name].text}" for name in shared)
            conditions.append(f"({overlap})")
        removed = f"SELECT 1 FROM {right.source} WHERE {all_of(conditions)}"
        return self.statement.wrap(left, f"WHERE NOT EXISTS ({removed})")

    def _extend(self, node: a.Extend) -> Relation:
        """A short expression stays inline, so that SQL works out only the parts that it needs."""
        wrap, relation = self.statement.wrap, self.pattern(node.pattern)
        if volatile := is_volatile(node.bindings):
            label = Term("'_:n' || replace(uuid()::VARCHAR, '-', '')")
            relation = wrap(Relation(relation.source, {**relation.terms, SOLUTION: label}))
        for name, expression in node.bindings:
            term = self.expressions.term(expression, self._visible(relation.terms))
            if isinstance(expression, str) or not (volatile or "EXISTS" in term.text):
                is_short = max(map(len, term[:4])) < _LONGEST_INLINED
                relation = Relation(relation.source, {**relation.terms, name: term})
                relation = relation if is_short else wrap(relation)
            else:
                returned = self.expressions.returned(expression, self._visible(relation.terms))
                relation = self._returned(relation, {name: returned})
            if name in self.outer:
                relation = wrap(
                    relation, f"WHERE {compatible(relation.terms[name], self.outer[name])}"
                )
        relation.terms.pop(SOLUTION, None)
        return relation

    def _returned(self, relation: Relation, calls: dict[str, str], rest: str = "") -> Relation:
        """Extend a relation with a variable for each SQL expression, each evaluated only once."""
        terms = relation.terms | {name: Term(call) for name, call in calls.items()}
        relation = self.statement.wrap(Relation(relation.source, terms), rest)
        for name in calls:
            text = relation.terms[name].text
            relation.terms[name] = returned_term(
                text, kind_of(text), number_of(text, kind_of(text))
            )
        return self.statement.wrap(relation) if calls else relation

    def _in_graph(self, node: a.InGraph) -> Relation:
        outer = {name: term for name, term in self.outer.items() if name != _GRAPH}
        alias, names = self.statement.name("r"), self.named
        if node.name[0] != "?":
            names = (node.name,) if names is None or node.name in names else ()
            inner = replace(self, merged=names, in_any_graph=False, outer=outer).pattern(
                node.pattern
            )
            sources, bindings = [inner.source], [*inner.terms.items()]
            if not _matches_in_graph(node.pattern):
                sources.append(f"({self.dataset.graphs(names)}) {alias}")
        elif _matches_in_graph(node.pattern):
            inner = replace(self, in_any_graph=True, outer=outer).pattern(node.pattern)
            graph = inner.terms.pop(_GRAPH)
            sources, bindings = [inner.source], [*inner.terms.items(), (node.name, graph)]
        else:
            outer[_GRAPH] = graph = Term(f"{alias}.g", certain=True)
            inner = replace(self, in_any_graph=True, outer=outer).pattern(node.pattern)
            inner.terms.pop(_GRAPH, None)
            inner = self.statement.wrap(inner)
            sources = [f"({self.dataset.graphs(names)}) {alias}", f"LATERAL {inner.source}"]
            bindings = [*inner.terms.items(), (node.name, graph)]
        return self._product(sources, bindings)

    def _values(self, node: a.Values) -> Relation:
        alias, parameter = self.statement.name("r"), self.statement.parameter
        columns, bindings = [f"unnest(range({len(node.rows)}))"], []
        for at, name in enumerate(node.names):
            cells = [row[at] for row in node.rows]
            columns.append(f"unnest({parameter(cells)}::VARCHAR[]) AS c{at}")
            bindings.append((name, Term(f"{alias}.c{at}", certain=all(cells))))
        return self._product([f"(SELECT {', '.join(columns)}) {alias}"], bindings)

    def _group(self, node: a.Group) -> Relation:
        node = _with_volatile_arguments_bound(node)
        lists = any(aggregate.name == "GROUP_CONCAT" for _, aggregate in node.aggregates)
        ranked = _ordered_source(node.pattern) if lists else None
        relation = replace(self, ranked=ranked).pattern(node.pattern)
        if self.outer:  # SQL gives an aggregate of outer columns alone to the outer query.
            relation = self.statement.wrap(Relation(relation.source, self._visible(relation.terms)))
        elif any("$" in relation.terms.get(name, Term()).text for name in node.keys):
            relation = self.statement.wrap(relation)  # DuckDB cannot group by a parameter.
        rank = relation.terms[_RANK].text if ranked else None
        terms, rest = _grouped({name: relation.terms.get(name, Term()) for name in node.keys})
        calls = {}
        for name, aggregate in node.aggregates:
            if aggregate.argument is None:
                row = ", ".join(term.text for n, term in relation.terms.items() if n[1] != ".")
                whole = f"[{row}]::VARCHAR[]" if aggregate.distinct else "*"
                terms[name] = aggregates.count(whole, distinct=aggregate.distinct)
                continue
            term = self.expressions.term(aggregate.argument, relation.terms)
            if aggregate.name == "COUNT":
                terms[name] = aggregates.count(term.text, distinct=aggregate.distinct)
            else:
                calls[name] = aggregates.aggregate(self.statement, aggregate, term, rank)
        return self._returned(Relation(relation.source, terms), calls, rest or "GROUP BY ()")

    def solutions(self, node: a.Select) -> tuple[Relation, str]:
        """The selected variables, and the ORDER BY and LIMIT that must follow their source."""
        outer = {n: term for n, term in self.outer.items() if n in node.names or n == _GRAPH}
        inner, wrap = replace(self, outer=outer), self.statement.wrap
        node = _with_volatile_keys_bound(node)
        relation = inner.pattern(node.pattern)
        visible = inner._visible(relation.terms)
        order = ", ".join(
            f"{order_of(inner.expressions.term(key, visible))} {'DESC' * descending}"
            for key, descending in node.order
        )
        terms = {name: relation.terms.get(name, Term()) for name in node.names}
        if order and (node.limit is not None or node.offset):
            # DuckDB's sort is not stable, so pages would repeat and skip the rows that tie.
            order = ", ".join([order, *(f"coalesce({term.text}, '')" for term in terms.values())])
        source = relation.source
        if node.distinct and terms:
            rank = {"": Term(f"row_number() OVER (ORDER BY {order})")} if order else {}
            source, terms = wrap(Relation(source, terms | rank))
            first = {"": Term(f"min({terms.pop('').text})")} if order else {}
            terms, rest = _grouped(terms)
            source, terms = wrap(Relation(source, terms | first), rest)
            order = order and terms.pop("").text
        elif node.distinct:
            source, order = f"(SELECT 1 FROM {source} LIMIT 1)", ""
        rest = order and f"ORDER BY {order}"
        if node.limit is not None:
            rest += f" LIMIT {min(node.limit, _LARGEST_LIMIT)}"
        if node.offset:
            rest += f" OFFSET {min(node.offset, _LARGEST_LIMIT)}"
        return Relation(source, terms), rest

    def described(self, query: a.Query) -> str:
        scans = [self._scan((name, None, None)) for name in query.described if name[0] != "?"]
        relation = self.pattern(query.select)
        if nodes := [term.text for n, term in relation.terms.items() if n in query.described]:
            wanted = f"SELECT unnest([{', '.join(nodes)}]) FROM {relation.source}"
            scans.append(f"FROM ({self._scan((None, None, None))}) WHERE s IN ({wanted})")
        return (
            " UNION ".join(f"SELECT s, p, o FROM ({scan})" for scan in scans) or "SELECT 1 LIMIT 0"
        )


def _fixed(term: str) -> str | None:
    return None if term[0] == "?" else term


def _with_volatile_arguments_bound(node: a.Group) -> a.Group:
    """Bind each argument such as RAND() first, since an aggregate's SQL repeats its argument."""
    bound = {
        name: item.argument for name, item in node.aggregates if item.argument and is_volatile(item)
    }
    if not bound:
        return node
    calls = ((n, replace(item, argument=n) if n in bound else item) for n, item in node.aggregates)
    return a.Group(a.Extend(node.pattern, tuple(bound.items())), node.keys, tuple(calls))


def _with_volatile_keys_bound(node: a.Select) -> a.Select:
    """Bind each key such as RAND() first, since the SQL of an order repeats its keys."""
    keys = {f"?.key{at}": key for at, key in enumerate(node.order)}
    bound = {name: key for name, (key, _) in keys.items() if is_volatile(key)}
    if not bound:
        return node
    order = tuple((n if n in bound else key, descending) for n, (key, descending) in keys.items())
    return replace(node, pattern=a.Extend(node.pattern, tuple(bound.items())), order=order)


def _ordered_source(node: a.Pattern) -> a.Select | None:
    """The subquery with ORDER BY that a pattern starts with."""
    match node:
        case a.Select() if node.order:
            return node
        case a.Filter(inner) | a.Extend(inner) | a.Join(inner) | a.Minus(inner):
            return _ordered_source(inner)
    return None


def _connected(triples: tuple[a.TriplePattern, ...]) -> Iterator[a.TriplePattern]:
    """The patterns in an order in which each shares a variable with an earlier one, if any can."""
    pending, known = list(triples), set[a.Path | str]()
    while pending:
        at = next((at for at, triple in enumerate(pending) if known.intersection(triple)), 0)
        yield (triple := pending.pop(at))
        if isinstance(triple[1], str):
            known.update(term for term in triple if str(term)[0] == "?")


def _merged(first: Terms, second: Terms) -> Terms:
    return first | {n: either(first[n], term) if n in first else term for n, term in second.items()}


def _agreement(first: Terms, second: Terms) -> list[str]:
    return [compatible(term, second[name]) for name, term in first.items() if name in second]


def _grouped(keys: Terms) -> tuple[Terms, str]:
    """The grouping keys as terms for the SELECT list, and the GROUP BY clause."""
    terms = {}
    for name, (text, kind, number, exact, certain) in keys.items():
        known_kind = NULL if number == NULL else f"if({number} IS NULL, NULL, {kind})"
        parts = (p if p == NULL else f"any_value({p})" for p in (known_kind, number, exact))
        terms[name] = Term._make([text, *parts, certain])
    return terms, f"GROUP BY {', '.join(term.text for term in keys.values())}" if keys else ""


def _matches_in_graph(node: a.Pattern) -> bool:
    """Whether each solution matches a triple of the active graph, and so names that graph."""
    match node:
        case a.Basic(triples):
            return bool(triples) and all(isinstance(p, str) for _, p, _ in triples)
        case a.Join(left, right) | a.Minus(left, right):
            elsewhere = isinstance(right, a.Values | a.InGraph)
            return _matches_in_graph(left) and (elsewhere or _matches_in_graph(right))
        case a.Union(branches):
            return all(map(_matches_in_graph, branches))
        case a.Filter(inner) | a.Extend(inner):
            return _matches_in_graph(inner)
    return False
