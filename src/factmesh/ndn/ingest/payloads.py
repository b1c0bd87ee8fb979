"""Parses sensor payloads, which arrive in either of mGuard's two JSON forms."""

from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from factmesh.errors import Refused
from factmesh.formats.tables.dates import ORDERS
from factmesh.formats.tables.options import DateOrder
from factmesh.ndn.ingest.zones import read_zone

_FORMS = (
    'Send {"header": {"name": STREAM}, "payload": CSV}, '
    'or {"streamName": STREAM, "metaData": …, "streamContent": CSV}.'
)


class Unfinished(Refused):
    """The JSON document is incomplete."""


class Payload(NamedTuple):
    """A batch of CSV rows for one stream, with the stream's metadata as JSON."""

    stream: str
    metadata: bytes
    content: str
    id: str = ""
    """An optional id that keeps equal payloads from being treated as duplicates."""
    date_order: DateOrder | None = None
    zone: str = ""
    """The zone of the times that have none. Empty for UTC."""


def read_payload(data: bytes | bytearray) -> Payload:
    try:
        document = msgspec.json.decode(data[3:] if data.startswith(BOM_UTF8) else data)
    except (ValueError, RecursionError) as error:
        kind = Unfinished if "truncated" in str(error) else Refused
        raise kind(f"The payload is not one JSON document in UTF-8: {error}. {_FORMS}") from None
    items = document.items() if isinstance(document, dict) else ()
    keys = {key.lower(): value for key, value in items}
    metadata = _unpacked(keys.get("header", keys.get("metadata")))
    name = keys.get("streamname") or (metadata.get("name") if isinstance(metadata, dict) else None)
    content = keys.get("payload", keys.get("streamcontent"))
    if not isinstance(name, str) or not isinstance(content, str):
        missing = "its CSV text" if isinstance(name, str) else "the name of its stream"
        raise Refused(f"The payload lacks {missing}. {_FORMS}")
    if (order := keys.get("date_order")) not in (None, *ORDERS):
        raise Refused(f"The payload's date_order is not one of {', '.join(ORDERS)}.")
    read_zone(zone := keys.get("zone"))
    id_ = str(keys.get("id", ""))
    return Payload(name, msgspec.json.encode(metadata), content, id_, order, zone or "")


def _unpacked(metadata: Any) -> Any:
    """Decode metadata that the sender gave as JSON inside a string."""
    if isinstance(metadata, str) and metadata.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(metadata)
    return metadata
