"""The client's methods for publishing and retracting, and for the NDN producer."""

import secrets
import time
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Unpack, cast
from urllib.parse import quote

import msgspec

from factmesh.api import ndn
from factmesh.api import publishing as api
from factmesh.api.publishing import MOST_RETRACTED, RETRY_KEY, PublishArguments, Result, Results
from factmesh.client.base import Base, method
from factmesh.client.connection import error_for
from factmesh.client.documents import Document, encoded, media_type_of, texts, time_text
from factmesh.errors import BadRequest, Refused, Unauthorized
from factmesh.formats import media_types

_BATCH_BYTES = 4 << 20
_BATCH_MESSAGES = 5000


@dataclass
class UploadState:
    """An upload that takes several requests. `api.Publish` describes the fields."""

    file: str | None = None
    digest: str | None = None
    id: str | None = None
    """Set by the first request that stores or finds a message."""
    column_types: str = ""


class PublishingCalls(Base):
    """The methods for publishing, as assertions and over NDN."""

    uploads = method(api.ListUploads)
    suspended = method(api.ListSuspended)
    drop_suspended = method(api.DropSuspended)
    ndn_status = method(ndn.GetNdnStatus)
    ndn_grant = method(ndn.CreateGrant)
    ndn_revoke = method(ndn.RevokeGrant)
    ndn_purge = method(ndn.PurgeRows)
    ndn_age_limits = method(ndn.ListNdnAgeLimits)
    ndn_set_age_limit = method(ndn.SetNdnAgeLimit)
    ndn_offer = method(ndn.OfferGrant)
    ndn_follow = method(ndn.FollowGrant)
    ndn_follows = method(ndn.ListFollows)
    ndn_rotate = method(ndn.RotateNdnSecret)

    def publish(
        self, document: Document, *, format: str | None = None, **options: Unpack[PublishArguments]
    ) -> str:
        """Publish one document, and return its CID once it is on disk."""
        data = encoded(document)
        media_type = media_type_of(document, data, format)
        if media_type in media_types.MANY:
            raise Refused("JSON Lines and tables hold many messages. Use submit or publish_many.")
        (result,) = self._submit(data, media_type, options, dry_run=False)
        if result.cid is None:
            raise error_for(result.status, result.error or "")
        return result.cid

    def publish_many(
        self,
        messages: Iterable[Document],
        *,
        dry_run: bool = False,
        **options: Unpack[PublishArguments],
    ) -> list[Result]:
        """Publish JSON messages in batches. A bad message gets an `error`; the rest are stored."""
        upload = UploadState()
        if options.get("once"):
            messages = list(messages)
            lines = (batch for batch in _batches(enumerate(messages, 1)) if isinstance(batch, dict))
            upload.digest = sha256(msgspec.msgpack.encode(list(lines))).hexdigest()
        return self.publish_lines(enumerate(messages, 1), upload, dry_run=dry_run, **options)

    def publish_lines(
        self,
        lines: Iterable[tuple[int, Document]],
        upload: UploadState,
        *,
        dry_run: bool = False,
        **options: Unpack[PublishArguments],
    ) -> list[Result]:
        """Publish the next messages of an upload, each with its line number, in rising order."""
        results: list[Result] = []
        key = options.get("idempotency_key")
        for batch in _batches(lines):
            if isinstance(batch, Result):
                results.append(batch)
                continue
            options["idempotency_key"] = key and f"{key}:{len(results)}"
            # Only an upload with a digest needs the true lines, which empty lines keep in place.
            first = min(batch)
            numbers = range(first, max(batch) + 1) if upload.digest else batch
            fields = {"file": upload.file, "digest": upload.digest, "upload": upload.id}
            try:
                replies = self._submit(
                    b"\n".join(batch.get(number, b"") for number in numbers),
                    media_types.JSON_LINES,
                    options,
                    dry_run=dry_run,
                    offset=first - 1 if upload.digest else 0,
                    column_types=upload.column_types,
                    **fields,
                )
            except (BadRequest, Unauthorized):
                raise
            except Refused as error:
                replies = [Result(error=str(error), status=error.status)] * len(batch)
            upload.id = upload.id or next((reply.upload for reply in replies if reply.upload), None)
            numbered = zip(batch, replies, strict=True)
            results += [msgspec.structs.replace(reply, line=line) for line, reply in numbered]
        return results

    def submit(
        self,
        document: Document,
        *,
        format: str | None = None,
        dry_run: bool = False,
        **options: Unpack[PublishArguments],
    ) -> list[Result]:
        """Publish one document, and return each message's result with its warnings or error."""
        data = encoded(document)
        media_type = media_type_of(document, data, format)
        named = isinstance(document, Path) and media_type in media_types.MANY
        file = file_name(cast(Path, document)) if named else None
        return self._submit(data, media_type, options, dry_run=dry_run, file=file)

    def disclose(self, wrapper: Mapping[str, Any] | bytes | Path) -> dict[str, Any]:
        """Send a message in Proven's wrapper. The reply has `results`, or a `result`."""
        return self.call(api.Disclose(), encoded(wrapper, typed=False))

    def add_object(self, file: Path | bytes, name: str | None = None) -> str:
        """Store a file, and return what `attach` takes for it: its CID, a slash and its name."""
        cid = self.call(api.AddObject(), encoded(file))["cid"]
        return f"{cid}/{name or (file.name if isinstance(file, Path) else '')}"

    def retract(self, cid: str) -> str:
        """Withdraw one of this site's assertions, and return the CID of the notice."""
        return self.call(api.Retract(cid))["cid"]

    def retract_many(self, cids: Iterable[str]) -> list[str]:
        """Withdraw assertions, and return the notices' CIDs. Each 10,000 are one transaction."""
        every = list(texts(cids))
        steps = (every[at : at + MOST_RETRACTED] for at in range(0, len(every), MOST_RETRACTED))
        return [notice for step in steps for notice in self.call(api.RetractMany(step))["cids"]]

    def retract_upload(self, upload: str) -> int:
        """Withdraw an upload's assertions, and return how many had not been withdrawn before."""
        return self.call(api.RetractUpload(upload))["retracted"]

    def ndn_ingest(self, payload: Document) -> ndn.Ingested:
        """Send one payload in mGuard's JSON form, and return once its rows are on disk.

        Its keys `zone` and `date_order` say how to read its times.
        """
        return self.call(ndn.IngestPayload(), encoded(payload, typed=False))

    def _submit(
        self, data: bytes, media_type: str, options: PublishArguments, **fields: Any
    ) -> list[Result]:
        if unknown := options.keys() - PublishArguments.__optional_keys__:
            raise TypeError(f"unknown option {unknown.pop()!r}")
        files = options.get("attach", ())
        attached = (self.add_object(file) if isinstance(file, Path) else file for file in files)
        parameters: dict[str, Any] = {
            **options,
            "valid_from": time_text(options.get("valid_from")),
            "valid_until": time_text(options.get("valid_until")),
            "attach": tuple(attached),
            **fields,
        }
        key = parameters.pop("idempotency_key", None) or _retry_key()
        headers = {"Content-Type": media_type, "Idempotency-Key": quote(key, ":")}
        reply = self._send(api.Publish(**parameters), data, headers)
        try:
            return msgspec.json.decode(reply.body, type=Results).results
        except ValueError:
            reply.checked()
            raise


