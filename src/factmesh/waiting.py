"""Two ways of waiting that trio leaves to its users."""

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
