"""A contract's criteria, as options or as a small TOML file with the same names."""

import difflib
import functools
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from factmesh.cli.arguments import FILE, blaming, read
from factmesh.errors import Refused

Command = Callable[..., None]

_LISTS = {
    "types": ("--type", "IRI", "Only assertions with a node of this class."),
    "without_types": ("--without-type", "IRI", "None with a node of this class."),
    "subjects": ("--subject", "IRI", "Only assertions that have this subject."),
    "without_subjects": ("--without-subject", "IRI", "None that has this subject."),
    "only_subjects": ("--only-subject", "IRI", "None that has any other named subject."),
    "predicates": ("--predicate", "IRI", "Only assertions that use this predicate."),
    "without_predicates": ("--without-predicate", "IRI", "None that uses this predicate."),
    "kinds": ("--kind", "KIND", "Only knowledge, measurement, inference, provenance or result."),
    "derived_from": ("--derived-from", "CID", "Only what is derived from this assertion."),
}
_TIMES = {
    "issued_from": "Only what was issued at or after this time.",
    "issued_until": "Only what was issued before this time.",
    "valid_from": "Only what is valid at some time from this one on.",
    "valid_until": "Only what is valid at some time before this one.",
}
_OPTIONS = [
    *(
        click.option(flag, name, multiple=True, metavar=metavar, help=text)
        for name, (flag, metavar, text) in _LISTS.items()
    ),
    *(
        click.option(f"--{name.replace('_', '-')}", metavar="TIME", help=text)
        for name, text in _TIMES.items()
    ),
    click.option(
        "--hand",
        type=click.Choice(["first-hand", "forwarded"]),
        help="Only what is the publisher's own, or is not.",
    ),
    click.option("--derived/--not-derived", default=None, help="Only what is, or is not, derived."),
    click.option("--criteria", "file", type=FILE, help="A TOML file with any of these terms."),
]


def with_criteria(command: Command) -> Command:
    """Give a command the criteria's options. The file may also hold its other options."""

    @functools.wraps(command)
    def run(file: Path | None, **given: Any) -> None:
        if file:
            with blaming(file):
                given |= _from_file(file, given)
        command(**given)

    for option in reversed(_OPTIONS):
        run = option(run)
    return run


def _from_file(file: Path, given: dict[str, Any]) -> dict[str, Any]:
    try:
        written = tomllib.loads(read(file).decode("utf-8-sig"))
    except ValueError as error:
        raise Refused(f"It is not TOML in UTF-8: {error}.") from None
    names = {
        spelling.lstrip("-").replace("-", "_"): option.name
        for option in click.get_current_context().command.params
        for spelling in (option.name or "", *option.opts)
        if isinstance(option, click.Option) and option.name in given
    }
    terms = {}
    for key, value in written.items():
        if not (name := names.get(key.lower().replace("-", "_"))):
            near = difflib.get_close_matches(key, names, 1)
            raise Refused(
                f"There is no term {key!r}." + (f" Did you mean {near[0]}?" if near else "")
            )
        if name in terms or given[name] not in (None, (), False):
            raise Refused(f"{key} is given twice. Keep it in the file or as an option.")
        if value == []:
            raise Refused(f"{key} is empty, which would set no condition. Fill it or remove it.")
        terms[name] = value
    return terms
