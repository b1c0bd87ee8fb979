"""What a sync reads: a source of records, and the problems that refuse it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Protocol

from factmesh.api.datasets import Column
from factmesh.assertion import Quad, quads
from factmesh.assertion.dataset import Description, Version, dataset_iri, key_hash
from factmesh.assertion.signed import Annotation
from factmesh.errors import Refused
from factmesh.exchange.workers.process import Worker
from factmesh.store.datasets import DatasetMember

_LISTED_RANGES = 10_000


class SourceRecord(NamedTuple):
    """One record of a source. Its content may name the record itself as `rows.SELF`."""

    line: int
    key: str | None
    """None makes the content the key, with its count among equals."""
    content: str | list[Quad]
    """A row as `RowSealer` takes it, or any graph. Equal graphs must be equal lists."""
    annotations: tuple[Annotation, ...] = ()


class Fingerprints:
    """Hashes the records of one source, which it must be given in order."""

    def __init__(self, dataset: str) -> None:
        self._dataset = dataset
        self._equals: Counter[bytes] = Counter()

    def of(self, record: SourceRecord) -> tuple[bytes, bytes, int]:
        """The two halves of the record's `fm:record`, and the length of its content."""
        _, key, content, annotations = record
        text = content if isinstance(content, str) else "".join(quads.lines(content))
        if annotations:
            text += "".join(f"{predicate} {value}\n" for predicate, value in annotations)
        digest = sha256(text.encode()).digest()[:16]
        if key is None:
            self._equals[digest] += 1
            key = f"{digest.hex()} {self._equals[digest]}"
        return key_hash(self._dataset, key), digest, len(text)


class BadLine(NamedTuple):
    """Why a line is bad."""

    line: int
    text: str


class Contents(NamedTuple):
    """What a source holds. A `DatasetMember` is a record of an earlier version, to be had again."""

    description: Description
    """For rows it must list the classes. For other records the sync fills in what they use."""
    records: Iterable[SourceRecord | DatasetMember | BadLine]
    columns: Iterable[Column] = ()
    warnings: Iterable[str] = ()
    """Like `columns`, it is read after `records`."""
    read_as: Mapping[str, str | int] = {}
    replaced: list[DatasetMember] | None = None
    """If given, `records` replace only these, and the other current records stay unread.

    The log must hold exactly the current version, all visible, and nothing of another branch.
    """


class Sync(NamedTuple):
    """One attempt to change a dataset."""

    source: str
    domain: str
    name: str
    append: bool = False
    dry_run: bool = False
    force: bool = False
    backdated: int | None = None
    """It is dated right after this time and the latest sync, so a later one that returns wins."""
    preview: bool = False
    """Whether the reply shows some changed records, which takes the right to read."""
    base: str | None = None
    """The version that must be current if anything is to change, or `NO_VERSION`."""
    folder: Path = Path()
    """An empty folder for temporary files."""

    @property
    def iri(self) -> str:
        return dataset_iri(self.source, self.domain, self.name)


class RecordSource(Protocol):
    """Where the records of a sync come from. It is pickled, and may be read more than once."""

    def read(self, worker: Worker, sync: Sync, previous: Version | None) -> Contents | None:
        """Open the source, in a worker. None drops the dataset."""


@dataclass
class BadLines:
    """The bad lines of a sync: every line's number, and the causes of the first `most`."""

    most: int
    causes: list[BadLine] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)

    def add(self, problem: BadLine) -> None:
        self.lines.append(problem.line)
        if len(self.causes) < self.most:
            self.causes.append(problem)

    def extend(self, other: "BadLines") -> None:
        self.lines += other.lines
        self.causes = sorted(self.causes + other.causes)[: self.most]

    def refusal(self) -> Refused:
        count = len(set(self.lines) - {0}) + self.lines.count(0)
        parts = [
            f"Nothing was changed, as {count:,} {'record is' if count == 1 else 'records are'} bad:"
        ]
        for line, text in sorted(self.causes):
            parts.append((f"line {line}: {text}" if line else text).replace("\n", "\n  "))
        others = sorted(set(self.lines) - {0, *(line for line, _ in self.causes)})
        runs = ([*run] for _, run in groupby(enumerate(others), lambda pair: pair[1] - pair[0]))
        ranges = [f"{run[0][1]}" + f"-{run[-1][1]}" * (len(run) > 1) for run in runs]
        if ranges:
            more = " and more" * (len(ranges) > _LISTED_RANGES)
            parts.append(f"and the lines {', '.join(ranges[:_LISTED_RANGES])}{more}")
        return Refused("\n  ".join(parts))
