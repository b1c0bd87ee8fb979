"""`token`: the owner's token, and named ones."""

import click

from factmesh.api.console import ListDomains
from factmesh.api.operation import Right
from factmesh.api.tokens import Token
from factmesh.cli.arguments import with_client
from factmesh.cli.terminal import json_option, say, say_fields, say_json, say_table, tell
from factmesh.client import Client


@click.group(invoke_without_command=True)
@click.pass_context
def token(context: click.Context) -> None:
    """Print the owner's token, or manage named tokens."""
    if context.invoked_subcommand is None:
        say(context.obj.read_token())


@token.command()
@click.argument("name")
@click.option("--read", is_flag=True, help="It may query, get assertions and follow streams.")
@click.option("--publish", is_flag=True, help="It may publish, supersede and retract.")
@click.option("--monitor", is_flag=True, help="It may read /metrics.")
@click.option(
    "--domain",
    "domains",
    multiple=True,
    metavar="[SOURCE/]NAME",
    help="Only in this domain, which is this site's unless a SOURCE is given. Repeatable.",
)
@with_client
def create(client: Client, name: str, domains: tuple[str, ...], **flags: bool) -> None:
    """Make a named token, and print its secret, which is shown only once."""
    known: tuple[Right, ...] = ("read", "publish", "monitor")
    if not (rights := [right for right in known if flags[right]]):
        raise click.UsageError("Say what it may do: --read, --publish or --monitor.")
    made = client.create_token(name, *rights, domains=domains or None)
    say(made.secret)
    fields = _fields(made.token, site := client.status().id)
    tell(f"It may {' and '.join(rights)}. Domains: {fields['domains']}. It is not shown again.")
    own = {domain.name for domain in made.token.domains or () if domain.source == site}
    stored = client.call(ListDomains()) if own else []
    missing = own - {domain.name for domain in stored if domain.source == site}
    covered = {(domain.source, domain.name) for domain in made.token.domains or ()}
    for domain in stored:
        if domain.name in missing and (domain.source, domain.name) not in covered:
            tell(
                f"warning: This site has no domain {domain.name} of its own. For the partner's, "
                f"make a token with --domain {domain.source}/{domain.name}."
            )


@token.command("list")
@json_option
@with_client
def list_tokens(client: Client, as_json: bool) -> None:
    """Show the named tokens."""
    tokens, site = client.tokens(), client.status().id
    if as_json:
        say_json(tokens)
    elif rows := [_fields(record, site) for record in tokens]:
        say_table(list(rows[0]), [list(row.values()) for row in rows])
    else:
        tell("There are no named tokens. Make one with `factmesh token create`.")


@token.command()
@json_option
@with_client
def show(client: Client, as_json: bool) -> None:
    """Show what the token in use may do."""
    me = client.me()
    return say_json(me) if as_json else say_fields(_fields(me, client.status().id))


@token.command()
@click.argument("name")
@with_client
def revoke(client: Client, name: str) -> None:
    """Revoke a token at once, and end its open streams."""
    client.revoke_token(name)
    tell(f"The token {name} is revoked.")


@token.command()
@click.argument("names", nargs=-1, required=True)
@with_client
def confirm(client: Client, names: tuple[str, ...]) -> None:
    """Enable tokens that have been disabled since a restore."""
    for name in names:
        client.confirm_token(name)
        tell(f"The token {name} is on.")


def _fields(record: Token, site: str) -> dict[str, str]:
    domains = [d.name + f" of {d.source}" * (d.source != site) for d in record.domains or ()]
    return {
        "name": record.name,
        "rights": "all" if record.owner else ", ".join(record.rights),
        "domains": ", ".join(domains) or "all",
        "state": "disabled" if record.held else "on",
        "created": (record.created or "")[:10],
    }


COMMANDS = [token]
