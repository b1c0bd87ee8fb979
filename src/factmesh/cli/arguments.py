"""What commands take: the site's client, and files whose names belong in errors."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from factmesh.client import Client
from factmesh.errors import Refused

FILE = click.Path(path_type=Path, allow_dash=True, readable=False)


def home_is_given() -> bool:
    return click.get_current_context().find_root().params["home"] is not None


def _client() -> Client:
    """--home goes before FACTMESH_URL, and then the token for that URL is not for this site."""
    if not home_is_given():
        return Client()
    token = None if os.environ.get("FACTMESH_URL") else os.environ.get("FACTMESH_TOKEN")
    return Client(click.get_current_context().obj.path, token=token)


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        with _client() as client:
            command(client, **arguments)

    return run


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
    """The argument itself, or for @FILE and - what that file or stdin holds."""
    if argument != "-" and not argument.startswith("@"):
        return argument
    return read_text(Path(argument.removeprefix("@")), "The file")


def name_of(path: Path) -> str:
    return "stdin" if is_stdin(path) else str(path)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise type(error)(f"{name_of(path)}: {error}") from None
