"""What commands share: the site's client, declared options, and reading files or stdin."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from factmesh.api.operation import Operation, is_list, options_in
from factmesh.cli.terminal import json_option, say_records
from factmesh.client import Client
from factmesh.errors import Refused

Command = Callable[..., None]

FILE = click.Path(path_type=Path, allow_dash=True, readable=False)


def home_is_given() -> bool:
    return click.get_current_context().find_root().params["home"] is not None


def client_for(context: click.Context) -> Client:
    """A client of the site. --home overrides FACTMESH_URL, and the token for that URL."""
    if context.find_root().params["home"] is None:
        return Client()
    token = None if os.environ.get("FACTMESH_URL") else os.environ.get("FACTMESH_TOKEN")
    return Client(context.obj.path, token=token)


def with_client(command: Command) -> Command:
    """Pass a command a connected client as its first argument."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        with client_for(click.get_current_context()) as client:
            command(client, **arguments)

    return run


def add_list_command(
    group: click.Group, operation: type[Operation[Any]], columns: str, empty: str
) -> None:
    """Give a group a `list` command, which prints an operation's reply as a table or as JSON."""

    @group.command("list", help=operation.__doc__)
    @json_option
    @with_client
    def command(client: Client, as_json: bool) -> None:
        say_records(client.call(operation()), columns, as_json, empty)


def options_from(arguments: type) -> Callable[[Command], Command]:
    """Give a command an option for each key of a TypedDict that is annotated with an `Option`."""

    def add_options(command: Command) -> Command:
        for name, option in reversed(options_in(arguments).items()):
            settings: dict[str, Any] = {"help": option.help, "metavar": option.metavar}
            if option.wire in (bool, bool | None):
                settings |= {"is_flag": True, "default": False if option.wire is bool else None}
            elif not option.metavar and (choices := _choices(option.wire)):
                settings["type"] = click.Choice(choices)
            elif option.metavar == "LINE":
                settings["type"] = click.IntRange(1)
            flag = option.flag or f"--{name.replace('_', '-')}"
            command = click.option(flag, name, multiple=is_list(option.wire), **settings)(command)
        return command

    return add_options


def _choices(kind: Any) -> tuple[str, ...]:
    if get_origin(kind) is Literal:
        return get_args(kind)
    return tuple(choice for inner in get_args(kind) for choice in _choices(inner))


def is_stdin(path: Path) -> bool:
    return str(path) == "-"


def read(path: Path) -> bytes:
    return sys.stdin.buffer.read() if is_stdin(path) else path.read_bytes()


def read_text(path: Path, name: str | None = None) -> str:
    try:
        return read(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused(f"{name or name_of(path)} is not UTF-8. Save it as UTF-8.") from None


def text_of(argument: str) -> str:
    """An argument's text: the contents of the file for @FILE, of stdin for -, or else itself."""
    if argument != "-" and not argument.startswith("@"):
        return argument
    return read_text(Path(argument.removeprefix("@")), "The file")


def name_of(path: Path) -> str:
    return "stdin" if is_stdin(path) else str(path)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Put a file's name before the message of any refusal."""
    try:
        yield
    except Refused as error:
        raise type(error)(f"{name_of(path)}: {error}") from None
