"""`query`: SPARQL, with its results as a table, JSON, CSV or Turtle."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import click
import msgspec

from factmesh import formats
from factmesh.cli.arguments import read, with_client
from factmesh.cli.terminal import json_option, say, say_document, say_table, tell
from factmesh.client import Client

_ACCEPT = {
    "table": f"{formats.RESULTS_JSON}, {formats.TURTLE}",
    "json": f"{formats.RESULTS_JSON}, {formats.JSON_LD}",
    "csv": formats.RESULTS_JSON,
    "turtle": formats.TURTLE,
}
_FORMULA = re.compile(r"(?![+-]?[0-9.]+([eE][+-]?[0-9]+)?\Z)(\s*[=+\-@]|[\t\r])")


def cells(results: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    names = results["head"]["vars"]
    return names, [
        [str(binding[name]["value"]) if name in binding else "" for name in names]
        for binding in results["results"]["bindings"]
    ]


def say_csv(names: list[str], rows: list[list[str]]) -> None:
    """A spreadsheet would run a partner's text that starts like a formula, so that gets a '."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if _FORMULA.match(cell) else cell for cell in row] for row in [names, *rows]
    )
    say_document(text.getvalue().encode())


@click.command()
@click.argument("sparql")
@click.option(
    "--format", "style", type=click.Choice(list(_ACCEPT), case_sensitive=False), default="table"
)
@json_option
@with_client
def query(client: Client, sparql: str, style: str, as_json: bool) -> None:
    """Run a SPARQL query over all current assertions. @FILE reads it from a file, - from stdin.

    GRAPH <ipfs://CID> is one assertion, and GRAPH <urn:factmesh:provenance> has the headers.
    """
    if sparql == "-" or sparql.startswith("@"):
        sparql = read(Path(sparql.removeprefix("@"))).decode("utf-8-sig", "surrogateescape")
    style = "json" if as_json else style
    reply = client.query_as(sparql, _ACCEPT[style])
    if style == "json" or reply.media_type != formats.RESULTS_JSON:
        return say_document(reply.body)
    results = msgspec.json.decode(reply.body)
    if "boolean" in results:
        return say(str(results["boolean"]).lower())
    names, rows = cells(results)
    if style == "csv":
        return say_csv(names, rows)
    say_table(names, rows)
    return None if rows else tell("No rows.")


COMMANDS = [query]
