"""Summaries of assertions for lists, read without loading the content of large assertions."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from factmesh.api.console import Linked, Listed
from factmesh.assertion import FM, Assertion, Header, Quad, quads
from factmesh.assertion.dataset import Version
from factmesh.datasets.reading import properties_of
from factmesh.errors import Refused
from factmesh.exchange.core import notices
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.store import Entry, Hidden, Inspection, Log, annotations, connect
from factmesh.store.datasets import Role, StoredDataset
from factmesh.store.index.queries import Domains
from factmesh.store.log import abridge

_SMALL_BYTES = 32 << 10
_SUMMARY_CHARACTERS = 160


class Outlines:
    """A snapshot of the log that omits large content, limited to a token's domains."""

    def __init__(self, db: sqlite3.Connection, domains: Domains | None) -> None:
        self.db = db
        self.log = Log(db)
        self._domains = domains
        self._versions: dict[StoredDataset, Version | None] = {}

    @classmethod
    @contextmanager
    def of(cls, path: Path, domains: Domains | None) -> Iterator["Outlines"]:
        with closing(connect(path)) as db:
            abridge(db, _SMALL_BYTES)
            db.execute("BEGIN")
            yield cls(db, domains)

    def get(self, cid: str) -> Entry | None:
        if entry := self.log.get(cid):
            header = entry.assertion.header
            if self._domains is None or (header.source, header.domain) in self._domains:
                return entry
        return None

    def whole(self, entry: Entry) -> bytes:
        return Inspection(self.db).entry(entry.cursor.position).data

    def unabridged(self, entry: Entry) -> Entry:
        assertion = entry.assertion
        if assertion.data != b"\0":  # See `abridge`.
            return entry
        return entry._replace(
            assertion=Assertion(assertion.cid, assertion.header, self.whole(entry))
        )

    def latest_version(self, header: Header) -> Version | None:
        """The latest visible version of the dataset that an assertion is part of, if any."""
        if (dataset := self.log.datasets.of(header)) is None:
            return None
        if dataset not in self._versions:
            positions = self.log.datasets.history(dataset, Role.VERSION)
            entries = map(self.unabridged, map(self.log.at, positions))
            found = (Version.read(one.assertion) for one in entries if _is_readable(one))
            self._versions[dataset] = next(filter(None, found), None)
        return self._versions[dataset]

    def _content_by_column(self, entry: Entry) -> list[Quad]:
        """An entry's quads. A dataset's row has its key first, and then its columns in order."""
        header, content = entry.assertion.header, content_of(entry)
        if (version := self.latest_version(header)) and (schema := version.schema):
            with suppress(Refused):  # A partner could have put any schema there.
                iris = properties_of(header.domain, schema)
                names = dict.fromkeys([*schema.get("primaryKey", ()), *iris])
                rank = {f"<{iris[name]}>": number for number, name in enumerate(names)}
                return sorted(content, key=lambda quad: rank.get(quad[1], len(rank)))
        return content

    def values(self, entry: Entry) -> list[str]:
        """The literals and IRIs that an entry of any size states, unless it is hidden."""
        entry = self.unabridged(entry)
        terms = {term for s, _, o, _ in content_of(entry) for term in (s, o)}
        return [
            quads.literal_parts(term)[0] if term[0] == '"' else term[1:-1]
            for term in terms
            if not term.startswith(("_", f"<{FM}"))
        ] + _fractions(entry)

    def linked(self, cid: str) -> Linked:
        entry = self.get(cid)
        return Linked(cid, self.listed(entry) if entry else None)

    def listed(self, entry: Entry) -> Listed:
        assertion, header = entry.assertion, entry.assertion.header
        bare = Assertion(assertion.cid, header, b"")
        standing = notices.standing(self.log, entry._replace(assertion=bare))
        hidden = entry.why_hidden(times.now())
        summary = _plain_summary(entry) or _graph_summary(self._content_by_column(entry))
        return Listed(
            assertion.cid,
            header.source,
            header.domain,
            standing.issued,
            standing.state if hidden in (None, Hidden.DISTRUSTED) else "gone",
            header.kind or "knowledge",
            summary if len(summary) <= _SUMMARY_CHARACTERS else f"{summary[:_SUMMARY_CHARACTERS]}…",
            header.retracts,
            header.replaced_by or standing.replaced_by,
        )


def _is_readable(entry: Entry) -> bool:
    """Whether an entry's content is loaded, intact and visible."""
    intact = file_cid(entry.assertion.data) == entry.assertion.cid
    return intact and not entry.why_hidden(times.now())


def content_of(entry: Entry) -> list[Quad]:
    """Return an entry's quads, or none if it is large, damaged or hidden."""
    return entry.assertion.content() if _is_readable(entry) else []


def _fractions(entry: Entry) -> list[str]:
    """The fractions of a JSON message as they were written. The graph has 61.4 as 6.14E1."""
    found: list[str] = []
    if _is_readable(entry):
        with suppress(ValueError, RecursionError):
            json.loads(annotations.json_of(entry.assertion) or "", parse_float=found.append)
    return found


def _plain_summary(entry: Entry) -> str:
    """Summarise the original JSON message, whose key order the graph does not keep."""
    message = None
    if _is_readable(entry):
        with suppress(ValueError, RecursionError):  # A partner could have put any text there.
            message = json.loads(annotations.json_of(entry.assertion) or "")
    if not isinstance(message, dict):
        return ""
    simple = (item for item in message.items() if isinstance(item[1], str | int | float))
    text = " · ".join(f"{k}: {v if isinstance(v, str) else json.dumps(v)}" for k, v in simple)
    return text.encode(errors="replace").decode()


def _graph_summary(content: list[Quad]) -> str:
    informative = [
        quad for quad in content if quad[1] != quads.TYPE and quad[2][0] != "_"
    ] or content
    return " · ".join(dict.fromkeys(f"{_word(p)}: {_word(o)}" for _, p, o, _ in informative[:20]))


def _word(term: str) -> str:
    if term[0] == '"':
        return quads.literal_parts(term)[0]
    return unquote(re.split("[#/:]", term.strip("<>").rstrip("/#"))[-1])
