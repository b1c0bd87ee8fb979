"""The constraint components of SHACL Core."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial

from factmesh.assertion.quads import TYPE, literal_parts
from factmesh.errors import Refused, excerpt
from factmesh.formats import regex
from factmesh.shacl.document import SH, SUPERCLASSES, ShapesGraph, ill_formed
from factmesh.shacl.shape import Check, ConstraintFailure, Shape, Test, ValidationRun
from factmesh.sparql import values
from factmesh.sparql.functions import language_matches, text_of
from factmesh.sparql.operators import compare

_ORDERS = {
    "minInclusive": (operator.ge, "at least"),
    "minExclusive": (operator.gt, "more than"),
    "maxInclusive": (operator.le, "at most"),
    "maxExclusive": (operator.lt, "less than"),
    "lessThan": (operator.lt, "less than"),
    "lessThanOrEquals": (operator.le, "at most"),
}
_KINDS = {"BlankNode": "_", "IRI": "<", "Literal": '"'}
_FAILED = (ConstraintFailure(),)


def _ordered(holds: Callable[[float, int], bool], left: str, right: str) -> bool:
    """Whether two terms are in the given order. False if they cannot be compared."""
    try:
        return holds(compare(left, right), 0)
    except values.NoValue:
        return False


def _shown(term: str) -> str:
    kind = values.value(term)[0]
    return excerpt(text_of(term) if kind in (*values.NUMBERS, values.BOOLEAN) else term)


def _count(name: str, term: str) -> int:
    kind, count = values.value(term)
    if kind != values.INTEGER:
        raise ill_formed(f"sh:{name} needs an integer")
    return int(count)


def _tag(term: str) -> str:
    return "" if term[0] != '"' or term[-1] in '">' else term[term.rindex("@") + 1 :]


class Core:
    """Adds the SHACL Core constraints to a shape. `refer(node, negated)` looks up other shapes."""

    def __init__(
        self, document: ShapesGraph, shape: Shape, refer: Callable[[str, bool], Shape]
    ) -> None:
        self._document, self._shape, self._refer = document, shape, refer

    def add(self, name: str, param: str) -> None:
        """Add the constraint of the parameter sh:`name`, if a Core component has that parameter."""
        component = f"<{SH}{name[:1].upper()}{name[1:]}ConstraintComponent>"
        if test := self._on_value(name, param) or self._on_shapes(name, param):
            self._shape.tests.append((test[0], component, test[1]))
        elif check := self._on_all_values(name, param):
            self._shape.checks.append((check[0], component, check[1]))

    def _on_value(self, name: str, param: str) -> tuple[Test, str] | None:
        match name:
            case "class":
                return _of_class(param), f"must be an instance of {param}"
            case "datatype":
                return _of_datatype(param), f"must be a well-formed {param}"
            case "nodeKind":
                kind = param[len(SH) + 1 : -1]
                starts = {_KINDS.get(part) for part in kind.split("Or")}
                return lambda run, value: value[0] in starts, f"must be of the kind sh:{kind}"
            case "minInclusive" | "minExclusive" | "maxInclusive" | "maxExclusive":
                holds, words = _ORDERS[name]
                return lambda run, v: _ordered(holds, v, param), f"must be {words} {_shown(param)}"
            case "minLength" | "maxLength":
                (holds, words), length = _ORDERS[f"{name[:3]}Inclusive"], _count(name, param)
                return (
                    lambda run, value: value[0] != "_" and holds(len(text_of(value)), length),
                    f"must have {words} {length} characters",
                )
            case "pattern":
                search = self._pattern(text_of(param))
                return lambda run, v: v[0] != "_" and search(text_of(v)), f"must match {param}"
            case "languageIn":
                tags = list(map(text_of, self._document.items(param)))
                return (
                    lambda run, value: any(language_matches(_tag(value), tag) for tag in tags),
                    f"must be in one of the languages {', '.join(tags)}",
                )
            case "in":
                members = dict.fromkeys(self._document.items(param))
                listed = ", ".join(map(_shown, members))
                return lambda run, value: value in members, f"must be one of {listed}"
        return None

    def _pattern(self, pattern: str) -> Callable[[str], object]:
        flags = text_of(self._document.first(self._shape.node, "flags") or '""')
        try:
            return partial(regex.matches, regex=regex.compiled(pattern, flags))
        except ValueError as error:
            raise Refused(
                f"sh:pattern {excerpt(pattern)!r} is no regular expression: {error}."
            ) from None

    def _on_shapes(self, name: str, param: str) -> tuple[Test, str] | None:
        if name in ("node", "not"):
            shape, wanted = self._refer(param, name == "not"), name == "node"
            words = f"must {'not ' * (not wanted)}fit {param if param[0] == '<' else 'the shape'}"
            return lambda run, value: run.conforms(shape, value) == wanted, words
        if name not in ("and", "or", "xone"):
            return None
        shapes = [self._refer(member, name == "xone") for member in self._document.items(param)]
        judge, words = {
            "and": (all, "all"),
            "or": (any, "at least one"),
            "xone": (lambda verdicts: sum(verdicts) == 1, "exactly one"),
        }[name]
        return (
            lambda run, value: judge(run.conforms(member, value) for member in shapes),
            f"must fit {words} of {len(shapes)} shapes",
        )

    def _on_all_values(self, name: str, param: str) -> tuple[Check, str] | None:
        match name:
            case "minCount" | "maxCount":
                (holds, words), count = _ORDERS[f"{name[:3]}Inclusive"], _count(name, param)
                return (
                    lambda run, focus, nodes: () if holds(len(nodes), count) else _FAILED,
                    f"must have {words} {count} value{'s' * (count != 1)}",
                )
            case "hasValue":
                return (
                    lambda run, focus, nodes: () if param in nodes else _FAILED,
                    f"must have the value {_shown(param)}",
                )
            case "uniqueLang" if param == values.TRUE:
                return _repeated_languages, "must have at most one value in each language"
            case "equals":
                return _paired(param, operator.xor), f"must have the same values as {param}"
            case "disjoint":
                return _paired(param, operator.and_), f"must share no value with {param}"
            case "lessThan" | "lessThanOrEquals":
                holds, words = _ORDERS[name]
                return _below(param, holds), f"must be {words} each value of {param}"
            case "closed" if param == values.TRUE:
                return self._closed(), "the shape is closed, and does not allow this property"
            case "qualifiedMinCount" | "qualifiedMaxCount":
                return self._qualified(name, _count(name, param))
        return None

    def _closed(self) -> Check:
        document, node = self._document, self._shape.node
        allowed = {document.first(member, "path") for member in document.all(node, "property")}
        allowed.update(*map(document.items, document.all(node, "ignoredProperties")))
        return lambda run, focus, nodes: [
            ConstraintFailure(o, p)
            for value in nodes
            for _, p, o in run.graph.match(value, None, None)
            if p not in allowed
        ]

    def _qualified(self, name: str, count: int) -> tuple[Check, str] | None:
        document, node, is_max = self._document, self._shape.node, "Max" in name
        if not (own := document.first(node, "qualifiedValueShape")):
            return None
        shape, siblings = self._refer(own, is_max), []
        if document.is_set(node, "qualifiedValueShapesDisjoint"):
            siblings = [
                self._refer(other, not is_max)
                for parent in document.graph.follow(node, f"<{SH}property>", True)
                for sibling in document.all(parent, "property")
                for other in document.all(sibling, "qualifiedValueShape")
                if other != own
            ]
        holds, words = _ORDERS["maxInclusive" if is_max else "minInclusive"]

        def check(
            run: ValidationRun, focus: str, nodes: Collection[str]
        ) -> tuple[ConstraintFailure, ...]:
            fitting = sum(
                run.conforms(shape, value) and not any(run.conforms(s, value) for s in siblings)
                for value in nodes
            )
            return () if holds(fitting, count) else _FAILED

        return check, f"{words} {count} of the values must fit the qualified shape"


def _of_class(wanted: str) -> Test:
    def test(run: ValidationRun, value: str) -> bool:
        kinds = run.graph.objects(value, TYPE)
        return wanted in kinds or any(wanted in run.graph.follow(k, SUPERCLASSES) for k in kinds)

    return test


def _of_datatype(wanted: str) -> Test:
    return lambda run, value: (
        value[0] == '"'
        and values.datatype(value) == wanted
        and (value[-1] != ">" or values.is_well_typed(*literal_parts(value)))
    )


def _repeated_languages(
    run: ValidationRun, focus: str, nodes: Collection[str]
) -> list[ConstraintFailure]:
    return [
        ConstraintFailure() for tag, count in Counter(map(_tag, nodes)).items() if tag and count > 1
    ]


def _paired(other: str, faulty: Callable[[set[str], set[str]], set[str]]) -> Check:
    return lambda run, focus, nodes: map(
        ConstraintFailure, faulty(set(nodes), set(run.graph.objects(focus, other)))
    )


def _below(other: str, holds: Callable[[float, int], bool]) -> Check:
    def check(
        run: ValidationRun, focus: str, nodes: Collection[str]
    ) -> Iterator[ConstraintFailure]:
        for value in nodes:
            if not all(_ordered(holds, value, bound) for bound in run.graph.objects(focus, other)):
                yield ConstraintFailure(value)

    return check
