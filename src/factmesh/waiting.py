"""Ways of waiting that trio leaves to its users."""

import trio


class Bell:
    """Take `next_ring` before looking at the state, then wait on it: no change is missed."""

    def __init__(self) -> None:
        self.next_ring = trio.Event()

    def ring(self) -> None:
        self.next_ring.set()
        self.next_ring = trio.Event()


def shielded_for(seconds: float) -> trio.CancelScope:
    """A scope that nothing but its own time limit can cancel."""
    return trio.CancelScope(deadline=trio.current_time() + seconds, shield=True)


async def first_of(*events: trio.Event) -> None:
    async def wait(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for event in events:
            nursery.start_soon(wait, event)