def _retry_key() -> str:
    """A new key. Keys that rise with time share a page of the site's index, and so one write."""
    return f"{RETRY_KEY}{time.time_ns() >> 20:012x}{secrets.token_hex(12)}"


def file_name(path: Path) -> str:
    """The name under which a file's uploads are listed and recognised."""
    return str(path.absolute())


def _batches(lines: Iterable[tuple[int, Document]]) -> Iterator[dict[int, bytes] | Result]:
    """Yield batches of JSON Lines by number, and in its place the error of a message not JSON."""
    batch: dict[int, bytes] = {}
    size = first = 0
    for number, message in lines:
        try:
            # In valid JSON a line break is only ever white space. A tab is too, and is just as
            # invalid inside a string. An empty message must stay a line, to get its error.
            line = encoded(message).removeprefix(BOM_UTF8).strip().replace(b"\n", b"\t") or b"null"
        except Refused as error:
            if batch:
                yield batch
            yield Result(error=str(error), status=error.status, line=number)
            batch, size = {}, 0
            continue
        if batch and (size + len(line) > _BATCH_BYTES or number - first >= _BATCH_MESSAGES):
            yield batch
            batch, size = {}, 0
        first = first if batch else number
        batch[number] = line
        size += len(line)
    if batch:
        yield batch
