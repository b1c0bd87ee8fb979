"""The exchange's interface to the daemon: messages, models, rules and pipelines."""

import re
import sqlite3
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import trio

from factmesh.api.publishing import Result
from factmesh.config.limits import Limits
from factmesh.errors import BadRequest, NotFound, Refused, excerpt
from factmesh.exchange.context import ExchangeContext
from factmesh.exchange.core import notices
from factmesh.exchange.core.message import PublishOptions
from factmesh.exchange.core.stages import Stages
from factmesh.exchange.ingest.context_fetch import ContextFetcher
from factmesh.exchange.ingest.publisher import Publisher
from factmesh.exchange.ingest.resumer import Resumer
from factmesh.exchange.ingest.suspended import SuspendedMessages
from factmesh.exchange.ingest.uploads import UploadRequest, retract_part
from factmesh.exchange.retention.expiry import age_out
from factmesh.exchange.rules import conformance, derive
from factmesh.exchange.rules.jobs import Jobs, JobSpec
from factmesh.exchange.rules.scheduler import JobScheduler
from factmesh.exchange.rules.steps import retract_all
from factmesh.exchange.workers.pool import WorkerPool
from factmesh.exchange.workers.process import Worker
from factmesh.fetch import Fetcher
from factmesh.keys import Keyring
from factmesh.rdf import contexts
from factmesh.rdf.pyld_adapter import MissingContext
from factmesh.store import Database
from factmesh.store.uploads import Uploads
from factmesh.validation import model_files, models

Read = TypeVar("Read")

_PIPELINE_NAME = re.compile(r"[\w][\w .-]{0,127}")


class ModelDocument(NamedTuple):
    """One uploaded file of a domain's model."""

    data: bytes
    media_type: str
    name: str
    """The file's name in error messages."""


