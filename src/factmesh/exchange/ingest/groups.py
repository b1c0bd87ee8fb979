"""Letting concurrent callers share one run of a job whose cost is mostly fixed."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import trio

from factmesh.errors import Unavailable

Item = TypeVar("Item")
Output = TypeVar("Output")

WAIT_SECONDS = 0.02


@dataclass
class _Group(Generic[Item, Output]):
    items: list[Item]
    outputs: Sequence[Output] | None = None
    is_open: bool = True
    due: trio.Event = field(default_factory=trio.Event)
    """Set when the group is full, or the one before it has ended."""
    ended: trio.Event = field(default_factory=trio.Event)
    following: trio.Event | None = None
    """The next group's `due`."""


class Groups(Generic[Item, Output]):
    """Runs a job on groups of items that have the same key. It gives one output for each item.

    An item starts at once if no group with its key is under way. Otherwise it gathers others until
    that group ends or its own is full, but for `WAIT_SECONDS` at most, so a slow group holds up no
    later one.
    """

    def __init__(self, run: Callable[[list[Item]], Awaitable[Sequence[Output]]]) -> None:
        self._run = run
        self._latest: dict[Hashable, _Group[Item, Output]] = {}

    async def join(self, key: Hashable, item: Item, size: int) -> Output:
        """The output for an item, whose group is full once it has `size` items."""
        previous = self._latest.get(key)
        if previous and previous.is_open:
            index = len(previous.items)
            previous.items.append(item)
            if len(previous.items) >= size:
                previous.is_open = False
                previous.due.set()
            with trio.CancelScope(shield=True):  # The job has the item, whatever its caller does.
                await previous.ended.wait()
            if previous.outputs is None:
                raise Unavailable("The request was interrupted, and may have been carried out.")
            return previous.outputs[index]
        group: _Group[Item, Output] = _Group([item])
        self._latest[key] = group
        try:
            if previous:
                previous.following = group.due
                with trio.move_on_after(WAIT_SECONDS):
                    await group.due.wait()
            group.is_open, previous = False, None
            group.outputs = await self._run(group.items)
            return group.outputs[0]
        finally:
            group.ended.set()
            if group.following is not None:
                group.following.set()
            if self._latest.get(key) is group:
                del self._latest[key]
