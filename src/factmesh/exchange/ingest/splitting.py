"""Splitting a request's body into messages."""

import re
from typing import NamedTuple

from factmesh.api.publishing import Result
from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.exchange.core.message import Message, PublishOptions
from factmesh.formats import media_types
from factmesh.formats.tables.delimited import SAMPLE_ROWS
from factmesh.formats.tables.messages import MessageTable, Recall

_FILLED = re.compile(rb"(?:\xef\xbb\xbf)?+\s*+\S")


class Split(NamedTuple):
    """A request's messages, and the results for rows that could not be read."""

    messages: list[Message]
    unreadable: list[Result]
    warning: str | None = None
    column_types: str = ""


def split(body: bytes, options: PublishOptions, limits: Limits, recall: Recall) -> Split:
    if options.media_type not in media_types.MANY:
        return Split([Message(0, body)], [])
    if not (media_types.binary_table(body) or body.startswith(media_types.GZIP_MAGIC)):
        breaks = max(body.count(b"\n"), body.count(b"\r"))
        if breaks + (not body.endswith((b"\n", b"\r"))) > limits.request_messages:
            raise limits.exceeded("request_messages", "The number of lines")
    if options.media_type == media_types.CSV:
        return _split_table(body, options, limits, recall)
    if advice := media_types.why_not_text(body):
        raise Refused(advice)
    lines = enumerate(body.split(b"\n"), 1)
    return Split([Message(number, line) for number, line in lines if _FILLED.match(line)], [])


def _split_table(body: bytes, options: PublishOptions, limits: Limits, recall: Recall) -> Split:
    def check_rows(count: int) -> None:
        if count > 2 * limits.request_messages + SAMPLE_ROWS:  # Not every row is a message.
            raise limits.exceeded("request_messages", "The number of rows")

    with MessageTable(
        body,
        options.read,
        recall,
        series=options.measurement,
        most_bytes=limits.request_bytes,
        check_rows=check_rows,
    ) as table:
        result = Split([], [], table.warning, table.types)
        bytes_left = limits.pending_bytes  # Every row repeats the header.
        for count, (line, row) in enumerate(table.messages(), 1):
            if count > limits.request_messages:
                raise limits.exceeded("request_messages", "The number of rows")
            if isinstance(row, Refused):
                result.unreadable.append(Result(error=str(row), status=row.status, line=line))
            elif (bytes_left := bytes_left - len(row)) < 0:
                raise limits.exceeded("pending_bytes", "The table, as JSON,")
            else:
                result.messages.append(Message(line, row))
    return result
