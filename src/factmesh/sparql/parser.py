"""From the text of a query to its algebra, by sections 18.2 and 19 of SPARQL 1.1.

rdflib's parser would respell literals and turn tabs in strings into spaces, and its algebra drops
`FILTER(false)`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from factmesh.assertion.quads import RDF
from factmesh.errors import BadRequest
from factmesh.sparql import algebra as a
from factmesh.sparql.expression_parser import ExpressionParser, Item

_ELEMENTS = ("{", "}", "FILTER", "OPTIONAL", "MINUS", "BIND", "VALUES", "GRAPH")
_CLAUSES = ("HAVING", "ORDER", "LIMIT", "OFFSET", "VALUES")
_EMPTY = a.Basic()

_Aggregates = list[tuple[str, a.Aggregate]]


def parse(
    text: str, prefixes: Mapping[str, str], base: str | None = None, path: a.Path | str = ""
) -> a.Query:
    """Parse a query. `path` is the value of SHACL's `$PATH`."""
    try:
        return _Parser(text, prefixes, base, path).query()
    except RecursionError:
        raise BadRequest("The query is nested too deeply.") from None


def _joined(left: a.Pattern, right: a.Pattern) -> a.Pattern:
    if isinstance(left, a.Basic) and isinstance(right, a.Basic):
        return a.Basic(left.triples + right.triples)
    return right if left == _EMPTY else a.Join(left, right)


def _extended(pattern: a.Pattern, bindings: list[tuple[str, a.Expression]]) -> a.Pattern:
    if isinstance(pattern, a.Extend):
        return a.Extend(pattern.pattern, (*pattern.bindings, *bindings))
    return a.Extend(pattern, tuple(bindings)) if bindings else pattern


@dataclass
class _Projection:
    """A SELECT clause. It has no names if it is `*`, and is not explicit in the other forms."""

    is_explicit: bool = False
    distinct: bool = False
    names: list[str] = field(default_factory=list)
    bindings: list[tuple[str, a.Expression]] = field(default_factory=list)
    aggregates: _Aggregates = field(default_factory=list)


def _variables(node: a.Expression) -> list[str]:
    """The variables whose value an expression uses, outside aggregates and EXISTS."""
    if isinstance(node, a.FunctionCall) and node.name not in ("BOUND", "COALESCE"):
        return [name for argument in node.arguments for name in _variables(argument)]
    return [node] if isinstance(node, str) and node[0] == "?" else []


