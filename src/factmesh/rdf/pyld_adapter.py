"""PyLD's context processing and expansion, with pinned contexts and every dropped value reported.

Only this module uses PyLD's private API, which is why PyLD's version is pinned.
"""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from cachetools import LRUCache
from pyld import iri_resolver, jsonld
from pyld.context_resolver import ContextResolver

from factmesh.errors import Refused, excerpt
from factmesh.rdf.problems import Problems, quoted
from factmesh.rdf.references import resolve

Result = TypeVar("Result")
ActiveContext = Any

# PyLD caches a processed context without the base that a relative @vocab was resolved against,
# and @import changes the cached copy of what it imports. Either would leak into later messages.
_UNSHAREABLE = re.compile(r'"@import":|"@vocab":"(?![A-Za-z][A-Za-z0-9+.-]*:[^\s"\\]*")')

# PyLD's own drops the dot of `.hidden`, takes a slash in a query for one of the path, and takes a
# reference with a colon anywhere for absolute.
jsonld.resolve = iri_resolver.resolve = resolve


class MissingContext(BaseException):
    """A context must be fetched first. This is not an `Exception`, as PyLD would wrap one."""

    @property
    def url(self) -> str:
        return str(self.args[0])


class _Unshareable(BaseException):
    pass


class _Resolver(ContextResolver):  # type: ignore[misc]
    """A context resolver with separate cache entries for overriding protected terms.

    With PyLD's own, a context once accepted where overriding is legal is accepted everywhere.
    """

    overriding = False

    def _get(self, key: str) -> Any:
        return super()._get((key, self.overriding))

    def _cache_resolved_context(self, key: str, resolved: Any, tag: str) -> Any:
        return super()._cache_resolved_context((key, self.overriding), resolved, tag)


class _SharingResolver(_Resolver):
    def _cache_resolved_context(self, key: str, resolved: Any, tag: str) -> Any:
        if _UNSHAREABLE.search(key):
            raise _Unshareable
        return super()._cache_resolved_context(key, resolved, tag)


class _Context(dict[str, Any]):
    def __delitem__(self, key: str) -> None:
        self.pop(key, None)  # A context may set @vocab or @language to null where none is set.


class _Processor(jsonld.JsonLdProcessor):  # type: ignore[misc]
    def __init__(self, problems: Problems) -> None:
        # PyLD passes on what a dropped key expanded to, which may be nothing, and not the key.
        super().__init__(lambda _: problems.dropped_key(self._last_expanded))
        self._problems = problems
        self._last_expanded: str = ""

    def _expand_iri(self, active_ctx: ActiveContext, value: Any, *rest: Any, **named: Any) -> Any:
        self._last_expanded = value
        expanded = super()._expand_iri(active_ctx, value, *rest, **named)
        if expanded and expanded is not value:
            self._problems.spellings[expanded] = value
            self._problems.meanings.add((value, expanded))
        return expanded

    def _expand_value(self, active_ctx: ActiveContext, key: Any, value: Any, options: Any) -> Any:
        if type(value) is int:  # PyLD would try it as a float, which may overflow.
            expanded = super()._expand_value(active_ctx, key, 0, options)
            return {**expanded, "@value": value} if isinstance(expanded, dict) else value
        return super()._expand_value(active_ctx, key, value, options)

    def _expand(self, active_ctx: Any, key: Any, element: Any, *rest: Any, **named: Any) -> Any:
        expanded = super()._expand(active_ctx, key, element, *rest, **named)
        is_null = element is None or (isinstance(element, dict) and None in element.values())
        if expanded is None and not is_null:
            self._problems.stray_value(element)
        elif isinstance(expanded, list) and isinstance(element, dict):  # A @set, now unwrapped.
            for name, value in element.items():
                if self._expand_iri(active_ctx, name, vocab=True) == "@index":
                    self._problems.dropped_keyword("@index", value)
        return expanded

    def _process_context(self, active_ctx: Any, local: Any, options: Any, **named: Any) -> Any:
        resolver = options["contextResolver"]
        resolver.overriding = named.get("override_protected", False)
        local = self.arrayify(local)
        if any(isinstance(item, dict) and "@context" in item for item in local):
            # PyLD may take that member for the context, and ignore the others.
            raise jsonld.JsonLdError('a context cannot hold the key "@context".', "syntax")
        if local and isinstance(local[0], str):
            # PyLD looks for @propagate in the URL, and not in the context that it names.
            documents = [
                item.document for item in resolver.resolve(active_ctx, local[0], options["base"])
            ]
            if not documents or "@propagate" in (documents[0] or ()):
                local = [*documents, *local[1:]]
        return super()._process_context(active_ctx, local, options, **named)

    def _clone_active_context(self, active_ctx: ActiveContext) -> _Context:
        clone = _Context(super()._clone_active_context(active_ctx))
        if "@direction" in active_ctx:
            clone["@direction"] = active_ctx["@direction"]
        return clone


