"""A worker process, which parses, validates, derives and signs, and never writes."""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

from factmesh.assertion import FM, Assertion, Header, new_nonce, quads, seal
from factmesh.config.home import Home
from factmesh.config.limits import Limits
from factmesh.errors import FactmeshError, NotFound
from factmesh.exchange.core.message import Message, PublishOptions
from factmesh.exchange.workers.parse import MessageParser, ParsedMessage
from factmesh.formats import times
from factmesh.keys import Keyring
from factmesh.rdf.pyld_adapter import MissingContext
from factmesh.runtime.child import Parent
from factmesh.store import Objects, annotations, connect
from factmesh.store.packing import prepacked
from factmesh.validation.json_schema import JsonSchema
from factmesh.validation.models import MessageModel


class Sealed(NamedTuple):
    """A signed message, with the counts and warnings to report for it."""

    assertion: Assertion
    """It is `prepacked`, so only its `cid` and `header` may be read."""
    triples: int | None
    checked: int | None
    warnings: tuple[str, ...]


Failure = FactmeshError | MissingContext
Outcome = Sealed | Failure
Item = TypeVar("Item")
Output = TypeVar("Output")


def _each(
    step: Callable[[Item], Output], items: Sequence[Item | Failure]
) -> list[Output | Failure]:
    """Apply a step to each item, passing failures through unchanged."""
    results: list[Output | Failure] = []
    for item in items:
        try:
            results.append(item if isinstance(item, FactmeshError | MissingContext) else step(item))
        except (FactmeshError, MissingContext) as error:
            results.append(error.with_traceback(None))
    return results


class Worker:
    """A worker's cached keys, contexts and models. It is replaced when any of them changes."""

    def __init__(self, home: Home, limits: Limits) -> None:
        self.home = home
        self.db = connect(home.log)
        self.limits = limits
        self.identity = Keyring.load(home).identity
        self.reader = MessageParser(self.db, limits)
        self.model = lru_cache(256)(partial(MessageModel, self.db))

    def seal_all(self, messages: list[Message], options: PublishOptions) -> list[Outcome]:
        """Seal messages. Each phase runs on all, so that its code stays in the CPU cache."""
        model, bodies = self.model(self.identity.site, options.domain), [m.data for m in messages]
        parsed = _each(partial(self.reader.message, options=options, model=model), bodies)
        checked = _each(partial(self.reader.validated, model=model), parsed)
        pairs = [
            item if isinstance(item, FactmeshError | MissingContext) else (item, message.tag)
            for item, message in zip(checked, messages, strict=True)
        ]
        return _each(lambda pair: self._seal(*pair, options), pairs)

    def check_against(self, schema: bytes, message: bytes) -> None:
        JsonSchema(schema, "its messageSchema").check_text(
            message.decode(), self.limits.listed_problems
        )

    def _seal(self, parsed: ParsedMessage, tag: bytes, options: PublishOptions) -> Sealed:
        site, now = self.identity.site, times.now()
        until = options.valid_until
        if options.transient:
            latest = max(now, options.valid_from or now) + int(
                self.limits.transient_seconds * times.SECOND
            )
            until = latest if until is None else min(until, latest)
        header = Header(
            site,
            options.domain,
            tag.hex() + new_nonce()[2 * len(tag) :],
            now,
            valid_from=options.valid_from,
            valid_until=until,
            base=parsed.base,
            revision_of=options.supersedes,
            derived_from=options.derived_from,
            kind="measurement" if options.measurement else None,
            transient=options.transient or None,
            attachments=tuple(sorted({cid for cid, _ in options.attachments})),
        )
        extra_terms = [
            (f"<{FM}{name}>", quads.literal(text)) for name, text in options.labels.items()
        ]
        extra_terms += annotations.of_json(parsed.json or "") + annotations.of_files(
            options.attachments
        )
        assertion = seal(self.identity, header, parsed.content, extra_terms)
        size = len(assertion.data) + sum(map(self._object_size, header.attachments))
        if size > self.limits.assertion_bytes:
            raise self.limits.exceeded("assertion_bytes", "The assertion, with its attachments,")
        triples = len(set(parsed.content)) if options.dry_run else None
        return Sealed(prepacked(assertion), triples, parsed.checked, tuple(parsed.warnings))

    def _object_size(self, cid: str) -> int:
        if (size := Objects(self.db).size(cid)) is None:
            raise NotFound(f"The attachment {cid} is not here. Send it to /v1/objects first.")
        return size


def main(daemon: Parent, home: Home, limits: Limits) -> None:
    """Answer the calls of `WorkerPool`. A call's state is the revision of the stored models."""
    sys.setrecursionlimit(1000 + 10 * limits.message_depth)
    worker, loaded = Worker(home, limits), 0
    while call := daemon.receive():
        if call.state != loaded:
            worker.db.close()
            worker, loaded = Worker(home, limits), call.state
        daemon.answer(call, worker, MissingContext)
