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
    has_started: bool = False
    ended: trio.Event = field(default_factory=trio.Event)


class Groups(Generic[Item, Output]):
    """Runs a job on groups of items that have the same key. It gives one output for each item.

    An item starts at once if no group with its key is under way. Otherwise it gathers others until
    that group ends, but for `WAIT_SECONDS` at most, so a slow group holds up no later one.
    """

    def __init__(self, run: Callable[[list[Item]], Awaitable[Sequence[Output]]]) -> None:
        self._run = run
        self._latest: dict[Hashable, _Group[Item, Output]] = {}

    async def join(self, key: Hashable, item: Item, size: int) -> Output:
        """The output for an item, which joins a group that has fewer than `size`."""
        previous = self._latest.get(key)
        if previous and not previous.has_started and len(previous.items) < size:
            index = len(previous.items)
            previous.items.append(item)
            with trio.CancelScope(shield=True):  # The job has the item, whatever its caller does.
                await previous.ended.wait()
            if previous.outputs is None:
                raise Unavailable("The request was interrupted, and may have been carried out.")
            return previous.outputs[index]
        group: _Group[Item, Output] = _Group([item])
        self._latest[key] = group
        try:
            if previous:
                with trio.move_on_after(WAIT_SECONDS):
                    await previous.ended.wait()
            group.has_started, previous = True, None
            group.outputs = await self._run(group.items)
            return group.outputs[0]
        finally:
            group.ended.set()
            if self._latest.get(key) is group:
                del self._latest[key]
