"""Finding rows whose keys are spelled differently and have one value, such as 1.0 and 1.00.

A row's identity is its key as written, so the comparison of identities does not find them.
"""

from collections.abc import Iterable, Iterator, Sequence

from factmesh.datasets import versions
from factmesh.datasets.conditions import Row
from factmesh.datasets.records import BadLine, SourceRecord, Sync
from factmesh.datasets.rows import row_key
from factmesh.errors import excerpt
from factmesh.exchange.workers.process import Worker
from factmesh.formats.tables import Schema
from factmesh.formats.tables.values import one_spelling
from factmesh.store import Log

SEVERAL_SPELLINGS = ("number", "datetime", "time")
"""The types whose values have several lexical forms. Of the integers, only zero has."""
_ZEROS = frozenset(("0", "-0"))


class KeyValues:
    """The values of the keys in a table's file."""

    def __init__(self, schema: Schema) -> None:
        self._names = schema.key
        self._indexes = [schema.names.index(name) for name in schema.key]
        fields = [schema.fields[index] for index in self._indexes]
        self._spell = [*map(one_spelling, fields)]
        several = [f.name for f in fields if f.type in SEVERAL_SPELLINGS]
        integers = [f.name for f in fields if f.type == "integer"]
        self._only_zeros = not several
        self._varying = next(iter(several + integers), None)
        """A column of the key in which a value can have several spellings, if there is one."""
        self._seen: dict[str, tuple[int, str | None]] = {}
        """For each value, its first line and its key as written there."""

    def may_vary(self, cells: Row) -> bool:
        """Whether any of these cells of keys may have another spelling."""
        return bool(self._varying) and not (self._only_zeros and _ZEROS.isdisjoint(cells))

    def of(self, columns: Sequence[Row]) -> Iterator[str]:
        """The value of each row's key, given the key's columns."""
        pairs = zip(self._spell, columns, strict=True)
        spelled = ([spell(cell) if cell else "" for cell in cells] for spell, cells in pairs)
        return map("\0".join, zip(*spelled, strict=True))

    def checked(
        self, records: Iterable[SourceRecord | BadLine], columns: Sequence[Row]
    ) -> Iterator[SourceRecord | BadLine]:
        """Pass on the records of a batch of rows, and refuse those that repeat a value."""
        keys = [columns[index] for index in self._indexes]
        if not any(map(self.may_vary, keys)):
            yield from records
            return
        for record, value, *cells in zip(records, self.of(keys), *keys, strict=True):
            if isinstance(record, SourceRecord) and self.may_vary(tuple(cells)):
                first, key = self._seen.setdefault(value, record[:2])
                if key != record.key:
                    yield BadLine(
                        record.line,
                        f"It has the same key as line {first}, in another spelling. If they are "
                        f"two keys, give --text {excerpt(self._varying or '')!r}.",
                    )
                    continue
            yield record

    def among_kept(self, worker: Worker, sync: Sync) -> Iterator[BadLine]:
        """The lines of an appended file that spell the key of a current row differently."""
        if not (sync.append and self._seen):
            return
        log = Log(worker.db)
        held = versions.current(log, log.datasets.find(sync.source, sync.domain, sync.iri))
        if held is None or held.version.schema is None:
            return
        from factmesh.datasets.cache.key_order import CachedTable  # noqa: PLC0415 (It loads NumPy.)

        names = [field["name"] for field in held.version.schema["fields"]]
        for columns in CachedTable(worker, held).columns([*map(names.index, self._names)]):
            for value, *cells in zip(self.of(columns), *columns, strict=True):
                if (found := self._seen.get(value)) and found[1] != row_key(cells):
                    written = excerpt(", ".join(map(str, cells)))
                    yield BadLine(
                        found[0], f"A row that is kept has the same key. Write it as {written}."
                    )
