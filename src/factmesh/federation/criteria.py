"""Conditions on an assertion. It is sent whole or not at all, since it is signed whole."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Literal

from msgspec import Struct

from factmesh import times
from factmesh.assertion import Assertion
from factmesh.assertion.quads import TYPE
from factmesh.errors import excerpt

KNOWLEDGE = "knowledge"
"""The kind of an assertion whose header names none."""


class Facts:
    """What criteria ask about. The content is read only if one of them needs it."""

    def __init__(self, assertion: Assertion) -> None:
        self.assertion = assertion
        self.header = assertion.header

    @property
    def types(self) -> Iterable[str]:
        return self.header.types

    @cached_property
    def subjects(self) -> set[str]:
        """Those that have a name. A blank node has none."""
        own = f"<{self.header.node}#"
        return {s[1:-1] for s, _ in self._content if not s.startswith(own)}

    @cached_property
    def predicates(self) -> set[str]:
        return {p[1:-1] for _, p in self._content}

    @cached_property
    def _content(self) -> set[tuple[str, str]]:
        return {(s, p) for s, p, _, g in self.assertion.signed_quads() if g}


class ShownFacts(Facts):
    """Those of what a peer has sent, whose header need not list the types that it holds."""

    @cached_property
    def types(self) -> Iterable[str]:
        own = f"<{self.header.node}#"
        found = (o for _, p, o, g in self.assertion.signed_quads() if g and p == TYPE)
        return {o[1:-1] for o in found if o[0] == "<" and not o.startswith(own)}


class Criteria(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """All that are set must hold, and one that is not understood is never skipped.

    A list is met by any of its members. An IRI that ends in * stands for all that start so.
    """

    sources: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    hand: Literal["first-hand", "forwarded"] | None = None
    issued_from: int | None = None
    issued_until: int | None = None
    valid_from: int | None = None
    valid_until: int | None = None
    derived: bool | None = None
    derived_from: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    without_types: tuple[str, ...] = ()
    predicates: tuple[str, ...] = ()
    without_predicates: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    without_subjects: tuple[str, ...] = ()
    only_subjects: tuple[str, ...] = ()

    def objection(self, facts: Facts, publisher: str) -> str | None:
        """Why the assertion does not fit when `publisher` sends it, or None if it does."""
        return None if self == _NONE else next(self._objections(facts, publisher), None)

    def _objections(self, facts: Facts, publisher: str) -> Iterator[str]:
        header = facts.header
        for name, allowed, value in (
            ("source", self.sources, header.source),
            ("domain", self.domains, header.domain),
            ("kind", self.kinds, header.kind or KNOWLEDGE),
        ):
            if allowed and value not in allowed:
                yield f"its {name} is {value}"
        hand = "first-hand" if header.source == publisher else "forwarded"
        if self.hand not in (None, hand):
            yield f"it is {hand}"
        if not _overlap(header.issued, header.issued + 1, self.issued_from, self.issued_until):
            yield f"it was issued at {times.write(header.issued)}"
        if not _overlap(header.valid_from, header.valid_until, self.valid_from, self.valid_until):
            yield "it is not valid at any time in the period"
        if self.derived not in (None, bool(header.derived_from)):
            yield "it is derived" if header.derived_from else "it is not derived"
        if self.derived_from and set(self.derived_from).isdisjoint(header.derived_from):
            yield "it is derived from none of the named assertions"
        yield from self._content_objections(facts)

    def _content_objections(self, facts: Facts) -> Iterator[str]:
        for name in ("types", "predicates", "subjects"):
            wanted, barred = getattr(self, name), getattr(self, f"without_{name}")
            only = self.only_subjects if name == "subjects" else ()
            if not (wanted or barred or only):
                continue
            if name != "types" and not facts.assertion.data:
                yield "its content has aged out"
                return
            found: Iterable[str] = getattr(facts, name)
            asked, unwanted, allowed = _patterns(wanted), _patterns(barred), _patterns(only)
            if wanted and not any(iri in asked for iri in found):
                yield f"it has none of the {name} that are asked for"
            for iri in found if barred or only else ():
                if iri in unwanted or (only and iri not in allowed):
                    yield f"it has the {name[:-1]} <{excerpt(iri)}>"

    def in_words(self) -> list[str]:
        """One phrase for each condition, to follow "only assertions that"."""
        phrases = []
        for name, phrase in _PHRASES.items():
            value = getattr(self, name)
            if name == "derived" and value is not None:
                phrases.append(phrase if value else "are not derived from others")
            elif isinstance(value, int):
                phrases.append(phrase.format(times.write(value)))
            elif value:
                phrases.append(
                    phrase.format(value if isinstance(value, str) else " or ".join(value))
                )
        return phrases


_NONE = Criteria()
_PHRASES = {
    "sources": "are signed by {}",
    "domains": "are in the domain {}",
    "kinds": "are of the kind {}",
    "hand": "are {}",
    "issued_from": "were issued at or after {}",
    "issued_until": "were issued before {}",
    "valid_from": "are valid at some time from {}",
    "valid_until": "are valid at some time before {}",
    "derived": "are derived from others",
    "derived_from": "are derived from {}",
    "types": "hold a node of the type {}",
    "without_types": "hold no node of the type {}",
    "predicates": "use the predicate {}",
    "without_predicates": "do not use the predicate {}",
    "subjects": "have the subject {}",
    "without_subjects": "do not have the subject {}",
    "only_subjects": "have no named subject but {}",
}


class _Patterns:
    """A stranger may name thousands, so an IRI is never compared with each in turn."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._whole = frozenset(patterns)
        self._prefixes: list[str] = []
        for prefix in sorted(one[:-1] for one in patterns if one.endswith("*")):
            if not (self._prefixes and prefix.startswith(self._prefixes[-1])):
                self._prefixes.append(prefix)

    def __contains__(self, iri: str) -> bool:
        before = bisect_right(self._prefixes, iri)
        return iri in self._whole or (before > 0 and iri.startswith(self._prefixes[before - 1]))


_patterns = lru_cache(256)(_Patterns)


def _overlap(
    start: int | None, end: int | None, other_start: int | None, other_end: int | None
) -> bool:
    """Of two periods, each with its start and without its end. None is no bound."""
    return (start is None or other_end is None or start < other_end) and (
        other_start is None or end is None or other_start < end
    )
