"""A reader that keeps a copy of a grant's rows right: it also reports the rows that must go."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NoReturn

import msgspec
from msgspec.structs import astuple

from factmesh.config.home import Home
from factmesh.errors import Refused
from factmesh.formats import times
from factmesh.formats.tables.dates import is_date
from factmesh.formats.tables.time_columns import TIME_KEYS
from factmesh.ndn.access.envelopes import Manifest, NoSuchGrant, ReaderKey
from factmesh.ndn.consumer.connection import PendingInterest
from factmesh.ndn.consumer.decrypt import Row, is_metadata
from factmesh.ndn.consumer.follow_step import FollowStep
from factmesh.ndn.consumer.progress import read_progress
from factmesh.ndn.ingest.columns import USERS
from factmesh.ndn.ingest.published_rows import PublishedRows
from factmesh.ndn.ingest.sensor_csv import SensorRow, SensorTable
from factmesh.ndn.reader import Reader
from factmesh.ndn.wire import names

_RETRY_SECONDS = 10
_RESTORED = "The producer was restored, so no more rows come. Ask for a new offer."
_ALL_SERIALS = range((1 << 63) - 1)
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"[+-]?((0|[1-9][0-9]*)([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


class Follower(Reader):
    """Passes each change to `send`, and each trouble as text. Empty text means that all is well.

    After the grant has ended, it goes on learning of purges, which the manifests show to anyone.
    """

    def __init__(
        self,
        grant: str,
        home: Home,
        address: str,
        progress: bytes,
        send: Callable[[FollowStep | str], None],
    ) -> None:
        super().__init__(grant, home.path, address=address, on_trouble=send, on_withheld=send)
        if progress:
            self.progress = read_progress(progress)
        self._send = send
        self._sent = progress
        self._parser = PublishedRows()

    def run(self) -> NoReturn:
        while True:
            try:
                for _ in self._batches(once=False):
                    self._on_caught_up()
            except Refused as error:
                self._send(str(error))
                time.sleep(_RETRY_SECONDS)

    def _on_caught_up(self) -> None:
        """Withdraw the streams that were purged, or that the policy no longer covers."""
        if self._fetcher.offline:  # The saved key may be older than the progress.
            return
        kept = set(map(names.uri, self._key.streams))
        if lost_after := self._key.lost_after:
            kept |= {stream for stream, n in self.progress.revisions.items() if n > lost_after}
        for stream in {*self.positions, *self.progress.delivered} - kept:
            self.progress.forget(stream)
            self._step(stream, [_ALL_SERIALS], {})
        if msgspec.json.encode(self.progress) != self._sent:
            self._step("", [], {})
        self._send(_RESTORED if self._key.state == "held" else self._key.withheld or "")

    def _check_not_ended(self) -> None:
        pass

    def _key_without_grant(self, answer: bytes) -> ReaderKey:
        """A restore has lost the grant. Make a key that opens nothing, but follows the purges."""
        try:
            first, lost_after = astuple(msgspec.msgpack.decode(answer, type=NoSuchGrant))
        except ValueError:
            first = 1
        if first == 1:  # With no restore, a missing stream is no sign of a purge.
            return super()._key_without_grant(answer)
        self._announced = {}  # Only a hello shows which streams are gone.
        self._fetch_state(PendingInterest(self._layout.hello, True, True), None)
        announced = (names.without(topic, 1) for topic in self._announced)
        runs = {
            one: [(first, _ALL_SERIALS.stop)]
            for one in announced
            if names.uri(one) in self.positions
        }
        return ReaderKey("held", 0, [], [], runs, lost_after=lost_after)

    def _readable(self, manifests: list[Manifest]) -> list[Manifest]:
        if self.ending:
            return [manifest._replace(runs=[]) for manifest in manifests]
        return super()._readable(manifests)

    def _deliver(
        self, stream: bytes, sequence: int, manifest: Manifest, opened: dict[int, Row]
    ) -> Iterator[dict[int, Row]]:
        """A delivered row that a manifest lists again, and that no longer opens, was relabelled."""
        uri = names.uri(stream)
        self.progress.revisions.setdefault(uri, manifest.revision)
        runs = (run.serials for run in manifest.runs if not is_metadata(stream, run))
        closed = [*manifest.removed, *(gap for run in runs for gap in _gaps(run, opened))]
        withdrawn = [serials for serials in closed if self.progress.remove(uri, serials)]
        batches = list(super()._deliver(stream, sequence, manifest, opened))
        if withdrawn or batches or manifest.removed_before:
            self._step(uri, withdrawn, batches[0] if batches else {}, manifest.removed_before)
        return iter(())

    def _step(
        self,
        stream: str,
        withdrawn: list[range],
        rows: dict[int, Row],
        withdrawn_before: Sequence[tuple[range, int]] = (),
    ) -> None:
        messages, refusals = {}, []
        for serial, row in rows.items():
            columns = self.progress.columns_of(stream, serial)
            try:
                if not (parsed := self._parser.parse(columns, row.row, row.time)):
                    raise Refused("It is not a row of CSV.")
                messages[serial] = measurement(stream, *parsed)
            except Refused as error:
                refusals.append(str(error))
        self._sent = msgspec.json.encode(self.progress)
        self._send(FollowStep(stream, withdrawn, messages, refusals, self._sent, withdrawn_before))


def _gaps(serials: range, present: Collection[int]) -> Iterator[range]:
    start = serials.start
    for end in (*sorted(filter(serials.__contains__, present)), serials.stop):
        if start < end:
            yield range(start, end)
        start = end + 1


def measurement(stream: str, table: SensorTable, row: SensorRow) -> bytes:
    """Write a row as JSON: its numbers become fields, and its stream and its texts become tags.

    Dates and pandas's row numbers are left out, as each would make a series of its own.
    """
    document: dict[str, str | float] = {"time": times.write(row.time), "stream": stream}
    user, columns = table.column(*USERS), table.columns or [""] * len(row.cells)
    skipped = {*table.clock.columns, 0 if table.columns[:1] == [""] else None}
    for index, (column, cell) in enumerate(zip(columns, map(str.strip, row.cells), strict=False)):
        if index in skipped or not cell:
            continue
        key = column.lstrip("@") or f"column_{index + 1}"
        while key in document or key.lower() in TIME_KEYS:
            key += f"_{index + 1}"
        value = cell if index == user else _value(cell)
        if index == user or not (isinstance(value, str) and is_date(value)):
            document[key] = value
    return msgspec.json.encode(document)


def _value(cell: str) -> str | float:
    if _MAY_BE_THOUSANDS.fullmatch(cell):
        raise Refused("A comma in one of its numbers may mark decimals or thousands.")
    if _INTEGER.fullmatch(cell):
        return int(cell)
    return float(cell.replace(",", ".")) if _DECIMAL.fullmatch(cell) else cell
