"""Resolving a relative IRI against a base, by section 5.2 of RFC 3986.

`urljoin` does so only for the schemes that it knows, and drops empty queries and fragments.
"""

import re

_PARTS = re.compile(r"([^:/?#]+:|)(//[^/?#]*|)([^?#]*)(\?[^#]*|)(.*)", re.DOTALL)
"""The scheme, authority, path, query and fragment, each with its delimiter."""


def resolve(reference: str, base: str | None = None) -> str:
    """The absolute IRI. Raises `ValueError` if neither the reference nor the base has a scheme."""
    scheme, authority, path, query, fragment = _parts(reference)
    if not scheme:
        scheme, base_authority, base_path, base_query, _ = _parts(base or "")
        if not scheme:
            raise ValueError(f"{reference!r} is relative, and there is no base.")
        if not authority:
            authority = base_authority
            if not path:
                return scheme + authority + base_path + (query or base_query) + fragment
            if path[0] != "/":
                path = (base_path[: base_path.rfind("/") + 1] or "/" * bool(authority)) + path
    return scheme + authority + _without_dot_segments(path) + query + fragment


def _parts(iri: str) -> tuple[str, ...]:
    match = _PARTS.match(iri)
    assert match
    return match.groups()


def _without_dot_segments(path: str) -> str:
    if "/." not in path and not path.startswith("."):
        return path
    root, segments = "/" * path.startswith("/"), path.removeprefix("/").split("/")
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return root + "/".join(kept + [""] * (segments[-1] in (".", "..")))
