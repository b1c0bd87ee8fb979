"""Expressions, compiled to functions of a scope and a solution."""

import hashlib
import itertools
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from factmesh.errors import BadRequest, excerpt
from factmesh.formats import regex
from factmesh.sparql import algebra as a
from factmesh.sparql import values as v
from factmesh.sparql.functions import FUNCTIONS, plain, resolve
from factmesh.sparql.graph import Graph
from factmesh.sparql.operators import equal, is_true
from factmesh.sparql.values import NoValue

Row = dict[str, str]
"""A solution: the term of each bound variable. No row is changed once it has been passed on."""

_EPOCH = v.midnight(1970, 1, 1)
_BLANK_PREFIX = f"_:n{uuid.uuid4().hex}x"
_blank_numbers = itertools.count()


@dataclass(slots=True)
class Scope:
    """What a query runs against."""

    graph: Graph
    prebound: Row = field(default_factory=dict)
    """SHACL's pre-bound variables, which count as constants throughout the query."""
    named: Mapping[str, Graph] = field(default_factory=dict)
    now: int = field(default_factory=time.time_ns)
    fixed: Row = field(default_factory=dict)
    """The pre-bound variables, and inside EXISTS those of the solution that is tested."""
    signed: bool = False
    """Whether results become assertions. Then SUM, AVG and GROUP_CONCAT of nothing are unbound."""

    def fixing(self, fixed: Row) -> "Scope":
        return Scope(self.graph, self.prebound, self.named, self.now, fixed, self.signed)


Evaluate = Callable[[Scope, Row], str]
Solve = Callable[[Scope, Row], Iterable[Row]]
Extensions = Mapping[str, Callable[..., str]]
"""Further functions by their IRIs. Each takes the scope and then its arguments."""


def new_blank_node() -> str:
    return f"{_BLANK_PREFIX}{next(_blank_numbers)}"


def attempt(expression: Evaluate, scope: Scope, row: Row) -> str | None:
    try:
        return expression(scope, row)
    except NoValue:
        return None


def holds(conditions: list[Evaluate], scope: Scope, row: Row) -> bool:
    try:
        for condition in conditions:
            if not is_true(condition(scope, row)):
                return False
    except NoValue:
        return False
    return True


@dataclass(frozen=True)
class Expressions:
    """Compiles expressions. `pattern` compiles the graph pattern of an EXISTS."""

    pattern: Callable[[a.Pattern], Solve]
    extensions: Extensions
    base: str | None

    def compile(self, node: a.Expression) -> Evaluate:
        if isinstance(node, str):
            return _variable(node) if node[0] == "?" else lambda scope, row: node
        if isinstance(node, a.Exists):
            solve = self.pattern(node.pattern)
            return lambda scope, row: v.boolean(any(True for _ in solve(scope.fixing(row), row)))
        if node.name == "BOUND":
            return lambda scope, row: v.boolean(node.arguments[0] in row)
        parts = [self.compile(arg) for arg in node.arguments]
        if special := _special_form(node.name, parts, self.base):
            return special
        if extension := self.extensions.get(node.name):
            return lambda scope, row: extension(scope, *[attempt(arg, scope, row) for arg in parts])
        if node.name not in FUNCTIONS or (node.name[-1] == ">" != node.name and len(parts) != 1):
            raise BadRequest(
                f"The query cannot be run: there is no function {excerpt(node.name)} "
                f"of {len(parts)} argument{'s' * (len(parts) != 1)}."
            )
        _check_regex(node)
        function = FUNCTIONS[node.name]
        if len(parts) == 2:
            left, right = parts
            return lambda scope, row: function(left(scope, row), right(scope, row))
        return lambda scope, row: function(*[part(scope, row) for part in parts])


def _variable(name: str) -> Evaluate:
    def evaluate(scope: Scope, row: Row) -> str:
        if name in row:
            return row[name]
        raise NoValue

    return evaluate


def _check_regex(call: a.FunctionCall) -> None:
    """Refuse an ill-formed constant regex, which would silently fail every solution."""
    texts = [plain(arg) for arg in call.arguments[1:] if isinstance(arg, str) and arg[-1] == '"']
    if call.name in ("REGEX", "REPLACE") and len(texts) == len(call.arguments) - 1:
        try:
            regex.compiled(texts[0], *texts[2 if call.name == "REPLACE" else 1 :])
        except ValueError as error:
            raise BadRequest(f"{excerpt(texts[0])!r} is no regular expression: {error}.") from None


def _decided(decisive: bool, tests: Iterable[Callable[[], bool]]) -> str:
    """Evaluate `||` or `&&`, where one decisive operand outweighs errors in the others."""
    failed = False
    for test in tests:
        try:
            if test() == decisive:
                return v.boolean(decisive)
        except NoValue:
            failed = True
    if failed:
        raise NoValue
    return v.boolean(not decisive)


def _special_form(name: str, parts: list[Evaluate], base: str | None) -> Evaluate | None:
    """Compile a built-in that needs more than the values of its arguments."""

    def logical(scope: Scope, row: Row) -> str:
        def test(part: Evaluate) -> Callable[[], bool]:
            return lambda: is_true(part(scope, row))

        return _decided(name == "||", map(test, parts))

    def member(scope: Scope, row: Row) -> str:
        def test(part: Evaluate) -> Callable[[], bool]:
            return lambda: equal(parts[0](scope, row), part(scope, row))

        return _decided(True, map(test, parts[1:]))

    def choice(scope: Scope, row: Row) -> str:
        return parts[1 if is_true(parts[0](scope, row)) else 2](scope, row)

    def coalesce(scope: Scope, row: Row) -> str:
        for part in parts:
            if term := attempt(part, scope, row):
                return term
        raise NoValue

    def iri(scope: Scope, row: Row) -> str:
        term = parts[0](scope, row)
        return term if term[0] == "<" else resolve(plain(term).replace("\\", " "), base)

    def blank_node(scope: Scope, row: Row) -> str:
        if not parts:
            return new_blank_node()
        label = hashlib.sha256(plain(parts[0](scope, row)).encode()).hexdigest()
        return f"{row.get(SOLUTION) or new_blank_node()}x{label[:32]}"

    def now(scope: Scope, row: Row) -> str:
        return v.moment(v.DATE_TIME, v.Moment(_EPOCH + Fraction(scope.now // 1000, 10**6), 0))

    forms = {"||": logical, "&&": logical, "IN": member, "IF": choice, "COALESCE": coalesce}
    return (forms | {"IRI": iri, "URI": iri, "BNODE": blank_node, "NOW": now}).get(name)


SOLUTION = "?.solution"
"""Names a solution while it is extended, as `BNODE("a")` is one node within each solution."""
