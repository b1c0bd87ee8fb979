"""The zone that a payload gives to times that have none."""

from datetime import UTC, datetime, tzinfo

from factmesh.errors import Refused, excerpt
from factmesh.formats import times
from factmesh.formats.tables.dates import find_zone


def read_zone(name: object) -> tzinfo | None:
    """Return the zone of a payload, or None if it gives none."""
    zone = find_zone(name) if isinstance(name, str) else None
    if not zone and name not in (None, ""):
        raise Refused(
            f"There is no time zone {excerpt(str(name))!r}. Give one such as Europe/Berlin, UTC "
            "or +01:00."
        )
    return zone


def in_other_zone(instant: int, zone: tzinfo | None, other: tzinfo | None) -> int:
    """Return the instant that a time's text would mean in another zone, to the second."""
    local = datetime.fromtimestamp(instant // times.SECOND, zone or UTC)
    return times.of(local.replace(tzinfo=other or UTC))
