"""`cluster`: one site on several machines. Making and joining one needs no running daemon."""

# ruff: noqa: PLC0415

import os
from pathlib import Path

import click

from factmesh.api.cluster import Cluster, Member
from factmesh.cli.arguments import FILE, blaming, home_is_given, read, with_client
from factmesh.cli.terminal import json_option, say, say_document, say_json, say_table, tell
from factmesh.client import Client
from factmesh.config.home import Home
from factmesh.errors import Unavailable

_SECRET = "The join file holds the site's key. Keep it as secret as that, and delete it after use."
_name_option = click.option("--name", help="This member's name. Default: based on the host name.")


def _runs(home: Home) -> bool:
    return bool(home.api_url() or (os.environ.get("FACTMESH_URL") and not home_is_given()))


@click.group()
def cluster() -> None:
    """Run one site on several machines, on NATS JetStream."""


@cluster.command()
@click.option("--nats", metavar="URL[,URL]", multiple=True, help="The NATS servers.")
@click.option(
    "--replicas", type=click.IntRange(1, 5), help="Copies in NATS. Default: 3 in a NATS cluster."
)
@_name_option
@click.pass_obj
def create(home: Home, nats: tuple[str, ...], replicas: int | None, name: str | None) -> None:
    """Make this site, with its data, a cluster's first member, and print the secret join file."""
    if _runs(home):
        with_client(
            lambda client: say_document(client.create_cluster(nats, name=name, replicas=replicas))
        )()
    else:
        import trio

        from factmesh.node.cluster import setup

        home.read_token()  # This raises an error if there is no site.
        with home.lock():
            say_document(trio.run(setup.create, home, nats, name, replicas))
        tell("Start this member with `factmesh run`. The others copy the log from it.")
    tell(_SECRET)


@cluster.command()
@with_client
def invite(client: Client) -> None:
    """Print a join file again."""
    say_document(client.invite())
    tell(_SECRET)


@cluster.command()
@click.argument("file", type=FILE)
@click.option("--listen", metavar="MULTIADDR", help="Where partners connect.")
@click.option("--api", metavar="HOST:PORT", help="Where the HTTP API listens.")
@click.option(
    "--domain", "domains", multiple=True, help="Index only these domains. All are stored."
)
@_name_option
@click.pass_obj
def join(
    home: Home,
    file: Path,
    listen: str | None,
    api: str | None,
    domains: tuple[str, ...],
    name: str | None,
) -> None:
    """Make an empty home a member, and print its name."""
    from factmesh.node.cluster import setup

    with blaming(file):
        say(setup.join(home, read(file), name, listen, api, domains).member)
    tell(f"{home.path} is a member. Start it with {home.command('run')}.")


@cluster.command()
@json_option
@with_client
def status(client: Client, as_json: bool) -> None:
    """Show the members, their lag, and the leased jobs (duties) of each.

    Exits with 1 if this member cannot show that it is current.
    """
    state = client.cluster()
    if as_json:
        say_json(state)
    else:
        _say_members(state)
    if state.reason:
        raise Unavailable(f"Reads and writes are refused. {state.reason}")


def _is_up_here(state: Cluster, member: Member) -> bool:
    return (member.name, member.state) == (state.member, "up")


def _say_members(state: Cluster) -> None:
    rows = [
        (
            member.name + " *" * (member.name == state.member),
            "not current" if state.reason and _is_up_here(state, member) else member.state,
            ", ".join(member.domains or ["all"]),
            *(f"{number:,}" for number in (member.assertions, member.lag, member.index_lag)),
            member.api,
            ", ".join(member.duties) or "-",
        )
        for member in state.members
    ]
    say_table(
        ["member", "state", "domains", "assertions", "lag", "index lag", "api", "duties"], rows
    )


@cluster.command()
@json_option
@with_client
def recover(client: Client, as_json: bool) -> None:
    """Merge all members' logs after NATS has lost writes. Start every member first.

    It keeps every assertion, retraction, purge, ending, revocation and hold. Where settings such as
    models and pipelines differ, it keeps this member's, and lists them. Every member restarts.
    """
    done = client.recover_cluster()
    if as_json:
        return say_json(done)
    say(f"Merged the logs of {', '.join(done.members)}. This one gained {done.added:,} assertions.")
    for name in done.held_tokens:
        say(f"The token {name} is off. Unless it was revoked: `factmesh token confirm {name}`.")
    for words in done.differences:
        say(f"{words} differed between members. Check it.")
    return None


@cluster.command()
@click.argument("name")
@with_client
def forget(client: Client, name: str) -> None:
    """Remove a member that will never return."""
    client.forget_member(name)


@cluster.command()
@click.option(
    "--force", is_flag=True, help="On a stopped member: do not check NATS for missed writes."
)
@click.pass_obj
def leave(home: Home, force: bool) -> None:
    """Continue as a site on one machine. First stop all other members permanently."""
    if _runs(home):
        with_client(Client.leave_cluster)()
    else:
        import trio

        from factmesh.node.cluster import setup

        home.read_token()
        with home.lock():
            if force:
                setup.leave(home)
            else:
                trio.run(setup.leave_offline, home)


COMMANDS = [cluster]
