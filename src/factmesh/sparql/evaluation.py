"""A query's algebra, compiled to functions that give its solutions.

Each pattern becomes a function of a scope and a starting row, and all its solutions extend that
row. The row is `scope.fixed`, except on the right of a join: see `_takes_rows` and `_seeds`.
"""

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from factmesh.errors import BadRequest
from factmesh.sparql import algebra as a
from factmesh.sparql.aggregates import AGGREGATES, concatenation
from factmesh.sparql.expressions import (
    SOLUTION,
    Evaluate,
    Expressions,
    Extensions,
    Row,
    Scope,
    Solve,
    attempt,
    holds,
    new_blank_node,
)
from factmesh.sparql.graph import Graph, Triple, reachable
from factmesh.sparql.matching import matcher
from factmesh.sparql.operators import sort_key
from factmesh.sparql.values import NoValue


class Prepared:
    """A compiled query, which can run many times."""

    def __init__(self, query: a.Query, extensions: Extensions | None = None) -> None:
        self.query = query
        self._expression = Expressions(self._pattern, extensions or {}, query.base).compile
        try:
            self._solve = self._pattern(query.select)
        except RecursionError:
            raise BadRequest("The query is nested too deeply.") from None

    def rows(self, scope: Scope) -> Iterable[Row]:
        """The solutions, with the pre-bound variables."""
        scope = self._own(scope)
        return self._solve(scope, scope.fixed)

    def _own(self, scope: Scope) -> Scope:
        """The scope with the graphs of FROM and FROM NAMED, and its pre-bound variables fixed."""
        scope = scope.fixing(scope.prebound)
        if self.query.dataset:
            default, named = ([n for n in iris if n in scope.named] for iris in self.query.dataset)
            scope.graph = Graph(t for n in default for t in scope.named[n].match(None, None, None))
            scope.named = {name: scope.named[name] for name in named}
        return scope

    def ask(self, scope: Scope) -> bool:
        return any(True for _ in self.rows(scope))

    def triples(self, scope: Scope) -> Iterator[Triple]:
        """What a CONSTRUCT or a DESCRIBE gives. A triple may come more than once."""
        if self.query.form == "DESCRIBE":
            return self._descriptions(scope)
        return instantiate(self.query.template, self.rows(scope))

    def _descriptions(self, scope: Scope) -> Iterator[Triple]:
        """The triples of each node, and of the blank nodes that they lead to."""
        scope = self._own(scope)
        rows = [{}, *self._solve(scope, scope.fixed)]
        nodes = (row.get(name, name) for row in rows for name in self.query.described)
        about = partial(scope.graph.match, p=None, o=None)
        for node in reachable(nodes, lambda s: [o for _, _, o in about(s) if o[0] == "_"]):
            yield from about(node)

    def _pattern(self, node: a.Pattern) -> Solve:
        match node:
            case a.Basic():
                return matcher(node)
            case a.Join():
                return self._join(node)
            case a.Minus():
                return self._minus(node)
            case a.Extend():
                return self._extend(node)
            case a.InGraph():
                return self._in_graph(node)
            case a.Group():
                return self._group(node)
            case a.Select():
                return self._select(node)
            case a.Union(branches):
                solvers = [self._pattern(branch) for branch in branches]
                return lambda scope, start: (row for item in solvers for row in item(scope, start))
            case a.Filter():
                return self._filter(node)
            case a.Values(names, cells):
                table = [{n: t for n, t in zip(names, item, strict=True) if t} for item in cells]
                return lambda scope, start: (start | row for row in table if _agree(start, row))

    def _filter(self, node: a.Filter) -> Solve:
        """Test each condition as soon as its variables are bound, to keep joins small."""
        conditions = [(_inputs(test), test) for test in _conjuncts(node.conditions)]
        tests = [(names, self._expression(test)) for names, test in conditions]
        if isinstance(node.pattern, a.Basic):
            return matcher(node.pattern, tests)
        solve, last = self._pattern(_pushed_down(node.pattern, conditions)), [t for _, t in tests]
        return lambda scope, start: filter(partial(holds, last, scope), solve(scope, start))

    def _join(self, node: a.Join) -> Solve:
        left, right = self._pattern(node.left), self._pattern(node.right)
        tests = list(map(self._expression, node.conditions))
        direct, shared = _takes_rows(node.right), _shared(node)
        seeds = sorted(_seeds(node.right))

        def solve(scope: Scope, start: Row) -> Iterator[Row]:
            tables: dict[tuple[tuple[str, str], ...], _Table] = {}
            for row in left(scope, start):
                if direct:
                    joined = right(scope, row)
                else:
                    seed = tuple([(name, row[name]) for name in seeds if name in row])
                    if seed not in tables:
                        tables[seed] = _Table(right(scope, scope.fixed | dict(seed)), shared)
                    joined = (row | other for other in tables[seed].agreeing(row))
                alone = node.optional
                for item in joined:
                    if not tests or holds(tests, scope, item):
                        alone = False
                        yield item
                if alone:
                    yield row

        return solve

    def _minus(self, node: a.Minus) -> Solve:
        left, right, shared = self._pattern(node.left), self._pattern(node.right), _shared(node)

        def solve(scope: Scope, start: Row) -> Iterator[Row]:
            table = _Table(right(scope, start), shared)
            return (row for row in left(scope, start) if not any(table.agreeing(row, least=1)))

        return solve

    def _extend(self, node: a.Extend) -> Solve:
        inner = self._pattern(node.pattern)
        bindings = [(name, self._expression(item)) for name, item in node.bindings]
        labels = any(item == "BNODE" for item in a.walk(node.bindings))

        def solve(scope: Scope, start: Row) -> Iterator[Row]:
            for solution in inner(scope, start):
                row = {**solution, SOLUTION: new_blank_node()} if labels else solution.copy()
                for name, expression in bindings:
                    term = attempt(expression, scope, row)
                    if term and row.setdefault(name, term) != term:
                        break
                else:
                    row.pop(SOLUTION, None)
                    yield row

        return solve

    def _in_graph(self, node: a.InGraph) -> Solve:
        inner = self._pattern(node.pattern)

        def solve(scope: Scope, start: Row) -> Iterator[Row]:
            for name, graph in scope.named.items():
                naming = {node.name: name} if node.name[0] == "?" else {}
                if (naming or node.name == name) and _agree(naming, start):
                    rows = inner(replace(scope, graph=graph), start)
                    yield from (row | naming for row in rows if _agree(naming, row))

        return solve

    def _group(self, node: a.Group) -> Solve:
        inner = self._pattern(node.pattern)
        aggregates = [(name, self._aggregate(item)) for name, item in node.aggregates]

        def solve(scope: Scope, start: Row) -> Iterator[Row]:
            groups: dict[tuple[str | None, ...], list[Row]] = defaultdict(list)
            for row in inner(scope, start):
                groups[tuple(map(row.get, node.keys))].append(row)
            for key, rows in (groups if groups or node.keys else {(): []}).items():
                result = start | {n: term for n, term in zip(node.keys, key, strict=True) if term}
                for name, aggregate in aggregates:
                    try:
                        result[name] = aggregate(scope, rows)
                    except NoValue:
                        continue
                yield result

        return solve

    def _aggregate(self, node: a.Aggregate) -> Callable[[Scope, list[Row]], str]:
        argument: Evaluate = (
            _whole_row if node.argument is None else self._expression(node.argument)
        )
        function = AGGREGATES.get(node.name) or partial(concatenation, node.separator)

        def aggregate(scope: Scope, rows: list[Row]) -> str:
            if node.argument is None and not node.distinct:
                return function([""] * len(rows))
            if node.name in ("COUNT", "SAMPLE"):
                terms = [term for row in rows if (term := attempt(argument, scope, row))]
            else:
                terms = [argument(scope, row) for row in rows]
            if scope.signed and not terms and node.name != "COUNT":
                raise NoValue
            return function(list(dict.fromkeys(terms)) if node.distinct else terms)

        return aggregate

    def _select(self, node: a.Select) -> Solve:
        inner, names = self._pattern(node.pattern), node.names
        order = [(self._expression(key), descending) for key, descending in node.order]
        end = None if node.limit is None else min(node.offset + node.limit, sys.maxsize)

        def solve(scope: Scope, start: Row) -> Iterable[Row]:
            if scope.fixed is not scope.prebound:  # Variables that are not selected are its own.
                scope = scope.fixing(scope.prebound | {n: start[n] for n in names if n in start})
            rows = inner(scope, scope.fixed)
            for key, descending in reversed(order):
                rows = sorted(rows, key=partial(_order_key, key, scope), reverse=descending)
            rows = (start | {name: row[name] for name in names if name in row} for row in rows)
            if node.distinct:
                rows = _distinct(rows, names)
            return itertools.islice(rows, min(node.offset, sys.maxsize), end)

        return solve