class Exchange:
    """Publishes and retracts messages, stores models and jobs, and runs the background tasks."""

    def __init__(
        self,
        keyring: Keyring,
        database: Database,
        workers: WorkerPool,
        fetcher: Fetcher,
        limits: Limits,
    ) -> None:
        self.stages = Stages(limits)
        self.context = ExchangeContext(keyring, database, workers, self.stages, limits)
        self._fetcher = fetcher
        self._resumer = Resumer(self.context, fetcher)
        self.publisher = Publisher(self.context, fetcher, self._resumer)
        self.scheduler = JobScheduler(self.context)
        database.on_change({"models", "contexts"}, workers.refresh)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            for part in (self.context.workers, self.scheduler):
                nursery.start_soon(part.run)
            hold = self.context.database.leases.hold
            nursery.start_soon(conformance.warn_of_unusable_shapes, self.context)
            nursery.start_soon(hold, "suspended", self._resumer.run)
            nursery.start_soon(hold, "ageing", partial(age_out, self.context))

    async def publish(
        self,
        body: bytes,
        options: PublishOptions,
        key: str | None = None,
        upload: UploadRequest | None = None,
    ) -> list[Result]:
        self.scheduler.check_room(options.domain)
        return await self.publisher.publish(body, options, key, upload)

    async def check_against(self, schema: bytes, message: bytes) -> None:
        """Validate a message against a caller's JSON Schema, in a worker as it may take long."""
        await self.context.workers.call("message_seconds", Worker.check_against, schema, message)

    async def retract(self, cids: list[str]) -> list[str]:
        """Withdraw all of these assertions or none, and return the CIDs of the notices."""
        context = self.context
        return await context.database.write(
            lambda db: [notices.retract_for_good(db, context.keyring.identity, cid) for cid in cids]
        )

    async def retract_upload(self, upload: str) -> int:
        """Withdraw an upload in short transactions, and return how many assertions that was."""
        database, count = self.context.database, 0
        await database.write(lambda db: SuspendedMessages(db).drop_upload(upload))
        for part in Uploads(database.reader).parts(upload):
            count += await database.write(partial(retract_part, self.context.keyring, upload, part))
        return count

    async def drop_suspended(self, number: int) -> None:
        reason = "The operator has dropped it."
        await self.context.database.write(
            lambda db: SuspendedMessages(db).remove(number, error=reason)
        )

    async def add_context(self, url: str, document: bytes) -> None:
        await self.context.workers.call("message_seconds", _check_context, document)
        await self.context.database.write(
            lambda db: contexts.pin(db, url, url, document, replace=True)
        )
        await self._resumer.resume_ready()

    async def set_model(
        self, source: str, domain: str, uploads: dict[str, list[ModelDocument] | None]
    ) -> None:
        """Replace these parts of a model together, or with None remove them. Other parts stay."""
        if source != self.context.keyring.identity.site and uploads.keys() & {"context", "schema"}:
            raise Refused(
                "A partner checks its own messages. Give its domain shapes, rules and an ontology."
            )
        parts = {
            name: await self.prepare(name, *files) if files else None
            for name, files in uploads.items()
        }

        def write(db: sqlite3.Connection) -> None:
            models.set_parts(db, source, domain, parts)
            jobs = Jobs(db)
            if models.MessageModel(db, source, domain).rules_text:
                jobs.put(JobSpec("rules", source, domain, source))
            elif old := jobs.named(domain, source):
                jobs.remove(old)

        await self.context.database.write(write)

    async def set_pipeline(self, spec: JobSpec, *, from_start: bool = False) -> None:
        if not _PIPELINE_NAME.fullmatch(spec.name):
            raise BadRequest(f"{excerpt(spec.name)!r} is not a name. Use letters, digits and '-'.")

        def write(db: sqlite3.Connection) -> None:
            overtaken = Jobs(db).put(spec, from_start=from_start)
            retract_all(db, self.context.keyring.identity, overtaken)

        with self.stages.pipeline.admitting():
            await self.context.workers.call("rule_seconds", derive.check, spec)
            await self.context.database.write(write)

    async def remove_pipeline(self, domain: str, name: str) -> None:
        def write(db: sqlite3.Connection) -> None:
            old = Jobs(db).named(domain, name)
            if old is None or old.spec.kind == "rules":
                raise NotFound(f"The domain {domain} has no pipeline {excerpt(name)!r}.")
            Jobs(db).remove(old)

        await self.context.database.write(write)

    async def prepare(self, part: str, *documents: ModelDocument) -> bytes:
        """Check the files of one part of a model, and return the part as it is stored."""
        if len(documents) == 1:
            return await self._read(_read_part, part, documents[0])
        if part in ("context", "schema"):
            raise BadRequest(f"A model's {part} is one document.")
        files = [await self._read(_read_file, part, document) for document in documents]
        try:
            return await self.context.workers.call("message_seconds", _merge, part, files)
        except Refused as error:
            raise Refused(
                f"{', '.join(document.name for document in documents)}: {error}"
            ) from None

    async def _read(
        self, job: Callable[[Worker, str, bytes, str], Read], part: str, document: ModelDocument
    ) -> Read:
        fetches = ContextFetcher(self.context, self._fetcher.get)
        while True:
            try:
                return await self.context.workers.call(
                    "message_seconds", job, part, document.data, document.media_type
                )
            except MissingContext as missing:
                if failure := await fetches.pin(missing.url):
                    raise failure from None
            except Refused as error:
                raise Refused(f"{document.name}: {error}") from None


def _check_context(worker: Worker, document: bytes) -> None:
    worker.reader.check_context(document)


def _read_part(worker: Worker, part: str, data: bytes, media_type: str) -> bytes:
    return worker.reader.part(part, data, media_type)


def _read_file(worker: Worker, part: str, data: bytes, media_type: str) -> model_files.GraphFile:
    return worker.reader.graph_file(part, data, media_type)


def _merge(_: Worker, part: str, files: list[model_files.GraphFile]) -> bytes:
    return model_files.merge(part, files)
