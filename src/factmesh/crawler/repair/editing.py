"""Editing a document's text as suggested, and writing the diff. This runs in a worker.

An edit is found by a pattern, and kept only if the result parses to exactly the intended graph.
"""

import difflib
import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import unquote

from msgspec.structs import replace

from factmesh.assertion import Quad, quads
from factmesh.crawler.model.graph import ParsedDocument
from factmesh.crawler.model.links import as_iri
from factmesh.crawler.parse.parser import FetchedDocument, read_all
from factmesh.crawler.parse.unescaped import split_fragment
from factmesh.crawler.repair.suggestions import (
    ATTRIBUTED_TO,
    UNENCODED,
    Attribute,
    Relink,
    Suggestion,
)
from factmesh.exchange.workers.process import Worker
from factmesh.rdf.references import resolve

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_REFERENCE = re.compile(rf"{_STRING}|<[^<>\s\"]*+>")
_ID = re.compile(rf'"@?id"\s*:\s*(?P<id>{_STRING})')
_URL = re.compile(r"(\w+://[^/?#]*)([^?#]*)(.*)")
_TURTLE_TOKEN = re.compile(
    "|".join(
        [
            *(rf"{quote * 3}(?:\\.|(?!{quote * 3})[^\\])*+{quote * 3}" for quote in "\"'"),
            *(rf"{quote}(?:[^{quote}\\\n]|\\.)*+{quote}" for quote in "\"'"),
            r"\\.|#[^\n]*+|<<|<(?P<iri>[^<>\"\n]*+)>",
        ]
    )
)
"""Strings, escapes and comments match too, so that what looks like an IRI in them is skipped."""
_MOST_TRIES = 50


def diff_of(
    worker: Worker,
    source: FetchedDocument,
    suggestions: list[Suggestion],
    custody: frozenset[str],
) -> tuple[str, list[bool]]:
    """A unified diff, and for each suggestion whether the diff has it."""
    try:
        editor = _Editor(worker, source, custody)
    except UnicodeError:
        return "", [False] * len(suggestions)
    before, made = editor.text, {}
    # Attributions come first, because they name entities by their old IRIs.
    for edit in sorted(suggestions, key=lambda edit: isinstance(edit, Relink)):
        made[edit] = editor.relink(edit) if isinstance(edit, Relink) else editor.attribute(edit)
    return _unified(_file_name(source.base), before, editor.text), [made[s] for s in suggestions]


def encoding_diff(
    worker: Worker, source: FetchedDocument, custody: frozenset[str]
) -> tuple[str, list[Relink]]:
    """A diff that percent-encodes the spaces in a Turtle text's IRIs, if the text then parses."""
    edits: dict[Relink, None] = {}

    def encoded(match: re.Match[str]) -> str:
        if " " not in (written := match["iri"] or ""):
            return match[0]
        url, fragment = split_fragment(written.strip())
        new = (url + fragment).replace(" ", "%20")
        edits[Relink(f"<{written}>", f"<{new}>", UNENCODED)] = None
        return f"<{new}>"

    with suppress(UnicodeError):
        after = _TURTLE_TOKEN.sub(encoded, before := source.data.decode())
        (outcome,) = read_all(worker, [replace(source, data=after.encode())], custody, False)
        if edits and isinstance(outcome, ParsedDocument):
            return _unified(_file_name(source.base), before, after), list(edits)
    return "", []


