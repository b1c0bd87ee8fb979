"""`console`: opening the web console, signed in."""

# ruff: noqa: PLC0415

import os
import sys

import click

from factmesh.api.console import CreateCode
from factmesh.cli.arguments import home_is_given, with_client
from factmesh.cli.terminal import say, tell
from factmesh.client import Client
from factmesh.errors import NoDaemon

_SCREENS = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")


@click.command()
@click.option("--print", "only_print", is_flag=True, help="Print the link, and open no browser.")
@with_client
def console(client: Client, only_print: bool) -> None:
    """Open the web console in a browser, with the rights of the token in use."""
    code = client.call(CreateCode())
    link = f"{_address()}/#code={code.code}"
    if not only_print and _open(link):
        tell("The console is opening in your browser. If it does not, use this link.")
    say(link)
    tell(f"The link works once, within {code.seconds // 60} minutes.")


def _address() -> str:
    """The URL of the site that the client has just used."""
    remote = None if home_is_given() else os.environ.get("FACTMESH_URL")
    home = click.get_current_context().obj
    if not (url := remote or home.api_url()):
        raise NoDaemon(f"The daemon has stopped. Start it with {home.command('run')}.")
    return url.strip().rstrip("/")


def _open(link: str) -> bool:
    """Open a link through a private redirect file, as other users can see a command line."""
    import html
    import tempfile
    import webbrowser
    from pathlib import Path

    # Without a screen, `webbrowser` would start a text browser, which cannot run the console.
    if sys.platform == "linux" and not any(map(os.environ.get, _SCREENS)):
        return False
    with tempfile.NamedTemporaryFile("w", prefix="factmesh-", suffix=".html", delete=False) as file:
        file.write(f'<!doctype html><meta http-equiv=refresh content="0;url={html.escape(link)}">')
    os.environ.pop("FACTMESH_TOKEN", None)  # The browser has no use for it.
    return webbrowser.open(Path(file.name).as_uri())


COMMANDS = [console]
