"""What a follower's process sends to the daemon, which imports no other part of the consumer."""

from collections.abc import Sequence
from typing import NamedTuple


class FollowStep(NamedTuple):
    """The changes to one stream, which the daemon stores together with the progress."""

    stream: str
    withdrawn: list[range]
    """The serial numbers of rows to remove."""
    messages: dict[int, bytes]
    """The new rows as measurements in JSON, by serial number."""
    refusals: list[str]
    """For each new row that gives no measurement, the reason."""
    progress: bytes
    withdrawn_before: Sequence[tuple[range, int]] = ()
    """Serial numbers of which to remove the rows that are dated before a time."""
