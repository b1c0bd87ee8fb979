"""The commands `query` for SPARQL, `series` for measurements and `tail` for streams."""

import re
from contextlib import nullcontext, suppress
from math import isfinite
from pathlib import Path
from typing import Any

import click
import msgspec

from factmesh.api.reading import series_table
from factmesh.cli.arguments import blaming, text_of, with_client
from factmesh.cli.terminal import json_option, say, say_document, say_json, say_table, tell
from factmesh.client import Client
from factmesh.client.connection import Reply
from factmesh.errors import FactmeshError, excerpt
from factmesh.formats import media_types
from factmesh.formats.csv_output import write_csv

_ACCEPT = {
    "table": f"{media_types.RESULTS_JSON}, {media_types.TURTLE}",
    "json": f"{media_types.RESULTS_JSON}, {media_types.JSON_LD}",
    "csv": media_types.RESULTS_JSON,
    "turtle": media_types.TURTLE,
}
_DOUBLE = "http://www.w3.org/2001/XMLSchema#double"
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_BY_CLAUSE = re.compile(r"\b(?:GROUP|ORDER)\s+BY\b[^{}]*", re.IGNORECASE)
_VARIABLE = re.compile(r"[?$](\w+)")
_EMPTY_GRAPHS = (b"", b"[]")
_EXAMINED_BYTES = 1 << 20


def _cell(term: dict[str, Any]) -> str:
    """A term's text. A double has its shortest digits, because JSON's 61.4 is signed as 6.14E1."""
    text = str(term["value"])
    if term.get("datatype") == _DOUBLE and _NUMBER.fullmatch(text) and isfinite(float(text)):
        return repr(float(text)).removesuffix(".0")
    return text


