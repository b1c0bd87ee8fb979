"""Matching a basic graph pattern, whose predicates may be paths."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from factmesh.sparql.algebra import Basic, Path, TriplePattern, in_scope
from factmesh.sparql.expressions import Evaluate, Row, Scope, Solve, holds

_Step = list[TriplePattern]
"""One triple, or several with the same unbound subject and with known predicates and objects."""
_Filters = Sequence[tuple[set[str] | None, Evaluate]]
"""Each condition with the variables that it needs, or with None to test it last."""
_Plan = list[tuple[_Step, list[Evaluate]]]


def matcher(pattern: Basic, filters: _Filters = ()) -> Solve:
    """The function that extends a row in every way that matches the pattern and the filters."""
    names = in_scope(pattern)
    plans: dict[tuple[bool, ...], _Plan] = {}

    def solve(scope: Scope, row: Row) -> Iterable[Row]:
        bound = tuple([name in row for name in names])
        if bound not in plans:
            plans[bound] = _plan(list(pattern.triples), row.keys() & names, filters)
        rows: Iterable[Row] = (row,)
        for step, tests in plans[bound]:
            if step:
                rows = _extend(scope, rows, step[0]) if len(step) == 1 else _meet(scope, rows, step)
            if tests:
                rows = filter(partial(holds, tests, scope), rows)
        return rows

    return solve


def _plan(triples: list[TriplePattern], bound: set[str], filters: _Filters) -> _Plan:
    """Order triple patterns so that each joins with an earlier one, to avoid cross products."""

    def promise(triple: TriplePattern) -> tuple[bool, ...]:
        s, p, o = (not isinstance(item, str) or item[0] != "?" or item in bound for item in triple)
        # Many nodes can share an object, so a bound subject comes first.
        filtered = any(names and names <= {*bound, *triple} for names, _ in filters)
        return s and o, s, triple[2] in bound, o, triple[1] in bound, p, filtered

    def finds_subject(triple: TriplePattern) -> bool:
        _, s, _, o, *_ = promise(triple)
        return o and not s and isinstance(triple[1], str) and triple[1][0] == "<"

    plan = []
    while triples:
        step = [best := max(triples, key=promise)]
        if finds_subject(best):
            step = [item for item in triples if item[0] == best[0] and finds_subject(item)]
        for item in step:  # A path that is written twice multiplies the solutions twice.
            triples.remove(item)
        bound.update(item for item in best if isinstance(item, str) and item[0] == "?")
        plan.append((step, [test for names, test in filters if names and names <= bound]))
        filters = [(names, test) for names, test in filters if not (names and names <= bound)]
    return [*plan, ([], [test for _, test in filters])]


def _meet(scope: Scope, rows: Iterable[Row], step: _Step) -> Iterator[Row]:
    """Intersect subjects from the smallest set, so that a self-join is not quadratic."""
    indexes = [(scope.graph.links(str(p), True), o) for _, p, o in step]
    for row in rows:
        candidates = [subjects.get(row.get(o, o), {}) for subjects, o in indexes]
        for subject in min(candidates, key=len):
            if all(subject in others for others in candidates):
                yield {**row, step[0][0]: subject}


def _extend(scope: Scope, rows: Iterable[Row], triple: TriplePattern) -> Iterator[Row]:
    subject, verb, value = triple
    free_subject, free_value = subject[0] == "?", value[0] == "?"
    links = scope.graph.links(verb) if isinstance(verb, str) and verb[0] != "?" else None
    for row in rows:
        s = row.get(subject) if free_subject else subject
        o = row.get(value) if free_value else value
        if s and links is not None:
            if o is None:
                for end in links.get(s, ()):
                    yield {**row, value: end}
            elif o in links.get(s, ()):
                yield row
            continue
        if isinstance(verb, Path):
            names, matches = (subject, "", value), _ends(scope, triple, s, o)
        else:
            p = row.get(verb) if links is None else verb
            names, matches = (subject, verb, value), scope.graph.match(s, p, o)
        places = [(index, name) for index, name in enumerate(names) if name[:1] == "?"]
        for match in matches:
            extended = row.copy()
            for index, name in places:
                if extended.setdefault(name, match[index]) != match[index]:
                    break
            else:
                yield extended


def _ends(
    scope: Scope, triple: TriplePattern, s: str | None, o: str | None
) -> Iterator[tuple[str, str, str]]:
    """Match a path's ends. With length zero, a variable matches only nodes of the graph."""
    graph, (subject, path, value) = scope.graph, triple
    variables = all(item[0] == "?" and item not in scope.fixed for item in (subject, value))
    if variables and (start := s or o) and not graph.has_node(start):
        return
    if o and not s:
        yield from ((start, "", o) for start in graph.follow(o, path, True))
        return
    for start in [s] if s else graph.starts(path):
        yield from ((start, "", end) for end in graph.follow(start, path) if o in (None, end))
