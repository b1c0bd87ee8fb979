"""The commands `contract`, `subscribe`, `republish` and `domain`."""

from typing import Any

import click
from msgspec import Struct

from factmesh.api.partners.contracts import Contract, ListContracts, Offered
from factmesh.cli.arguments import add_list_command, text_of, with_client
from factmesh.cli.commands.maintenance import confirm, yes_option
from factmesh.cli.commands.partners.directory import describe
from factmesh.cli.commands.partners.receipts import audit, receipt
from factmesh.cli.criteria import with_criteria
from factmesh.cli.terminal import (
    json_option,
    say,
    say_document,
    say_json,
    say_named,
    say_record,
    say_records,
    tell,
)
from factmesh.client import Client
from factmesh.formats import times

_DELIVERY = "state connected lag delivered refused withheld expired can_confirm"
_source_option = click.option(
    "--source", metavar="SITE", help="That site's domain, as a forwarder."
)


@click.group()
def contract() -> None:
    """Offer, accept, inspect and end contracts."""


@contract.command()
@click.option("--to", metavar="SITE", help="The subscriber's name, or the id in its `status`.")
@click.option("--domain", "domains", multiple=True, help="A domain to offer.")
@click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="SITE",
    help="Offer that site's domain, as a forwarder.",
)
@click.option("--until", metavar="TIME", help="When the contract expires.")
@click.option("--allow-forwarding", is_flag=True, help="Let the subscriber forward assertions.")
@click.option("--allow-public", is_flag=True, help="Let the subscriber also make them public.")
@click.option(
    "--share-derived", is_flag=True, help="Send what is derived from inputs that are not sent."
)
@click.option("--with-history", is_flag=True, help="Also send retracted and superseded assertions.")
@click.option("--purpose", metavar="TEXT", help="What alone the assertions may be used for.")
@click.option("--licence", metavar="IRI", help="The licence. Default: that of the domains.")
@click.option("--no-erasure", is_flag=True, help="Do not bind the subscriber to delete on a purge.")
@click.option("--dry-run", is_flag=True, help="Only count what would be sent and withheld.")
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="MULTIADDR",
    help="The subscriber's address, if it cannot dial this site.",
)
@with_criteria
@with_client
def offer(client: Client, **terms: Any) -> None:
    """Print a one-line ticket that only the subscriber can accept.

    Repeat an option to allow several values. An IRI that ends in * is a prefix.
    A --without option matches any spelling, and also takes a plain name, such as a column's.
    """
    if "to" not in terms or "domains" not in terms:
        raise click.UsageError("Say which site gets which domain, with --to and --domain.")
    offered = client.offer(erasure=not terms.pop("no_erasure", False), **terms)
    (tell if offered.ticket else say)(_counts(offered))
    for warning in offered.warnings:
        tell(f"warning: {warning}")
    if offered.ticket:
        tell(f"Offered contract {offered.id}. Hand this ticket to the subscriber:")
        say(offered.ticket)


def _counts(offered: Offered) -> str:
    text = (
        f"Of the assertions stored now, it would send {offered.would_send:,} "
        f"and withhold {offered.would_withhold:,}"
    )
    text += f" ({offered.withdrawn:,} withdrawn)." if offered.withdrawn else "."
    if offered.unchecked:
        text += f" Another {offered.unchecked:,} were not counted in limits.offer_count_seconds."
    return text


@contract.command()
@click.argument("ticket")
@click.option("--domain", "domains", multiple=True, help="Only this one of the offered domains.")
@click.option("--source", "sources", multiple=True, metavar="SITE", help="Only this source.")
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="MULTIADDR",
    help="The publisher's address, if the ticket's does not reach it.",
)
@with_criteria
@with_client
def accept(client: Client, ticket: str, **options: Any) -> None:
    """Countersign, start delivery and print the contract's id. @FILE reads a file, - stdin.

    Criteria narrow the offer: they apply on top of the publisher's.
    """
    _announce(client.accept(text_of(ticket), **options))


def _announce(accepted: Contract) -> None:
    tell("\n".join(accepted.terms))
    if accepted.last_error:
        tell(f"note: {accepted.last_error}")
    say(accepted.id)


contract.add_command(receipt)
contract.add_command(audit)
add_list_command(
    contract,
    ListContracts,
    f"id role partner domains {_DELIVERY} last_error",
    "No contracts yet. See `factmesh contract offer`.",
)


@contract.command()
@click.argument("id")
@click.option("--odrl", is_flag=True, help="Print the terms as an ODRL policy, in JSON-LD.")
@json_option
@with_client
def show(client: Client, id: str, odrl: bool, as_json: bool) -> None:
    """Print a contract's terms in plain words."""
    if odrl:
        return say_document(client.odrl(id))
    record = client.contract(id)
    if not as_json:
        say_named("\n".join([*record.terms, ""]))
    return say_record(record, f"id role {_DELIVERY} checkpoint last_error", as_json)


