"""What a reader has read, so that it gets each row once."""

from bisect import bisect_left, bisect_right

import msgspec


class Progress(msgspec.Struct):
    """A reader's place in each stream. It can be saved as JSON."""

    positions: dict[str, int] = {}
    """The number of the last fully read manifest of each stream."""
    delivered: dict[str, list[int]] = {}
    """The serial numbers of each stream's delivered rows, as the bounds of half-open ranges."""
    scope: str = ""
    """The scope of the key with which the manifests were read."""
    columns: dict[str, dict[int, tuple[str, ...]]] = {}
    """Each stream's columns, by the serial number of the first row that has them."""
    revisions: dict[str, int] = {}
    """For a follower, the revision of a manifest of each stream."""

    def columns_of(self, stream: str, serial: int) -> tuple[str, ...]:
        known = self.columns.get(stream, {})
        return known.get(max((first for first in known if first <= serial), default=-1), ())

    def has(self, stream: str, serial: int) -> bool:
        return bool(bisect_right(self.delivered.get(stream, ()), serial) % 2)

    def add(self, stream: str, serial: int) -> None:
        bounds = self.delivered.setdefault(stream, [])
        low, high = bisect_left(bounds, serial), bisect_right(bounds, serial + 1)
        bounds[low:high] = [serial][low % 2 :] + [serial + 1][high % 2 :]

    def remove(self, stream: str, serials: range) -> bool:
        """Count rows as not delivered, and return whether any of them was."""
        bounds = self.delivered.get(stream, []) if serials else []
        low, high = bisect_left(bounds, serials.start), bisect_right(bounds, serials.stop)
        old = bounds[low:high]
        bounds[low:high] = new = [serials.start] * (low % 2) + [serials.stop] * (high % 2)
        return new != old

    def forget(self, stream: str) -> None:
        for by_stream in (self.positions, self.delivered, self.columns, self.revisions):
            by_stream.pop(stream, None)


def read_progress(data: bytes) -> Progress:
    """Decode saved progress, or a file of positions alone. Raise `ValueError` if it is neither."""
    saved = msgspec.json.decode(data, type=dict[str, object])
    return msgspec.convert(
        saved if "positions" in saved else {"positions": saved}, Progress, str_keys=True
    )
