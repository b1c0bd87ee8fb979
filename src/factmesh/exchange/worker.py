"""What a worker process does: read a message, check it and seal it. It writes nothing."""

import sys
import uuid
from functools import lru_cache, partial
from typing import NamedTuple

from factmesh import times
from factmesh.assertion import Assertion, Header, Quad, new_nonce, seal
from factmesh.child import Parent
from factmesh.errors import FactmeshError, Refused
from factmesh.exchange import contexts, models
from factmesh.exchange.expansion import Expander, MissingContext
from factmesh.exchange.flaws import Flaws
from factmesh.exchange.json_text import decode_text, read_json
from factmesh.exchange.jsonld import JsonLdReader
from factmesh.exchange.literals import check_literals
from factmesh.exchange.message import Message, Options
from factmesh.exchange.rdf_text import SYNTAXES, prefixes_in, read_rdf
from factmesh.exchange.shapes import Shapes
from factmesh.exchange.shapes_check import check_shapes
from factmesh.home import Home
from factmesh.keys import Keyring
from factmesh.limits import Limits
from factmesh.store import connect


class Sealed(NamedTuple):
    assertion: Assertion
    triples: int
    warnings: tuple[str, ...]


Outcome = Sealed | FactmeshError | MissingContext


class Worker:
    """It caches keys, contexts and models, and is made anew when any of them changes."""

    def __init__(self, home: Home, limits: Limits) -> None:
        self._limits = limits
        self._identity = Keyring.load(home).identity
        self.db = connect(home.log)
        self._expander = Expander(partial(contexts.pinned, self.db))
        self._json_ld = JsonLdReader(self._expander, limits)
        self._shapes = lru_cache(256)(self._load_shapes)

    def seal_all(self, messages: list[Message], options: Options) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for message in messages:
            try:
                outcomes.append(self._seal(message.data, options))
            except (FactmeshError, MissingContext) as error:
                outcomes.append(error.with_traceback(None))
        return outcomes

    def prepare_shapes(self, document: bytes, media_type: str) -> bytes:
        text, base = decode_text(document), _new_base()
        graph, flaws = self._read(text, media_type, base)
        if flaws:
            raise Refused(_listing("The shapes are flawed:", flaws.listed()))
        return check_shapes(graph, prefixes_in(text, media_type, base))

    def check_context(self, document: bytes) -> None:
        contexts.check_document(document, self._limits)
        context = read_json(decode_text(document), self._limits)["@context"]
        try:
            self._expander.expand({"@context": context}, Flaws("", 0), {"base": _new_base()})
        except MissingContext:
            return  # It builds on another, which may be pinned next.

    def _seal(self, data: bytes, options: Options) -> Sealed:
        if len(data) > self._limits.message_bytes:
            raise self._limits.exceeded("message_bytes", f"The message ({len(data):,} bytes)")
        base = options.base or _new_base()
        content, flaws = self._read(decode_text(data), options.media_type, base)
        warnings = flaws.listed()
        if flaws and not (options.lenient and content):
            hint = "Mend it, or publish the rest with --lenient." if content else "Nothing is left."
            raise Refused(_listing(f"The message is flawed. {hint}", warnings))
        if content and (shapes := self._shapes(options.domain)):
            warnings += self._validate(shapes, content, options.domain)
        used = options.base or base[:-1] in "".join(map("".join, content))
        header = Header(
            self._identity.site,
            options.domain,
            new_nonce(),
            times.now(),
            valid_from=options.valid_from,
            valid_until=options.valid_until,
            base=base if used else None,
            revision_of=options.supersedes,
        )
        assertion = seal(self._identity, header, content)
        if len(assertion.data) > self._limits.assertion_bytes:
            raise self._limits.exceeded("assertion_bytes", "The signed assertion")
        return Sealed(assertion, len(set(content)) if options.dry_run else 0, tuple(warnings))

    def _read(self, text: str, media_type: str, base: str) -> tuple[list[Quad], Flaws]:
        flaws = Flaws(text, self._limits.listed_problems)
        if media_type in SYNTAXES:
            content = read_rdf(text, media_type, base, self._limits)
        else:
            content = self._json_ld.read(read_json(text, self._limits), base, flaws)
        check_literals(content, flaws)
        return content, flaws

    def _validate(self, shapes: Shapes, content: list[Quad], domain: str) -> list[str]:
        findings = shapes.validate(content)
        most = self._limits.listed_problems
        if violations := [finding.text for finding in findings if finding.is_violation]:
            if len(violations) > most:
                violations[most:] = [f"and {len(violations) - most:,} more"]
            raise Refused(_listing(f"The message breaks the shapes of {domain}:", violations))
        return [finding.text for finding in findings[:most]]

    def _load_shapes(self, domain: str) -> Shapes | None:
        turtle = models.parts_of(self.db, domain).get("shapes")
        return Shapes(turtle) if turtle else None


def _new_base() -> str:
    return f"arcp://uuid,{uuid.uuid4()}/"


def _listing(heading: str, items: list[str]) -> str:
    return "\n  ".join([heading, *items])


def main(daemon: Parent) -> None:
    """Serve `Workers`, which sends (revision, method of `Worker`, arguments)."""
    home, limits = daemon.receive()
    sys.setrecursionlimit(1000 + 10 * limits.message_depth)
    worker, loaded = Worker(home, limits), 0
    while True:
        revision, method, arguments = daemon.receive()
        if revision != loaded:
            worker.db.close()
            worker, loaded = Worker(home, limits), revision
        try:
            daemon.send(method(worker, *arguments))
        except (FactmeshError, MissingContext) as error:
            daemon.send(error)
