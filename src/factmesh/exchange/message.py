"""A message as it enters: its bytes, and what the publisher says about it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from factmesh import formats

_BATCH_MESSAGES = 250
_BATCH_BYTES = 1 << 20
_FILLED = re.compile(rb"(?:\xef\xbb\xbf)?+\s*+\S")


class Options(Struct, frozen=True):
    media_type: str
    domain: str
    base: str | None = None
    valid_from: int | None = None
    valid_until: int | None = None
    supersedes: str | None = None
    lenient: bool = False
    dry_run: bool = False


class Message(NamedTuple):
    line: int
    """Its line in JSON Lines, or 0 for a whole document."""
    data: bytes


def messages_in(body: bytes, media_type: str) -> list[Message]:
    if media_type != formats.JSON_LINES:
        return [Message(0, body)]
    lines = enumerate(body.split(b"\n"), 1)
    return [Message(number, line) for number, line in lines if _FILLED.match(line)]


def batches(messages: list[Message]) -> Iterator[list[Message]]:
    """Runs that are long enough to share the cost of a commit and short enough to share workers."""
    batch: list[Message] = []
    size = 0
    for message in messages:
        batch.append(message)
        size += len(message.data)
        if len(batch) >= _BATCH_MESSAGES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