class _Editor:
    def __init__(self, worker: Worker, source: FetchedDocument, custody: frozenset[str]) -> None:
        self.text = source.data.decode()
        self._worker = worker
        self._source = source
        self._custody = custody

    def relink(self, edit: Relink) -> bool:
        graph, text = self._graph(self.text), self.text
        literals = _literals(graph)
        for match in reversed(list(islice(self._citing(edit.old), _MOST_TRIES))):
            written, fragment = split_fragment(_unquoted(match[0]))
            new = (edit.new if _URL.match(written) else self._relative(edit.new)) + fragment
            token = f"<{new}>" if match[0][0] == "<" else json.dumps(new, ensure_ascii=False)
            # A title may read the same as the link. Each edit is tried alone, because a node that
            # is renamed only in part may lose its triples, and so hide the change of its title.
            alone = self.text[: match.start()] + token + self.text[match.end() :]
            if _literals(self._graph(alone)) <= literals:
                text = text[: match.start()] + token + text[match.end() :]

        def moved(term: str) -> str:
            cites = term[:1] == "<" and term[1:-1].partition("#")[0] == edit.old
            return f"<{edit.new}{term[len(edit.old) + 1 :]}" if cites else term

        return self._keep(text, {(moved(s), p, moved(o), moved(g)) for s, p, o, g in graph})

    def attribute(self, edit: Attribute) -> bool:
        added = f"<{edit.entity}>", f"<{ATTRIBUTED_TO}>", f"<{edit.agent}>", ""
        wanted = self._graph(self.text) | {added}
        return any(self._keep(text, wanted) for text in islice(self._with(edit), _MOST_TRIES))

    def _with(self, edit: Attribute) -> Iterator[str]:
        """Texts that may state the attribution: beside each id in JSON, or as a last line."""
        text, end = self.text, "\r\n" if "\r\n" in self.text else "\n"
        entity, agent = self._relative(edit.entity), self._relative(edit.agent)
        ids = [m for m in _ID.finditer(text) if self._resolved(m["id"]) == edit.entity]
        for match in sorted(ids, key=lambda match: text[match.end() :][:1] != ","):
            indent = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
            gap = end + indent if indent.isspace() else " "
            member = f'"{ATTRIBUTED_TO}": {json.dumps({"@id": agent}, ensure_ascii=False)}'
            yield f"{text[: match.end()]},{gap}{member}{text[match.end() :]}"
        text += "" if text.endswith("\n") else end
        if not self._source.base.endswith((".nt", ".nq")):  # These have no relative IRIs.
            yield f"{text}<{entity}> <{ATTRIBUTED_TO}> <{agent}> .{end}"
        yield f"{text}<{edit.entity}> <{ATTRIBUTED_TO}> <{edit.agent}> .{end}"

    def _keep(self, text: str, wanted: set[Quad]) -> bool:
        if fits := text != self.text and self._graph(text) == wanted:
            self.text = text
        return fits

    def _graph(self, text: str) -> set[Quad]:
        document = replace(self._source, data=text.encode())
        (outcome,) = read_all(self._worker, [document], self._custody, False)
        return set(quads.split(outcome.text)) if isinstance(outcome, ParsedDocument) else set()

    def _citing(self, url: str) -> Iterator[re.Match[str]]:
        for match in _REFERENCE.finditer(self.text):
            if self._resolved(match[0]).partition("#")[0] == url:
                yield match

    def _resolved(self, token: str) -> str:
        with suppress(ValueError):
            written, fragment = split_fragment(_unquoted(token))
            url = resolve(written, self._source.base)
            return (as_iri(url) if _URL.match(url) else url) + fragment
        return ""

    def _relative(self, url: str) -> str:
        """A relative link where there is one, because an edit gives a folder another CID."""
        base, target = _URL.match(self._source.base), _URL.match(url)
        if url.partition("#")[0] == self._source.base:
            return url.removeprefix(self._source.base)
        if not (base and target and base[1] == target[1] and base[2] and target[2]):
            return url
        path = posixpath.relpath(target[2], posixpath.dirname(base[2]))
        path = f"./{path}" if ":" in path.partition("/")[0] else path
        return path + "/" * target[2].endswith("/") + target[3]


def _unquoted(token: str) -> str:
    return token[1:-1] if token[0] == "<" else str(json.loads(token))


def _literals(graph: set[Quad]) -> set[tuple[str, str]]:
    return {(predicate, value) for _, predicate, value, _ in graph if value[0] == '"'}


def _file_name(url: str) -> str:
    """HOST/path or CID/path. A name that could lead out of the publisher's folder stays encoded."""
    names = []
    for written in filter(None, url.partition("://")[2].partition("?")[0].split("/")):
        name = unquote(written)
        plain = name.isprintable() and not re.search(r'[/\\"]', name)
        names.append(
            name.replace(".", "%2E") if name in (".", "..") else name if plain else written
        )
    return "/".join(names)


def _unified(name: str, before: str, after: str) -> str:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = difflib.unified_diff(old, new, f"{name}\t", f"{name}\t")  # A tab ends a spaced name.
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