@contract.command()
@click.argument("id")
@click.argument("cid")
@json_option
@with_client
def explain(client: Client, id: str, cid: str, as_json: bool) -> None:
    """Say why an assertion was or was not sent under a contract."""
    explanation = client.explain(id, cid)
    return say_json(explanation) if as_json else say_named(explanation.reason)


@contract.command()
@click.argument("id")
@with_client
def end(client: Client, id: str) -> None:
    """End a contract at once, from either side, or withdraw an offer."""
    ended = client.end(id)
    when = "is told now" if ended.connected else "is told when the two sites next meet"
    tell(f"Contract {ended.id} is {ended.state}. The other side {when}.")


@contract.command()
@click.argument("id")
@click.argument("multiaddr")
@with_client
def address(client: Client, id: str, multiaddr: str) -> None:
    """Give a partner's new address, if the partner cannot connect to announce it."""
    client.add_address(id, multiaddr)


@click.command()
@click.argument("address")
@click.option("--domain", help="The public domain.")
@click.option("--source", metavar="SITE", help="That site's domain, which ADDRESS forwards.")
@with_criteria
@with_client
def subscribe(client: Client, **options: Any) -> None:
    """Make a contract on a public domain of the site at ADDRESS, and print its id."""
    if "domain" not in options:
        raise click.UsageError("Say which domain, with --domain.")
    _announce(client.subscribe(**options))


@click.command()
@click.argument("cid")
@click.option("--domain", help="Default: this site's domain with the original's name.")
@with_client
def republish(client: Client, cid: str, domain: str | None) -> None:
    """Sign a partner's content as this site's own, and print the new CID."""
    say(client.republish(cid, domain=domain))


@click.group()
def domain() -> None:
    """List domains, make them public or private again, and give them an age limit."""


@domain.command("open")
@click.argument("name")
@_source_option
@with_client
def open_domain(client: Client, name: str, source: str | None) -> None:
    """Let anyone subscribe to the domain's assertions, except withdrawn ones, and forward them.

    After a restore, this confirms a domain that was public.
    """
    client.open_domain(name, source=source)
    if source and not source.strip().startswith("did:"):
        source = client.partners(site=source)[0].id  # Others do not know our name for it.
    status = client.status()
    if source and not any(
        (one.source, one.domain) == (source.strip(), name.lower())
        for one in client.catalogue(status.id).entries
    ):
        tell("note: nothing of it is served until a contract with --allow-public brings it.")
    if address := status.address:
        options = f"--domain {name}" + (f" --source {source}" if source else "")
        tell(f"Anyone can now run: factmesh subscribe {address} {options}")
    else:
        tell("note: nobody can reach this site. Set peers.listen or peers.relays in node.toml.")


@domain.command("close")
@click.argument("name")
@_source_option
@with_client
def close_domain(client: Client, name: str, source: str | None) -> None:
    """End all public subscriptions to the domain. What was sent cannot be recalled."""
    client.close_domain(name, source=source)


class _DomainRow(Struct):
    domain: str
    source: str
    current: int
    public: bool | None
    """None if the token may not know."""
    since: str | None
    """When the domain was made public."""


@domain.command("list")
@click.option("--public", "only_public", is_flag=True, help="Only the public domains.")
@json_option
@with_client
def list_domains(client: Client, only_public: bool, as_json: bool) -> None:
    """Show every domain, with its number of current records."""
    owner = only_public or client.me().owner
    since = {(d.domain, d.source): d.since for d in client.public_domains()} if owner else {}
    counts = {(d.name, d.source): d.current or 0 for d in client.domains(count_current=True)}
    rows = [
        _DomainRow(*key, counts.get(key, 0), key in since if owner else None, since.get(key))
        for key in sorted(since if only_public else counts | since)
    ]
    empty = "No domain is public." if only_public else "There is no domain yet."
    say_records(rows, "domain current public source", as_json, empty)
    for public in client.recovery().held_domains if owner else ():
        tell(f"note: {public.domain} has been closed since the restore. See `factmesh recovery`.")


@domain.command("age-limit")
@click.argument("name", required=False)
@click.argument("age", required=False)
@click.option("--source", metavar="SITE", help="This site's copy of that site's domain.")
@yes_option
@json_option
@with_client
def age_limit(
    client: Client, name: str | None, age: str | None, source: str | None, yes: bool, as_json: bool
) -> None:
    """Have assertions purged once they are older than AGE, such as 90d; `none` removes the limit.

    With no AGE, show the limits.
    """
    if name is None or age is None:
        limits = [
            limit for limit in client.age_limits() if limit.domain == (name or limit.domain).lower()
        ]
        say_records(limits, "domain seconds source", as_json, "There is no age limit.")
    elif age.lower() == "none":
        client.set_age_limit(name, None, source=source)
    else:
        cutoff = times.write(max(0, times.now() - times.read_duration(age)))
        confirm(f"All of {name} that was issued before {cutoff} is purged now. Continue?", yes)
        client.set_age_limit(name, age, source=source)
        whose = source or "this site"
        tell(f"What {whose} has issued in {name} is purged here once it is {age} old.")


domain.add_command(describe)

COMMANDS = [contract, subscribe, republish, domain]