def _conjuncts(conditions: Iterable[a.Expression]) -> Iterator[a.Expression]:
    for condition in conditions:
        if isinstance(condition, a.FunctionCall) and condition.name == "&&":
            yield from _conjuncts(condition.arguments)
        else:
            yield condition


def _inputs(condition: a.Expression) -> set[str] | None:
    """The variables that decide a condition, or None if it must be tested on whole solutions."""
    nodes = list(a.walk(condition))
    if any(isinstance(node, a.Exists) or node in a.NONDETERMINISTIC for node in nodes):
        return None
    return {node for node in nodes if isinstance(node, str) and node[0] == "?"}


def _pushed_down(
    node: a.Pattern, conditions: list[tuple[set[str] | None, a.Expression]]
) -> a.Pattern:
    """Add to the leading basic graph pattern the conditions on its variables alone."""
    if isinstance(node, a.Join | a.Minus):
        return replace(node, left=_pushed_down(node.left, conditions))
    if isinstance(node, a.Extend):
        return replace(node, pattern=_pushed_down(node.pattern, conditions))
    bound = set(a.in_scope(node)) if isinstance(node, a.Basic) else set()
    early = tuple(test for names, test in conditions if names and names <= bound)
    return a.Filter(node, early) if early else node


def instantiate(template: tuple[a.TriplePattern, ...], rows: Iterable[Row]) -> Iterator[Triple]:
    """The triples of a CONSTRUCT's template for each solution."""
    for row in rows:
        blanks: dict[object, str] = defaultdict(new_blank_node)
        for triple in template:
            s, p, o = (
                blanks[item] if item[:2] == "?." else row.get(item, item)
                for item in map(str, triple)
            )
            if s[0] in "<_" and p[0] == "<" and o[0] != "?":
                yield s, p, str(o)  # `str` drops the exact value of a rounded decimal.


