"""Every error that a user is meant to read. Each says what is wrong and what to do next."""


class FactmeshError(Exception):
    """The base of all expected failures. `status` is the matching HTTP status."""

    status = 500
    mend: str | None = None
    """What to do next, for a report that shows it apart from the message."""


class Refused(FactmeshError):
    """The input is at fault, and nothing of it was stored."""

    status = 422


class BadRequest(Refused):
    """A query or a request's parameters are ill-formed."""

    status = 400


class Unauthorized(Refused):
    """The API token is missing or wrong."""

    status = 401


class Forbidden(Refused):
    """The token is valid, but does not permit this request."""

    status = 403


class NotFound(Refused):
    """The requested item does not exist at this site."""

    status = 404


class NotAcceptable(Refused):
    """The answer cannot be given in any format that the caller accepts."""

    status = 406


class Conflict(Refused):
    """The request contradicts something that the site has already done."""

    status = 409


class TooLarge(Refused):
    """The input is past one of the site's limits."""

    status = 413


class UnsupportedType(Refused):
    """The site does not read this media type."""

    status = 415


class Misdirected(Refused):
    """The request names a host that the site does not answer as."""

    status = 421


class Suspended(FactmeshError):
    """The message cannot be processed for now. It is on disk, and must not be sent again."""

    status = 202


class Busy(FactmeshError):
    """A queue is full. The same request can be retried later."""

    status = 429


class Unavailable(FactmeshError):
    """The site is at fault: its disk is full, say, or one of its processes died."""

    status = 503


class QueryStopped(FactmeshError):
    """A query ran past the time limit and was stopped."""

    status = 504


class NoDaemon(FactmeshError):
    """No daemon answers for this site."""


def listing(heading: str, items: list[str], most: int) -> str:
    """Format a heading and at most `most` items, one to a line."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return "\n  ".join([heading, *items[:most], *rest])


def excerpt(text: str, width: int = 120) -> str:
    """Cut a user's text to a length that fits in a message."""
    return text if len(text) <= width else f"{text[: width - 20]}…{text[-19:]}"
