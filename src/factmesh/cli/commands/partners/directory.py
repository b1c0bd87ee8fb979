"""The commands `profile`, `partner`, `catalogue` and `domain describe`."""

from typing import Any

import click
from msgspec.structs import replace

from factmesh.api.partners.directory import CATALOGUE_FORMATS, KnownSite
from factmesh.cli.arguments import with_client
from factmesh.cli.terminal import (
    json_option,
    say,
    say_document,
    say_json,
    say_record,
    say_records,
    say_table,
    tell,
)
from factmesh.client import Client
from factmesh.errors import Refused

_PROFILE = "id url contact vouched_by last_error"


@click.group()
def profile() -> None:
    """Say who this site is."""


@profile.command("set")
@click.option("--name", help="The organisation's name.")
@click.option("--url", help="Its web page. An https host can vouch for this site.")
@click.option("--contact", help="Whom to ask, such as an e-mail address.")
@with_client
def set_profile(client: Client, **fields: Any) -> None:
    """Set what partners are told. An option that is left out stays, and '' clears it."""
    own = client.set_profile(**fields)
    if fields["url"] and (own.url or "").startswith("https:"):
        tell("For its host to vouch for this site, see `factmesh profile did-configuration`.")


@profile.command("show")
@json_option
@with_client
def show_profile(client: Client, as_json: bool) -> None:
    """Show this site's profile."""
    say_record(client.profile(), _PROFILE, as_json)


@profile.command("did-configuration")
@with_client
def did_configuration(client: Client) -> None:
    """Print the file by which the host of the profile's URL vouches for this site."""
    say_document(client.did_configuration())
    tell("Serve it at /.well-known/did-configuration.json on that host. It is valid for a year.")


@click.group()
def partner() -> None:
    """List, name and verify other sites. Wherever a site's id is taken, so is its name."""


def _warn_of_look_alike(site: KnownSite) -> None:
    if site.resembles and site.known_by != "self":
        tell(f"warning: {site.id} claims a name like that of {', '.join(site.resembles)}.")


@partner.command("list")
@json_option
@with_client
def list_partners(client: Client, as_json: bool) -> None:
    """Show the known sites, with how each name is known."""
    sites = client.partners()
    own = None if as_json else client.status().id
    shown = [replace(site, known_by="self") if site.id == own else site for site in sites]
    say_records(shown, "id known_by url contact", as_json, "")
    for site in sites:
        if site.known_by in ("claim", "host"):
            _warn_of_look_alike(site)


@partner.command("name")
@click.argument("site")
@click.argument("name", required=False)
@click.option("--remove", is_flag=True, help="Go back to the name in its profile.")
@with_client
def name_partner(client: Client, site: str, name: str | None, remove: bool) -> None:
    """Give SITE your own name for it, once you have checked its id with the partner."""
    if remove == (name is not None):
        raise click.UsageError("Give either NAME or --remove.")
    _warn_of_look_alike(client.name_partner(site, name))


@partner.command("verify")
@click.argument("site")
@json_option
@with_client
def verify_partner(client: Client, site: str, as_json: bool) -> None:
    """Ask the host of SITE's URL now whether it vouches for SITE. Exits with 1 if not."""
    known = client.verify_partner(site)
    if known.last_error:
        raise Refused(f"The host has not vouched for {known.id}. {known.last_error}")
    say_record(known, _PROFILE, as_json)


@click.command()
@click.argument("site", metavar="SITE|ADDRESS")
@click.option(
    "--format",
    "syntax",
    type=click.Choice(["table", *CATALOGUE_FORMATS], case_sensitive=False),
    default="table",
    help="Any but table is DCAT 3.",
)
@json_option
@with_client
def catalogue(client: Client, site: str, syntax: Any, as_json: bool) -> None:
    """Show what a site makes public or lists for this one.

    For SITE, it is what that partner last sent. An ADDRESS is asked now.
    """
    if syntax != "table" and not as_json:
        return say_document(client.dcat(site, format=syntax))
    found = client.catalogue(site)
    if as_json:
        return say_json(found)
    publisher = found.publisher
    label = f" ({publisher.label})" if publisher.label else ""
    say(f"Listed by {publisher.id}{label} at {found.issued}:")
    rows = [
        (
            entry.domain,
            "public" if entry.public else "by contract",
            entry.title or "-",
            entry.licence or "-",
            "its own" if entry.source == publisher.id else entry.source,
            entry.description,
        )
        for entry in found.entries
    ]
    say_table(("domain", "access", "title", "licence", "source", "description"), rows)
    return tell(f"note: {found.omitted:,} more did not fit.") if found.omitted else None


@click.command()
@click.argument("domain")
@click.option("--title")
@click.option("--description")
@click.option("--licence", metavar="IRI", help="Later offers of the domain carry it.")
@click.option("--list-for", multiple=True, metavar="SITE", help="Show it in that site's catalogue.")
@click.option("--unlist-for", multiple=True, metavar="SITE", help="Undo --list-for.")
@click.option("--source", metavar="SITE", help="That site's domain, as a forwarder.")
@json_option
@with_client
def describe(client: Client, as_json: bool, **fields: Any) -> None:
    """Describe DOMAIN for catalogues. An option that is left out stays, and '' clears it.

    A private domain is shown only to sites that it is offered to or listed for.
    """
    say_record(client.describe_domain(**fields), "title description licence listed_for", as_json)


COMMANDS = [profile, partner, catalogue]
