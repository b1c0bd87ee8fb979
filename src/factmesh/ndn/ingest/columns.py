"""Finds the columns that say whose a row is, and where they were."""

import re
from hashlib import blake2b

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables.time_columns import TIME_NAMES, column_key
from factmesh.ndn.ingest.sensor_csv import ENDS, SensorTable

USERS = tuple(
    person + suffix
    for person in ("user", "participant", "subject", "patient", "person", "respondent")
    for suffix in ("", "id")
)
_PLACES = ("semantic_location", "semantic_name", "place", "location", "label")
_LIKE_A_PLACE = re.compile(r"(?i)semantic.*|(place|location).?(name|label|type)")
_LIKE_A_USER = re.compile(r"(?i:(.*[ _.-])?(p|u|uu)?id|who|(user.?)?name)|.*[a-z]I[Dd]")
_ABOUT_A_STAY = re.compile(
    r"|unnamed0|localtime|window|version|(time)?zone|tz|(utc|gmt)offset|duration.*|confidence"
    r"|minutes|seconds|accuracy|radius|(centroid)?(lat|latitude|lon|lng|longitude)|(place|location|centroid)id"
)


def user_of(cells: list[str], column: int | None) -> str:
    return "" if column is None else cells[column].strip().casefold()


def possible_user_column(table: SensorTable) -> str | None:
    """Return a column that may be the user, as Fitbit's `Id` is, if no column is known to be."""
    names = table.columns if table.column(*USERS) is None else ()
    return next(filter(_LIKE_A_USER.fullmatch, names), None)


def are_rivals(user: str, word: str) -> bool:
    """Whether a word looks like the id of another user, as p8 does beside p7."""
    return user != word and re.sub("[0-9]+", "0", user) == re.sub("[0-9]+", "0", word)


def identity_of(table: SensorTable, cells: list[str], payload_id: str) -> bytes:
    """Return a digest that is equal for a row in two uploads, whatever its pandas row number."""
    is_numbered = table.columns[:1] == [""] and 0 not in table.clock.columns
    values = cells[1:] if is_numbered else cells
    return blake2b("\0".join((payload_id, *values)).encode(), digest_size=12).digest()


def place_column(table: SensorTable, window: int) -> int | None:
    """Find the column of places. A wrong guess, such as the user, would defeat deny rules."""
    if (named := table.column(*_PLACES)) is not None:
        return named
    following = "".join(table.columns[window + 1 : window + 2])
    return window + 1 if not table.columns or _LIKE_A_PLACE.fullmatch(following) else None


def check_one_participant(table: SensorTable) -> None:
    """Refuse places with no user column, if a column of unknown meaning may be one."""
    known = {*TIME_NAMES, *ENDS, *map(column_key, _PLACES)}
    for name in table.columns if table.column(*USERS) is None else ():
        key = column_key(name)
        if not (key in known or _ABOUT_A_STAY.fullmatch(key) or _LIKE_A_PLACE.fullmatch(name)):
            raise Refused(
                f"The column {excerpt(name)!r} may say whose place each row is. If so, name it "
                "user. If not, leave it out, or set ndn.participant_component."
            )