def _order_key(key: Evaluate, scope: Scope, row: Row) -> tuple[object, ...]:
    return sort_key(attempt(key, scope, row))


def _distinct(rows: Iterable[Row], names: tuple[str, ...]) -> Iterator[Row]:
    seen = set()
    for row in rows:
        if (key := tuple(map(row.get, names))) not in seen:
            seen.add(key)
            yield row


def _whole_row(scope: Scope, row: Row) -> str:
    return repr(sorted(item for item in row.items() if item[0][1] != "."))


def _agree(row: Row, other: Row) -> bool:
    return all(other.get(name, term) == term for name, term in row.items())


def _shared(node: a.Join | a.Minus) -> list[str]:
    return sorted(set(a.in_scope(node.left)) & set(a.in_scope(node.right)))


def _takes_rows(node: a.Pattern) -> bool:
    """Whether evaluating from a row equals joining that row with the pattern's solutions."""
    if isinstance(node, a.Union):
        return all(map(_takes_rows, node.branches))
    return isinstance(node, a.Basic)


def _seeds(node: a.Pattern) -> set[str]:
    """Variables that a pattern always binds first, so that binding them beforehand is safe."""
    match node:
        case a.Basic():
            return set(a.in_scope(node))
        case a.Filter() | a.Extend():
            return _seeds(node.pattern)
        case a.Union(branches):
            return set.intersection(*map(_seeds, branches))
        case a.Join(left, right):
            names = _seeds(left)
            # A right side that cannot be seeded in turn would run in full for each seed.
            return names if _takes_rows(right) or names & _seeds(right) else set()
    return set()


class _Table:
    """Solutions, hashed for a join on variables that either side may leave unbound."""

    def __init__(self, rows: Iterable[Row], shared: list[str]) -> None:
        self._parts: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        self._indexes: dict[object, dict[tuple[str, ...], list[Row]]] = {}
        for row in rows:
            self._parts[tuple(name for name in shared if name in row)].append(row)

    def agreeing(self, row: Row, least: int = 0) -> Iterator[Row]:
        """The solutions that agree with a row, and bind at least `least` of its variables."""
        for bound, rows in self._parts.items():
            names = tuple([name for name in bound if name in row])
            if len(names) < least:
                continue
            if (bound, names) not in self._indexes:
                index = self._indexes[bound, names] = defaultdict(list)
                for other in rows:
                    index[tuple([other[name] for name in names])].append(other)
            yield from self._indexes[bound, names].get(tuple([row[name] for name in names]), ())
