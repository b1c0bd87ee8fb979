"""Finding the links of custody that a document states, but that a crawl cannot follow."""

import json
import re
from collections.abc import Iterator
from typing import Any

from factmesh.assertion.quads import PROV, Quad
from factmesh.crawler.model.links import LOCATOR, MEMBER, NAME_LINKS, with_members
from factmesh.errors import excerpt
from factmesh.rdf.problems import Problems, quoted

_NEARLY_PROV = re.compile(r"<(?:prov:|https?://(?:www\.)?w3\.org/ns/prov(?:-o)?[#/]*)(?=\w+>)")


def lost_in_graph(graph: list[Quad], custody: frozenset[str]) -> list[str]:
    """A note for each link that is text, or whose property is in a mistyped PROV namespace.

    Text that only names an agent or an activity is no link.
    """
    notes = [
        f'{excerpt(value)} is text, so it is not followed. Write {{"@id": …}} or <…>'
        for _, predicate, value, _ in with_members(graph, custody)
        if value[0] == '"' and predicate in custody
        if predicate not in NAME_LINKS or LOCATOR.match(value[1:].lstrip())
    ]
    return notes + [
        f"{predicate} is not followed. Define the prefix prov as {PROV}"
        for predicate in sorted({predicate for _, predicate, _, _ in graph} - custody)
        if _NEARLY_PROV.match(predicate) and _NEARLY_PROV.sub(f"<{PROV}", predicate) in custody
    ]


def lost_in_parsing(
    text: str, graph: list[Quad], problems: Problems, custody: frozenset[str]
) -> list[str]:
    """A note for each property of custody whose triples were dropped from a JSON-LD text."""
    dropped = problems.dropped_predicates & custody
    if any(map(MEMBER.fullmatch, problems.dropped_predicates)):
        collections = {subject for subject, name, _, _ in graph if MEMBER.fullmatch(name)}
        dropped |= {name for _, name, value, _ in graph if value in collections} & custody
    notes = [f"a link by {name} is dropped. Write IRIs, with %20 for a space" for name in dropped]
    if problems.dropped_keys:
        names = {_local_name(predicate[1:-1]) for predicate in custody}
        notes += {
            f"a link by {quoted(key)} is dropped. Define it and the keys above it in the context"
            for key, value in _dropped_members(json.loads(text), problems.dropped_keys)
            if _local_name(key) in names and _is_link(key, value)
        }
    return sorted(notes)


def _local_name(name: str) -> str:
    return re.split("[#/:]", name.strip())[-1]


def _is_link(key: str, value: Any) -> bool:
    """A plain word such as "generated" has other meanings, so its value must look like a link."""
    if key.isalpha() and key.islower():
        return bool(re.search('"@id"|://', json.dumps(value)))
    return bool(value)


def _dropped_members(value: Any, keys: set[str], below: bool = False) -> Iterator[tuple[str, Any]]:
    """The members of a JSON value that have one of `keys`, or lie below such a member."""
    if isinstance(value, list):
        for item in value:
            yield from _dropped_members(item, keys, below)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key != "@context":
                if dropped := below or key in keys:
                    yield key, member
                yield from _dropped_members(member, keys, dropped)