_plain = jsonld.JsonLdProcessor()
EMPTY_CONTEXT: ActiveContext = _plain._get_initial_context({"processingMode": "json-ld-1.1"})


def expand_iri(context: ActiveContext, value: str, base: str | None, *, vocab: bool) -> str | None:
    """The IRI that a value stands for. The commonest relative references need no PyLD."""
    is_plain = not (vocab or ":" in value or value.startswith("@") or "@base" in context)
    try:
        if base and is_plain:
            return resolve(value, base)
        expanded: str | None = _plain._expand_iri(context, value, base, vocab)
    except ValueError:
        return None
    return expanded


class Expander:
    """Expands JSON-LD. `pinned` returns a context's URL and bytes, or raises `MissingContext`."""

    def __init__(self, pinned: Callable[[str], tuple[str, bytes]]) -> None:
        self._pinned = pinned
        self._cache: LRUCache[tuple[str, bool], Any] = LRUCache(128)

    def shared_context(self, local: Any) -> ActiveContext | None:
        """The active context that `local` gives under any base, or None if the base matters."""

        def process(options: dict[str, Any]) -> ActiveContext:
            return _Processor(Problems("", 0)).process_context(EMPTY_CONTEXT, local, options)

        try:
            return self._run(process, {"base": "about:blank"}, shared=True)
        except (_Unshareable, Refused):
            return None
        except MissingContext as missing:
            if missing.url.startswith("about:"):
                return None
            raise

    def expand(self, document: Any, problems: Problems, options: dict[str, Any]) -> list[Any]:
        """Expand a document. `options` are those of the JSON-LD API, such as `base`."""

        def expand(options: dict[str, Any]) -> list[Any]:
            return list(_Processor(problems).expand(document, options))

        options = {**options, "keepFreeFloatingNodes": True}
        try:
            return self._run(expand, options, shared=True)
        except _Unshareable:
            return self._run(expand, options, shared=False)

    def _run(
        self, step: Callable[[dict[str, Any]], Result], options: dict[str, Any], *, shared: bool
    ) -> Result:
        resolver_class, cache = (_SharingResolver, self._cache) if shared else (_Resolver, {})
        resolver = resolver_class(cache, self._load, 32)
        try:
            return step({**options, "documentLoader": self._load, "contextResolver": resolver})
        except jsonld.JsonLdError as error:
            raise Refused(f"Not JSON-LD: {_explain(error)}") from None
        except RecursionError:
            raise Refused("The context defines terms through too long a chain of others.") from None
        except (TypeError, LookupError, AttributeError, ValueError, ArithmeticError) as error:
            cause = quoted(str(error))
            raise Refused(f"Not JSON-LD: a keyword has a value it cannot take ({cause}).") from None

    def _load(self, url: str, _options: object) -> dict[str, Any]:
        location, document = self._pinned(url)
        return {
            "contentType": "application/ld+json",
            "contextUrl": None,
            "documentUrl": location,
            "document": json.loads(document),
            "tag": "static",
        }


def _explain(error: Any) -> str:
    while isinstance(error.__cause__, jsonld.JsonLdError):
        error = error.__cause__
    cause = str(error.args[0]).removeprefix("Invalid JSON-LD syntax; ")
    details = {key: value for key, value in (error.details or {}).items() if key != "context"}
    return f"{cause} {excerpt(json.dumps(details or error.details or '', default=str), 200)}"