def cells(results: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    names = results["head"]["vars"]
    return names, [
        [_cell(binding[name]) if name in binding else "" for name in names]
        for binding in results["results"]["bindings"]
    ]


@click.command()
@click.argument("sparql")
@click.option(
    "--format", "style", type=click.Choice(list(_ACCEPT), case_sensitive=False), default="table"
)
@click.option("--as-of", metavar="TIME", help="Query what was current at this time.")
@click.option("--domain", help="The prefix : stands for the keys of this domain's plain JSON.")
@click.option(
    "--in", "within", metavar="[SITE/]DOMAIN", multiple=True, help="Query only these domains."
)
@click.option("--source", metavar="SITE", help="Query only this site's assertions.")
@json_option
@with_client
def query(client: Client, sparql: str, style: str, as_json: bool, **options: Any) -> None:
    """Run a SPARQL query over all current assertions. @FILE reads it from a file, - from stdin.

    GRAPH <ipfs://CID> is one assertion, and GRAPH <urn:factmesh:provenance> has the headers.
    """
    style = "json" if as_json else style
    with blaming(Path(sparql[1:])) if sparql.startswith("@") else nullcontext():
        text = text_of(sparql)
        reply = client.query_as(text, _ACCEPT[style], **options)
    _print_answer(reply, style)
    if _lacks_values(reply, text) or _has_stray_key(text):
        with suppress(FactmeshError):  # The query itself has succeeded.
            for hint in client.query_hints(text, **options):
                tell(f"note: {hint}")


def _has_stray_key(text: str) -> bool:
    """Whether GROUP BY or ORDER BY has a variable that the rest of the query lacks.

    This test of the text spares ordinary queries a request for hints.
    """
    return not set(_VARIABLE.findall(text)) <= set(_VARIABLE.findall(_BY_CLAUSE.sub("", text)))


def _lacks_values(reply: Reply, text: str) -> bool:
    """Whether an answer is empty, is a count of 0, or is small and has a column with no values."""
    if len(reply.body) > _EXAMINED_BYTES:
        return False
    if reply.media_type != media_types.RESULTS_JSON:
        return reply.body.strip() in _EMPTY_GRAPHS
    if "boolean" in (results := msgspec.json.decode(reply.body)):
        return False
    rows = results["results"]["bindings"]
    if len(rows) == 1 and "COUNT" in text.upper() and {*cells(results)[1][0]} == {"0"}:
        return True
    return not rows or not set().union(*rows).issuperset(results["head"]["vars"])


def _print_answer(reply: Reply, style: str) -> None:
    if style == "json" or reply.media_type != media_types.RESULTS_JSON:
        return say_document(reply.body)
    results = msgspec.json.decode(reply.body)
    if "boolean" in results:
        return say(str(results["boolean"]).lower())
    names, rows = cells(results)
    if style == "csv":
        return say_document(write_csv(names, rows))
    say_table(names, rows)
    return None if rows else tell("No rows.")


@click.command()
@click.argument("domain")
@click.argument("field", required=False)
@click.option("--name", help="Only the series that were published under this name.")
@click.option(
    "--tag", "tags", multiple=True, metavar="KEY=VALUE", help="Only series with this tag."
)
@click.option("--source", metavar="SITE", help="Only this site's series.")
@click.option("--from", "start", metavar="TIME", help="The first instant.")
@click.option("--until", metavar="TIME", help="The first instant that is left out.")
@click.option("--every", metavar="SPAN", help="The length of a bucket, such as 15m, 1h or 1d.")
@click.option(
    "--aggregate",
    type=click.Choice(["mean", "min", "max", "sum", "count"]),
    help="Default with --every: mean.",
)
@click.option(
    "--by", multiple=True, metavar="TAG", help="Merge series that differ only in other tags."
)
@click.option("--merge", is_flag=True, help="Merge series that differ only in their tags.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
)
@json_option
@with_client
def series(
    client: Client,
    tags: tuple[str, ...],
    by: tuple[str, ...],
    merge: bool,
    style: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Print the measurements of DOMAIN, or of one FIELD, as points or in buckets."""
    if not all("=" in tag for tag in tags):
        raise click.UsageError("--tag takes KEY=VALUE.")
    wanted = dict(tag.partition("=")[::2] for tag in tags)
    results = client.series(tags=wanted, by=by if by or merge else None, **options)
    if as_json or style == "json":
        return say_json(results)
    if style == "csv":
        return say_document(write_csv(*series_table(results)))
    return say_table(*series_table(results)) if results else tell(_why_none(client, **options))


def _why_none(client: Client, domain: str, field: str | None, **_: object) -> str:
    """The message for an empty answer, with the name that is unknown if there is one."""
    with suppress(FactmeshError):
        domains = {holding.name for holding in client.domains()}
        if domain not in domains:
            return f"No points. There is no domain {domain!r} here. See `factmesh domain list`."
        counted = client.series(domain, aggregate="count", by=())
        if not (fields := sorted({one.field for one in counted})):
            return f"No points. {domain} has no measurements. Publish them with --series."
        if field and not client.series(domain, field, aggregate="count", by=()):
            return f"No points. The fields of {domain} are: {excerpt(', '.join(fields), 1000)}."
        return "No points. There are some, but none meets the options."
    return "No points."


@click.command()
@click.argument("domain")
@click.option(
    "--stream",
    type=click.Choice(["knowledge", "provenance", "response", "suspend"]),
    default="knowledge",
)
@click.option("--after", metavar="ID", help="Resume after the event with this id.")
@click.option("--new", is_flag=True, help="Leave out what has happened so far.")
@click.option("--once", is_flag=True, help="Exit when caught up.")
@click.option("--source", metavar="SITE", help="Only this site's assertions.")
@click.option("--json", is_flag=True, expose_value=False, help="The output is always JSON.")
@with_client
def tail(client: Client, once: bool, **options: Any) -> None:
    """Follow a stream of DOMAIN, one JSON event a line."""
    with suppress(KeyboardInterrupt):
        for line in client.tail_lines(follow=not once, **options):
            say_document(line + b"\n")


COMMANDS = [query, series, tail]
