"""An RDF file as the source of a sync: a record for each subject, with its blank nodes."""

import io
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import pyoxigraph as ox

from factmesh.assertion import quads
from factmesh.assertion.dataset import Description, Version
from factmesh.datasets.records import BadLine, Contents, SourceRecord, Sync
from factmesh.datasets.sources.unpacked import unpacked
from factmesh.errors import Refused, listing
from factmesh.exchange.workers.process import Worker
from factmesh.formats import media_types
from factmesh.rdf.json_text import decode_text
from factmesh.rdf.literals import check_literals
from factmesh.rdf.problems import Problems
from factmesh.rdf.rdf_text import SYNTAXES

RDF = {"records": "subjects"}
"""The `reading` of a dataset that was made from RDF."""


def base_of(dataset: str) -> str:
    """The base of relative IRIs in a dataset's files. It is the same in every sync."""
    return f"arcp://uuid,{uuid.uuid5(uuid.NAMESPACE_URL, dataset)}/"


class RdfFile(NamedTuple):
    """A file in any syntax of RDF. JSON-LD is read whole, and the others as a stream."""

    path: Path
    media_type: str

    def read(self, worker: Worker, sync: Sync, previous: Version | None) -> Contents:
        if worker.model(sync.source, sync.domain).schema:
            raise Refused("A domain with a JSON Schema takes tables and JSON Lines, not RDF.")
        return Contents(Description(reading=RDF), self._records(worker, sync))

    def _records(self, worker: Worker, sync: Sync) -> Iterator[SourceRecord | BadLine]:
        from factmesh.rdf.subject_records import split_subjects  # noqa: PLC0415 (It loads NumPy.)

        limits, base = worker.limits, base_of(sync.iri)
        with unpacked(self.path, limits) as file:
            syntax = SYNTAXES.get(self.media_type, ox.RdfFormat.N_QUADS)
            is_json = self.media_type == media_types.JSON_LD
            text = _as_n_quads(worker, file, base) if is_json else file
            for subject, content in split_subjects(text, syntax, base, limits, sync.folder):
                check_literals(content, problems := Problems("", 1))
                yield (
                    BadLine(0, problems.listed()[0])
                    if problems
                    else SourceRecord(0, subject, content)
                )


def _as_n_quads(worker: Worker, file: IO[bytes], base: str) -> IO[bytes]:
    limits = worker.limits
    if len(data := file.read(limits.message_bytes + 1)) > limits.message_bytes:
        raise limits.exceeded("message_bytes", "The JSON-LD file")
    graph, problems = worker.reader.graph(decode_text(data), media_types.JSON_LD, base)
    if problems:
        raise Refused(listing("The file is flawed:", problems.listed(), limits.listed_problems))
    return io.BytesIO(quads.canonical(graph))
