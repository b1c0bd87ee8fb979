"""The commands `init`, `run` and `status`. The daemon's slow modules are imported on use."""

# ruff: noqa: PLC0415

import signal

import click

from factmesh.cli.arguments import with_client
from factmesh.cli.terminal import json_option, say, say_record, tell
from factmesh.client import Client
from factmesh.config.home import Home
from factmesh.errors import Unavailable


@click.command()
@click.option("--local", is_flag=True, help="Loopback only, on free ports, with no outside fetch.")
@click.option("--listen", metavar="MULTIADDR", help="Where partners connect.")
@click.option("--api", metavar="HOST:PORT", help="Where the HTTP API listens.")
@click.pass_obj
def init(home: Home, local: bool, listen: str | None, api: str | None) -> None:
    """Write node.toml and the keys, and print the site's id. No key is ever overwritten."""
    from factmesh.keys import Keyring
    from factmesh.node.init import found

    if found(home, local=local, listen=listen, api=api):
        tell(f"Made a site in {home.path}. Start it with {home.command('run')}.")
        tell(f"Back up {home.keys}, then move next.key off this machine.")
    else:
        tell(f"{home.path} is a site already. Its keys are unchanged.")
    say(Keyring.load(home).identity.site)


@click.command()
@click.pass_obj
def run(home: Home) -> None:
    """Run the daemon in the foreground, until SIGTERM. An empty home is made a site first."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # It must not end a daemon that is starting.
    from factmesh.node import daemon
    from factmesh.node.init import found

    if found(home):
        tell(f"Made a site in {home.path}.")
    daemon.run(home)


@click.command()
@json_option
@with_client
def status(client: Client, as_json: bool) -> None:
    """Show the site's id, its addresses and how much it holds.

    Exits with 1 on a member of a cluster that cannot show that it is current.
    """
    fields = "id address peer api assertions contracts refused suspended"
    say_record(state := client.status(), fields, as_json)
    if state.problem:
        raise Unavailable(f"Reads and writes are refused. {state.problem}")


COMMANDS = [init, run, status]
