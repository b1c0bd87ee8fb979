"""Reading robots.txt, by RFC 9309 with `Crawl-delay`."""

import re
from codecs import BOM_UTF8
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

_LINE = re.compile(
    rb"\s*(?:(?P<agent>user[- ]?agent)|(?P<allow>allow)|(?P<delay>crawl[- ]?delay)|dis+al+ow)"
    rb"\s*:(?P<value>[^#]*)",
    re.IGNORECASE,
)
_PRODUCT_TOKEN = re.compile(rb"[\w-]+|\*(?!\S)|")
_SECONDS = re.compile(rb"[0-9]*\.?[0-9]+")
_KEPT_ESCAPES = re.compile(rb"(%2[5F]|%3F)", re.IGNORECASE)


class _Rule(NamedTuple):
    """An `Allow` or `Disallow` line. Of those that match, the greatest decides."""

    length: int
    allows: bool
    parts: list[bytes]
    """The text between the wildcards. The pattern covers the whole path."""

    def matches(self, path: bytes) -> bool:
        if len(self.parts) == 1:
            return path == self.parts[0]
        first, *middle, last = self.parts
        if not path.startswith(first):
            return False
        at = len(first)
        for part in middle:
            if (found := path.find(part, at)) < 0:
                return False
            at = found + len(part)
        return path.endswith(last, at)


class Robots:
    """What a robots.txt asks of one agent."""

    def __init__(self, text: bytes, agent: str) -> None:
        self.size, self.delay = len(text), 0.0
        self._rules: list[_Rule] = []
        for line in _lines_for(text, agent.lower().encode()):
            value = line["value"].strip()
            if line["delay"]:
                self.delay = max(self.delay, float(value) if _SECONDS.fullmatch(value) else 0)
            elif value:
                pattern = value[:-1] if value.endswith(b"$") else value + b"*"
                parts = list(map(_decoded, pattern.split(b"*")))
                self._rules.append(_Rule(len(_decoded(value)), bool(line["allow"]), parts))
        self._rules.sort(reverse=True)

    def allows(self, path: bytes) -> bool:
        """Whether the agent may fetch a path, which includes its query."""
        path = _decoded(path)
        decisions = (rule.allows for rule in self._rules if rule.matches(path))
        return path == b"/robots.txt" or next(decisions, True)


def _lines_for(text: bytes, agent: bytes) -> list[re.Match[bytes]]:
    """The lines of all groups that name the agent, or failing that of those for `*`."""
    groups: dict[bytes, list[re.Match[bytes]]] = {}
    names, is_heading = set[bytes](), False
    for line in filter(None, map(_LINE.match, text.removeprefix(BOM_UTF8).splitlines())):
        if line["agent"]:
            names = names if is_heading else set()
            names |= {_PRODUCT_TOKEN.findall(line["value"].strip().lower())[0]} & {agent, b"*"}
        for name in names:
            groups.setdefault(name, []).extend([] if line["agent"] else [line])
        is_heading = bool(line["agent"])
    return groups.get(agent, groups.get(b"*", []))


def _decoded(path: bytes) -> bytes:
    """One spelling of a path. The escapes of `%`, `/` and `?` stay, as they mean something else."""
    parts = enumerate(_KEPT_ESCAPES.split(path))
    return b"".join(part.upper() if at % 2 else unquote_to_bytes(part) for at, part in parts)
