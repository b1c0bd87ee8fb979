"""The parts of a URL that a request needs."""

import re
from functools import lru_cache
from typing import NamedTuple

import httpx

from factmesh.fetch.guard import Origin, read_url

_PLAIN = re.compile(r"(https?://[\w.:-]++)((?:/(?!\.)[\w.~=&-]*+)++(?:\?[\w.~=&-]++)?)", re.ASCII)
"""A URL whose path and query need neither escaping nor normalising."""
_LONGEST_PLAIN = 2000


class Location(NamedTuple):
    """A normalised http or https URL, and what to send for it."""

    url: str
    origin: Origin
    name: str
    """The host's name in Unicode."""
    authority: str
    """The value of the Host header."""
    path: str
    """With the query."""

    @classmethod
    def of(cls, url: httpx.URL) -> "Location":
        return cls(str(url), Origin.of(url), url.host, url.netloc.decode(), url.raw_path.decode())

    @classmethod
    def read(cls, text: str) -> "Location":
        """Parse a URL, or raise `Refused`. Of a plain URL, only the start needs httpx."""
        if len(text) > _LONGEST_PLAIN or not (plain := _PLAIN.fullmatch(text)):
            return cls.of(read_url(text))
        start, path = _start(plain[1]), plain[2]
        return cls(start.url + path, start.origin, start.name, start.authority, path)


@lru_cache(1024)
def _start(text: str) -> Location:
    return Location.of(read_url(text))