class _Parser(ExpressionParser):
    def __init__(
        self, text: str, prefixes: Mapping[str, str], base: str | None, path: a.Path | str
    ) -> None:
        super().__init__(text, prefixes, base)
        self._path = path
        self._labels: dict[str, object] = {}
        """The basic graph pattern that each blank node label belongs to."""
        self._basic = object()
        self._dataset: tuple[list[str], list[str]] = [], []

    def query(self) -> a.Query:
        while word := self.accept("BASE", "PREFIX"):
            if word == "BASE":
                self.base = self.iri()[1:-1]
            else:
                if self.kind != "prefixed" or self.token.partition(":")[2]:
                    raise self.error("a prefix that ends in a colon")
                name = self.next()[:-1]
                self.prefixes[name] = self.iri()[1:-1]
        form: Any = self.expect("SELECT", "ASK", "CONSTRUCT", "DESCRIBE")
        template = None
        described: list[str] = []
        if form == "CONSTRUCT" and self.token == "{":
            template = self._template()
            self._labels.clear()
        if form == "DESCRIBE" and not self.accept("*"):
            while not described or self.kind in ("variable", "iri", "prefixed"):
                described.append(self._variable_or_iri())
        projection = self._projection() if form == "SELECT" else _Projection()
        while self.accept("FROM"):
            self._dataset[bool(self.accept("NAMED"))].append(self.iri())
        if form == "CONSTRUCT" and template is None:
            self.expect("WHERE")
            pattern: a.Pattern = a.Basic(template := self._template())
        else:
            has_where = form != "DESCRIBE" or self.token in ("WHERE", "{")
            pattern = self._where() if has_where else _EMPTY
        select = self._solutions(projection, pattern)
        if self.kind != "end":
            raise self.error("GROUP BY, HAVING, ORDER BY, LIMIT, OFFSET, VALUES or the end")
        default, named = map(tuple, self._dataset)
        dataset = (default, named) if default or named else None
        subjects = tuple(described) or select.names
        return a.Query(form, select, template or (), subjects, dataset, self.base)

    def _template(self) -> tuple[a.TriplePattern, ...]:
        self.expect("{")
        triples: list[a.TriplePattern] = []
        while self.token != "}":
            self._triples(triples)
            if self.token != "}":
                self.expect(".", "}")
        if any(isinstance(verb, a.Path) for _, verb, _ in triples):
            raise self.invalid("the template of CONSTRUCT has a property path")
        self.next()
        return tuple(triples)

    def _projection(self) -> _Projection:
        clause = _Projection(True, self.accept("DISTINCT", "REDUCED") == "DISTINCT")
        self._aggregates = clause.aggregates
        while self.kind == "variable" or self.token == "(":
            if self.token != "(":
                clause.names.append(self.variable())
                continue
            clause.bindings.append(binding := self._binding())
            if binding[0] in clause.names:
                raise self.invalid(f"{binding[0]} is selected already, so AS needs another name")
            clause.names.append(binding[0])
        if self.kind == "word" and self.token not in ("WHERE", "FROM") and self.precedes("("):
            hint = f"Write an expression in brackets, with a name: ({self.token}(…) AS ?name)."
            raise self.error("a variable or (", hint)
        if not clause.names and not self.accept("*"):
            raise self.error("a variable, (expression AS ?name) or *")
        return clause

    def _where(self) -> a.Pattern:
        if not self.accept("WHERE") and self.token != "{":
            raise self.error("WHERE or {")
        return self._filtered()

    def _assigned(self, pattern: a.Pattern, bindings: list[tuple[str, a.Expression]]) -> a.Pattern:
        for name in {name for name, _ in bindings}.intersection(a.in_scope(pattern)):
            raise self.invalid(f"{name} is in use already, so AS needs another name")
        return _extended(pattern, bindings)

    def _binding(self, *, optional_name: bool = False) -> tuple[str, a.Expression]:
        """`(expression AS ?name)`. In GROUP BY the name may be left out."""
        self.expect("(")
        expression = self._expression()
        if optional_name and self.token == ")":
            name = self._fresh()
        else:
            self.expect("AS")
            name = self.variable()
        self.expect(")")
        return name, expression

    def _solutions(self, clause: _Projection, pattern: a.Pattern) -> a.Select:
        """Apply the modifiers that follow a WHERE clause."""
        self._aggregates = None
        keys = self._conditions(self._group_key, "GROUP", "BY")
        self._aggregates = clause.aggregates
        having = self._conditions(self._constraint, "HAVING")
        order = self._conditions(self._order_key, "ORDER", "BY")
        numbers: dict[str, int] = {}
        while word := self.accept(*{"LIMIT", "OFFSET"} - numbers.keys()):
            if self.kind != "integer" or not self.token.isdigit():
                raise self.error("a whole number")
            numbers[word] = int(self.next().lstrip("0")[:30] or 0)
        values = self._values() if self.accept("VALUES") else None
        used = [name for _, expression in clause.bindings for name in _variables(expression)]
        if is_grouped := bool(keys or clause.aggregates):
            named = {name for name, _ in (*keys, *clause.bindings)}
            lost = set(a.in_scope(pattern)) - named - set(values.names if values else ())
            sampled = partial(self._sampled, lost, clause.aggregates)
            clause.bindings = [(name, sampled(item)) for name, item in clause.bindings]
            having = tuple(map(sampled, having))
            order = tuple((sampled(key), descending) for key, descending in order)
            pattern = self._grouped(pattern, keys, clause.aggregates)
        if having:
            pattern = a.Filter(pattern, having)
        if values:
            pattern = a.Join(pattern, values)
        pattern = self._assigned(pattern, clause.bindings)
        if is_grouped and clause.is_explicit:
            self._check_grouped(clause.names, used, a.in_scope(pattern))
        names = clause.names or (name for name in a.in_scope(pattern) if name[1] != ".")
        offset, limit = numbers.get("OFFSET", 0), numbers.get("LIMIT")
        return a.Select(pattern, tuple(dict.fromkeys(names)), clause.distinct, order, offset, limit)

    def _sampled(self, lost: set[str], aggregates: _Aggregates, node: a.Expression) -> a.Expression:
        """Read each variable that grouping loses as its SAMPLE, by section 18.2.4.1."""
        if isinstance(node, a.FunctionCall):
            arguments = (self._sampled(lost, aggregates, part) for part in node.arguments)
            return a.FunctionCall(node.name, tuple(arguments))
        if isinstance(node, str) and node in lost:
            aggregates.append((self._fresh(), a.Aggregate("SAMPLE", node, False, "")))
            return aggregates[-1][0]
        return node

    def _grouped(
        self, pattern: a.Pattern, keys: Sequence[tuple[str, a.Expression]], aggregates: _Aggregates
    ) -> a.Pattern:
        """In `GROUP BY (STR(?x) AS ?x)`, the key hides the variable only after grouping."""
        used, each = a.in_scope(pattern), dict(keys)
        if twice := [name for name, key in keys if key != each[name]]:
            raise self.invalid(f"{twice[0]} is in use already, so AS needs another name")
        inner = [(self._fresh() if n != key and n in used else n, key) for n, key in keys]
        pattern = _extended(pattern, [(name, key) for name, key in inner if name != key])
        pattern = a.Group(pattern, tuple(name for name, _ in inner), tuple(aggregates))
        pairs = zip(keys, inner, strict=True)
        return self._assigned(
            pattern, [(name, own) for (name, _), (own, _) in pairs if name != own]
        )

    def _check_grouped(self, selected: list[str], used: list[str], known: list[str]) -> None:
        if not selected:
            raise self.invalid("SELECT * cannot be grouped, so list the variables")
        for name in selected + used:
            if name not in known:
                raise self.invalid(f"{name} must be in GROUP BY or in an aggregate such as SAMPLE")

    def _conditions(self, item: Callable[[], Item], *keywords: str) -> tuple[Item, ...]:
        items: list[Item] = []
        if self.token == keywords[0]:
            for word in keywords:
                self.expect(word)
            while not items or self.token not in (*_CLAUSES, "}", ""):
                items.append(item())
        return tuple(items)

    def _group_key(self) -> tuple[str, a.Expression]:
        if self.token == "(":
            name, key = self._binding(optional_name=True)
        else:
            name, key = self._fresh(), self._variable_or_constraint()
        return (key if isinstance(key, str) and key[0] == "?" and name[1] == "." else name), key

    def _order_key(self) -> tuple[a.Expression, bool]:
        if (direction := self.accept("ASC", "DESC")) and self.token != "(":
            raise self.error("(")
        return self._variable_or_constraint(), direction == "DESC"

    def _variable_or_constraint(self) -> a.Expression:
        return self.variable() if self.kind == "variable" else self._constraint()

    def _variable_or_iri(self) -> str:
        if self.kind not in ("variable", "iri", "prefixed"):
            raise self.error("a variable or an IRI")
        return self.term()

    def _values(self) -> a.Values:
        def cell() -> str | None:
            if self.kind == "variable":
                raise self.error("an IRI, a literal or UNDEF")
            return None if self.accept("UNDEF") else self.term()

        def enclosed(item: Callable[[], Item], brackets: str) -> tuple[Item, ...]:
            self.expect(brackets[0])
            items = []
            while not self.accept(brackets[1]):
                items.append(item())
            return tuple(items)

        if self.kind == "variable":
            return a.Values((self.variable(),), enclosed(lambda: (cell(),), "{}"))
        names = enclosed(self.variable, "()")
        if len(set(names)) < len(names):
            raise self.invalid("VALUES names a variable twice")
        rows = enclosed(lambda: enclosed(cell, "()"), "{}")
        if any(len(row) != len(names) for row in rows):
            raise self.invalid(f"each row of VALUES needs {len(names)} terms, one per variable")
        return a.Values(names, rows)

    def _filtered(self) -> a.Pattern:
        pattern, conditions = self._group()
        return a.Filter(pattern, conditions) if conditions else pattern

    def _group(self) -> tuple[a.Pattern, tuple[a.Expression, ...]]:
        """Parse a group. Its filters are returned apart, as OPTIONAL applies them to its join."""
        self.expect("{")
        outer, self._aggregates, self._basic = self._aggregates, None, object()
        pattern: a.Pattern = _EMPTY
        if self.accept("SELECT"):
            pattern = self._solutions(self._projection(), self._where())
            if self.token != "}":
                raise self.error("} after the subquery")
        conditions = []
        while not self.accept("}"):
            if self.accept("FILTER"):
                basic = self._basic
                conditions.append(self._constraint())
                self._basic = basic
            elif self.accept("OPTIONAL"):
                right, inner = self._group()
                pattern = a.Join(pattern, right, optional=True, conditions=inner)
            elif self.accept("MINUS"):
                pattern = a.Minus(pattern, self._filtered())
            elif self.accept("BIND"):
                pattern = self._assigned(pattern, [self._binding()])
            else:
                pattern = _joined(pattern, self._joinable())
            self.accept(".")
        self._aggregates, self._basic = outer, object()
        return pattern, tuple(conditions)

    def _joinable(self) -> a.Pattern:
        if self.accept("VALUES"):
            return self._values()
        if self.accept("GRAPH"):
            name = self._variable_or_iri()
            return a.InGraph(self._filtered(), name)
        if self.token == "{":
            branches = self._separated(self._filtered, "UNION")
            return a.Union(branches) if len(branches) > 1 else branches[0]
        triples: list[a.TriplePattern] = []
        if self.kind in ("word", "sign", "end") and self.token not in ("TRUE", "FALSE", "(", "["):
            raise self.error("a triple pattern, a keyword such as FILTER or OPTIONAL, or }")
        self._triples(triples)
        if self.token not in (".", *_ELEMENTS):
            raise self.error("a dot, a semicolon, a comma or }")
        return a.Basic(tuple(triples))

    def _triples(self, triples: list[a.TriplePattern]) -> None:
        """A subject with its properties. Only a `[…]` or a list with content may stand alone."""
        before = len(triples)
        self._properties(self._node(triples), triples)
        if len(triples) == before:
            raise self.error("a predicate")

    def _properties(self, subject: str, triples: list[a.TriplePattern]) -> None:
        while self.kind in ("variable", "iri", "prefixed") or self.token in ("A", "^", "!", "("):
            verb = self._verb()
            for value in self._separated(lambda: self._node(triples), ","):
                triples.append((subject, verb, value))
            if not self.accept(";"):
                return
            while self.accept(";"):
                pass

    def _node(self, triples: list[a.TriplePattern]) -> str:
        if self.kind == "blank":
            if self._labels.setdefault(self.token, self._basic) is not self._basic:
                raise self.error(
                    "a variable", "A blank node label belongs to one basic graph pattern."
                )
            return f"?.{self.next()}"
        if self.accept("["):
            self._properties(node := self._fresh(), triples)
            self.expect("]")
            return node
        if not self.accept("("):
            return self.term()
        items = []
        while not self.accept(")"):
            items.append(self._node(triples))
        rest = f"<{RDF}nil>"
        for item in reversed(items):
            node = self._fresh()
            triples += [(node, f"<{RDF}first>", item), (node, f"<{RDF}rest>", rest)]
            rest = node
        return rest

    def _verb(self) -> a.Path | str:
        if self.kind == "variable" and not (self._path and self.token[1:] == "PATH"):
            return self.variable()
        return self._alternatives()

    def _alternatives(self) -> a.Path | str:
        def combined(sign: str, item: Callable[[], a.Path | str]) -> a.Path | str:
            parts = self._separated(item, sign)
            return a.Path(sign, parts) if len(parts) > 1 else parts[0]

        return combined("|", lambda: combined("/", self._step))

    def _step(self) -> a.Path | str:
        if self.accept("^"):
            return a.Path("^", (self._step(),))
        if self.accept("("):
            path = self._alternatives()
            self.expect(")")
        elif self.accept("!"):
            path = self._negated()
        else:
            path = self._path if self._path and self.accept("$PATH", "?PATH") else self.predicate()
        return a.Path(sign, (path,)) if (sign := self.accept("*", "+", "?")) else path

    def _negated(self) -> a.Path:
        def member() -> tuple[str, str]:
            return self.accept("^"), self.predicate()

        if self.accept("("):
            members = () if self.token == ")" else self._separated(member, "|")
            self.expect(")")
        else:
            members = (member(),)
        forward = a.Path("!", tuple(iri for inverse, iri in members if not inverse))
        backward = a.Path("!", tuple(iri for inverse, iri in members if inverse))
        if not backward.parts:
            return forward
        inverse = a.Path("^", (backward,))
        return a.Path("|", (forward, inverse)) if forward.parts else inverse
